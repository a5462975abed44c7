package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestWebhookEndsRightAfterMySQLsCascades(t *testing.T) {
	t.Parallel()
	db, crm := testkit.MySQL(t, `
		CREATE TABLE users (id int PRIMARY KEY, name text);
		CREATE TABLE orders (id int PRIMARY KEY, user_id int, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
		CREATE TABLE items (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE notes (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE SET NULL ON UPDATE SET NULL);
		INSERT INTO users (id) VALUES (1), (2), (3), (4); INSERT INTO orders SELECT id, id FROM users;
		INSERT INTO items SELECT id, id FROM users; INSERT INTO notes VALUES (1, 1), (2, 2)`), testkit.NewReceiver(t)
	settings := func(tables string) string {
		return patternConfig(db.URL, "tables: "+tables) + "\nsinks: {crm: " + webhookSink(crm, "tables: [items, notes]") + "}"
	}
	var events []gjson.Result
	endpoint := func() string {
		events = append(events, crm.Take()...)
		var rows []string
		for at, row := range applyStream(t, events) {
			rows = append(rows, strings.TrimPrefix(at.table, db.Name+".")+row["id"]+":"+row["order_id"])
		}
		slices.Sort(rows)
		return strings.Join(rows, " ")
	}

	app := testkit.NewApp(t, settings("[orders, items, notes]")).Start()
	testkit.EventuallyEqual(t, "items1:1 items2:2 items3:3 items4:4 notes1:1 notes2:2", endpoint)
	db.Exec(`DELETE FROM users WHERE id = 1`)
	if hidesCascades(db) {
		awaitUnhealthy(t, app, "add "+db.Name+".users to sources.db.tables")
	}
	app.Stop()
	app.Configure(settings("[users, orders, items, notes]"))
	app.Start().Wait()
	require.Equal(t, "items2:2 items3:3 items4:4 notes1:null notes2:2", endpoint())

	db.Exec(`UPDATE users SET name = 'Anna'; INSERT INTO users (id) VALUES (5)`)
	app.Wait()
	require.Empty(t, crm.Take(), "nothing has cascaded")

	db.Exec(`UPDATE orders SET id = 7 WHERE id = 2; DELETE FROM users WHERE id = 3`)
	app.Wait()
	require.Equal(t, "items2:7 items4:4 notes1:null notes2:null", endpoint())

	db.Exec(`DELETE FROM users WHERE id = 4; INSERT INTO notes VALUES (3, NULL)`)
	testkit.Eventually(t, "the sink has passed the delete", func() bool { return strings.Contains(endpoint(), "notes3") })
	app.Stop()
	app.Start()
	testkit.EventuallyEqual(t, "items2:7 notes1:null notes2:null notes3:null", endpoint) // without `wait`
}
