package identity

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// loadRig is a rig whose loads take small steps, and always build indexes anew.
type loadRig struct {
	*rig
	loader *loader
}

func newLoadRig(t *testing.T, settings string) loadRig {
	r := newRig(t, settings)
	r.stepSize, r.rebuildFrom = 300, 1
	bus, err := stream.NewBus(r.ctx, testkit.JetStream(t, testkit.InProcessNATS(t)).Conn(), config.NATS{Replicas: 1, History: time.Hour, MaxBytes: 64 << 20})
	require.NoError(t, err)
	return loadRig{r, &loader{stage2: r.stage2, bus: bus, mayMerge: new(atomic.Bool)}}
}

// load takes all waiting events through a load, which must leave nothing for Stage1, and then runs the rest.
func (r loadRig) load() {
	r.scan(len(r.events))
	require.NoError(r.t, r.loader.load(r.ctx))
	require.Zero(r.t, r.store.Int(`SELECT count(*) FROM identity_owed WHERE stage = 1`))
	r.runAll()
	r.requireConsistent()
}

// sellCrowd sells enough orders to start a load, each to a stranger. Their ids start above the given one.
func (r *rig) sellCrowd(above int64) {
	for n := range 2 * fewestLoaded {
		stranger := traveller("Ewa", "Lis", n)
		stranger.BirthDate, stranger.LDE = time.Date(1940, 1, 2+n*37+int(above%37), 0, 0, 0, 0, time.UTC).Format(time.DateOnly), fmt.Sprint("LDE", above+int64(n))
		r.sell(above+1+int64(n), stranger)
	}
}

// sellGeneratedOrders leaves every tenth order unsold.
func (r *rig) sellGeneratedOrders(orders []synth.Order) {
	for _, order := range orders {
		if r.sellGenerated(order); order.ID%10 == 0 {
			r.putOrder(order.ID, "W trakcie")
		}
	}
}

// requireNothingToRederive has Stage2 look at every profile again, which must find its row, keys, terms and search entry as they should be.
func (r *rig) requireNothingToRederive() {
	derived := func() [][]string {
		return [][]string{
			r.store.Strings(`SELECT (profile, customer, summary, search_hash, keys, terms)::text FROM identity_profiles ORDER BY 1`),
			r.store.Strings(`SELECT t::text FROM identity_keys t ORDER BY 1`), r.store.Strings(`SELECT t::text FROM identity_search t ORDER BY 1`),
		}
	}
	before := derived()
	r.store.Exec(`INSERT INTO identity_owed (stage, key, reason) SELECT 2, profile, $1 FROM identity_profiles`, int16(sameData))
	r.runAll()
	require.Equal(r.t, before, derived())
}

func TestALoadEndsAsTheStagesDo(t *testing.T) {
	t.Parallel()
	orders := slices.Collect(synth.Orders(synth.Options{Seed: 5, Persons: 2400}))
	half := len(orders) / 2
	staged := newRig(t, doubtful)
	staged.sellGeneratedOrders(orders)
	staged.runAll()

	for name, load := range map[string]func(*testing.T, loadRig){
		"first": func(t *testing.T, r loadRig) {
			r.sellGeneratedOrders(orders)
			r.load()
			require.Zero(t, r.analytics.Int(`SELECT count(*) FROM customer_aliases`), "each customer is decided once")
		},
		"half are stored": func(_ *testing.T, r loadRig) {
			r.sellGeneratedOrders(orders[:half])
			r.load()
			r.sellGeneratedOrders(orders[half:])
			r.load()
		},
		"interrupted between steps": func(t *testing.T, r loadRig) {
			r.sellGeneratedOrders(orders)
			steps, err := r.planLoad(r.ctx, r.scan(len(r.events)).keys(Stage1), 2400, func(loadPhase, int, int) {})
			require.NoError(t, err)
			for _, step := range steps[:len(steps)/2] {
				_, err := r.stage2.loadStep(r.ctx, step)
				require.NoError(t, err)
			}
			require.NotZero(t, r.store.Int(`SELECT count(*) FROM identity_owed WHERE stage = 1`))
			require.Zero(t, r.store.Int(`SELECT count(*) FROM identity_owed WHERE stage = 1 AND key IN (SELECT order_id FROM identity_members)`), "a step takes whole orders")
			require.Zero(t, r.store.Int(`SELECT count(*) FROM identity_owed WHERE stage = 3 AND key IN (SELECT 'order ' || key FROM identity_owed WHERE stage = 1)`),
				"analytics must not get half an order")
			r.load()
			require.Less(t, r.analytics.Int(`SELECT count(*) FROM customer_aliases`), r.analytics.Int(`SELECT count(*) FROM customers`)/10, "most customers are decided once")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newLoadRig(t, doubtful)
			load(t, r)

			var agreement match.Accuracy[string, string]
			const selectCustomers = `SELECT customer_id FROM order_persons ORDER BY id`
			got := r.analytics.Strings(selectCustomers)
			for i, want := range staged.analytics.Strings(selectCustomers) {
				agreement.Add(want, got[i])
			}
			require.Greater(t, min(agreement.Precision(), agreement.Recall()), 0.99)
			for _, query := range []string{
				`SELECT (order_id, person_id, role, ordered_at, person, fellows, fingerprint)::text FROM identity_members ORDER BY 1`,
				`SELECT order_id FROM identity_uncounted ORDER BY 1`,
				`SELECT (order_id, tokens)::text FROM identity_search WHERE id < 0 ORDER BY 1`,
				`SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema() ORDER BY 1`,
			} {
				require.Equal(t, staged.store.Strings(query), r.store.Strings(query), query)
			}
			require.Zero(t, r.store.Int(`
				SELECT count(*) FROM (SELECT profile, count(DISTINCT person) AS spellings FROM identity_members GROUP BY 1) p
				WHERE spellings - 1 > (SELECT count(*) FROM identity_decisions d WHERE d.profile = p.profile)`), "each merge is in its customer's history")
			require.NotZero(t, r.store.Int(`SELECT count(*) FROM identity_reviews`))
			require.Equal(t, r.store.Strings(`SELECT profile FROM identity_decisions WHERE kind = 'merged_for_review' ORDER BY 1`),
				r.store.Strings(`SELECT profile FROM identity_reviews ORDER BY 1`))
			r.requireNothingToRederive()

			for _, order := range orders { // only right counts of terms and keys come to nothing
				r.deleteOrder(order.ID)
			}
			r.runAll()
			r.requireEmpty()
		})
	}
}

func TestALoadKeepsImportedIDsAndVerdicts(t *testing.T) {
	t.Parallel()
	for _, first := range []bool{true, false} {
		r := newLoadRig(t, "")
		r.importIDs(map[int64]int64{1: 10, 2: 20, 3: 30, 4: 40, 5: 50, 6: 60, 7: 70})
		require.NoError(t, r.importVerdict(1, 2, false))
		require.NoError(t, r.importVerdict(3, 4, true))
		if !first {
			r.sellCrowd(2000)
			r.load()
		}
		adam := person.Raw{FirstName: "Adam", LastName: "Żuk", Gender: "M", BirthDate: "1961-07-21", Email: "zuk@wp.example"}
		persons := []person.Raw{jan, janek, maria, traveller("Marysia", "Okoń", 1), adam, with(adam, func(p *person.Raw) { p.City = "Radom" }), traveller("Iga", "Kot", 2)}
		for i, p := range persons {
			r.sell(int64(i+1), p)
		}
		r.putOrder(7, "W trakcie")
		r.sellCrowd(1000)
		r.load()
		r.putOrder(7, "Sprzedana")
		r.runAll()
		var ids []int64
		for i := range persons {
			ids = append(ids, r.customerOf(int64(i+1)))
		}
		require.Equal(t, []int64{10, 20, 30, 30, 50, 50, 70}, ids, first)
		require.Equal(t, []string{"40 30", "60 50"}, r.analytics.Strings(`SELECT retired_id || ' ' || customer_id FROM customer_aliases WHERE retired_id <= 70 ORDER BY 1`))
		require.Greater(t, r.customerOf(1001), int64(70))
	}
}

func TestALoadGivesPersonsWhoComeBackTheirIDs(t *testing.T) {
	t.Parallel()
	r := newLoadRig(t, "")
	r.sell(1, jan)
	r.sell(2, maria)
	r.sell(3, anna)
	r.runAll()
	want := []int64{r.customerOf(1), r.customerOf(2), r.customerOf(3)}
	r.deleteOrder(1)
	r.runAll()

	r.deleteOrder(3) // in the same backlog as her return
	r.sell(13, with(anna, func(p *person.Raw) { p.Phone = "600 700 811" }))
	r.sell(11, with(jan, func(p *person.Raw) { p.City = "Radom" }))
	r.sell(12, maria)
	r.sellCrowd(1000)
	r.load()
	require.Equal(t, want, []int64{r.customerOf(11), r.customerOf(12), r.customerOf(13)})
}

func TestARegularTravellerOfAFirstLoadGetsAnArchive(t *testing.T) {
	t.Parallel()
	r := newLoadRig(t, "")
	for order := range int64(2 * largeProfile) {
		r.sell(order+1, jan)
	}
	r.load()
	require.Greater(t, r.store.Int(`SELECT count(*) FROM identity_members WHERE shelved`), largeProfile)
}

func TestALoadThatTheStoreRefusesIsLeftToOrdinaryBatches(t *testing.T) {
	t.Parallel()
	r := newLoadRig(t, "")
	r.sellCrowd(0)
	r.scan(len(r.events))
	r.store.Exec(`ALTER TABLE identity_members ADD CHECK (order_id <> '7')`)
	require.True(t, cdc.IsPermanent(r.loader.load(r.ctx)))
	require.Equal(t, len(rebuiltIndexes), r.store.Int(`SELECT count(*) FROM pg_indexes WHERE indexname = ANY($1)`, rebuiltIndexes))

	r.sellCrowd(1000)
	r.scan(len(r.events))
	require.NoError(t, r.loader.load(r.ctx))
	require.Equal(t, []string{"400", "1001"}, r.store.Rows(`SELECT (SELECT count(*) FROM identity_owed WHERE stage = 1), min(order_id::int) FROM identity_members`)[0])
}

func TestAFirstLoadLeavesTheIndexesOfAStoreThatIsBeingBackedUp(t *testing.T) {
	t.Parallel()
	r := newLoadRig(t, "")
	r.runAll()
	backup, err := r.store.SQL.Begin()
	require.NoError(t, err)
	defer backup.Rollback()
	_, err = backup.Exec(`LOCK identity_keys IN ACCESS SHARE MODE`)
	require.NoError(t, err)
	r.sellCrowd(0)
	r.load()
}

func TestAFirstLoadReachesAnalyticsWhateverAnalystsDo(t *testing.T) {
	t.Parallel()
	const selectIndexes = `SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema() ORDER BY 1`
	start := func(t *testing.T) loadRig {
		r := newLoadRig(t, "")
		_, err := r.Replay.replayKeys(r.ctx, Analytics, []string{tablesKey})
		require.NoError(t, err)
		r.runAll()
		r.sellCrowd(0)
		return r
	}
	t.Run("an index and a comment", func(t *testing.T) {
		t.Parallel()
		r := start(t)
		r.analytics.Exec(`CREATE INDEX ON orders (status); COMMENT ON INDEX order_persons_id_idx IS 'for the CRM'`)
		indexes, rebuilt := r.analytics.Strings(selectIndexes), r.analytics.Int(`SELECT 'orders_customer_id_idx'::regclass::oid`)
		r.load()
		require.Equal(t, indexes, r.analytics.Strings(selectIndexes))
		require.NotEqual(t, rebuilt, r.analytics.Int(`SELECT 'orders_customer_id_idx'::regclass::oid`))
		require.Equal(t, "for the CRM", r.analytics.String(`SELECT obj_description('order_persons_id_idx'::regclass)`))
	})
	t.Run("a table of theirs whose index has the name of ours", func(t *testing.T) {
		t.Parallel()
		r := newLoadRig(t, "")
		r.analytics.Exec(`CREATE TABLE orders (customer_id bigint); CREATE INDEX ON orders (customer_id); ALTER TABLE orders RENAME TO old_orders`)
		const selectTheirs = `SELECT indexrelid FROM pg_index WHERE indrelid = 'old_orders'::regclass`
		theirs := r.analytics.Int(selectTheirs)
		r.sellCrowd(0)
		r.load()
		require.Equal(t, theirs, r.analytics.Int(selectTheirs))
	})
	t.Run("a long report", func(t *testing.T) {
		t.Parallel()
		r := start(t)
		report, err := r.analytics.SQL.Begin()
		require.NoError(t, err)
		defer report.Rollback()
		_, err = report.Exec(`SELECT FROM order_persons`)
		require.NoError(t, err)
		r.load()
	})
	t.Run("a constraint that refuses one order", func(t *testing.T) {
		t.Parallel()
		r := start(t)
		r.analytics.Exec(`ALTER TABLE orders ADD CONSTRAINT not_seven CHECK (id <> 7)`)
		r.scan(len(r.events))
		require.NoError(t, r.loader.load(r.ctx))
		require.Equal(t, []string{allOrdersKey}, r.store.Strings(`SELECT key FROM identity_owed`))
		r.step(Analytics, 1)
		require.Equal(t, 2*fewestLoaded-1, r.analytics.Int(`SELECT count(*) FROM orders`))
		require.Equal(t, []string{orderKey("7")}, r.store.Strings(`SELECT key FROM identity_owed WHERE key IN ('order 7', $1)`, allOrdersKey))
		r.analytics.Exec(`ALTER TABLE orders DROP CONSTRAINT not_seven`)
		r.runAll()
		r.requireConsistent()
	})
}

func TestChangesThatOvertakeAFirstLoadOnItsWayToAnalyticsLast(t *testing.T) {
	t.Parallel()
	r := newLoadRig(t, "")
	r.sell(1, jan)
	r.sell(2, maria)
	r.sellCrowd(1000)
	r.scan(len(r.events))
	require.NoError(t, r.loader.load(r.ctx))

	r.sell(3, janek)
	r.deleteOrder(2)
	r.scan(len(r.events))
	r.step(Stage1, 10)
	r.step(Stage2, 10)
	_, err := r.handle(r.ctx, Analytics, r.store.Strings(`SELECT key FROM identity_owed WHERE key <> $1`, allOrdersKey))
	require.NoError(t, err)
	r.requireNoDangling()
	r.runAll()
	r.requireConsistent()
	require.Equal(t, r.customerOf(1), r.customerOf(3))
}

func TestACopyFindsThatAnotherHasWrittenTheFirstLoad(t *testing.T) {
	t.Parallel()
	r := newLoadRig(t, "")
	r.sellCrowd(0)
	r.load()

	r.store.Exec(`INSERT INTO identity_owed (stage, key) VALUES ($1, $2)`, int16(Analytics), allOrdersKey)
	clearedMeanwhile := func(*stream.TaskProgress) { r.store.Exec(`DELETE FROM identity_owed`) }
	require.NoError(t, r.sync.synchronize(r.ctx, r.sink, []string{allOrdersKey}, clearedMeanwhile, failOnRefusal))
	r.requireConsistent()
}

func TestALoadKeepsOrdersTogetherThatShareAPerson(t *testing.T) {
	t.Parallel()
	orders := []string{"1", "2", "3", "4", "5", "6"}
	const unknown = 0
	parties := [][]uint64{{11}, {21, unknown}, {12}, {unknown, 22}, {11, 12}, nil}
	require.Equal(t, [][]string{{"1", "3", "5"}, {"2"}, {"4", "6"}}, divideLoad(orders, parties, 3))
	require.Equal(t, [][]string{orders[:3], orders[3:]}, divideLoad(orders, slices.Repeat([][]uint64{{11}}, 6), 3), "one person's orders may fill several steps")
}

func TestAllPagesOfABatchShowTheStoreAtOneMoment(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, jan)
	r.sell(2, jan)
	r.runAll()
	before := r.customerOf(1)

	r.sell(3, janek)
	keys := []string{orderKey("1")}
	for len(keys) < keysInPage {
		keys = append(keys, orderKey(fmt.Sprint(1000+len(keys))))
	}
	keys = append(keys, orderKey("2"), orderKey("3"), customerKey(before))
	betweenPages, merged := make(chan struct{}), make(chan struct{})
	write := pagedWrite{analyticsSync: r.sync, chooseKeys: func(*storeTx) ([]string, error) { return keys, nil }, progress: func(percent int) {
		if percent > 0 {
			close(betweenPages)
			<-merged
		}
	}}
	var writing errgroup.Group
	writing.Go(func() error {
		_, err := write.run(r.ctx, r.sink)
		return err
	})
	<-betweenPages
	r.scan(len(r.events))
	r.step(Stage1, 10)
	r.step(Stage2, 10)
	close(merged)
	require.NoError(t, writing.Wait())
	require.Equal(t, []string{fmt.Sprint(before), fmt.Sprint(before)}, r.analytics.Strings(`SELECT customer_id FROM orders`))

	r.runAll()
	r.requireConsistent()
	require.NotEqual(t, before, r.customerOf(1))
}
