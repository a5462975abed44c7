package identity

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/synth"
)

// Each merge of a customer who already has an id leaves an alias, so aliases count the decisions that were made twice.
func TestAGatheredBacklogDecidesMostCustomersOnce(t *testing.T) {
	t.Parallel()
	load := func(gather bool) (customers, aliases int) {
		r := newRig(t, "")
		for order := range synth.Orders(synth.Options{Seed: 5, Persons: 3000}) {
			r.sellGenerated(order)
		}
		work, err := r.handle(r.ctx, Stage1, r.scan(len(r.events)).keys(Stage1))
		require.NoError(t, err)
		keys := work.keys(Stage2)
		if gather {
			g := &gatherer{expectation: expectation{stage: Stage2}}
			require.Equal(t, work, g.keep(slices.Clone(work), fewestGathered-1), "a small batch is announced at once")
			require.Empty(t, g.keep(work, fewestGathered).keys(Stage2))
			sorted := g.take()
			r.requireSameSet(keys, sorted, "keys")
			keys = sorted
		}
		for round := range slices.Chunk(keys, 200) {
			_, err := r.handle(r.ctx, Stage2, round)
			require.NoError(t, err)
		}
		r.runAll()
		r.requireConsistent()
		return r.analytics.Int(`SELECT count(*) FROM customers`), r.analytics.Int(`SELECT count(*) FROM customer_aliases`)
	}
	customers, aliases := load(false)
	gatheredCustomers, gatheredAliases := load(true)
	require.InEpsilon(t, customers, gatheredCustomers, 0.005)
	require.Less(t, 5*gatheredAliases, aliases)
}

func TestExpectedWorkIsNotSentAgainUntilTheExpectationEndsOrExpires(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, jan)
	r.scan(2)
	unannounced := func() []string {
		keys, err := r.Pending.unannounced(r.ctx, Stage1)
		require.NoError(t, err)
		return keys
	}
	more := &expectation{database: r.database, stage: Stage1}
	more.set(r.ctx, true)
	require.Empty(t, unannounced())
	more.set(r.ctx, false)
	require.Equal(t, []string{"1"}, unannounced())

	more.set(r.ctx, true)
	r.store.Exec(`UPDATE identity_expected SET until = until - $1::interval`, expectFor.String())
	require.Equal(t, []string{"1"}, unannounced())
}
