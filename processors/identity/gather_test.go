package identity

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/internal/dev/testkit"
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
	bus, err := stream.NewBus(r.ctx, testkit.JetStream(t, testkit.InProcessNATS(t)).Conn(), config.NATS{Replicas: 1, History: time.Hour, MaxBytes: 64 << 20})
	require.NoError(t, err)
	unannounced := func() []string {
		keys, err := r.Pending.toResend(r.ctx, bus, Stage1)
		require.NoError(t, err)
		return keys
	}
	progressed := func() time.Time { return bus.Parts.Part(Stage1.String()).Report().Progressed }
	require.Equal(t, []string{"1"}, unannounced())
	require.Zero(t, progressed())

	more := &expectation{database: r.database, stage: Stage1}
	more.set(r.ctx, true)
	require.Empty(t, unannounced())
	require.NotZero(t, progressed(), "status must not call the stage stalled")
	more.set(r.ctx, false)
	require.Equal(t, []string{"1"}, unannounced())

	more.set(r.ctx, true)
	r.store.Exec(`UPDATE identity_expected SET until = until - $1::interval`, expectFor.String())
	require.Equal(t, []string{"1"}, unannounced())
}
