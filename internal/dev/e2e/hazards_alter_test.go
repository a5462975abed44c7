package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// migrations name a table T, two of its columns X and Y, and a number N. Many fail, as when a column is not there.
var migrations = map[devdb.Engine][]string{
	"": {
		"ALTER TABLE T ADD X int", "ALTER TABLE T ADD X int", "ALTER TABLE T ADD X int DEFAULT N", "ALTER TABLE T DROP X",
		"ALTER TABLE T RENAME COLUMN X TO Y", "ALTER TABLE T ALTER X SET DEFAULT N", "ALTER TABLE T ALTER X DROP DEFAULT",
		"UPDATE T SET X = N WHERE id = 1", "UPDATE T SET X = N WHERE id = 2", "INSERT INTO T (id) VALUES (N)",
	},
	devdb.Postgres: {
		"ALTER TABLE T ALTER X TYPE text", "ALTER TABLE T ALTER X TYPE int USING X::int + 1", "ALTER TABLE T ALTER id TYPE int USING id + 1",
		"VACUUM FULL T",
	},
	devdb.MySQL: {
		"ALTER TABLE T MODIFY X text", "ALTER TABLE T MODIFY X int", "ALTER TABLE T MODIFY X bigint NOT NULL", "ALTER TABLE T CHANGE X Y int",
		"SET sql_mode = ''; ALTER TABLE T MODIFY X tinyint NOT NULL; SET sql_mode = DEFAULT",
		"DROP TABLE IF EXISTS _T_gho, _T_del; CREATE TABLE _T_gho LIKE T; INSERT INTO _T_gho SELECT * FROM T;" +
			"ALTER TABLE _T_gho ADD X int DEFAULT N; RENAME TABLE T TO _T_del, _T_gho TO T",
		"DROP TABLE IF EXISTS _T_gho, _T_del; CREATE TABLE _T_gho LIKE T; INSERT INTO _T_gho SELECT * FROM T;" +
			"ALTER TABLE _T_gho CHANGE X Y int; RENAME TABLE T TO _T_del, _T_gho TO T",
	},
}

// Each table gets its own migrations, while tailrace runs, is down, or is killed before it has reviewed them.
func TestHazardsOfRandomMigrations(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		seed, err := strconv.ParseUint(cmp.Or(os.Getenv("TAILRACE_HAZARD_SEED"), "1"), 10, 64)
		require.NoError(t, err)
		random, statements := rand.New(rand.NewPCG(seed, 0)), slices.Concat(migrations[engine], migrations[""])
		db := newLedger(t, engine)
		var tables []string
		for i := range 40 {
			tables = append(tables, fmt.Sprint("t", i))
			db.Exec(fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, a int); INSERT INTO t%[1]d VALUES (1, 1000), (2, NULL)", i))
		}
		history := map[string]string{}
		migrate := func() {
			for _, table := range tables {
				for range random.IntN(9) {
					columns := random.Perm(2)
					sql := placeholder.ReplaceAllStringFunc(statements[random.IntN(len(statements))], strings.NewReplacer(
						"T", table, "X", "ab"[columns[0]:][:1], "Y", "ab"[columns[1]:][:1], "N", strconv.Itoa(random.IntN(1000))).Replace)
					if _, err := db.SQL.Exec(sql); err == nil {
						history[table] += sql + "\n"
					}
				}
			}
		}

		copies := testkit.Postgres(t)
		app := testkit.NewApp(t, fmt.Sprintf("sources: {db: {url: %q, tables: [%s]}}\nsinks: {warehouse: {postgres: %q, schema: db}}",
			db.URL, strings.Join(tables, ", "), copies.URL)).Start()
		app.Wait()
		migrate()
		app.Kill()
		migrate()
		app.Start().Wait()

		for _, table := range tables {
			t.Run("copy of "+table, func(t *testing.T) {
				t.Log(history[table])
				testkit.Copied{Source: db.DB, Table: config.Table{Name: table}, Copy: copies, Schema: "db"}.RequireEqual(t)
			})
		}
		stream := app.Tail("db")
		app.Run("snapshot", "db")
		copied, fresh := applyStream(t, stream), applyStream(t, app.Tail("db")[len(stream):])
		assert.Len(t, copied, len(fresh))
		for at, row := range fresh {
			for column, value := range row {
				_, table, _ := strings.Cut(at.table, ".")
				assert.Equal(t, value, cmp.Or(copied[at][column], "null"), "column %s at %s after\n%s", column, at.key, history[table])
			}
		}
	})
}

var placeholder = regexp.MustCompile(`\b_?[TXYN](_\w+)?\b`)

func TestHazardsOfMigrationsWithoutSnapshots(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		l.insert(5, 1)
		app := testkit.NewApp(t, strings.Replace(l.config(""), "tables:", "snapshot: false, tables:", 1)).Start()
		app.Wait()
		l.Exec("ALTER TABLE ledger ADD filled int DEFAULT 7")
		l.insert(1, 1)
		app.Wait()
		app.Stop()
		app.Start().Wait()
		require.Len(t, app.Tail("db"), 1)
		require.Equal(t, 1, strings.Count(app.Log(), "ALTER TABLE may have changed rows"))
	})
}
