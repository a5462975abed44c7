package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func addAnalystsColumns(table string) string {
	return "ALTER TABLE " + table + ` ADD IF NOT EXISTS segment text, ADD IF NOT EXISTS vip boolean NOT NULL DEFAULT false,
		ADD IF NOT EXISTS notes json, ADD IF NOT EXISTS loud text GENERATED ALWAYS AS (upper(segment)) STORED`
}

const analystsValues = `segment = 'gold', vip = true, notes = '{}'`

func TestAnalyticsKeepsWhatAnalystsAdd(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1, "Sprzedana", janKowalski, annaNowak)
	a.book(2, "Sprzedana", janKowalski)
	a.Start().Wait()
	a.book(3, "Sprzedana", janKowalski)
	a.Wait()
	for _, table := range []string{"orders", "order_persons", "customers", "customer_aliases"} {
		a.analytics.Exec(addAnalystsColumns(table) + "; UPDATE " + table + " SET " + analystsValues)
	}
	const marked = `SELECT (SELECT count(*) FROM orders WHERE vip AND loud = 'GOLD'), (SELECT count(*) FROM order_persons WHERE vip AND loud = 'GOLD'),
		(SELECT count(*) FROM customers WHERE vip AND loud = 'GOLD'), (SELECT count(*) FROM customer_aliases WHERE vip AND loud = 'GOLD')`
	before := a.analytics.Rows(marked)

	a.Stop()
	a.Start()
	a.rainbow.Exec(`UPDATE orders SET amount = 1; UPDATE order_persons SET role = 'payer' WHERE id = 12; ALTER TABLE orders ADD segment text DEFAULT 'theirs'`)
	a.book(4, "Sprzedana", janekKowalski)
	a.Wait()
	a.Run("replay", "analytics", "--all")
	a.Run("snapshot", "rainbow")
	a.expectTravellers("Jan Kowalski 1,2,3,4", "Anna Nowak 1")
	require.Equal(t, before, a.analytics.Rows(marked))
	require.Equal(t, []string{"theirs"}, a.analytics.Strings(`SELECT DISTINCT source_segment FROM orders`))
	require.Contains(t, a.Run("check"), "source_segment")
}

func TestAnalyticsFollowsATypeChangeOnceAViewLetsIt(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()
	const view = `CREATE VIEW returns AS SELECT id, return_date FROM orders`
	a.analytics.Exec(view)

	a.rainbow.Exec(`ALTER TABLE orders ALTER departure_date TYPE timestamp; UPDATE orders SET departure_date = '2027-06-08 22:15'`)
	a.Wait()
	require.Equal(t, "2027-06-08 22:15:00", a.analytics.String(`SELECT departure_date::text FROM orders`))

	a.rainbow.Exec(`ALTER TABLE orders ALTER return_date TYPE timestamp; UPDATE orders SET return_date = '2027-06-15 06:30'`)
	a.book(2, "Sprzedana", annaNowak)
	testkit.EventuallyEqual(t, []string{"1 ", "2 "}, func() []string {
		return a.analytics.Strings(`SELECT concat(id, ' ', return_date) FROM returns ORDER BY id`)
	})
	var status testkit.Result
	testkit.Eventually(t, "status names the view", func() bool {
		status = a.Try("status", "--json")
		return strings.Contains(status.Stdout, "view returns")
	})
	require.NotZero(t, status.Code)
	require.Contains(t, a.Log(), "view returns")

	convert := regexp.MustCompile(`ALTER TABLE .*?;`).FindString(status.Stdout)
	a.analytics.Exec(`DROP VIEW returns;` + gjson.Parse(`"`+convert+`"`).Str + view)
	a.Wait()
	testkit.Eventually(t, "status is healthy", func() bool { return a.Try("status").Code == 0 })
	require.Equal(t, "2027-06-15 06:30:00", a.analytics.String(`SELECT return_date::text FROM returns WHERE id = 1`))
}

func TestRefusalsByTriggersAreDeadLettersUntilTheOrdersArrive(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.Start().Wait()
	const guard = `CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'will not have %', NEW; END $$;`
	a.analytics.Exec(guard + `CREATE TRIGGER guard BEFORE INSERT ON orders FOR EACH ROW WHEN (NEW.destination IS NOT NULL) EXECUTE FUNCTION guard()`)
	a.store.Exec(guard + `CREATE TRIGGER guard BEFORE INSERT ON identity_members FOR EACH ROW WHEN (NEW.order_id = '2') EXECUTE FUNCTION guard()`)

	a.rainbow.Exec(`INSERT INTO orders (id, status, destination, ordered_at) SELECT id, 'Sprzedana', 'Atlantis', now() FROM generate_series(1001, 2000) id`)
	a.book(1, "Sprzedana", janKowalski)
	a.book(2, "Sprzedana", annaNowak)
	require.Equal(t, 3, a.Try("wait").Code)
	require.Equal(t, []string{"1"}, a.analytics.Strings(`SELECT id FROM orders`))
	status, letters := a.Try("status").Stdout, a.Run("dead-letters", "list", "--json")
	require.Equal(t, 2, strings.Count(status, "function guard"), "once for each consumer:\n%s", status)
	require.Len(t, gjson.Parse(letters).Array(), 1001)
	require.NotContains(t, status+letters+a.Log(), "will not have")
	require.Contains(t, a.Run("dead-letters", "show", gjson.Get(letters, `#(consumer=="analytics").id`).Str), "Atlantis")

	a.store.Exec(`DROP FUNCTION guard CASCADE`)
	a.rainbow.Exec(`UPDATE orders SET destination = NULL, amount = 1`)
	a.expectTravellers("Jan Kowalski 1", "Anna Nowak 2")
	require.Equal(t, 1002, a.analytics.Int(`SELECT count(*) FROM orders`))
	require.Empty(t, gjson.Parse(a.Run("dead-letters", "list", "--json")).Array())
}
