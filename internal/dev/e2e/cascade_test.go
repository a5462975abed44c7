package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/sinks/pgcopy"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

func TestCopyRepeatsCascadesByAnyCollation(t *testing.T) {
	t.Parallel()
	var schema string
	for name, collation := range map[string]string{"general": "utf8mb4_general_ci", "turkish": "utf8mb4_turkish_ci"} {
		schema += fmt.Sprintf(`
			CREATE TABLE %s (name varchar(9) PRIMARY KEY) COLLATE %s;
			CREATE TABLE %[1]s_items (id int PRIMARY KEY, name varchar(9),
				FOREIGN KEY (name) REFERENCES %[1]s (name) ON DELETE CASCADE ON UPDATE CASCADE) COLLATE %[2]s;`, name, collation)
	}
	c := startCopying(t, testkit.MySQL(t, schema+`
		CREATE TABLE notes (id int PRIMARY KEY, item int, FOREIGN KEY (item) REFERENCES general_items (id) ON DELETE CASCADE);
		INSERT INTO general VALUES ('tea'), ('café'), ('creme'), ('ol');
		INSERT INTO general_items VALUES (1, 'TEA '), (2, 'cafe'); INSERT INTO notes VALUES (1, 1), (2, 2);
		INSERT INTO turkish VALUES ('i'), ('I'); INSERT INTO turkish_items VALUES (1, 'i'), (2, 'I'), (3, 'İ')`), `"*"`, "")
	c.warehouse.Exec(`ALTER TABLE shop.turkish_items ADD mine text; UPDATE shop.turkish_items SET mine = 'kept'`)
	cascade := func(statements string) {
		t.Helper()
		c.source.Exec(statements)
		c.Wait()
		c.requireEqual("general_items")
		c.requireEqual("notes")
		c.requireEqual("turkish_items", "mine")
	}

	cascade(`DELETE FROM general WHERE name = 'tea'`)
	assert.NotContains(t, c.Log(), "snapshot requested", "keys in ASCII need none")
	cascade(`DELETE FROM general WHERE name = 'café'`)
	cascade(`INSERT INTO general_items VALUES (3, 'crème'), (4, 'öl'); INSERT INTO notes VALUES (3, 3); DELETE FROM general WHERE name = 'creme'`)
	cascade(`UPDATE general SET name = 'oil'; DELETE FROM turkish WHERE name = 'i'`)
	assert.Equal(t, [][]string{{"I", "kept"}}, c.warehouse.Rows(`SELECT name, mine FROM shop.turkish_items`), "the row that MySQL kept was never deleted")
}

// The server groups all texts of two printable ASCII characters, by each collation in which the copy trusts its own comparison of them.
func TestCopyComparesASCIIAsMySQLDoes(t *testing.T) {
	t.Parallel()
	var characters []string
	for c := ' '; c <= '~'; c++ {
		characters = append(characters, fmt.Sprintf("(x'%x')", c))
	}
	db, trusted := testkit.MySQL(t, `CREATE TABLE chars (c varchar(1)); INSERT INTO chars VALUES `+strings.Join(characters, ", ")), 0
	for _, collation := range db.Strings(`SELECT collation_name FROM information_schema.collations WHERE character_set_name <> ''`) {
		lookup := pgcopy.Definition(&cdc.Description{
			Engine:   config.MySQL,
			Columns:  []cdc.Column{{ColumnInfo: cdc.ColumnInfo{Name: "c", Type: "varchar(2)"}, Collation: collation}},
			Cascades: []cdc.Cascade{{Columns: []string{"c"}}},
		}).Lookups[0][0]
		if lookup.Doubt != pgtable.DoubtUnlessASCII {
			continue
		}
		trusted++
		folded := "concat(a.c, b.c)"
		if lookup.IgnoreCase {
			folded = "lower(" + folded + ")"
		}
		charset, _, _ := strings.Cut(collation, "_")
		text := fmt.Sprintf("CONVERT(concat(a.c, b.c) USING %s) COLLATE %s", charset, collation)
		counts := db.Rows(fmt.Sprintf(`SELECT count(DISTINCT %s), count(DISTINCT hex(%s)), count(DISTINCT %[1]s, hex(%[2]s)) FROM chars a, chars b`, text, folded))[0]
		assert.Equal(t, []string{counts[2], counts[2]}, counts[:2], collation)
	}
	require.Greater(t, trusted, 10)
}

func TestSinksEndRightAfterCascadesThatTheStreamLacks(t *testing.T) {
	t.Parallel()
	db, crm := testkit.MySQL(t, `
		CREATE TABLE users (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES users (id) ON DELETE CASCADE);
		CREATE TABLE orders (id int PRIMARY KEY, user_id int, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
		CREATE TABLE items (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
		CREATE TABLE shops (id int PRIMARY KEY);
		INSERT INTO users (id) VALUES (1), (2); INSERT INTO orders SELECT id, id FROM users; INSERT INTO items SELECT id, id FROM users`), testkit.NewReceiver(t)
	c := startCopying(t, db, `users, orders, "items*"`, "  crm: "+webhookSink(crm, `tables: ["items*"]`))

	// The parent is suspended while it loses a row.
	db.Exec(`RENAME TABLE users TO away`)
	awaitUnhealthy(t, c.App, "users")
	db.Exec(`DELETE FROM away WHERE id = 1; RENAME TABLE away TO users`)
	awaitWaitPasses(t, c.App)
	c.requireEqual("orders")
	c.requireEqual("items")
	require.Len(t, applyStream(t, crm.Take()), 1)

	// A table whose parent is not captured is dropped.
	db.Exec(`CREATE TABLE items_sold (id int PRIMARY KEY, shop int, FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE)`)
	if hidesCascades(db) {
		awaitUnhealthy(t, c.App, "the endpoint would miss")
	}
	db.Exec(`DROP TABLE items_sold`)
	awaitWaitPasses(t, c.App)
}

func TestACopyDoesNotPassForRightWhileAParentIsLeftOut(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, `
		CREATE TABLE users (id int PRIMARY KEY);
		CREATE TABLE orders (id int PRIMARY KEY, user_id int, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
		INSERT INTO users VALUES (1), (2); INSERT INTO orders SELECT id, id FROM users`)
	db.Exec(fmt.Sprintf(`CREATE USER %s IDENTIFIED BY '%s'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %[1]s; GRANT SELECT ON orders TO %[1]s`,
		db.Name, db.Server.Password))
	c := copying{t: t, source: db, warehouse: testkit.Postgres(t)}
	c.App = testkit.NewApp(t, strings.Replace(c.config(`"*"`, ""), "mysql://"+devdb.User, "mysql://"+db.Name, 1)).Start()
	if hidesCascades(db) {
		awaitWaitFails(t, c.App, "sinks would miss")
	}
	db.Exec(fmt.Sprintf(`DELETE FROM users WHERE id = 1; GRANT SELECT ON %s.* TO %[1]s`, db.Name))
	awaitWaitPasses(t, c.App)
	c.requireEqual("orders")
}

// hidesCascades reports whether a server is one of those that do not log them.
func hidesCascades(db *testkit.DB) bool {
	return db.Server.MariaDB || strings.HasPrefix(db.String(`SELECT VERSION()`), "8.")
}

func awaitWaitPasses(t *testing.T, app *testkit.App) {
	t.Helper()
	testkit.Eventually(t, "wait passes", func() bool { return app.Try("wait").Code == 0 })
}
