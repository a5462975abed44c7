package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestVerifyAnalyticsFindsAndMendsEditsUnderWrites(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1, "Sprzedana", janKowalski)
	a.book(2, "Sprzedana", annaNowak)
	a.book(3, "Anulowane", annaNowak)
	a.book(4, "Sprzedana", mariaZielinska)
	a.book(5, "Sprzedana", piotrWisniewski)
	a.book(7, "Sprzedana", piotrWisniewski)
	a.Start().Wait()
	a.book(6, "Sprzedana", janekKowalski, annaNowak)
	a.Wait()
	a.analytics.Exec(`ALTER TABLE customers ADD note text; UPDATE customers SET note = 'vip'`)
	customerOf := func(order int) string {
		return a.analytics.String(`SELECT customer_id FROM orders WHERE id = $1`, order)
	}
	anna, maria := customerOf(2), customerOf(4)
	retired := a.analytics.String(`SELECT min(retired_id) FROM customer_aliases WHERE customer_id = $1`, customerOf(1))

	stop := keepWriting(t, a.rainbow, `UPDATE orders SET amount = $N WHERE id = 5`,
		`UPDATE orders SET status = CASE status WHEN 'Sprzedana' THEN 'Anulowane' ELSE 'Sprzedana' END WHERE id = 7`,
		`UPDATE order_persons SET email = 'p$N@wp.example' WHERE order_id = 5`)
	for range 2 {
		require.Empty(t, verifyAs(t, a.App, 0, "analytics"))
	}
	a.analytics.Exec(fmt.Sprintf(`
		INSERT INTO customer_aliases VALUES (%[1]s, %[2]s); DELETE FROM customer_aliases WHERE retired_id = %[3]s;
		UPDATE customers SET last_name = 'NOWAK' WHERE id = %[1]s; DELETE FROM order_persons WHERE id = 62;
		UPDATE orders SET amount = 1 WHERE id = 1; UPDATE orders SET customer_id = %[2]s WHERE id = 2;
		UPDATE orders SET id = 3 WHERE id = 4`, anna, maria, retired))
	require.ElementsMatch(t, []string{
		`customers different {"id":"` + anna + `"} ["last_name"]`,
		`customer_aliases stray {"retired_id":"` + anna + `"}`, `customer_aliases missing {"retired_id":"` + retired + `"}`,
		`order_persons missing {"id":"62","order_id":"6"}`,
		`orders different {"id":"1"} ["amount"]`, `orders different {"id":"2"} ["customer_id"]`, `orders stray {"id":"3"}`, `orders missing {"id":"4"}`,
	}, verifyAs(t, a.App, 2, "analytics"))
	verifyAs(t, a.App, 0, "analytics", "--repair")
	stop()
	a.Wait()
	require.Empty(t, verifyAs(t, a.App, 0, "analytics"))
	assert.Equal(t, [][]string{{"Nowak", "vip"}}, a.analytics.Rows(`SELECT last_name, note FROM customers WHERE id = $1`, anna))

	// The store is as wrong as analytics here, so only the source can tell, and only a snapshot helps.
	a.store.Exec(`UPDATE identity_orders SET doc = replace(doc, '4999.00', '1.00') WHERE id = '2'`)
	a.analytics.Exec(`UPDATE orders SET amount = 1.00 WHERE id = 2;
		INSERT INTO customers (id, first_name, last_name, gender, birth_date, emails, phones) VALUES (999999, 'A', 'B', 'M', '2000-01-01', '{}', '{}')`)
	want := []string{`customers stray {"id":"999999"}`, `orders different {"id":"2"} ["amount"]`}
	require.Equal(t, want, verifyAs(t, a.App, 0, "analytics", "--repair"))
	assert.Equal(t, "4999.00", a.analytics.String(`SELECT amount FROM orders WHERE id = 2`))
}

func TestVerifyAnalyticsAcceptsKeptOrders(t *testing.T) {
	t.Parallel()
	a := newMappedAgency(t, testkit.Postgres(t, schemas.Rainbow), "orders, order_persons", "on_delete: keep")
	a.book(1, "Sprzedana", janKowalski)
	a.book(2, "Sprzedana", annaNowak)
	a.Start().Wait()
	a.rainbow.Exec(`DELETE FROM order_persons WHERE order_id = 1; DELETE FROM orders WHERE id = 1`)
	require.Empty(t, verifyAs(t, a.App, 0, "analytics"))
	a.analytics.Exec(`UPDATE orders SET id = 9 WHERE id = 1`)
	require.ElementsMatch(t, []string{`orders missing {"id":"1"}`, `orders stray {"id":"9"}`}, verifyAs(t, a.App, 0, "analytics", "--repair"))
}

func TestAnalyticsIsRefilledAfterARestore(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.Postgres)
	a := &agency{t: t, rainbow: testkit.Postgres(t, schemas.Rainbow), store: testkit.Postgres(t), analytics: testkit.NewDB(t, server)}
	a.App = testkit.NewApp(t, a.config("orders, order_persons", ""))
	a.book(1, "Sprzedana", janKowalski)
	a.book(2, "Sprzedana", annaNowak)
	a.Start().Wait()
	assert.NotContains(t, a.Log(), "analytics was restored")
	restore := testkit.BackUpDisk(t, server)

	a.rainbow.Exec(`DELETE FROM order_persons WHERE order_id = 2; DELETE FROM orders WHERE id = 2`)
	a.book(3, "Sprzedana", mariaZielinska)
	a.expectTravellers("Jan Kowalski 1", "Maria Zielińska 3")
	want := everything(a.analytics)
	for _, lose := range []func(){
		func() { restore() }, // which brings back a customer who has been erased
		func() { a.analytics.Exec(`TRUNCATE orders, order_persons, customers, customer_aliases`) },
		func() { a.analytics.Exec(`DELETE FROM order_persons`) },
		func() { a.analytics.Exec(`DROP TABLE customers`) },
	} {
		lose()
		a.Wait()
		require.Equal(t, want, everything(a.analytics))
	}

	a.analytics.Exec(`DELETE FROM orders`)
	a.book(4, "Sprzedana", piotrWisniewski)
	testkit.Eventually(t, "the orders are back without a `wait`", func() bool { return a.analytics.Int(`SELECT count(*) FROM orders`) == 3 })
}
