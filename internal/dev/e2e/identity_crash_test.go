package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// newSpreadAgency keeps the store and analytics on a server of their own, and can run in several copies.
func newSpreadAgency(t *testing.T, server *devdb.Server, nats *testkit.NATS) *agency {
	a := &agency{t: t, rainbow: testkit.Postgres(t, schemas.Rainbow), store: testkit.NewDB(t, server), analytics: testkit.NewDB(t, server)}
	a.App = testkit.NewApp(t, a.configWithNATS(nats.URL))
	return a
}

func (a *agency) configWithNATS(url string) string {
	return a.config("orders, order_persons", "") + fmt.Sprintf("nats: {url: %q}\n", url)
}

// One part runs in a copy of its own and is held inside its transaction by a lock of the test's.
// It is killed there, and then again after its commit, when it can neither publish nor acknowledge.
func TestIdentityLosesNothingAtAnyHandOver(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.Postgres) // on the shared one, an open transaction would hold up other tests' slots
	parts := []string{"scanner", "stage1", "stage2", "analytics"}
	for stage, part := range parts {
		t.Run(part, func(t *testing.T) {
			t.Parallel()
			nats := testkit.StartNATS(t)
			proxy := testkit.NewProxy(t, nats.URL)
			a := newSpreadAgency(t, server, nats)
			victim := testkit.NewApp(t, a.configWithNATS(proxy.URL))
			a.Start("--only", "capture,"+strings.Join(slices.Delete(slices.Clone(parts), stage, stage+1), ","))
			victim.Start("--only", part)
			a.book(1, "Sprzedana", janKowalski)
			a.Wait()
			victim.Stop()

			a.book(2, "Sprzedana", janekKowalski)
			hold, left := `LOCK identity_orders IN EXCLUSIVE MODE`, `SELECT 2 - count(*) FROM identity_orders`
			if part != "scanner" {
				hold = fmt.Sprint(`SELECT FROM identity_owed WHERE stage = `, stage, ` FOR UPDATE`)
				left = fmt.Sprint(`SELECT count(*) FROM identity_owed WHERE stage = `, stage)
				testkit.Eventually(t, "the work reaches "+part, func() bool { return a.store.Int(left) > 0 })
			}
			gate, err := a.store.SQL.Begin()
			require.NoError(t, err)
			defer gate.Rollback()
			_, err = gate.Exec(hold)
			require.NoError(t, err)
			const waiting = ` FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`
			startUntilHeld := func() {
				started := a.store.String(`SELECT now()::text`)
				victim.Start("--only", part)
				testkit.Eventually(t, part+" is held", func() bool {
					return a.store.Int(`SELECT count(*)`+waiting+` AND backend_start > $1::text::timestamptz`, started) > 0
				})
			}

			startUntilHeld()
			victim.Kill()
			startUntilHeld()
			proxy.Stall()
			before := a.store.Int(left)
			require.NoError(t, gate.Rollback())
			testkit.Eventually(t, part+" commits", func() bool { return a.store.Int(left) < before })
			victim.Kill()
			proxy.Refuse()
			proxy.Resume()

			victim.Start("--only", part)
			a.expectTravellers("Jan Kowalski 1,2")
			require.Equal(t, 1, a.analytics.Int(`SELECT count(*) FROM customer_aliases`), "merged once")
		})
	}
}

// bookMany adds orders for 200 people with loyalty ids, whose e-mails vary so that most orders cause a merge.
func (a *agency) bookMany(from, to int) {
	a.rainbow.Exec(fmt.Sprintf(`
		INSERT INTO orders (id, status, ordered_at) SELECT n, 'Sprzedana', now() FROM generate_series(%d, %d) n;
		INSERT INTO order_persons (id, order_id, role, first_name, last_name, gender, birth_date, email, lde_id)
		SELECT n, n, 'orderer', 'Jan', 'Kowalski', 'M', date '1950-01-01' + 97 * (n %% 200), 'jan' || n %% 600 || '@wp.example', 'LDE' || 1 + n %% 200
		FROM generate_series(%[1]d, %[2]d) n`, from, to))
}

func TestIdentityInSeveralCopiesThroughKillsAndACrashOfItsDatabases(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.Postgres)
	a := newSpreadAgency(t, server, testkit.StartNATS(t))
	const stages = "stage1,stage2,analytics"
	copies := []*testkit.App{a.Copy().Start("--only", stages), a.Copy().Start("--only", stages)}
	a.Start().Wait()

	const rounds, size = 12, 250
	random := rand.New(rand.NewPCG(1, 2))
	for round := range rounds {
		a.bookMany(round*size+1, (round+1)*size)
		testkit.Eventually(t, "the orders are in the store", func() bool { return a.store.Int(`SELECT count(*) FROM identity_orders`) > round*size })
		switch round {
		case 4:
			server.Kill()
			require.NoError(t, server.Restart(t.Context()))
		case rounds - 1:
			a.Kill()
			a.Start()
		default:
			victim := copies[random.IntN(len(copies))]
			victim.Kill()
			victim.Start("--only", stages)
		}
	}
	a.Wait()

	require.Equal(t, []string{"3000", "3000", "200", "200"}, a.analytics.Rows(`
		SELECT (SELECT count(*) FROM orders), count(*), count(DISTINCT c.id), (SELECT count(*) FROM customers)
		FROM orders o JOIN order_persons p ON p.order_id = o.id AND p.customer_id = o.customer_id
		JOIN customers c ON c.id = o.customer_id AND c.lde_id = 'LDE' || 1 + o.id % 200 AND cardinality(c.emails) = 3`)[0])
	require.Zero(t, a.analytics.Int(`SELECT count(*) FROM customer_aliases WHERE customer_id NOT IN (SELECT id FROM customers)`))
}
