package identity

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/processors/identity/cutover"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

func oldIDs(byPerson map[int64]int64) *cutover.OldIDs {
	ids := &cutover.OldIDs{}
	for id, customer := range byPerson {
		ids.Rows, ids.Highest = append(ids.Rows, cutover.OldID{Person: fmt.Sprint(id), Customer: customer}), max(ids.Highest, customer)
	}
	slices.SortFunc(ids.Rows, func(a, b cutover.OldID) int { return match.CompareIDs(a.Person, b.Person) })
	return ids
}

func (r *rig) importIDs(byPerson map[int64]int64) {
	_, err := r.storeClaims(r.ctx, oldIDs(byPerson), nil, false)
	require.NoError(r.t, err)
}

func (r *rig) importVerdict(a, b int64, same bool) error {
	_, err := r.storeVerdicts(r.ctx, []cutover.Verdict{{Line: 2, A: fmt.Sprint(a), B: fmt.Sprint(b), Same: same}}, nil)
	return err
}

// leadsTo looks an id up in analytics, as a CRM would.
func (r *rig) leadsTo(id int64) int64 {
	return int64(r.analytics.Int(`
		SELECT coalesce((SELECT id FROM customers WHERE id = $1), (SELECT customer_id FROM customer_aliases WHERE retired_id = $1), 0)`, id))
}

func TestOldIDsGoToTheLargerGroupInAnyOrder(t *testing.T) {
	t.Parallel()
	// The old system took Maria for Jan (70), and Janek for somebody else (90). It never saw person 5.
	persons := map[int64]person.Raw{1: maria, 2: jan, 3: jan, 4: janek, 5: with(janek, func(p *person.Raw) { p.City = "Radom" })}
	for _, order := range [][]int64{{1, 2, 3, 4, 5}, {5, 4, 1, 3, 2}, {4, 2, 1, 5, 3}} {
		r := newRig(t, "")
		r.importIDs(map[int64]int64{1: 70, 2: 70, 3: 70, 4: 90, 99: 500})
		for _, id := range order {
			r.sell(id, persons[id])
			r.runAll()
			r.requireConsistent()
		}
		require.Equal(t, []int64{70, 70, 70, 70, 70}, []int64{r.customerOf(2), r.customerOf(3), r.customerOf(4), r.customerOf(5), r.leadsTo(90)}, order)
		require.Greater(t, r.customerOf(1), int64(500))
	}
}

func TestOldIDsLast(t *testing.T) {
	t.Parallel()
	r := newRig(t, doubtful)
	r.importIDs(map[int64]int64{1: 20, 2: 10, 3: 30, 4: 20, 5: 20})
	r.sell(1, jan)
	r.sell(2, janek)
	r.sell(3, maria)
	r.putOrder(3, "W trakcie")
	r.runAll()
	require.Equal(t, []int64{10, 10, 10, 0}, []int64{r.customerOf(1), r.customerOf(2), r.leadsTo(20), r.leadsTo(30)})
	require.Equal(t, 1, r.analytics.Int(`SELECT count(*) FROM customer_aliases`), "no new id was published")

	// The rows get other ids, an order is sold at last, and the join is undone.
	r.inTx(func() {
		r.deletePerson(1)
		r.putPerson(101, 1, "orderer", jan)
	})
	r.putOrder(3, "Sprzedana")
	r.runAll()
	r.reject()
	r.runAll()
	require.Equal(t, []int64{20, 10, 30}, []int64{r.customerOf(101), r.customerOf(2), r.customerOf(3)})
	r.requireConsistent()

	// Days later, a larger group no longer takes an id away.
	r.store.Exec(`UPDATE identity_claims SET arrived_at = arrived_at - interval '2 days'`)
	ewa := with(maria, func(p *person.Raw) { p.FirstName, p.LastName, p.BirthDate, p.Email = "Ewa", "Lis", "1999-02-03", "" })
	r.sell(4, ewa)
	r.sell(5, ewa)
	r.runAll()
	require.Equal(t, int64(20), r.customerOf(101))
	require.Greater(t, r.customerOf(4), int64(30+1_000_000), "the old system has room to go on")

	for order := range int64(5) {
		r.deleteOrder(order + 1)
	}
	r.runAll()
	r.requireEmpty()
}

func TestImportingIDsAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.importIDs(map[int64]int64{1: 99_000_000_000})
	right := oldIDs(map[int64]int64{1: 7})
	_, err := r.storeClaims(r.ctx, right, nil, false)
	require.ErrorIs(t, err, errOtherImport)
	_, err = r.storeClaims(r.ctx, right, nil, true)
	require.NoError(t, err)
	r.sell(1, jan)
	r.sell(2, maria)
	r.runAll()
	require.Equal(t, int64(7), r.customerOf(1))
	require.Contains(t, []int64{2_000_001, 2_000_002}, r.customerOf(2))

	already, err := r.storeClaims(r.ctx, right, nil, false)
	require.NoError(t, err)
	require.True(t, already)
	_, err = r.storeClaims(r.ctx, oldIDs(map[int64]int64{2: 7}), nil, true)
	require.ErrorIs(t, err, errImportTooLate)
	r.decideEverything()
	require.Equal(t, int64(7), r.customerOf(1))
}

// The old system splits some people and joins some strangers. The orders arrive shuffled, and two copies take them in small batches.
func TestOldIDsReachTheirPersons(t *testing.T) {
	t.Parallel()
	r, random := newRig(t, ""), rand.New(rand.NewPCG(13, 1))
	orders, old := slices.Collect(synth.Orders(synth.Options{Seed: 13, Persons: 2000})), map[int64]int64{}
	for _, order := range orders {
		for _, p := range order.Persons {
			old[p.ID] = p.Truth + 1
			if random.IntN(20) == 0 {
				old[p.ID] = 1_000_000 + p.ID
			} else if random.IntN(700) == 0 {
				old[p.ID] = orders[random.IntN(len(orders))].Persons[0].Truth + 1
			}
		}
	}
	r.importIDs(old)
	random.Shuffle(len(orders), func(i, j int) { orders[i], orders[j] = orders[j], orders[i] })
	copies := []*Pipeline{r.Pipeline, r.open(t)}
	for batch := range slices.Chunk(orders, 90) {
		for _, order := range batch {
			r.sellGenerated(order)
		}
		r.scan(len(r.events))
		r.step(Stage1, 1000)
		keys, err := r.Pending.unannounced(r.ctx, Stage2)
		require.NoError(t, err)
		var both sync.WaitGroup
		for i, half := range [][]string{keys[:len(keys)/2], keys[len(keys)/2:]} {
			both.Go(func() {
				_, err := copies[i].handle(r.ctx, Stage2, half)
				assert.NoError(t, err)
			})
		}
		both.Wait()
		r.step(Analytics, random.IntN(300))
		r.requireNoDangling()
	}
	r.runAll()
	r.requireConsistent()

	var reached, persons int
	ids, matched, leadsTo := oldIDs(old), map[string]cutover.Matched{}, map[string]string{}
	for _, row := range r.analytics.Rows(`SELECT id, id FROM customers UNION ALL SELECT retired_id, customer_id FROM customer_aliases`) {
		leadsTo[row[0]] = row[1]
	}
	for _, row := range r.analytics.Rows(`SELECT id, customer_id FROM order_persons`) {
		matched[row[0]] = cutover.Matched{Customer: profileNumber(row[1])}
		if persons++; leadsTo[fmt.Sprint(old[profileNumber(row[0])])] == row[1] {
			reached++
		}
	}
	comparison := cutover.Compare(ids.Rows, matched, 0)
	require.Positive(t, min(comparison.Joins, comparison.Splits))
	require.Equal(t, comparison.Reached, reached, "each old id is with its larger group")
	require.GreaterOrEqual(t, float64(reached)/float64(persons), 0.995)
}

func TestImportedVerdictsHold(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before", "between", "after"} {
		r := newRig(t, doubtful)
		steps := []func(){
			func() { r.sell(1, jan); r.sell(3, maria); r.sell(5, anna) },
			func() {
				r.sell(2, janek)
				r.sell(4, person.Raw{FirstName: "Olga", LastName: "Lis", Gender: "K", BirthDate: "1990-06-17"})
				r.sell(6, anna)
			},
		}
		steps = slices.Insert(steps, map[string]int{"before": 0, "between": 1, "after": 2}[when], func() {
			require.NoError(t, r.importVerdict(1, 2, true))  // matching would ask for a review
			require.NoError(t, r.importVerdict(3, 4, true))  // matching would never compare them
			require.NoError(t, r.importVerdict(5, 6, false)) // their data is identical
		})
		for _, step := range steps {
			step()
			r.runAll()
		}
		requireHeld := func(olga int64) {
			require.Equal(t, r.customerOf(1), r.customerOf(2), when)
			require.Equal(t, r.customerOf(3), r.customerOf(olga), when)
			require.NotEqual(t, r.customerOf(5), r.customerOf(6), when)
			require.Zero(t, r.store.Int(`SELECT count(*) FROM identity_reviews WHERE `+isOpen), when)
			r.requireConsistent()
		}
		requireHeld(4)
		olga := r.persons[4]
		r.inTx(func() {
			r.deletePerson(4)
			r.putPerson(44, 4, olga.role, olga.Raw)
		})
		r.runAll()
		r.decideEverything()
		requireHeld(44)

		require.NoError(t, r.importVerdict(2, 1, true), "a repeat does no harm")
		require.ErrorContains(t, r.importVerdict(2, 1, false), "the same by an earlier answer")
		require.ErrorContains(t, r.importVerdict(5, 6, true), "one customer by line 2")
	}
}

func TestAfterADayAnOldIDMovesOnlyWhenItsCustomerIsSplit(t *testing.T) {
	t.Parallel()
	r := newRig(t, doubtful)
	r.importIDs(map[int64]int64{1: 70, 2: 70, 3: 70, 4: 70})
	r.sell(1, jan)
	r.sell(2, janek)
	r.sell(3, janek)
	r.sell(4, maria)
	for id := int64(5); id < 9; id++ { // orders that the old system never saw
		r.sell(id, jan)
	}
	r.runAll()
	r.store.Exec(`UPDATE identity_claims SET arrived_at = arrived_at - interval '2 days'`)
	r.reject()
	r.runAll()
	require.Equal(t, int64(70), r.customerOf(2), "more of the old customer's persons are Janek")
	require.NotEqual(t, int64(70), r.customerOf(1))

	// Janek's imported rows are pruned and forgotten. A merge then moves Maria's claim, but not the id.
	r.sell(9, janek)
	r.runAll()
	for id := int64(1); id <= 3; id++ {
		r.deleteOrder(id)
	}
	r.runAll()
	r.forgetDeleted()
	withPhone := with(maria, func(p *person.Raw) { p.Phone = "600 700 811" })
	r.sell(10, withPhone)
	r.sell(11, withPhone)
	r.runAll()
	require.Equal(t, r.customerOf(4), r.customerOf(10))
	require.Equal(t, int64(70), r.customerOf(9))
	r.requireConsistent()
}

func TestAVerdictOfDifferentCoversThePersonsOtherOrders(t *testing.T) {
	t.Parallel()
	loyal := func(p person.Raw) person.Raw { return with(p, func(p *person.Raw) { p.LDE = "LDE123" }) }
	persons := map[int64]person.Raw{1: loyal(jan), 2: loyal(janek), 3: loyal(jan), 4: loyal(janek)}
	for _, batches := range [][][]int64{{{1, 2, 3, 4}}, {{3, 4}, {1}, {2}}, {{1}, {2}, {3}, {4}}} {
		r := newRig(t, "")
		require.NoError(t, r.importVerdict(1, 2, false))
		for _, batch := range batches {
			for _, id := range batch {
				r.sell(id, persons[id])
			}
			r.runAll()
		}
		require.NotEqual(t, r.customerOf(1), r.customerOf(2), batches)
		require.Equal(t, []int64{r.customerOf(1), r.customerOf(2)}, []int64{r.customerOf(3), r.customerOf(4)}, batches)
	}
}
