package e2e

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// A lock of the test's holds a load at one of its writes, and the copy is killed there.
func TestIdentityLoadsABacklogThroughKills(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.Postgres) // on the shared one, an open transaction would hold up other tests' slots
	a := newSpreadAgency(t, server, testkit.StartNATS(t))
	a.Start("--only", "capture,scanner,analytics").Wait()
	victim := a.Copy()
	book := func(from, to int) { // 2,500 persons, each spelled in two ways
		a.rainbow.Exec(`INSERT INTO orders (id, status, ordered_at) SELECT n, 'Sprzedana', now() FROM generate_series($1::int, $2::int) n`, from, to)
		a.rainbow.Exec(`
			INSERT INTO order_persons (id, order_id, role, first_name, last_name, gender, birth_date, email, lde_id)
			SELECT n, n, 'orderer', 'Jan', 'Kowalski' || translate((n % 2500)::text, '0123456789', 'bdgklmnprt'), 'M', date '1950-01-02' + 7 * (n % 2500),
			       'jan' || n % 5000 || '@wp.example', 'LDE' || 30000 + n % 2500
			FROM generate_series($1::int, $2::int) n`, from, to)
		testkit.Eventually(t, "the Scanner has the backlog", func() bool { return a.store.Int(`SELECT count(*) FROM identity_persons`) == to })
	}
	holdAt := func(table string) *sql.Tx {
		gate, err := a.store.SQL.Begin()
		require.NoError(t, err)
		t.Cleanup(func() { _ = gate.Rollback() })
		_, err = gate.Exec(`LOCK ` + table + ` IN SHARE MODE`)
		require.NoError(t, err)
		victim.Start("--only", "stage1,stage2")
		testkit.Eventually(t, "the load waits for "+table, func() bool {
			return a.store.Int(`SELECT count(*) FROM pg_locks WHERE relation = $1::regclass AND NOT granted`, table) > 0
		})
		return gate
	}
	requireCustomers := func(orders string) {
		require.Equal(t, []string{orders, "2500", "2500"}, a.analytics.Rows(`
			SELECT count(*), count(DISTINCT c.id), (SELECT count(*) FROM customers)
			FROM orders o JOIN order_persons p ON p.order_id = o.id AND p.customer_id = o.customer_id
			JOIN customers c ON c.id = o.customer_id AND c.lde_id = 'LDE' || 30000 + o.id % 2500 AND cardinality(c.emails) = 2`)[0])
	}
	const selectIndexes = `SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema() ORDER BY 1`
	indexes := a.store.Strings(selectIndexes)

	book(1, 5000)
	for _, table := range []string{"identity_uncounted", "identity_decisions", "identity_terms"} { // reading, matching, and writing without indexes
		gate := holdAt(table)
		testkit.Eventually(t, "status shows the load", func() bool {
			return gjson.Get(a.Try("status", "--json").Stdout, `consumers.#(progress.doing%"loading 5,000 orders: *").name`).Str == "stage1"
		})
		require.Contains(t, a.Try("status").Stdout, "stage1: loading 5,000 orders: ")
		victim.Kill()
		require.NoError(t, gate.Rollback())
		require.Zero(t, a.store.Int(`SELECT count(*) FROM identity_members`))
	}
	other := a.Copy().Start("--only", "stage1,stage2")
	victim.Start("--only", "stage1,stage2")
	a.Wait()
	requireCustomers("5000")
	require.Equal(t, indexes, a.store.Strings(selectIndexes))
	require.Zero(t, a.analytics.Int(`SELECT count(*) FROM customer_aliases`))
	require.Contains(t, victim.Log()+other.Log(), "loaded a backlog")
	other.Stop()
	victim.Stop()

	ids := a.analytics.Strings(`SELECT id FROM customers ORDER BY id`)
	book(5001, 5500)
	gate := holdAt("identity_totals")
	victim.Kill()
	require.NoError(t, gate.Rollback())

	victim.Start("--only", "stage1")
	testkit.Eventually(t, "Stage1 alone leaves the profiles to Stage2", func() bool {
		return a.store.Int(`SELECT count(*) FROM identity_owed WHERE stage = 2`) == 500
	})
	other.Start("--only", "stage2")
	a.Wait()
	requireCustomers("5500")
	require.Equal(t, ids, a.analytics.Strings(`SELECT id FROM customers ORDER BY id`))
}
