package identity

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// updateAll writes every row as change makes it. The seats keep their data, so a change that does nothing sets the rows back.
func (a *agency) updateAll(change func(*person.Raw)) {
	for _, b := range a.orders {
		for _, s := range b.seats {
			a.putPerson(s.id, b.id, s.role, with(s.Raw, change))
		}
	}
}

func TestAWrongUpdateThatIsUndoneLeavesEveryIDAndAnswer(t *testing.T) {
	for i, updates := range [][]struct {
		name   string
		change func(*person.Raw)
	}{{
		{"surnames", func(p *person.Raw) { p.LastName = "Nowak" }},
		{"birth dates", func(p *person.Raw) { p.BirthDate = "1985-06-15" }},
		{"no contacts", func(p *person.Raw) { p.Email, p.Phone, p.Street, p.LDE = "", "", "", "" }},
		{"whole names", func(p *person.Raw) { p.FirstName, p.LastName = "Jan", "Kowalski" }},
		{"no birth dates", func(p *person.Raw) { p.BirthDate = "" }},
	}, {
		{"first names", func(p *person.Raw) { p.FirstName = "Anna" }},
		{"whole names", func(p *person.Raw) { p.FirstName, p.LastName = "Anna", "Nowak" }},
		{"genders", func(p *person.Raw) { p.Gender = "K" }},
		{"e-mails", func(p *person.Raw) { p.Email = "biuro@wp.example" }},
		{"loyalty ids", func(p *person.Raw) {
			p.LDE = fmt.Sprint("LDE", 70+len(p.LastName), p.BirthDate[:min(4, len(p.BirthDate))])
		}},
	}} {
		t.Run(fmt.Sprint("seed ", i), func(t *testing.T) {
			t.Parallel()
			a := newAgency(t, "thresholds: {merge: 14}, on_merge: "+[]string{"new_id", "oldest_id"}[i], uint64(i+1), 600) //nolint:gosec // 1 or 2
			regrouped := 0
			for _, update := range updates {
				before := a.results()
				a.inTx(func() { a.updateAll(update.change) })
				a.runInSteps(12, a.requireNoDangling)
				a.runAll()
				a.requireConsistent()
				if !slices.Equal(before.customerOf, a.results().customerOf) {
					regrouped++
				}

				if setBack := func() { a.updateAll(func(*person.Raw) {}) }; i == 0 {
					a.inTx(setBack)
				} else {
					setBack() // row by row
				}
				a.runInSteps(20, a.requireNoDangling)
				a.runAll()
				a.requireConsistent()
				after := a.results()
				require.Subset(t, after.aliases, before.aliases, update.name)
				after.aliases = before.aliases // the ids that were issued meanwhile are further aliases
				require.Equal(t, before, after, update.name)
			}
			require.GreaterOrEqual(t, regrouped, 3, "the updates left too little to roll back")
			a.inTx(func() { a.truncate(0) })
			a.runAll()
			a.requireEmpty()
		})
	}
}

func TestAnUndoneEditBringsBackTheReviewAndThenItsConfirmation(t *testing.T) {
	t.Parallel()
	r, _, _ := newDoubtfulPair(t)
	review, other := r.onlyReview(), with(janek, func(p *person.Raw) { p.BirthDate, p.Email = "1952-09-17", "" })
	for _, confirmed := range []int{0, 1} {
		r.putPerson(2, 2, "orderer", other)
		r.runAll()
		require.NotEqual(t, r.customerOf(1), r.customerOf(2))
		r.inTx(func() { // an application sets it back by saving the order anew
			r.deletePerson(2)
			r.putPerson(7, 2, "orderer", janek)
		})
		r.runAll()
		require.Equal(t, []int64{review.Customer, review.Customer}, []int64{r.customerOf(1), r.customerOf(7)})
		require.Equal(t, confirmed, r.store.Int(`SELECT confirmed::int FROM identity_reviews WHERE id = $1 AND NOT suspended`, review.ID))
		r.store.Exec(`UPDATE identity_reviews SET confirmed = true`)
		r.inTx(func() {
			r.deletePerson(7)
			r.putPerson(2, 2, "orderer", janek)
		})
		r.runAll()
	}

	r.putPerson(2, 2, "orderer", other)
	r.runAll()
	r.forgetDeleted()
	require.Zero(t, r.store.Int(`SELECT (SELECT count(*) FROM identity_reviews) + (SELECT count(*) FROM identity_edits)`))
}

func TestARollbackMeetsADuplicateWhoCameMeanwhile(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, anna)
	r.runAll()
	id := r.customerOf(1)
	r.putPerson(1, 1, "orderer", with(anna, func(p *person.Raw) { p.BirthDate, p.Email, p.Phone = "1952-09-17", "", "" }))
	r.runAll()
	r.sell(2, anna)
	r.runAll()
	require.NotEqual(t, r.customerOf(1), r.customerOf(2))
	r.putPerson(1, 1, "orderer", anna)
	r.runAll()
	require.Equal(t, r.customerOf(1), r.customerOf(2))
	r.requireLeadsTo(id, 2)
}

func TestOneReplacedNameKeepsTheIDInANewRowAndInSwappedColumns(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, anna)
	r.sell(2, with(maria, func(p *person.Raw) { p.FirstName, p.LastName = "Zielińska", "Maria" }))
	r.runAll()
	ids := []int64{r.customerOf(1), r.customerOf(2)}
	r.inTx(func() {
		r.deletePerson(1)
		r.putPerson(7, 1, "orderer", with(anna, func(p *person.Raw) { p.FirstName = "Małgorzata" }))
	})
	r.putPerson(2, 2, "orderer", with(maria, func(p *person.Raw) { p.FirstName, p.LastName = "Zielińska", "Wójcik" }))
	r.runAll()
	require.Equal(t, ids, []int64{r.customerOf(7), r.customerOf(2)})
}

func TestAnIncompleteRowIsRememberedUnlessItIsWiped(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, anna)
	r.sell(2, jan)
	r.runAll()
	ofAnna := r.customerOf(1)
	r.putPerson(1, 1, "orderer", with(anna, func(p *person.Raw) { p.BirthDate = "" }))
	r.putPerson(2, 2, "orderer", person.Raw{LastName: "Usunięto"})
	r.runAll()
	r.putOrder(1, "Anulowane")
	r.runAll()
	r.forgetDeleted()
	require.Equal(t, 1, r.store.Int(`SELECT count(*) FROM identity_absent`))
	r.sell(1, anna)
	r.runAll()
	require.Equal(t, ofAnna, r.customerOf(1))
}

func TestAnOldIDFollowsAPersonWhoIsNotSoldYet(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.importIDs(map[int64]int64{1: 10, 2: 20, 3: 30, 4: 40})
	ewa := person.Raw{FirstName: "Ewa", LastName: "Lis", Gender: "K", BirthDate: "1999-02-03"}
	for i, p := range []person.Raw{anna, jan, maria, ewa} {
		r.sell(int64(i+1), p)
		r.putOrder(int64(i+1), "W trakcie")
	}
	r.runAll()

	// Anna is saved anew, Jan's order gets another id, a stranger takes Maria's row, and Ewa's birth date is corrected.
	r.deletePerson(1)
	r.putPerson(11, 1, "orderer", anna)
	r.deleteOrder(2)
	r.runAll()
	r.status[22] = "Sprzedana"
	r.emit(cdc.Create, ordersTable, 22, map[string]any{"status": "Sprzedana", "ordered_at": dateOf(2)})
	r.putPerson(12, 22, "orderer", jan)
	r.putPerson(3, 3, "orderer", person.Raw{FirstName: "Piotr", LastName: "Mazur", Gender: "M", BirthDate: "1968-01-21"})
	r.putPerson(4, 4, "orderer", with(ewa, func(p *person.Raw) { p.BirthDate = "1999-03-02" }))
	for _, order := range []int64{1, 3, 4} {
		r.putOrder(order, "Sprzedana")
	}
	r.runAll()
	require.Equal(t, []int64{10, 20, 0, 40}, []int64{r.customerOf(11), r.customerOf(12), r.leadsTo(30), r.customerOf(4)})

	for _, order := range []int64{1, 22, 3, 4} {
		r.deleteOrder(order)
	}
	r.runAll()
	r.requireEmpty()
}
