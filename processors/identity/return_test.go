package identity

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/processors/identity/person"
)

var anna = person.Raw{FirstName: "Anna", LastName: "Nowak", Gender: "K", BirthDate: "1991-07-12", Email: "anna.nowak@wp.example", Phone: "501 204 377"}

func with(p person.Raw, change func(*person.Raw)) person.Raw {
	change(&p)
	return p
}

// Each case has Anna leave order 1, and somebody come on order 2 or take her row.
func TestAPersonComesBackWithTheirIDAndAStrangerNever(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	for _, c := range []struct {
		name string
		who  person.Raw
		// onAnotherOrder and inHerRow say whether they get her id there.
		onAnotherOrder, inHerRow bool
	}{
		{"the same data", anna, true, true},
		{"a new phone", with(anna, func(p *person.Raw) { p.Phone = "600 700 811" }), true, true},
		{"a diminutive and a new e-mail", with(anna, func(p *person.Raw) { p.FirstName, p.Email = "Ania", "a@onet.example" }), true, true},
		{"a married name", with(anna, func(p *person.Raw) { p.LastName = "Mazur" }), true, true},
		{"a namesake", with(anna, func(p *person.Raw) { p.Email, p.Phone = "other@onet.example", "600 700 811" }), false, true},
		{"a corrected birth date", with(anna, func(p *person.Raw) { p.BirthDate = "1991-12-07" }), false, true},
		{"her sister", with(anna, func(p *person.Raw) { p.FirstName, p.BirthDate = "Ewa", "1994-02-20" }), false, false},
		{"her twin brother", with(anna, func(p *person.Raw) { p.FirstName, p.Gender = "Piotr", "M" }), false, false},
		{"a stranger", maria, false, false},
	} {
		for _, how := range []string{"cancelled", "deleted", "deleted at once", "overwritten"} {
			r.sell(1, anna)
			r.runAll()
			id, row, want := r.customerOf(1), int64(2), c.onAnotherOrder
			switch how {
			case "cancelled":
				r.putOrder(1, "Anulowane")
				r.runAll()
			case "deleted":
				r.deleteOrder(1)
				r.runAll()
			case "deleted at once":
				r.deleteOrder(1)
			default:
				row, want = 1, c.inHerRow
			}
			r.sell(row, c.who)
			r.runAll()
			require.Equal(t, want, r.customerOf(row) == id, "%s, after her row was %s", c.name, how)
			require.Zero(t, r.analytics.Int(`SELECT count(*) FROM customer_aliases`))
			r.deleteOrder(1)
			r.deleteOrder(2)
			r.runAll()
			r.forgetDeleted()
		}
	}
	r.requireEmpty()
}

func TestDeletedPersonsAreUnreadableAndThenForgotten(t *testing.T) {
	t.Parallel()
	r, _, _ := newDoubtfulPair(t)
	r.reject()
	r.sell(3, anna)
	r.runAll()
	ofJan, ofAnna := r.customerOf(1), r.customerOf(3)

	// A reload in two transactions brings Anna's cancelled order back, under other ids.
	r.putOrder(3, "Anulowane")
	r.runAll()
	for id := range int64(3) {
		r.deleteOrder(id + 1)
	}
	r.runAll()
	for _, datum := range []string{"kowalski", "nowak", "600312088", "wp.example", "1980-03-05", "19800305"} {
		require.NotContains(t, r.everything(), datum)
	}
	_, err := r.Customers.Get(r.ctx, ofJan)
	require.ErrorIs(t, err, ErrNotFound)
	r.putOrder(4, "Anulowane")
	r.putPerson(4, 4, "orderer", anna)
	r.runAll()

	r.forgetDeleted()
	require.Equal(t, []string{"1", "1", "0", "0"}, r.store.Rows(`
		SELECT (SELECT count(*) FROM identity_absent), (SELECT count(*) FROM identity_ids),
		       (SELECT count(*) FROM identity_rejections), (SELECT count(*) FROM identity_decisions)`)[0])
	r.sell(1, jan)
	r.putOrder(4, "Sprzedana")
	r.runAll()
	require.NotEqual(t, ofJan, r.customerOf(1))
	require.Equal(t, ofAnna, r.customerOf(4))
}

func TestRememberZeroForgetsAtOnceButNotWithinATransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, "remember: 0")
	r.sell(1, jan)
	r.runAll()
	id := r.customerOf(1)
	r.inTx(func() {
		r.deleteOrder(1)
		r.sell(2, jan)
	})
	r.scan(len(r.events))
	r.step(Stage1, 1)
	r.step(Stage2, 1)
	r.runAll()
	require.Equal(t, id, r.customerOf(2))

	r.deleteOrder(2)
	r.runAll()
	r.requireNothingStored()
	r.sell(2, jan)
	r.runAll()
	require.NotEqual(t, id, r.customerOf(2))
}

// Order 2 has Maria's data and Jan's loyalty id, and is all that joins them.
func TestASplitForAWithdrawnLinkIsUndoneWithIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, with(jan, func(p *person.Raw) { p.LDE = "LDE1" }))
	link := with(maria, func(p *person.Raw) { p.LDE = "LDE1" })
	r.sell(2, link)
	r.sell(3, maria)
	r.runAll()
	id := r.customerOf(1)
	require.Equal(t, id, r.customerOf(3))

	r.deleteOrder(2)
	r.runAll()
	apart := []int64{r.customerOf(1), r.customerOf(3)}
	require.NotEqual(t, apart[0], apart[1])
	r.requireConsistent()

	r.putOrder(2, "Sprzedana")
	r.putPerson(12, 2, "orderer", link)
	r.runAll()
	require.Equal(t, []int64{id, id, id}, []int64{r.customerOf(1), r.customerOf(12), r.customerOf(3)})
	r.requireLeadsTo(apart[0], 1)
	r.requireLeadsTo(apart[1], 1)
}

func TestAReturningCustomerMeetsADuplicateWhoCameMeanwhile(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, anna)
	r.runAll()
	id := r.customerOf(1)
	r.putOrder(1, "Anulowane")
	r.runAll()
	r.sell(2, with(anna, func(p *person.Raw) { p.BirthDate = "1991-07-13" }))
	r.runAll()
	r.putOrder(1, "Sprzedana")
	r.runAll()
	require.Equal(t, r.customerOf(1), r.customerOf(2))
	r.requireLeadsTo(id, 2)
}

func TestAnswersFollowPeople(t *testing.T) {
	newPhone := with(janek, func(p *person.Raw) { p.Phone = "700 800 911" })
	changes := map[string]func(*rig){
		"saved anew with a new phone": func(r *rig) {
			r.deletePerson(2)
			r.putPerson(7, 2, "orderer", newPhone)
		},
		"cancelled and booked again with a new phone": func(r *rig) {
			r.putOrder(2, "Anulowane")
			r.runAll()
			r.sell(7, newPhone)
		},
		"deleted, and the row id given to another": func(r *rig) {
			r.sell(2, maria)
			r.runAll()
			r.sell(7, janek)
		},
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, _, _ := newDoubtfulPair(t)
			review := r.onlyReview()
			change(r)
			r.runAll()
			require.Equal(t, review.ID, r.onlyReview().ID)
			r.done(r.corrector().Confirm(r.ctx, review.ID, ""))
			r.thresholds.Review = 999
			r.decideEverything()
			require.Equal(t, []int64{review.Customer, review.Customer}, []int64{r.customerOf(1), r.customerOf(7)})

			r, _, ofJanek := newDoubtfulPair(t)
			r.reject()
			r.runAll()
			change(r)
			r.runAll()
			r.forgetDeleted()
			r.decideEverything()
			require.NotEqual(t, r.customerOf(1), r.customerOf(7))
			r.requireLeadsTo(ofJanek, 7)
			require.Zero(t, r.store.Int(`
				SELECT count(*) FROM identity_rejections JOIN identity_members USING (person_id) WHERE person LIKE '%Maria%'`))
		})
	}
}

func TestANamesakeOfARejectedPersonIsKeptApartButGetsNoID(t *testing.T) {
	t.Parallel()
	r := newRig(t, "thresholds: {review: -20, merge: 1000}")
	onlyPhone := func(phone string) person.Raw { return with(anna, func(p *person.Raw) { p.Email, p.Phone = "", phone }) }
	r.sell(1, onlyPhone("501 204 377"))
	r.sell(2, onlyPhone("600 312 088"))
	r.runAll()
	r.reject()
	r.runAll()
	ids := []int64{r.customerOf(1), r.customerOf(2)}
	r.putOrder(2, "Anulowane")
	r.sell(3, onlyPhone("700 800 911"))
	r.runAll()
	require.NotContains(t, ids, r.customerOf(3))
	require.Equal(t, ids[0], r.customerOf(1))
}

func TestTheOldestIDStaysWithItsPerson(t *testing.T) {
	t.Parallel()
	r := newRig(t, doubtful+", on_merge: oldest_id")
	r.sell(1, anna)
	r.runAll()
	id := r.customerOf(1)
	r.sell(2, with(anna, func(p *person.Raw) { p.Phone = "" }))
	r.runAll()
	require.Equal(t, []int64{id, id}, []int64{r.customerOf(1), r.customerOf(2)})
	r.done(r.corrector().Confirm(r.ctx, r.onlyReview().ID, ""))
	require.Zero(t, r.analytics.Int(`SELECT count(*) FROM customer_aliases`))

	r.thresholds.Review = 999
	r.sellMany(10, 10, jan)
	r.sellMany(11, 13, janek)
	before := r.dump()
	ofJan, ofJanek := r.customerOf(10), r.customerOf(11)
	r.thresholds.Review = 1
	r.decideEverything()
	require.Equal(t, ofJan, r.customerOf(11))
	r.requireLeadsTo(ofJanek, 10)

	r.reject()
	r.runAll()
	require.Equal(t, before, r.dump())
}

func TestNoStageReadsAnOrderInTheMiddleOfATransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, jan)
	r.runAll()
	before := r.dump()
	r.makeAllPending(Stage1)
	r.makeAllPending(Analytics)
	r.inTx(func() {
		r.putOrder(1, "Anulowane")
		r.sell(2, maria)
		r.putOrder(1, "Sprzedana")
	})
	r.scan(3)
	for _, stage := range Stages {
		r.step(stage, 10)
	}
	require.Equal(t, before, r.dump())
	r.store.Exec(`DELETE FROM identity_owed`)
	waits, err := r.Pending.anySince(r.ctx, new(time.Time))
	require.NoError(t, err)
	require.True(t, waits)

	require.Equal(t, []string{"2"}, r.scan(1).keys(Stage1))
	r.runAll()
	r.requireConsistent()
}

func TestTheScannerPassesOnExactlyTheOrdersThatDiffer(t *testing.T) {
	for _, settings := range []string{"", "on_delete: keep"} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, settings)
			load := func() {
				for id := range int64(5) {
					r.sell(id+1, with(maria, func(p *person.Raw) { p.Email = fmt.Sprint("żółw", id, "@wp.example") }))
				}
				r.putOrder(5, "Sprzedana").JSONNull = []string{"ordered_at"}
			}
			load()
			r.runAll()
			r.inTx(func() {
				r.emit(cdc.Truncate, ordersTable, 0, nil)
				r.emit(cdc.Truncate, personsTable, 0, nil)
				load()
				r.putPerson(2, 2, "orderer", jan)
				r.deletePerson(3)
				r.putOrder(4, "Sprzedana").JSONNull = []string{"ordered_at"}
			})
			var passed workList
			for len(r.events) > 0 {
				passed = append(passed, r.scan(3)...)
			}
			require.Equal(t, []string{"2", "3", "4"}, passed.keys(Stage1))
		})
	}
}

func TestTheWarningIsForATenthOfTheCustomersWithinAnHour(t *testing.T) {
	began := time.Now()
	w := withdrawals{}
	w.add(began, 10)
	require.False(t, w.massive(began, 90))
	w.add(began.Add(50*time.Minute), 1)
	require.True(t, w.massive(began.Add(50*time.Minute), 89))
	w.add(began.Add(51*time.Minute), -1)
	require.False(t, w.massive(began.Add(51*time.Minute), 90))
	w.add(began.Add(52*time.Minute), 5)
	require.False(t, w.massive(began.Add(65*time.Minute), 85))
}
