package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// A lock of the test's holds a stage at the end of a backlog, while the next stage's keys are only in its memory. It is killed there.
func TestIdentityLosesNoGatheredWork(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.Postgres) // on the shared one, an open transaction would hold up other tests' slots
	a := newSpreadAgency(t, server, testkit.StartNATS(t))
	const orders = 9000
	a.Start("--only", "capture,scanner,stage2,analytics")
	a.bookMany(1, orders)
	testkit.Eventually(t, "the backlog waits for Stage1", func() bool {
		return a.store.Int(`SELECT count(*) FROM pg_tables WHERE tablename = 'identity_expected'`) == 1 &&
			a.store.Int(`SELECT count(*) FROM identity_persons`) == orders && a.store.Int(`SELECT count(*) FROM identity_expected`) == 0
	})
	gate, err := a.store.SQL.Begin()
	require.NoError(t, err)
	defer gate.Rollback()
	_, err = gate.Exec(`SELECT FROM identity_owed WHERE stage = 1 AND key = '9000' FOR UPDATE`)
	require.NoError(t, err)

	victim := a.Copy().Start("--only", "stage1")
	testkit.Eventually(t, "Stage1 has gathered work and is held", func() bool {
		return a.store.Int(`SELECT count(*) FROM identity_expected WHERE stage = 2`) == 1 &&
			a.store.Int(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) > 0
	})
	victim.Kill()
	require.NoError(t, gate.Rollback())
	victim.Start("--only", "stage1")
	a.Wait()

	require.Equal(t, []string{"9000", "200", "200"}, a.analytics.Rows(`
		SELECT count(*), count(DISTINCT c.id), (SELECT count(*) FROM customers)
		FROM orders o JOIN order_persons p ON p.order_id = o.id AND p.customer_id = o.customer_id
		JOIN customers c ON c.id = o.customer_id AND c.lde_id = 'LDE' || 1 + o.id % 200 AND cardinality(c.emails) = 3`)[0])
}
