package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// agency is tailrace with the three databases of the customer pipeline.
type agency struct {
	*testkit.App
	t                         *testing.T
	rainbow, store, analytics *testkit.DB
}

func newAgency(t *testing.T) *agency {
	return newMappedAgency(t, testkit.Postgres(t, schemas.Rainbow), "orders, order_persons", "")
}

// newMappedAgency takes further keys of the identity section.
func newMappedAgency(t *testing.T, rainbow *testkit.DB, tables, settings string) *agency {
	a := &agency{t: t, rainbow: rainbow, store: testkit.Postgres(t), analytics: testkit.Postgres(t)}
	a.App = testkit.NewApp(t, a.config(tables, settings))
	return a
}

func (a *agency) config(tables, settings string) string {
	return fmt.Sprintf("sources: {rainbow: {url: %q, tables: [%s]}}\nidentity: {source: rainbow, store: %q, analytics: %q, %s}\n",
		a.rainbow.URL, tables, a.store.URL, a.analytics.URL, settings)
}

// Values for first_name, last_name, gender, birth_date, email and phone.
const (
	janKowalski     = `'Jan', 'Kowalski', 'M', '1980-03-05', 'jan.kowalski@wp.example', NULL`
	janekKowalski   = `'JANEK', 'Kowalski', 'mężczyzna', '1980-03-05', ' Jan.Kowalski@wp.example', '600 312 088'`
	annaNowak       = `'Anna', 'Nowak', 'K', '1991-07-12', 'anna.nowak@wp.example', NULL`
	mariaZielinska  = `'maria', 'ZIELIŃSKA', 'K', '1975-11-30', NULL, NULL`
	piotrWisniewski = `'Piotr', 'Wiśniewski', 'M', '1968-01-21', NULL, NULL`
)

// book adds an order. Its persons get the ids 10*id + 1 and so on, and the first is the orderer.
func (a *agency) book(id int, status string, persons ...string) {
	statements := fmt.Sprintf(`INSERT INTO orders (id, status, amount, ordered_at) VALUES (%d, '%s', 4999.00, now());`, id, status)
	for i, values := range persons {
		role := "participant"
		if i == 0 {
			role = "orderer"
		}
		statements += fmt.Sprintf(`
			INSERT INTO order_persons (id, order_id, role, first_name, last_name, gender, birth_date, email, phone)
			VALUES (%d, %d, '%s', %s);`, 10*id+i+1, id, role, values)
	}
	a.rainbow.Exec(statements)
}

// expectTravellers waits, and then compares each customer's name and orders.
func (a *agency) expectTravellers(want ...string) {
	a.t.Helper()
	a.Wait()
	require.ElementsMatch(a.t, want, a.analytics.Strings(`
		SELECT concat_ws(' ', first_name, last_name, string_agg(DISTINCT order_id::text, ',')) FROM customers c
		FULL JOIN order_persons p ON p.customer_id = c.id GROUP BY c.id`))
}

// everything returns all that a database holds, as lower-case text.
func everything(db *testkit.DB) string {
	var rows []string
	for _, table := range db.Strings(`SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1`) {
		rows = append(rows, db.Strings(`SELECT t::text FROM `+table+` t ORDER BY 1`)...)
	}
	return strings.ToLower(strings.Join(rows, "\n"))
}

func TestIdentityFollowsOrdersFromSaleToErasure(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1001, "Sprzedana", janKowalski)
	a.book(1002, "Anulowane", annaNowak)
	a.Start().Wait()
	a.book(1003, "W trakcie", piotrWisniewski)
	a.book(1004, " sprzedana ", mariaZielinska, `'Ola', NULL, 'K', '2010-01-01', NULL, NULL`)
	a.expectTravellers("Jan Kowalski 1001", "Maria Zielińska 1004")
	require.Equal(t, [][]string{{"1001", "4999.00"}, {"1004", "4999.00"}}, a.analytics.Rows(`SELECT id, amount FROM orders ORDER BY id`))

	first := a.analytics.String(`SELECT customer_id FROM orders WHERE id = 1001`)
	a.book(1005, "Sprzedana", janekKowalski, annaNowak)
	a.expectTravellers("Jan Kowalski 1001,1005", "Maria Zielińska 1004", "Anna Nowak 1005")
	merged := a.analytics.String(`SELECT customer_id FROM customer_aliases WHERE retired_id = $1`, first)
	require.Equal(t, []string{merged, merged}, a.analytics.Strings(`SELECT customer_id FROM orders WHERE id IN (1001, 1005)`))
	shown := a.Run("customer", "show", first)
	for _, text := range []string{"Customer " + merged, "+48600312088", "1005", "birth date"} {
		require.Contains(t, shown, text)
	}
	require.Equal(t, merged, gjson.Get(a.Run("customer", "search", "kowalski", "--json"), "0.id").Raw)
	_, metrics := a.Get("/metrics")
	require.Contains(t, metrics, `tailrace_identity_decisions_total{kind="merged"} 1`)

	a.rainbow.Exec(`
		DELETE FROM order_persons WHERE id = 10052;
		UPDATE orders SET status = 'Anulowane' WHERE id = 1004;
		UPDATE orders SET status = 'Sprzedana' WHERE id = 1003;
		ALTER TABLE orders ADD insured boolean;
		UPDATE orders SET insured = true WHERE id = 1001`)
	a.expectTravellers("Jan Kowalski 1001,1005", "Piotr Wiśniewski 1003")
	require.Equal(t, []string{"1001"}, a.analytics.Strings(`SELECT id FROM orders WHERE insured`))

	require.Contains(t, everything(a.store), "kowalski")
	a.rainbow.Exec(`DELETE FROM orders WHERE id IN (1001, 1005)`)
	a.expectTravellers("Piotr Wiśniewski 1003")
	for _, datum := range []string{"kowalski", "600312088", "600 312 088", "1980-03-05", "19800305"} {
		require.NotContains(t, everything(a.store)+everything(a.analytics)+strings.ToLower(a.Log()), datum)
	}

	a.rainbow.Exec(`TRUNCATE orders CASCADE`)
	a.expectTravellers()
	require.Empty(t, everything(a.analytics))
	a.Stop()
}

func TestIdentityReviewCommands(t *testing.T) {
	t.Parallel()
	a := newMappedAgency(t, testkit.Postgres(t, schemas.Rainbow), "orders, order_persons", "thresholds: {merge: 1000}")
	a.Start()
	a.expectTravellers()
	require.JSONEq(t, "[]", a.Run("review", "list", "--json"))
	a.book(1, "Sprzedana", janKowalski)
	a.book(2, "Sprzedana", janekKowalski)
	a.book(3, "Sprzedana", annaNowak)
	a.book(4, "Sprzedana", strings.Replace(annaNowak, "NULL", "'501 204 377'", 1))
	a.expectTravellers("Jan Kowalski 1,2", "Anna Nowak 3,4")
	require.Contains(t, a.Run("review", "list"), "+48501204377")

	reviews := a.Run("review", "list", "--json")
	idOf := func(name string) string { return gjson.Get(reviews, `#(a.summary.last_name=="`+name+`").id`).Raw }
	a.Run("review", "confirm", idOf("Nowak"))
	require.JSONEq(t, `{"rejected":[`+idOf("Kowalski")+`]}`, a.Run("review", "reject", idOf("Kowalski"), "--json"))
	a.expectTravellers("Jan Kowalski 1", "Jan Kowalski 2", "Anna Nowak 3,4")
	require.JSONEq(t, "[]", a.Run("review", "list", "--json"))
	again := a.Try("review", "reject", idOf("Nowak"))
	require.NotZero(t, again.Code)
	require.Contains(t, again.Stderr, "has been answered")

	before := everything(a.analytics)
	a.Run("snapshot", "rainbow")
	a.Wait()
	require.Equal(t, before, everything(a.analytics))
}

func TestIdentityWaitSaysWhichStageIsBehind(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1, "Sprzedana", janKowalski)
	a.Start("--only", "capture,scanner,stage1,analytics")
	testkit.Eventually(t, "wait names Stage2", func() bool {
		result := a.Try("wait", "--timeout", "1s")
		require.NotZero(t, result.Code)
		return strings.Contains(result.Stderr, "stage2 is not running")
	})
}

// The operator's session does not have the search path of tailrace's URLs.
func TestTheFixForALostStoreKeepsToItsSchemas(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.Start().Wait()
	a.book(1, "Sprzedana", janKowalski)
	a.Wait()
	a.Stop()
	others := everything(a.analytics)

	a.store.Exec(`CREATE SCHEMA "Second"`)
	a.analytics.Exec(`CREATE SCHEMA "Second"`)
	const path = "?search_path=%22Second%22"
	a.Configure(strings.NewReplacer(a.store.URL, a.store.URL+path, a.analytics.URL, a.analytics.URL+path).Replace(a.config("orders, order_persons", "")))
	a.Start().Wait()
	a.Stop()
	highest := a.analytics.Int(`SELECT max(id) FROM "Second".customers`)

	a.store.Exec(`DROP SCHEMA "Second" CASCADE; CREATE SCHEMA "Second"`)
	fix := regexp.MustCompile(`in analytics run (.+); in the store run (.+); and then`).FindStringSubmatch(a.Try("check").Stdout)
	require.NotNil(t, fix)
	a.analytics.Exec(fix[1] + "; RESET search_path")
	a.store.Exec(fix[2])
	require.Equal(t, others, everything(a.analytics))
	a.Start().Wait()
	require.Greater(t, a.analytics.Int(`SELECT min(id) FROM "Second".customers`), highest)
}
