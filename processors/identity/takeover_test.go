package identity

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// sellCopy sells an order with the date of order 1, as a reload under other ids does. Its rows are numbered from the order's id.
func (r *rig) sellCopy(id int64, participants ...person.Raw) {
	r.status[id] = "Sprzedana"
	r.emit(cdc.Create, ordersTable, id, map[string]any{"status": "Sprzedana", "ordered_at": dateOf(1)})
	for i, p := range participants {
		r.putPerson(id+int64(i), id, "participant", p)
	}
}

// The first data that tailrace sees of Anna is wrong.
func TestARowThatIsCorrectedWhileItIsAwayKeepsItsID(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	for how, correct := range map[string]func() (row int64){
		"while it is cancelled for long": func() int64 {
			r.putOrder(1, "Anulowane")
			r.runAll()
			r.putPerson(1, 1, "participant", anna)
			r.runAll()
			r.forgetDeleted()
			r.putOrder(1, "Sprzedana")
			return 1
		},
		"by a reload under new ids": func() int64 {
			r.inTx(func() {
				r.sellCopy(10, anna)
				r.deleteOrder(1)
			})
			return 10
		},
	} {
		for _, wrong := range []person.Raw{wrongBirth(anna), with(anna, func(p *person.Raw) { p.FirstName = "Hanna" })} {
			r.sellCopy(1, wrong)
			r.runAll()
			id, row := r.customerOf(1), correct()
			r.runAll()
			r.requireConsistent()
			require.Equal(t, id, r.customerOf(row), how)
			r.startAfresh()
		}
	}
}

func TestAnotherTravellerInAVacatedPlaceGetsNoID(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sellCopy(1, anna, jan)
	r.runAll()
	ofAnna, ofJan := r.customerOf(1), r.customerOf(2)
	r.deletePerson(1)
	r.runAll()
	r.putPerson(3, 1, "participant", with(anna, func(p *person.Raw) { p.FirstName = "Ewa" }))
	r.runAll()
	require.Zero(t, r.leadsTo(ofAnna), "her twin joins the order later")

	r.deleteOrder(1)
	r.runAll()
	r.sellCopy(10, with(wrongBirth(jan), func(p *person.Raw) { p.Email = "other@onet.example" }))
	r.runAll()
	require.Zero(t, r.leadsTo(ofJan), "a namesake orders at the same time")

	r.startAfresh()
	r.sellCopy(1, anna)
	r.runAll()
	for _, p := range []person.Raw{maria, anna} { // Maria takes Anna's row, and Anna joins her after all
		r.putOrder(1, "Anulowane")
		r.runAll()
		r.putPerson(1, 1, "participant", maria)
		if p == anna {
			r.putPerson(2, 1, "participant", anna)
		}
		r.putOrder(1, "Sprzedana")
		r.runAll()
	}
	require.Empty(t, r.analytics.Strings(`SELECT retired_id FROM customer_aliases`))
	require.Equal(t, 2, r.store.Int(`SELECT count(*) FROM identity_ids`))
}

func TestATwinInANewRowGetsAnIDOfHerOwn(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	ewa := with(anna, func(p *person.Raw) { p.FirstName = "Ewa" })
	sellOnOneDay := func(id int64, p person.Raw) {
		r.status[id] = "Sprzedana"
		r.emit(cdc.Create, ordersTable, id, map[string]any{"status": "Sprzedana", "ordered_at": "2024-05-05T22:00:00Z"})
		r.putPerson(id, id, "participant", p)
	}
	for how, replace := range map[string]func(){
		"on the cancelled order": func() {
			r.putOrder(1, "Anulowane")
			r.runAll()
			r.deletePerson(1)
			r.putPerson(3, 1, "participant", ewa)
			r.putOrder(1, "Sprzedana")
		},
		"on another order of the day": func() {
			r.deleteOrder(1)
			sellOnOneDay(5, anna)
			r.runAll()
			r.deleteOrder(5)
			r.runAll()
			sellOnOneDay(3, ewa)
		},
	} {
		r.sellCopy(1, anna, jan)
		r.runAll()
		ofAnna := r.customerOf(1)
		replace()
		r.runAll()
		r.requireConsistent()
		require.Zero(t, r.leadsTo(ofAnna), how)
		r.startAfresh()
	}
}

// Each story has two participants of one order, and ends with the data that it began with.
func TestTravellersGetTheirOwnIDsBackWhateverTheirRowsWentThrough(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	var (
		father, son = with(jan, func(p *person.Raw) { p.BirthDate = "1952-09-17" }), jan
		bonifacy    = func(p person.Raw) person.Raw { return with(p, func(p *person.Raw) { p.FirstName = "Bonifacy" }) }
		noEmail     = func(p person.Raw) person.Raw { return with(p, func(p *person.Raw) { p.Email = "" }) }
		order, row  int64
	)
	writes := map[string]func(...person.Raw){
		"updated": func(people ...person.Raw) { r.sellCopy(order, people...) },
		"saved anew": func(people ...person.Raw) {
			for _, p := range people {
				r.deletePerson(row)
				r.putPerson(row+2, order, "participant", p)
				row++
			}
		},
		"reloaded": func(people ...person.Raw) {
			r.deleteOrder(order)
			order, row = order+10, row+10
			r.sellCopy(order, people...)
		},
	}
	for name, steps := range map[string][][]person.Raw{
		"a stranger's data":            {{maria, son}},
		"one gets the other's data":    {{son, bonifacy(son)}},
		"both are wrong, then as much": {{bonifacy(father), bonifacy(son)}, {bonifacy(son), noEmail(bonifacy(son))}},
	} {
		for how, write := range writes {
			order, row = 1, 1
			r.sellCopy(1, father, son)
			r.runAll()
			ids := []int64{r.customerOf(1), r.customerOf(2)}
			var shown []int64
			for _, people := range append(steps, []person.Raw{father, son}) {
				r.inTx(func() { write(people...) })
				r.runAll()
				shown = append(shown, r.customerOf(row), r.customerOf(row+1))
			}
			r.requireConsistent()
			require.Equal(t, ids, []int64{r.customerOf(row), r.customerOf(row + 1)}, "%s, %s", name, how)
			for _, id := range shown {
				require.Contains(t, ids, r.leadsTo(id), "%s, %s", name, how)
			}
			r.startAfresh()
		}
	}
}
