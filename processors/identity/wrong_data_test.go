package identity

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/person"
)

func wrongBirth(p person.Raw) person.Raw {
	return with(p, func(p *person.Raw) { p.BirthDate = "1952-09-17" })
}

// startAfresh deletes and forgets every order, so that the next case can use the rig.
func (r *rig) startAfresh() {
	for order := range r.status {
		r.deleteOrder(order)
	}
	r.runAll()
	r.requireEmpty()
}

// Jan and Janek are one customer with aliases, until a wrong update of row 2 parts them.
func TestASplitIsRolledBackWhileOneSideIsAway(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	for _, c := range []struct {
		away             int64
		deleted, sameRun bool
	}{{away: 1}, {away: 1, deleted: true}, {away: 2}, {away: 2, sameRun: true}} {
		name, stays := fmt.Sprintf("%+v", c), 3-c.away
		for i, p := range []person.Raw{jan, janek} {
			r.sell(int64(i+1), p)
			r.runAll()
		}
		id := r.customerOf(1)
		r.putPerson(2, 2, "orderer", with(wrongBirth(janek), func(p *person.Raw) { p.Email = "" }))
		r.runAll()
		require.NotEqual(t, r.customerOf(1), r.customerOf(2))
		givenOut := r.analytics.Strings(`SELECT id FROM customers UNION SELECT retired_id FROM customer_aliases`)
		require.Len(t, givenOut, 3)

		if c.deleted {
			r.deleteOrder(c.away)
		} else {
			r.putOrder(c.away, "Anulowane")
		}
		if !c.sameRun {
			r.runAll()
		}
		r.putPerson(2, 2, "orderer", janek)
		r.runAll()
		r.requireConsistent()
		require.Equal(t, id, r.customerOf(stays), name)
		require.ElementsMatch(t, givenOut, r.analytics.Strings(`SELECT id FROM customers UNION SELECT retired_id FROM customer_aliases`), name)

		r.forgetDeleted()
		if !c.deleted {
			r.putOrder(c.away, "Sprzedana")
			r.runAll()
			require.Equal(t, []int64{id, id}, []int64{r.customerOf(1), r.customerOf(2)}, name)
		}
		r.startAfresh()
	}
}

// A wrong update gives Ewa the first name of her twin Anna, and so merges them.
func TestAMergeIsRolledBackWhileOneTwinIsAway(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	ewa := with(anna, func(p *person.Raw) { p.FirstName = "Ewa" })
	for _, away := range []int64{1, 2} {
		r.sell(1, anna)
		r.sell(2, ewa)
		r.runAll()
		alias := r.customerOf(1)
		r.sell(3, with(anna, func(p *person.Raw) { p.Phone = "" }))
		r.runAll()
		r.deleteOrder(3)
		r.runAll()
		ids := []int64{r.customerOf(1), r.customerOf(2)}
		r.putPerson(2, 2, "orderer", anna)
		r.runAll()
		require.Equal(t, r.customerOf(1), r.customerOf(2))
		r.putOrder(away, "Anulowane")
		r.runAll()
		r.putPerson(2, 2, "orderer", ewa)
		r.runAll()
		r.requireConsistent()
		require.Equal(t, ids[2-away], r.customerOf(3-away))
		require.Zero(t, r.leadsTo(ids[away-1]), "the id of the twin who is away")

		r.forgetDeleted()
		r.putOrder(away, "Sprzedana")
		r.runAll()
		require.Equal(t, ids, []int64{r.customerOf(1), r.customerOf(2)})
		r.requireLeadsTo(alias, 1)
		r.startAfresh()
	}
}

func TestAPersonWhoComesBackWithWrongDataKeepsTheirIDOrGetsItWhenThatIsCorrected(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	for name, c := range map[string]struct {
		wrong person.Raw
		order int64
		keeps bool
	}{
		"birth date":                  {wrongBirth(anna), 1, true},
		"first name":                  {with(anna, func(p *person.Raw) { p.FirstName = "Ewa" }), 1, true},
		"gender":                      {with(anna, func(p *person.Raw) { p.Gender = "M" }), 1, true},
		"first name and birth date":   {with(wrongBirth(anna), func(p *person.Raw) { p.FirstName = "Ewa" }), 1, false},
		"birth date on another order": {wrongBirth(anna), 2, false},
	} {
		for _, leave := range []func(){func() { r.putOrder(1, "Anulowane") }, func() { r.deleteOrder(1) }} {
			r.sell(1, anna)
			r.runAll()
			id := r.customerOf(1)
			leave()
			r.runAll()
			r.sell(c.order, c.wrong)
			r.runAll()
			meanwhile := r.customerOf(c.order)
			require.Equal(t, c.keeps, id == meanwhile, name)

			r.sell(c.order, anna)
			r.runAll()
			r.requireConsistent()
			require.Equal(t, []int64{id, id}, []int64{r.customerOf(c.order), r.leadsTo(meanwhile)}, name)
			r.startAfresh()
		}
	}
}

func TestAnInterimIDLastsThoughADuplicateIsEvaluatedFirst(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sellMany(1, 2, anna)
	r.runAll()
	id := r.customerOf(1)
	r.deleteOrder(1)
	r.runAll()
	r.sell(1, with(wrongBirth(anna), func(p *person.Raw) { p.FirstName, p.Email, p.Phone = "Ewa", "", "" }))
	r.runAll()
	meanwhile := r.customerOf(1)
	require.NotEqual(t, id, meanwhile)

	r.sell(1, anna)
	r.sellMany(3, 5, with(anna, func(p *person.Raw) { p.City = "Radom" }))
	r.scan(len(r.events))
	r.step(Stage1, 10)
	_, err := r.handle(r.ctx, Stage2, r.store.Strings(`SELECT profile FROM identity_members WHERE order_id = '3'`))
	require.NoError(t, err)
	r.runAll()
	r.requireLeadsTo(id, 3)
	r.requireLeadsTo(meanwhile, 3)
}

func TestAnEditGivesNoTwinTheIDOfAnAbsentOne(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	ewa := with(anna, func(p *person.Raw) { p.FirstName = "Ewa" })
	for _, orderOfEwa := range []int64{1, 2} {
		r.putOrder(1, "Sprzedana")
		r.putOrder(2, "Sprzedana")
		r.putPerson(1, 1, "participant", anna)
		r.putPerson(2, orderOfEwa, "participant", ewa)
		r.runAll()
		ofAnna, ofEwa := r.customerOf(1), r.customerOf(2)
		r.deletePerson(1)
		r.runAll()
		for _, p := range []person.Raw{anna, ewa} {
			r.putPerson(2, orderOfEwa, "participant", p)
			r.runAll()
			require.Equal(t, []int64{0, ofEwa}, []int64{r.leadsTo(ofAnna), r.customerOf(2)})
		}
		r.startAfresh()
	}
}

func TestAReloadOfWrongDataThatIsCorrectedLosesNoID(t *testing.T) {
	for name, wrong := range map[string]func(*person.Raw){
		"birth dates": func(p *person.Raw) { p.BirthDate = "1985-06-15" },
		"first names": func(p *person.Raw) { p.FirstName = "Bonifacy" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newAgency(t, "thresholds: {merge: 14}", 1, 300)
			before, holders := a.knownIDs(), a.analytics.Strings(`SELECT id || ' ' || customer_id FROM order_persons`)
			a.inTx(func() { a.truncate(0) })
			a.runAll()
			a.inTx(func() {
				a.restoreAll()
				a.updateAll(func(p *person.Raw) {
					if _, complete := person.Normalize(*p); complete { // the others are no customers once they are corrected
						wrong(p)
					}
				})
			})
			a.runAll()
			meanwhile := a.knownIDs()

			a.inTx(func() { a.updateAll(func(*person.Raw) {}) })
			a.runInSteps(20, a.requireNoDangling)
			a.runAll()
			a.requireConsistent()
			a.requireKnown(before)
			a.requireKnown(meanwhile)
			require.Empty(t, a.analytics.Strings(`
				SELECT old FROM (SELECT split_part(h, ' ', 1)::bigint, split_part(h, ' ', 2)::bigint FROM unnest($1::text[]) h) h (id, old)
				JOIN order_persons USING (id) GROUP BY old
				HAVING NOT bool_or(customer_id = coalesce((SELECT customer_id FROM customer_aliases WHERE retired_id = old), old))`, holders),
				"ids that lead to none of the persons who had them")
			a.startAfresh()
		})
	}
}

// A third of the orders are cancelled between a wrong update and its undoing, and sold again after identity.remember.
func TestCancellationsDuringAWrongUpdateLoseNoID(t *testing.T) {
	for i, wrong := range []func(*person.Raw){
		func(p *person.Raw) { p.BirthDate = "1985-06-15" },
		func(p *person.Raw) { p.FirstName = "Anna" },
		func(p *person.Raw) { p.FirstName, p.LastName = "Jan", "Kowalski" },
		func(p *person.Raw) {
			p.LDE = fmt.Sprint("LDE", 70+len(p.LastName), p.BirthDate[:min(4, len(p.BirthDate))])
		},
	} {
		t.Run(fmt.Sprint("update ", i), func(t *testing.T) {
			t.Parallel()
			a := newAgency(t, "thresholds: {merge: 14}, on_merge: "+[]string{"new_id", "oldest_id"}[i%2], 1, 300)
			before := a.results()
			a.inTx(func() { a.updateAll(wrong) })
			a.runAll()
			for _, b := range a.orders {
				if a.random.IntN(3) == 0 {
					a.writeOrder(b, "Anulowane")
				}
			}
			a.runInSteps(8, a.requireNoDangling)
			a.inTx(func() { a.updateAll(func(*person.Raw) {}) })
			a.runInSteps(20, a.requireNoDangling)
			a.runAll()
			a.requireConsistent()

			a.forgetDeleted()
			a.restoreAll()
			a.runAll()
			a.requireConsistent()
			after := a.results()
			require.Subset(t, after.aliases, before.aliases)
			require.Equal(t, before.customerOf, after.customerOf)
			require.Equal(t, before.reviews, after.reviews)
			require.Subset(t, after.rejections, before.rejections)
			a.startAfresh()
		})
	}
}

func TestAMergeByHandCanBeUndoneOnceBothSidesAreSold(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, maria)
	r.sell(2, piotr)
	r.runAll()
	ids := []int64{r.customerOf(1), r.customerOf(2)}
	answer := r.merge(1, 2)
	for i, id := range ids {
		r.putOrder(int64(i+1), "Anulowane")
		r.runAll()
		_, err := r.corrector().Undo(r.ctx, answer.ID, time.Time{})
		require.ErrorContains(t, err, fmt.Sprintf("customer %d has no sold order now, so there is nothing to part; undo the merge when they have one again", id))
		r.putOrder(int64(i+1), "Sprzedana")
		r.runAll()
	}
	r.undo(answer)
	require.Equal(t, ids, []int64{r.customerOf(1), r.customerOf(2)})
}

// Analytics may have shown the id of the wrong merge only for the namesake who stays.
func TestTheIDOfAWrongMergeGoesToTheSideThatIsNotDeleted(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	people := map[int64]person.Raw{1: maria, 2: with(maria, func(p *person.Raw) { p.BirthDate, p.LDE = "1949-02-17", "" })}
	for _, stays := range []int64{1, 2} {
		for _, cancelled := range []bool{false, true} {
			r.sell(1, people[1])
			r.sell(2, people[2])
			r.runAll()
			first := r.customerOf(stays)
			require.NotEqual(t, r.customerOf(1), r.customerOf(2))
			r.sell(1, wrongBirth(people[1]))
			r.sell(2, wrongBirth(people[2]))
			r.runAll()
			merged := r.customerOf(1)
			require.Equal(t, merged, r.customerOf(2))

			r.deleteOrder(3 - stays)
			r.runAll()
			if cancelled { // between the undoing and the rollback
				r.sell(stays, people[stays])
				r.scan(100)
				r.step(Stage1, 100)
				r.putOrder(stays, "Anulowane")
				r.scan(100)
				r.step(Stage1, 100)
				r.runAll()
			}
			r.sell(stays, people[stays])
			r.runAll()
			r.requireConsistent()
			require.Equal(t, first, r.customerOf(stays))
			r.requireLeadsTo(merged, stays)
			r.startAfresh()
		}
	}
}

func TestTheAliasOfAWrongMergeGoesToTheSideThatIsNotDeleted(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	bornOn := func(date string) person.Raw {
		return with(maria, func(p *person.Raw) { p.BirthDate, p.LDE = date, "" })
	}
	people := map[int64]person.Raw{1: maria, 2: bornOn("1949-02-17"), 3: bornOn("2003-08-24")}
	for _, stays := range []int64{1, 2} {
		for id := range int64(3) {
			r.sell(id+1, people[id+1])
		}
		r.runAll()
		r.sell(1, wrongBirth(people[1]))
		r.sell(2, wrongBirth(people[2]))
		r.runAll()
		alias := r.customerOf(1)
		require.Equal(t, alias, r.customerOf(2))
		r.deleteOrder(3 - stays)
		r.sell(3, wrongBirth(people[3]))
		r.runAll()
		require.NotEqual(t, alias, r.customerOf(stays), "a second wrong merge has retired it")

		r.sell(stays, people[stays])
		r.sell(3, people[3])
		r.runAll()
		r.requireConsistent()
		require.NotEqual(t, r.customerOf(3), r.customerOf(stays))
		r.requireLeadsTo(alias, stays)
		r.startAfresh()
	}
}

// Maria's wrong birth date is a namesake's, who books twice meanwhile, and so is the larger part of the customer.
func TestAnOldIDDoesNotGoToStrangersWhoJoinedByTheWrongData(t *testing.T) {
	for _, onMerge := range []string{"new_id", "oldest_id"} {
		t.Run(onMerge, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "on_merge: "+onMerge)
			hers := with(maria, func(p *person.Raw) { p.Email = "" })
			for _, c := range []struct{ identical, cancelled bool }{{}, {identical: true}, {cancelled: true}, {identical: true, cancelled: true}} {
				name, namesake := fmt.Sprintf("%+v", c), wrongBirth(hers)
				if !c.identical {
					namesake.Phone = "602 118 945"
				}
				r.sell(1, hers)
				r.runAll()
				first := r.customerOf(1)
				r.sell(1, wrongBirth(hers))
				r.runAll()
				r.sell(2, namesake)
				r.sell(3, namesake)
				r.runAll()
				require.Equal(t, r.customerOf(1), r.customerOf(2), name)

				r.sell(1, hers)
				if c.cancelled { // between the rollback and the split
					r.scan(100)
					r.step(Stage1, 100)
					r.step(Stage2, 100)
					r.putOrder(1, "Anulowane")
					r.scan(100)
					r.step(Stage1, 100)
					r.runAll()
					r.putOrder(1, "Sprzedana")
				}
				r.runAll()
				r.requireConsistent()
				require.Equal(t, first, r.customerOf(1), name)
				require.NotEqual(t, first, r.customerOf(2), name)
				require.Equal(t, r.customerOf(2), r.customerOf(3), name)
				r.startAfresh()
			}
		})
	}
}
