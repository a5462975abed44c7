package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// patternSite is a database whose tables come and go. Each has a column id.
type patternSite struct {
	*testkit.DB
	t   *testing.T
	app *testkit.App
}

func newPatternSite(t *testing.T, engine devdb.Engine) *patternSite {
	if engine == devdb.Postgres {
		return &patternSite{DB: testkit.Postgres(t), t: t}
	}
	return &patternSite{DB: testkit.MySQL(t), t: t}
}

func patternConfig(url, settings string) string {
	return fmt.Sprintf("sources: {db: {url: %q, %s}}", url, settings)
}

func (s *patternSite) start(url, settings string) {
	s.app = testkit.NewApp(s.t, patternConfig(url, settings)).Start()
	s.app.Wait()
}

func (s *patternSite) create(table string, id int) {
	s.Exec(fmt.Sprintf("CREATE TABLE %s (id int PRIMARY KEY, secret text); INSERT INTO %[1]s VALUES (%d, '%[1]s')", table, id))
}

// rows applies the stream, and returns its rows as "table:id", sorted.
func (s *patternSite) rows() string {
	var rows []string
	for at, row := range applyStream(s.t, s.app.Tail("db")) {
		_, table, _ := strings.Cut(at.table, ".")
		rows = append(rows, table+":"+row["id"])
	}
	slices.Sort(rows)
	return strings.Join(rows, " ")
}

func (s *patternSite) requireRows(want string) {
	s.t.Helper()
	s.app.Wait()
	require.Equal(s.t, want, s.rows())
	s.app.Run("status")
}

// fixes returns the fixes that `check` gives for the problems that have the text, which `status` must give too.
func (s *patternSite) fixes(problem string) (fixes []string) {
	s.t.Helper()
	for _, result := range gjson.Get(s.app.Run("check", "--json"), "@dig:findings").Array() {
		for _, finding := range result.Array() {
			if strings.Contains(finding.Get("problem").Str, problem) {
				fixes = append(fixes, finding.Get("fix").Str)
			}
		}
	}
	require.NotEmpty(s.t, fixes, problem)
	testkit.Eventually(s.t, "status gives the fix", func() bool { return strings.Contains(s.app.Run("status"), fixes[0]) })
	return fixes
}

func TestPatternsFollowTablesAsTheyComeAndGo(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		s := newPatternSite(t, engine)
		s.create("old", 1)
		s.start(s.URL, fmt.Sprintf(`tables: ["*", "%s_*.*"], except: ["tmp_*"], snapshot: false`, s.Name))
		require.Contains(t, s.app.Run("check"), "no table matches "+s.Name+"_*.* yet")

		s.Exec("INSERT INTO old VALUES (2, ''); CREATE VIEW seen AS SELECT * FROM old")
		s.create("fresh", 3)
		s.create("tmp_a", 4)
		s.create("tailrace_cursor", 5)
		s.requireRows("fresh:3 old:2")

		s.Exec("CREATE SCHEMA " + s.Name + "_new")
		s.create(s.Name+"_new.far", 6)
		testkit.EventuallyEqual(t, "far:6 fresh:3 old:2", s.rows) // without `wait`
		require.Len(t, s.app.Tail("db", "--table", "far"), 2, "a truncate and a row")
		s.app.Run("snapshot", "db", "--table", "far")
		require.Contains(t, s.app.Try("snapshot", "db", "--table", "fra").Stderr, "captures no table")

		s.create("killed", 7)
		s.app.Kill()
		s.create("unseen", 8)
		s.Exec("INSERT INTO fresh VALUES (9, ''); DROP TABLE fresh; ALTER TABLE tmp_a RENAME TO a; ALTER TABLE old RENAME TO tmp_old")
		s.app.Start()
		s.requireRows("a:4 far:6 killed:7 unseen:8")
		require.Contains(t, s.app.Run("tail", "db", "--table", "fresh", "--no-follow"), `"id":9`, "the last change of a dropped table")

		s.create("fresh", 10)
		s.Exec("DROP TABLE killed; DROP TABLE unseen; DROP TABLE a; ALTER TABLE tmp_old RENAME TO a")
		s.create("killed", 11)
		s.requireRows("a:1 a:2 far:6 fresh:10 killed:11")
		assert.NotContains(t, s.app.Log(), "ERR", "a table that goes is no trouble")
	})
}

func TestRenamedTableKeepsItsExclusion(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		s := newPatternSite(t, engine)
		for _, table := range []string{"cards", "pins", "keyring", "spare", "plain"} {
			s.create(table, 1)
		}
		const tables = `except: ["tmp_*"], tables: ["*", {name: cards, exclude: [secret]}`
		s.start(s.URL, tables+`, {name: pins, include: [id]}, {name: keyring, exclude: [secret]}]`)

		s.Exec("ALTER TABLE cards RENAME TO tmp_cards")
		s.create("cards", 2)
		s.Exec("DROP TABLE spare; ALTER TABLE pins RENAME TO spare; INSERT INTO spare VALUES (3, 'pins')")
		s.create("pins", 4)
		s.requireRows("cards:2 keyring:1 pins:4 plain:1 spare:1 spare:3")

		s.app.Kill()
		s.Exec("ALTER TABLE tmp_cards RENAME TO cards_old; ALTER TABLE keyring RENAME TO ring; INSERT INTO ring VALUES (5, 'keyring')")
		s.app.Configure(patternConfig(s.URL, tables+"]"))
		s.app.Start()
		s.requireRows("cards:2 cards_old:1 pins:4 plain:1 ring:1 ring:5 spare:1 spare:3")
		var shown []string
		for _, event := range s.app.Tail("db") {
			if secret := event.Get("after.secret"); secret.Exists() {
				shown = append(shown, event.Get("source.table").Str+"="+secret.Str)
			}
		}
		require.ElementsMatch(t, []string{"plain=plain", "spare=spare", "pins=pins"}, shown, "pins has lost its entry, so it is read again whole")

		s.app.Stop()
		s.app.Configure(patternConfig(s.URL, tables+", cards_old]"))
		s.app.Start().Wait()
		require.Contains(t, s.app.Run("tail", "db", "--table", "cards_old", "--no-follow"), `"secret":"cards"`)
	})
}

func TestPatternNeverMakesUpdatesFail(t *testing.T) {
	t.Parallel()
	s := newPatternSite(t, devdb.Postgres)
	s.create("keyed", 1)
	s.Exec(`CREATE TABLE bare (id int); INSERT INTO bare VALUES (2);
		CREATE UNLOGGED TABLE cache (id int PRIMARY KEY); INSERT INTO cache VALUES (3);
		CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parted DEFAULT; INSERT INTO parted VALUES (4);
		CREATE EXTENSION citext`)
	for _, table := range []string{"lent", "identity_migrations", "identity_orders", "identity_papers"} {
		s.create(table, 5)
	}
	s.Exec("ALTER EXTENSION citext ADD TABLE lent")
	s.start(s.URL, `tables: ["*.*"]`)
	s.Exec("UPDATE bare SET id = 6")
	s.requireRows("identity_papers:5 keyed:1 parted:4")
	s.Exec(s.fixes("public.bare matches a pattern but is not captured")[0])
	testkit.EventuallyEqual(t, "bare:6 identity_papers:5 keyed:1 parted:4", s.rows)

	s.Exec("ALTER TABLE keyed DROP CONSTRAINT keyed_pkey")
	testkit.Eventually(t, "the application can update its table again", func() bool {
		_, err := s.SQL.ExecContext(t.Context(), "UPDATE keyed SET id = 7")
		return err == nil
	})
	s.requireRows("bare:6 identity_papers:5 keyed:1 parted:4")
	s.fixes("public.keyed matches a pattern but is not captured")
	s.Exec("ALTER TABLE keyed ADD PRIMARY KEY (id)")
	s.requireRows("bare:6 identity_papers:5 keyed:7 parted:4")

	s.app.Stop()
	s.app.Run("teardown", "db", "--yes")
	require.Zero(t, s.Int("SELECT count(*) FROM pg_publication"))
}

func TestPatternLeavesOutWhatTheUserMayNotRead(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		s := newPatternSite(t, engine)
		s.create("ours", 1)
		s.create("theirs", 2)
		grants, problem := `CREATE USER %s IDENTIFIED BY '%s'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %[1]s; GRANT SELECT ON ours TO %[1]s`, "lacks SELECT"
		if engine == devdb.Postgres {
			grants, problem = `CREATE ROLE %s LOGIN REPLICATION PASSWORD '%s'; GRANT CREATE ON DATABASE %[1]s TO %[1]s; ALTER TABLE ours OWNER TO %[1]s`, "public.theirs"
		}
		s.Exec(fmt.Sprintf(grants, s.Name, s.Server.Password))
		s.start(strings.Replace(s.URL, "//"+devdb.User, "//"+s.Name, 1), `tables: ["*"]`)
		s.requireRows("ours:1")
		for _, fix := range s.fixes(problem) {
			s.Exec(fix)
		}
		testkit.EventuallyEqual(t, "ours:1 theirs:2", s.rows)

		s.Exec("REVOKE SELECT ON " + map[devdb.Engine]string{devdb.Postgres: "theirs", devdb.MySQL: s.Name + ".*"}[engine] + " FROM " + s.Name)
		s.requireRows("ours:1 theirs:2") // its rows are not gone
		s.fixes(problem)
	})
}

func TestPatternSkipsTheShadowOfAnOnlineSchemaChange(t *testing.T) {
	t.Parallel()
	s := newPatternSite(t, devdb.MySQL)
	s.create("orders", 1)
	s.start(s.URL, `tables: ["*"]`)
	s.Exec("CREATE TABLE _orders_gho LIKE orders; INSERT INTO _orders_gho SELECT * FROM orders")
	s.requireRows("orders:1")
	s.Exec("RENAME TABLE orders TO _orders_del, _orders_gho TO orders; INSERT INTO orders VALUES (2, '')")
	s.requireRows("orders:1 orders:2")
}

func TestPatternFeedsACopyInItsOwnDatabase(t *testing.T) {
	t.Parallel()
	s := newPatternSite(t, devdb.Postgres)
	s.create("a", 1)
	s.app = testkit.NewApp(t, patternConfig(s.URL, `tables: ["*.*"]`)+fmt.Sprintf("\nsinks: {near: {postgres: %q, schema: mirror}}", s.URL)).Start()
	s.app.Wait()
	s.create("b", 2)
	s.Exec("DROP TABLE a")
	s.requireRows("b:2")
	require.Equal(t, []string{"2"}, s.Strings("SELECT id FROM mirror.a UNION ALL SELECT id FROM mirror.b"))
	s.create("a", 3)
	s.requireRows("a:3 b:2")
	require.Equal(t, []string{"3"}, s.Strings("SELECT id FROM mirror.a"))
}
