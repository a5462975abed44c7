package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// The tables have no foreign key, so that they can be loaded in any order.
func TestIdentityKeepsImportedIDsThroughKillsRestoresAndWrongUpdates(t *testing.T) {
	t.Parallel()
	tables := strings.ReplaceAll(schemas.Rainbow, "REFERENCES orders ON DELETE CASCADE", "")
	t.Run("PostgreSQL", func(t *testing.T) {
		t.Parallel()
		surviveRestores(t, testkit.Postgres(t, tables), tables)
	})
	t.Run("MySQL", func(t *testing.T) {
		t.Parallel()
		tables := strings.NewReplacer("timestamptz", "datetime(6)", "INDEX ON", "INDEX by_order ON").Replace(tables)
		surviveRestores(t, testkit.MySQL(t, tables), tables)
	})
}

// swapTableSQL replaces a table by a new one, which has the rows of "SELECT * FROM " + from.
func swapTableSQL(engine devdb.Engine, table, from string) string {
	if engine == devdb.MySQL {
		return fmt.Sprintf(`DROP TABLE IF EXISTS fresh, stale; CREATE TABLE fresh LIKE %[1]s; INSERT INTO fresh SELECT * FROM %s;
			RENAME TABLE %[1]s TO stale, fresh TO %[1]s`, table, from)
	}
	// PostgreSQL runs the statements of one query as one transaction.
	return fmt.Sprintf(`CREATE TABLE fresh (LIKE %[1]s INCLUDING ALL); INSERT INTO fresh SELECT * FROM %s;
		DROP TABLE %[1]s; ALTER TABLE fresh RENAME TO %[1]s`, table, from)
}

const (
	wrongPersonsUpdate = `UPDATE order_persons SET birth_date = '1985-06-15', email = NULL`
	undoPersonsUpdate  = `UPDATE order_persons SET
		birth_date = (SELECT birth_date FROM saved_persons s WHERE s.id = order_persons.id), email = (SELECT email FROM saved_persons s WHERE s.id = order_persons.id)`
)

func surviveRestores(t *testing.T, rainbow *testkit.DB, tables string) {
	webhook, slack := crawlSlack(t)
	a := newMappedAgency(t, rainbow, "orders, order_persons", "")
	a.Configure(a.config("orders, order_persons", "thresholds: {merge: 14}") + fmt.Sprintf("alerts: {slack_webhook: %q}\n", webhook))
	saveGenerated(rainbow, 600)
	rainbow.Exec(loadSaved)

	// The old system took each appearance for a customer, so every person must be reached by their own id.
	oldIDs := rainbow.Strings(`SELECT concat(id, ',', id) FROM order_persons`)
	a.Run("customer", "import", a.file("ids.csv", "person_id,customer_id\n"+strings.Join(oldIDs, "\n")))
	for _, table := range []string{"identity_members", "identity_ids"} {
		a.Start()
		testkit.Eventually(t, "the load reaches "+table, func() bool { return a.store.Int(`SELECT count(*) FROM `+table) > 0 })
		a.Kill()
	}
	a.Start().Wait()
	require.Equal(t, a.store.Int(`SELECT count(*) FROM identity_members`), a.analytics.Int(`
		SELECT count(*) FROM order_persons p WHERE customer_id = coalesce((SELECT customer_id FROM customer_aliases WHERE retired_id = p.id), p.id)`))

	reviews := gjson.Get(a.Run("review", "list", "--limit", "3", "--json"), "#.id").Array()
	require.Len(t, reviews, 3)
	a.Run("review", "reject", reviews[0].Raw)
	a.Run("review", "confirm", reviews[1].Raw)
	lasting := func() [][]string {
		a.Wait()
		return [][]string{
			a.analytics.Strings(`SELECT id || ' ' || customer_id FROM order_persons ORDER BY 1`),
			a.analytics.Strings(`SELECT t::text FROM customers t ORDER BY 1`),
			a.analytics.Strings(`SELECT t::text FROM customer_aliases t WHERE retired_id IN (SELECT id FROM order_persons) ORDER BY 1`), // the old ids
			a.store.Strings(`SELECT id || ' ' || confirmed FROM identity_reviews WHERE NOT suspended ORDER BY 1`),
		}
	}
	before := lasting()

	const rowVersions = `SELECT sum(xmin::text::bigint) FROM customers`
	written := a.analytics.String(rowVersions)
	rainbow.Exec(swapTableSQL(rainbow.Server.Engine, "order_persons", "saved_persons"))
	require.Equal(t, before, lasting(), "a table swap")
	require.Equal(t, written, a.analytics.String(rowVersions), "the customers left analytics during the swap")

	rainbow.Exec(wrongPersonsUpdate)
	require.NotEqual(t, before[0], lasting()[0])
	rainbow.Exec(undoPersonsUpdate)
	require.Equal(t, before, lasting(), "a wrong update that was set back")

	rainbow.Exec(`DROP TABLE orders, order_persons;` + tables)
	a.Wait()
	testkit.Eventually(t, "Slack hears of the withdrawal", func() bool { return strings.Contains(slack(), "restoring the rows restores the ids") })
	rainbow.Exec(`INSERT INTO order_persons SELECT * FROM saved_persons`)
	a.Wait()
	rainbow.Exec(`INSERT INTO orders SELECT * FROM saved_orders`)
	require.Equal(t, before, lasting(), "a restore from a dump, persons first")
}

func TestCheckWarnsOfEachUnusedSoldStatusAndOfAMissingPayer(t *testing.T) {
	t.Parallel()
	a := newMappedAgency(t, testkit.Postgres(t, schemas.Rainbow), "orders, order_persons", "sold_status: [Sprzedana, Zakonczona], roles: {customers: [orderer, payer]}")
	a.book(1, "Sprzedana", janKowalski, annaNowak)
	report := a.Run("check")
	require.Contains(t, report, `identity.sold_status "Zakonczona"`)
	require.NotContains(t, report, `identity.sold_status "Sprzedana"`)
	require.Contains(t, report, "roles.customers would treat payers as participants")
	a.Start()
	a.expectTravellers("Jan Kowalski 1")
}
