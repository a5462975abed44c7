package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// bothSinks is a config's sinks: a PostgreSQL copy in schema shop, and a webhook.
func bothSinks(warehouse *testkit.DB, crm *testkit.Receiver) string {
	return fmt.Sprintf("\nsinks: {warehouse: {postgres: %q, schema: shop}, crm: %s}", warehouse.URL, webhookSink(crm, ""))
}

func TestANewSinkGetsNothingThatIsExcludedByNow(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, `CREATE TABLE staff (id int PRIMARY KEY, name text, salary jsonb); CREATE TABLE notes (id int PRIMARY KEY, name text)`,
		`INSERT INTO staff VALUES (1, 'Ann', 'null'); INSERT INTO notes VALUES (1, 'private')`)
	warehouse, crm := testkit.Postgres(t), testkit.NewReceiver(t)
	app := testkit.NewApp(t, patternConfig(db.URL, `tables: ["*"]`)).Start()
	app.Wait()

	app.Configure(patternConfig(db.URL, `tables: ["*", {name: staff, exclude: [salary]}], except: [notes]`) + bothSinks(warehouse, crm))
	app.Reload()
	app.Wait()
	events := crm.Take()
	assert.Equal(t, []string{"r staff 1 Ann"}, slices.Compact(brief(events)))
	assert.NotContains(t, fmt.Sprint(events), "salary")
	assert.Equal(t, [][]string{{"1", "Ann"}}, warehouse.Rows(`TABLE shop.staff`))
	assert.Equal(t, 2, warehouse.Int(`SELECT relnatts FROM pg_class WHERE oid = 'shop.staff'::regclass`), "it has never had the column")
	assert.Equal(t, "NULL", warehouse.String(`SELECT to_regclass('shop.notes')`))

	app.Configure(patternConfig(db.URL, `tables: ["*"]`) + "\nsinks: {crm: " + webhookSink(crm, "tables: [stuff]") + "}")
	assert.Contains(t, app.Run("check"), "sink crm lists public.stuff, but no captured table matches that")
}

func TestSinksThatAreReloadedAfterCaptureMissNothing(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, watchedTable, `CREATE TABLE tags (LIKE items INCLUDING ALL)`, `INSERT INTO items VALUES (1, 'pen'); INSERT INTO tags VALUES (1, 'blue')`)
	warehouse, crm := testkit.Postgres(t), testkit.NewReceiver(t)
	rest := fmt.Sprintf("\nnats: {url: %s}", testkit.InProcessNATS(t)) + bothSinks(warehouse, crm)
	older, newer := patternConfig(db.URL, "tables: [{name: items, exclude: [name]}]")+rest, patternConfig(db.URL, "tables: [items, tags]")+rest
	capture := testkit.NewApp(t, older).Start("--only", "capture")
	sinks := capture.Copy().Start("--only", "warehouse,crm")
	capture.Wait()
	crm.Take()

	capture.Configure(newer)
	capture.Reload()
	testkit.EventuallyEqual(t, []string{"r items 1"}, func() []string { return brief(crm.Take()) })
	awaitWaitFails(t, capture, "SIGHUP")
	sinks.Configure(newer)
	sinks.Reload()
	sinks.AwaitLog("reloaded the config")
	sinks.Wait()
	assert.Subset(t, brief(crm.Take()), []string{"r items 1 pen", "r tags 1 blue"})
	assert.Equal(t, []string{"pen", "blue"}, warehouse.Strings(`SELECT name FROM shop.items UNION ALL SELECT name FROM shop.tags`))
}

func TestSinksRecoverFromAPurgedStream(t *testing.T) {
	t.Parallel()
	db, warehouse, crm := testkit.Postgres(t, watchedTable, `INSERT INTO items VALUES (1, 'pen')`), testkit.Postgres(t), testkit.NewReceiver(t)
	natsURL := testkit.InProcessNATS(t)
	capture := testkit.NewApp(t, watchedConfig(db.URL, "url: "+natsURL)+bothSinks(warehouse, crm)).Start("--only", "capture")
	sinks := capture.Copy().Start("--only", "warehouse,crm")
	sinks.Wait()
	sinks.Stop()
	crm.Take()

	db.Exec(`DELETE FROM items; INSERT INTO items VALUES (2, 'ink')`)
	db.Exec(`INSERT INTO items VALUES (3, 'cap')`)
	testkit.Eventually(t, "the changes are captured", func() bool { return len(capture.Tail("shop")) == 4 })
	stream, err := testkit.JetStream(t, natsURL).Stream(t.Context(), "CDC_shop")
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context(), jetstream.WithPurgeKeep(2)))

	sinks.Start("--only", "warehouse,crm").Wait()
	assert.Equal(t, []string{"ink", "cap"}, warehouse.Strings(`SELECT name FROM shop.items ORDER BY id`))
	events := brief(crm.Take())
	require.Contains(t, events, "t items", "the endpoint has missed a delete")
	assert.Subset(t, events[slices.Index(events, "t items"):], []string{"r items 2 ink", "r items 3 cap"})
}

func TestSinksLearnOfATableDroppedInAGap(t *testing.T) {
	t.Parallel()
	db := testkit.NewDB(t, testkit.PrivateServer(t, devdb.MySQL), `CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1);
		CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE parts (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES orders (id) ON DELETE CASCADE)`)
	warehouse, crm := testkit.Postgres(t), testkit.NewReceiver(t)
	app := testkit.NewApp(t, patternConfig(db.URL, `tables: ["*"]`)+
		fmt.Sprintf("\nsinks: {warehouse: {postgres: %q, schema: shop}, crm: %s}", warehouse.URL, webhookSink(crm, "tables: [items, parts]"))).Start()
	app.Wait()
	assert.Equal(t, []string{"r items 1"}, brief(crm.Take()))

	app.Stop()
	db.Exec(`DROP TABLE items; FLUSH LOGS`)
	testkit.Eventually(t, "the binlog is purged", func() bool {
		db.Exec(`PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY`)
		return len(db.Rows(`SHOW BINARY LOGS`)) == 1
	})
	app.Start().AwaitLog("tailrace snapshot db")
	app.Run("snapshot", "db")
	app.Wait()
	assert.Contains(t, brief(crm.Take()), "t items")
	assert.Empty(t, warehouse.Rows(`TABLE shop.items`))
}

func TestWebhookRetryOfARowWithoutAKeyEndsOnTheNewestData(t *testing.T) {
	t.Parallel()
	db, crm := testkit.Postgres(t, `CREATE TABLE items (name text); ALTER TABLE items REPLICA IDENTITY FULL`), testkit.NewReceiver(t)
	app := testkit.NewApp(t, watchedConfig(db.URL, "")+"\nsinks: {crm: "+webhookSink(crm, "")+"}").Start()
	app.Wait()
	crm.AnswerWith(func(http.ResponseWriter, *http.Request, []gjson.Result) int { return http.StatusBadRequest })
	db.Exec(`INSERT INTO items VALUES ('poison')`)
	require.Equal(t, 3, app.Try("wait").Code)
	crm.AnswerWith(nil)
	db.Exec(`UPDATE items SET name = 'cure'`)
	require.Equal(t, 3, app.Try("wait").Code)
	crm.Take()

	app.Run("dead-letters", "retry", "--all")
	app.Wait()
	assert.Equal(t, []string{"c items  poison", "t items", "r items  cure"}, brief(crm.Take()))
}

func TestCopyRefusesATakenNameUntilThatTableIsGone(t *testing.T) {
	t.Parallel()
	db, warehouse := testkit.Postgres(t, `CREATE TABLE links (a int, b int, PRIMARY KEY (a, b)); CREATE SCHEMA old`), testkit.Postgres(t)
	config := patternConfig(db.URL, `tables: ["*.*"]`) + fmt.Sprintf("\nsinks:\n  first: {postgres: %q, schema: shop}", warehouse.URL)
	app := testkit.NewApp(t, config+fmt.Sprintf("\n  second: {postgres: %q, schema: shop}", warehouse.URL))
	assert.Contains(t, app.Try("check").Stdout, "sinks first and second would both write to table shop.links")

	app.Configure(config)
	app.Start().Wait()
	app.Run("check") // of a table that has only key columns

	db.Exec(`CREATE TABLE bare (); ALTER TABLE bare REPLICA IDENTITY FULL; INSERT INTO bare DEFAULT VALUES`)
	app.Wait()
	assert.Contains(t, app.Run("check"), "public.bare has no column to capture")

	db.Exec(`CREATE TABLE old.links (id int PRIMARY KEY)`)
	testkit.Eventually(t, "status names the table", func() bool { return strings.Contains(app.Try("status").Stdout, "old.links cannot be copied") })
	db.Exec(`DROP TABLE old.links`)
	app.Wait()
	app.Stop()
	app.Start().Wait()
	assert.NotContains(t, app.Run("status"), "old.links")
}

func TestCopyAndAnalyticsRefuseEachOthersTables(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	sink := fmt.Sprintf("sinks: {catalogue: {postgres: %q}}", a.analytics.URL)
	a.Configure(a.config("orders, order_persons", "") + sink)
	assert.Contains(t, a.Try("check").Stdout, "analytics needs the name public.orders")

	a.Configure(fmt.Sprintf("sources: {rainbow: {url: %q, tables: [orders]}}\n", a.rainbow.URL) + sink)
	a.Start().Wait()
	a.Configure(a.config("orders, order_persons", ""))
	assert.Contains(t, a.Try("check").Stdout, "table orders in identity.analytics belongs to a sink")
}
