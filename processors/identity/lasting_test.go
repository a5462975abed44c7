package identity

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// agency is a source whose rows can be rewritten under other ids, while the test still knows which appearance each one is.
type agency struct {
	*rig
	random *rand.Rand
	orders []*booking
	lastID int64
}

type booking struct {
	// id is 0 while the order is deleted. day gives its date, whatever its id.
	id, day int64
	status  string
	seats   []*seat
}

// seat is one appearance. Its id is 0 while its row is deleted.
type seat struct {
	id   int64
	role string
	person.Raw
}

// newAgency loads generated orders, a tenth of them cancelled, and answers two thirds of the reviews.
func newAgency(t *testing.T, settings string, seed uint64, persons int) *agency {
	a := &agency{rig: newRig(t, settings), random: rand.New(rand.NewPCG(seed, 1))}
	for order := range synth.Orders(synth.Options{Seed: seed, Persons: persons, Noise: 3}) {
		b := &booking{day: order.ID, status: "Sprzedana"}
		if order.ID%10 == 0 {
			b.status = "Anulowane"
		}
		for _, p := range order.Persons {
			b.seats = append(b.seats, &seat{role: p.Role, Raw: p.Raw})
		}
		a.orders = append(a.orders, b)
		if a.restore(b); len(a.orders)%(persons/15) == 0 {
			a.runAll()
		}
	}
	a.runAll()
	reviews, err := a.Reviews.List(a.ctx, 0, persons)
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(reviews), 3)
	for i, review := range reviews {
		switch i % 3 {
		case 0:
			a.done(a.corrector().Reject(a.ctx, review.ID, ""))
		case 1:
			a.done(a.corrector().Confirm(a.ctx, review.ID, ""))
		}
	}
	a.runAll()
	return a
}

func (a *agency) nextID() int64 {
	a.lastID++
	return a.lastID
}

func (a *agency) writeOrder(b *booking, status string) *cdc.Event {
	a.status[b.id] = status
	return a.emit(cdc.Update, ordersTable, b.id, map[string]any{"status": status, "ordered_at": dateOf(b.day)})
}

// restore inserts what is missing of an order, under new ids, and gives it its first status.
func (a *agency) restore(b *booking) {
	op := cdc.Update
	if b.id == 0 {
		b.id, op = a.nextID(), cdc.Create
	}
	a.writeOrder(b, b.status).Op = op
	for _, s := range b.seats {
		if s.id == 0 {
			s.id = a.nextID()
			a.putPerson(s.id, b.id, s.role, s.Raw).Op = cdc.Create
		}
	}
}

func (a *agency) removeSeats(seats ...*seat) {
	for _, s := range seats {
		if s.id != 0 {
			a.deletePerson(s.id)
			s.id = 0
		}
	}
}

func (a *agency) remove(b *booking) {
	if a.removeSeats(b.seats...); b.id != 0 {
		a.deleteOrder(b.id)
		b.id = 0
	}
}

// truncate empties both tables. A reload then uses the ids from a given one on.
func (a *agency) truncate(restartAt int64) {
	a.emit(cdc.Truncate, ordersTable, 0, nil)
	a.emit(cdc.Truncate, personsTable, 0, nil)
	clear(a.status)
	clear(a.persons)
	a.lastID = restartAt
	for _, b := range a.orders {
		b.id = 0
		for _, s := range b.seats {
			s.id = 0
		}
	}
}

func (a *agency) restoreAll() {
	for _, b := range a.orders {
		a.restore(b)
	}
}

// runInSteps runs the stages in a random sequence on parts of their work, and calls check after each step of Stage2 and of AnalyticsSync.
func (a *agency) runInSteps(steps int, check func()) {
	for range steps {
		turn := Stage(a.random.IntN(4))
		if turn == 0 {
			a.scan(1 + a.random.IntN(300))
			continue
		}
		keys, err := a.Pending.unannounced(a.ctx, turn)
		require.NoError(a.t, err)
		a.random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		_, err = a.handle(a.ctx, turn, keys[:min(len(keys), 1+a.random.IntN(80))])
		require.NoError(a.t, err)
		if turn != Stage1 {
			check()
		}
	}
}

// results is what must last. It does not depend on row ids.
type results struct {
	// customerOf has an entry for each appearance, in the order of the bookings.
	customerOf, customers, aliases, reviews, rejections []string
}

func (a *agency) results() results {
	byRow := map[string]string{}
	for _, row := range a.analytics.Rows(`SELECT id, customer_id FROM order_persons`) {
		byRow[row[0]] = row[1]
	}
	r := results{
		customers: a.analytics.Strings(`SELECT concat_ws(' ', id, emails, phones) FROM customers ORDER BY id`),
		aliases:   a.analytics.Strings(`SELECT retired_id || ' ' || customer_id FROM customer_aliases ORDER BY 1`),
		reviews: a.store.Strings(`
			SELECT concat_ws(' ', id, confirmed, customer) FROM identity_reviews JOIN identity_profiles USING (profile) WHERE NOT suspended ORDER BY id`),
		rejections: a.store.Strings(`
			SELECT DISTINCT concat_ws(' ', review, side_a, customer)
			FROM identity_rejections JOIN identity_members USING (order_id, person_id) JOIN identity_profiles USING (profile) ORDER BY 1`),
	}
	for i, b := range a.orders {
		for _, s := range b.seats {
			r.customerOf = append(r.customerOf, fmt.Sprint("order ", i, ": ", byRow[fmt.Sprint(s.id)]))
		}
	}
	return r
}

func TestReloadsAndMistakesKeepEveryIDAndAnswer(t *testing.T) {
	t.Parallel()
	a := newAgency(t, "thresholds: {merge: 14}", 1, 900)
	before := a.results()
	require.NotEmpty(t, before.aliases)
	require.NotEmpty(t, before.rejections)
	visible := func() []string {
		return a.analytics.Rows(`
			SELECT (SELECT sum(id) FROM customers), (SELECT count(*) FROM customer_aliases),
			       (SELECT sum(customer_id) FROM orders), (SELECT sum(customer_id) FROM order_persons)`)[0]
	}
	whole := visible()
	unseen := func() { require.Equal(t, whole, visible(), "analytics shows a transaction half done") }
	finish := func(what string, check func()) {
		a.runInSteps(40, check)
		a.runAll()
		require.Equal(t, before, a.results(), what)
		a.requireConsistent()
		require.Zero(t, a.store.Int(`SELECT count(*) FROM identity_absent`), what)
	}

	a.inTx(func() { a.truncate(0); a.restoreAll() })
	for len(a.events) > 0 {
		require.Empty(t, a.scan(100), "a reload of the same rows was passed on")
	}
	require.Zero(t, a.store.Int(`SELECT (SELECT count(*) FROM identity_owed) + (SELECT count(*) FROM identity_held)`))

	a.inTx(func() { a.truncate(a.lastID); a.restoreAll() })
	finish("a reload under new ids", unseen)

	a.inTx(func() { a.truncate(a.lastID/2 + 3); a.restoreAll() })
	finish("a reload that gives the ids to others", unseen)

	for _, b := range a.orders {
		a.inTx(func() { a.removeSeats(b.seats...); a.restore(b) })
	}
	finish("persons saved anew", unseen)

	a.inTx(func() {
		for _, b := range a.orders {
			a.writeOrder(b, "Anulowane")
		}
	})
	a.runInSteps(30, a.requireNoDangling)
	a.runAll()
	require.Empty(t, slices.Concat(a.dump()...))
	warnings, err := a.stage2.findMassWithdrawal(a.ctx)
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	a.restoreAll()
	finish("every order cancelled, and sold again one by one", a.requireNoDangling)
	warnings, err = a.stage2.findMassWithdrawal(a.ctx)
	require.NoError(t, err)
	require.Empty(t, warnings)

	a.inTx(func() { a.truncate(0) })
	a.runAll()
	a.inTx(a.restoreAll)
	finish("a reload in two transactions", a.requireNoDangling)

	// The reload falls into a gap, so that a snapshot brings the new rows before it removes the old ones.
	a.truncate(a.lastID)
	a.events = nil
	a.emit(cdc.SnapshotBegin, ordersTable, 0, nil)
	a.emit(cdc.SnapshotBegin, personsTable, 0, nil)
	a.emit(cdc.Truncate, ordersTable, 0, nil).Resync = true
	a.emit(cdc.Truncate, personsTable, 0, nil).Resync = true
	a.restoreAll()
	for i := range a.events[4:] {
		a.events[4+i].Op = cdc.Read
	}
	a.emit(cdc.SnapshotEnd, ordersTable, 0, nil)
	a.emit(cdc.SnapshotEnd, personsTable, 0, nil)
	finish("a resync after a reload", unseen)

	a.inTx(func() { a.truncate(0) })
	a.runAll()
	a.requireEmpty()
}

// upset withdraws, deletes, rewrites or restores something. Nobody's data changes.
func (a *agency) upset() {
	b := pick(a.random, a.orders...)
	switch n := a.random.IntN(10); {
	case b.id == 0 || n < 2:
		a.restore(b)
	case n < 4:
		a.writeOrder(b, "Anulowane")
	case n < 6:
		a.removeSeats(pick(a.random, b.seats...))
	case n < 7:
		a.removeSeats(b.seats...)
		a.restore(b)
	case n < 9:
		a.remove(b)
	default:
		a.remove(b)
		a.restore(b)
	}
}

func TestAnyHistoryThatEndsInTheSameDataEndsInTheSameIDs(t *testing.T) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			a := newAgency(t, "thresholds: {merge: 14}, on_merge: "+[]string{"new_id", "oldest_id"}[seed%2], seed+2, 600)
			if seed/2%2 == 1 { // most customers get an archive
				a.large = 2
				a.decideEverything()
			}
			before := a.results()
			givenOut := map[string]bool{}
			for range 8 {
				for range 25 {
					a.inTx(func() {
						for range 1 + a.random.IntN(5) {
							a.upset()
						}
					})
				}
				a.runInSteps(12, func() {
					for _, id := range a.analytics.Strings(`SELECT id FROM customers`) {
						givenOut[id] = true
					}
				})
			}
			a.restoreAll()
			a.runInSteps(20, a.requireNoDangling)
			a.runAll()
			a.requireConsistent()

			after := a.results()
			require.Subset(t, after.aliases, before.aliases)
			after.aliases = before.aliases // a part that was split off meanwhile has left its id as a further alias
			require.Equal(t, before, after)
			a.requireKnown(slices.Collect(maps.Keys(givenOut)))
		})
	}
}

const seeds = 4

func (a *agency) knownIDs() []string {
	return a.analytics.Strings(`SELECT id FROM customers UNION SELECT retired_id FROM customer_aliases`)
}

func (a *agency) requireKnown(ids []string) {
	known := a.knownIDs()
	require.Empty(a.t, slices.DeleteFunc(ids, func(id string) bool { return slices.Contains(known, id) }), "ids that lead nowhere")
}

// edit changes one person as a clerk might, and reports whether that gave them another first name.
func (a *agency) edit() (otherFirstName bool) {
	b := pick(a.random, a.orders...)
	s := pick(a.random, b.seats...)
	if s.id == 0 {
		return false
	}
	switch a.random.IntN(5) {
	case 0:
		s.Phone = fmt.Sprint(600_100_000 + a.random.IntN(899_999))
	case 1:
		s.Email = fmt.Sprint("new", a.random.IntN(1e6), "@wp.example")
	case 2:
		before, _ := person.Normalize(s.Raw)
		s.LastName = pick(a.random, "Wójcik", "Mazur", "Krawczyk")
		after, _ := person.Normalize(s.Raw)
		otherFirstName = after.Keys.First != before.Keys.First // the row has its names swapped
	case 3:
		s.Street, s.City = fmt.Sprint("Polna ", 1+a.random.IntN(99)), "Radom"
	default:
		s.LDE = fmt.Sprint("LDE", a.random.IntN(20)) // it joins strangers, and the next one parts them
	}
	if a.random.IntN(2) == 0 {
		a.removeSeats(s)
		a.restore(b)
	} else {
		a.putPerson(s.id, b.id, s.role, s.Raw)
	}
	return otherFirstName
}

func TestAnIDLeadsToACustomerThroughAnyEdits(t *testing.T) {
	for seed := range uint64(seeds / 2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			a := newAgency(t, "thresholds: {merge: 14}, on_merge: "+[]string{"new_id", "oldest_id"}[seed%2], seed+20, 600)
			givenOut := a.knownIDs()
			for range 5 {
				for range 60 {
					var otherFirstName bool
					a.inTx(func() { otherFirstName = a.edit() })
					if otherFirstName {
						// A person who is deleted before Stage1 has seen their new first name comes back
						// just as their twin would. They have not stayed on a sold order, so no id is due.
						a.runAll()
					}
					a.runInSteps(a.random.IntN(8)/7, func() {})
				}
				for range 40 {
					a.inTx(a.upset)
				}
				a.runInSteps(10, a.requireNoDangling)
				a.restoreAll()
				a.runAll()
				a.requireConsistent()
				a.requireKnown(givenOut)
				givenOut = a.knownIDs()
			}
		})
	}
}

// everything returns all that the store holds, as lower-case text.
func (r *rig) everything() string {
	var rows []string
	for _, table := range storeTables {
		rows = append(rows, r.store.Strings(`SELECT t::text FROM `+table+` t`)...)
	}
	return strings.ToLower(strings.Join(rows, "\n"))
}
