package identity

import (
	"fmt"
	"slices"
	"testing"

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
		{"genders", func(p *person.Raw) { p.Gender = "K" }},
		{"e-mails", func(p *person.Raw) { p.Email = "biuro@wp.example" }},
		{"loyalty ids", func(p *person.Raw) {
			p.LDE = fmt.Sprint("LDE", 70+len(p.LastName), p.BirthDate[:min(4, len(p.BirthDate))])
		}},
	}} {
		t.Run(fmt.Sprint("seed ", i), func(t *testing.T) {
			t.Parallel()
			a := newAgency(t, "thresholds: {merge: 14}, on_merge: "+[]string{"new_id", "oldest_id"}[i], uint64(i+1), 600) //nolint:gosec // 1 or 2
			for _, update := range updates {
				before := a.results()
				a.inTx(func() { a.updateAll(update.change) })
				a.runInSteps(12, a.requireNoDangling)
				a.runAll()
				a.requireConsistent()

				a.inTx(func() { a.updateAll(func(*person.Raw) {}) })
				a.runInSteps(20, a.requireNoDangling)
				a.runAll()
				a.requireConsistent()
				after := a.results()
				for what, pair := range map[string][2][]string{
					"persons": {before.customerOf, after.customerOf}, "customers": {before.customers, after.customers}, "reviews": {before.reviews, after.reviews},
					"aliases": {before.aliases, nil}, "rejections": {before.rejections, after.rejections},
				} {
					if what == "aliases" { // the ids that were issued meanwhile are further aliases
						pair[1] = slices.DeleteFunc(after.aliases, func(alias string) bool { return !slices.Contains(before.aliases, alias) })
					}
					if !slices.Equal(pair[0], pair[1]) {
						t.Errorf("%s: %s lost %.300s, gained %.300s", update.name, what, fmt.Sprint(without(pair[0], pair[1])), fmt.Sprint(without(pair[1], pair[0])))
					}
				}
			}
			a.inTx(func() { a.truncate(0) })
			a.runAll()
			a.requireEmpty()
		})
	}
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return slices.Contains(some, s) })
}
