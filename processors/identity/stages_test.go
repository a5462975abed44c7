package identity

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/processors/identity/person"
)

func TestIdenticalDataKeepsTheIDAndAMergeRetiresIt(t *testing.T) {
	r := newRig(t, "")
	r.sell(1, jan)
	r.runAll()
	first := r.customerOf(1)

	r.sell(2, jan)
	r.runAll()
	require.Equal(t, first, r.customerOf(2))

	r.sell(3, janek)
	r.runAll()
	merged := r.customerOf(3)
	require.NotEqual(t, first, merged)
	require.Equal(t, []string{fmt.Sprint(merged)}, r.analytics.Strings(`SELECT DISTINCT customer_id FROM orders`))
	require.Equal(t, [][]string{{"Jan", "{jan.kowalski@wp.example}", "{+48600312088}"}}, r.analytics.Rows(`SELECT first_name, emails, phones FROM customers`))
	r.requireConsistent()

	customer, err := r.Customers.Get(r.ctx, first)
	require.NoError(t, err)
	require.Equal(t, merged, customer.ID)
	require.Equal(t, []int64{first}, customer.RetiredIDs)
	require.Len(t, customer.Appearances, 3)
	require.Len(t, customer.History, 1)
	require.NotEmpty(t, customer.History[0].Reasons)
	_, err = r.Customers.Get(r.ctx, 999)
	require.ErrorIs(t, err, ErrNotFound)
}

// The keys that a merge leaves may reach AnalyticsSync in different batches. Whichever is first brings the retired ids along.
func TestAMergeReachesAnalyticsWhole(t *testing.T) {
	r := newRig(t, "")
	for first := range 3 {
		r.sell(1, jan)
		r.sell(2, with(janek, func(p *person.Raw) { p.BirthDate, p.Email = "1951-10-22", "" }))
		r.runAll()
		keys := []string{customerKey(r.customerOf(1)), customerKey(r.customerOf(2)), orderKey("2")}
		require.NotEqual(t, keys[0], keys[1])

		r.sell(2, janek)
		r.scan(2)
		r.step(Stage1, 10)
		r.step(Stage2, 10)
		_, err := r.handle(r.ctx, Analytics, keys[first:first+1])
		require.NoError(t, err)
		require.Equal(t, r.customerOf(1), r.customerOf(2), keys[first])
		require.Equal(t, 1, r.analytics.Int(`SELECT count(*) FROM customers`), keys[first])
		r.runAll()
		r.requireConsistent()
		r.startAfresh()
	}
}

func TestAPersonWhoNoLongerFitsIsDetached(t *testing.T) {
	r := newRig(t, "")
	r.sell(1, jan)
	r.sell(2, jan)
	r.sell(3, jan)
	r.runAll()
	r.putPerson(2, 2, "orderer", maria)
	r.runAll()
	require.Equal(t, r.customerOf(1), r.customerOf(3))
	require.NotEqual(t, r.customerOf(1), r.customerOf(2))
	r.requireConsistent()

	r.putPerson(2, 2, "orderer", person.Raw{FirstName: "Maria", LastName: "Zielińska", Gender: "K", BirthDate: "1900-01-01"})
	r.runAll()
	require.Equal(t, "NULL", r.analytics.String(`SELECT customer_id FROM orders WHERE id = 2`))
	r.requireConsistent()
}

func TestALoyaltyIDMergesWhateverTheNames(t *testing.T) {
	r := newRig(t, "")
	a, b := jan, maria
	a.LDE, b.LDE = "LDE1", "LDE1"
	r.sell(1, a)
	r.runAll()
	r.sell(2, b)
	r.runAll()
	require.Equal(t, r.customerOf(1), r.customerOf(2))
}

func TestValuesThatTheLogLeavesOutAreKept(t *testing.T) {
	r := newRig(t, "")
	r.sell(1, jan)
	r.runAll()
	unchanged := func(id int64) *cdc.Event {
		event := r.putPerson(id, 1, "payer", jan)
		event.After = cdc.Row(strings.Replace(string(event.After), `"email":"`+jan.Email+`",`, "", 1))
		event.Unchanged = []string{"email"}
		return event
	}
	unchanged(1)
	r.runAll()
	r.deletePerson(1)
	r.events[0].Moved = true
	r.runAll() // the two halves of a key change may fall in different batches
	unchanged(7).OldKey = keyOf(1)
	r.runAll()
	require.Equal(t, "{jan.kowalski@wp.example}", r.analytics.String(`SELECT emails FROM customers`))
	r.requireConsistent()
}

func TestASnapshotsOrdersWaitForTheirPersons(t *testing.T) {
	r := newRig(t, "")
	r.putPerson(3, 3, "orderer", maria)
	r.runAll()
	r.emit(cdc.SnapshotBegin, ordersTable, 0, nil)
	r.emit(cdc.SnapshotBegin, personsTable, 0, nil)
	r.runAll()
	for id := range int64(3) {
		r.putOrder(id+1, "Sprzedana").Op = cdc.Read
	}
	r.emit(cdc.SnapshotEnd, ordersTable, 0, nil)
	r.runAll()
	require.Equal(t, []string{"3"}, r.analytics.Strings(`SELECT id FROM orders`))

	r.putPerson(1, 1, "orderer", jan).Op = cdc.Read
	r.putPerson(3, 3, "orderer", maria).Op = cdc.Read
	r.emit(cdc.SnapshotEnd, personsTable, 0, nil)
	r.runAll()
	r.requireConsistent()
}

func TestKeepTellsPruningFromLeavingAnOrder(t *testing.T) {
	r := newRig(t, "on_delete: keep")
	for id := int64(1); id <= 3; id++ {
		r.sell(id, jan)
		r.putPerson(10+id, id, "participant", maria)
	}
	r.runAll()
	before := r.dump()

	r.deleteOrder(1)
	r.commit()
	r.deletePerson(2)
	r.deletePerson(12)
	r.runAll()
	r.commit()
	r.deleteOrder(2)
	r.runAll()
	require.Equal(t, before, r.dump())

	r.deletePerson(13)
	r.commit()
	r.emit(cdc.Truncate, ordersTable, 0, nil)
	r.emit(cdc.Truncate, personsTable, 0, nil)
	r.runAll()
	require.Equal(t, []string{"1", "2", "3", "11", "12"}, r.analytics.Strings(`SELECT id FROM order_persons ORDER BY id`))
	require.Equal(t, 3, r.analytics.Int(`SELECT count(*) FROM orders`))
}

func TestAnotherMappingAppliesToStoredOrders(t *testing.T) {
	r := newRig(t, "")
	_, _, err := r.scanner.beginScan(r.ctx)
	require.NoError(t, err)
	r.sell(1, jan)
	r.sell(2, maria)
	r.putOrder(2, "Paid")
	r.runAll()

	r.settings.SoldStatus = []string{"paid"}
	cursor, remapped, err := r.scanner.beginScan(r.ctx)
	require.NoError(t, err)
	require.True(t, remapped)
	require.Equal(t, r.cursor, cursor)
	r.runAll()
	require.Equal(t, [][]string{{"2", "Zielińska"}}, r.analytics.Rows(`SELECT o.id, last_name FROM orders o FULL JOIN customers c ON c.id = customer_id`))
}

func TestAScannerBehindTheCursorWritesNothing(t *testing.T) {
	r := newRig(t, "")
	r.step(Analytics, 0)
	r.sell(1, jan)
	stale := r.events
	r.deleteOrder(1)
	r.runAll()
	_, _, err := r.scanner.scanEvents(r.ctx, stale, stream.Cursor{}, stream.Cursor{Seq: 1}, cascades{})
	require.ErrorIs(t, err, consume.ErrCursorMoved)
	r.requireEmpty()
}

func TestARefusedValueIsPermanentAndNotQuoted(t *testing.T) {
	r := newRig(t, "")
	r.sell(1, jan)
	r.runAll()
	r.emit(cdc.Update, ordersTable, 1, map[string]any{"status": "Sprzedana", "ordered_at": "ask Kowalski"})
	r.scan(1)
	r.step(Stage1, 1)
	r.step(Stage2, 1)
	_, err := r.handle(r.ctx, Analytics, []string{orderKey("1")})
	require.True(t, cdc.IsPermanent(err), err)
	require.NotContains(t, err.Error(), "Kowalski")

	require.NoError(t, r.Pending.park(r.ctx, Analytics, orderKey("1")))
	backlogs, err := r.Pending.Backlogs(r.ctx)
	require.NoError(t, err)
	require.Equal(t, []Backlog{{Stage: "stage1"}, {Stage: "stage2"}, {Stage: "analytics"}}, backlogs)
}

func TestSearch(t *testing.T) {
	r := newRig(t, "")
	r.sell(501, janek)
	r.sell(502, maria)
	r.runAll()
	for query, want := range map[string][]string{
		"zielinska MARIA": {"Zielińska"}, "600312088": {"Kowalski"}, "502": {"Zielińska"}, "1980-03-05": {"Kowalski"},
		"wp.example": {"Kowalski", "Zielińska"}, "%": nil, "jan zielińska": nil, "Janek Kowalski": {"Kowalski"},
	} {
		found, err := r.Customers.Search(r.ctx, SearchRequest{Query: query, Limit: 10})
		require.NoError(t, err)
		var names []string
		for _, customer := range found.Results {
			names = append(names, customer.LastName)
		}
		require.ElementsMatch(t, want, names, query)
	}
}

// doubtful sends every merge to review.
const doubtful = "thresholds: {merge: 1000}"

func (r *rig) onlyReview() Review {
	reviews, err := r.Reviews.List(r.ctx, 0, 10)
	require.NoError(r.t, err)
	require.Len(r.t, reviews, 1)
	return reviews[0]
}

func (r *rig) replayEverything() {
	for _, stage := range Stages {
		require.NoError(r.t, r.write(r.ctx, func(tx *storeTx) error {
			tx.replayAll(stage)
			return nil
		}))
	}
	r.runAll()
}

func (r *rig) decideEverything() {
	r.makeAllPending(Stage2)
	r.runAll()
}

func (r *rig) makeAllPending(stage Stage) {
	require.NoError(r.t, r.write(r.ctx, func(tx *storeTx) error {
		tx.addAllPending(stage)
		return nil
	}))
}

func TestARejectionLasts(t *testing.T) {
	r := newRig(t, doubtful)
	r.sell(1, jan)
	r.sell(2, janek)
	r.runAll()
	review := r.onlyReview()
	require.Equal(t, r.customerOf(1), review.Customer)
	require.ElementsMatch(t, []string{"1", "2"}, []string{review.A.Appearances[0].PersonID, review.B.Appearances[0].PersonID})

	r.done(r.corrector().Reject(r.ctx, review.ID, ""))
	_, err := r.corrector().Confirm(r.ctx, review.ID, "")
	require.ErrorIs(t, err, ErrNotFound)
	r.runAll()
	require.NotEqual(t, r.customerOf(1), r.customerOf(2))

	r.putOrder(2, "Anulowane")
	r.runAll()
	a, b := jan, janek
	a.LDE, b.LDE = "LDE1", "LDE1"
	r.sell(1, a)
	r.sell(2, b)
	r.runAll()
	r.decideEverything()
	require.NotEqual(t, r.customerOf(1), r.customerOf(2))

	// Both travel again, and the orders that the reviewer saw are deleted.
	r.sell(3, a)
	r.sell(4, b)
	r.runAll()
	r.deleteOrder(1)
	r.deleteOrder(2)
	r.runAll()
	require.NotEqual(t, r.customerOf(3), r.customerOf(4))
	r.requireConsistent()
}

func TestAConfirmationLastsUntilAPersonIsRenamed(t *testing.T) {
	r := newRig(t, doubtful)
	r.sell(1, jan)
	r.sell(2, janek)
	r.runAll()
	r.done(r.corrector().Confirm(r.ctx, r.onlyReview().ID, ""))
	before := r.dump()
	r.decideEverything()
	require.Equal(t, before, r.dump())
	totals, err := r.Customers.Totals(r.ctx)
	require.NoError(t, err)
	require.Equal(t, Totals{Customers: 1}, totals)

	r.putPerson(2, 2, "orderer", maria)
	r.runAll()
	require.NotEqual(t, r.customerOf(1), r.customerOf(2))
}

func TestAReviewGoesWhenOneSideDoes(t *testing.T) {
	r := newRig(t, doubtful)
	r.sell(1, jan)
	r.sell(2, janek)
	r.runAll()
	r.onlyReview()
	r.deleteOrder(2)
	r.runAll()
	require.Zero(t, r.store.Int(`SELECT count(*) FROM identity_reviews WHERE NOT suspended`))
	r.forgetDeleted()
	require.Zero(t, r.store.Int(`SELECT count(*) FROM identity_reviews`))
	require.Equal(t, "{}", r.analytics.String(`SELECT phones FROM customers`))
}

func TestANewStoreLeavesAnOldOnesAnalyticsAlone(t *testing.T) {
	old := newRig(t, "")
	old.sell(1, jan)
	old.runAll()
	before := old.dump()

	r := newRigOn(t, newRig(t, "").store, old.analytics, "")
	require.ErrorContains(t, r.refusal(), "another identity.store")
	r.sell(2, maria)
	r.scan(2)
	require.ErrorContains(t, r.Pending.drain(r.ctx, r.handle), "TRUNCATE orders")
	require.Equal(t, before, r.dump())

	r.analytics.Exec(`TRUNCATE orders, order_persons, customers, customer_aliases`)
	r.runAll()
	r.requireConsistent()
}

// refusal is what keeps `run` from starting. The rig's source has too few columns to count.
func (r *rig) refusal() error {
	findings, err := r.Check(r.ctx)
	require.NoError(r.t, err)
	return cdc.Refusal(slices.DeleteFunc(findings, func(f cdc.Finding) bool { return strings.Contains(f.Problem, "no captured column") }))
}

func TestAStoreThatIsBehindAnalyticsIsRefused(t *testing.T) {
	r := newRig(t, "")
	r.sell(1, jan)
	r.sell(2, maria)
	r.runAll()
	require.NoError(t, r.refusal())
	r.store.Exec(`SELECT setval('identity_customer_ids', 1)`) // as a backup would have it
	require.ErrorContains(t, r.refusal(), "replay analytics --all")
}
