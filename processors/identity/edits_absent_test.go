package identity

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/person"
)

func TestAWrongUpdateThatIsPutRightWhileItsRowsAreAwayLosesNoID(t *testing.T) {
	birthDates := func(p *person.Raw) { p.BirthDate, p.Email = "1985-06-15", "" }
	reload := func(firstID int64) func(a *agency) {
		return func(a *agency) {
			a.inTx(func() { a.truncate(firstID) })
			a.runAll()
			a.inTx(a.restoreAll)
		}
	}
	cases := map[string]struct {
		wrong    func(*person.Raw)
		putRight func(*agency)
	}{
		"birth dates, by a reload":               {birthDates, reload(0)},
		"first names, by a reload under new ids": {func(p *person.Raw) { p.FirstName = "Anna" }, reload(50_000)},
		"whole names, by a reload":               {func(p *person.Raw) { p.FirstName, p.LastName = "Jan", "Kowalski" }, reload(0)},
		"birth dates, while nothing is sold": {birthDates, func(a *agency) {
			for _, b := range a.orders {
				a.writeOrder(b, "Anulowane")
			}
			a.runAll()
			a.updateAll(func(*person.Raw) {})
			a.runAll()
			a.restoreAll()
		}},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newAgency(t, "thresholds: {merge: 14}", 1, 300)
			before := a.results()
			a.inTx(func() { a.updateAll(c.wrong) })
			a.runAll()

			c.putRight(a)
			a.runInSteps(20, a.requireNoDangling)
			a.runAll()
			a.requireConsistent()
			after := a.results()
			require.Subset(t, after.aliases, before.aliases)
			require.Equal(t, before.customerOf, after.customerOf)

			a.inTx(func() { a.truncate(0) })
			a.runAll()
			require.Zero(t, a.store.Int(`SELECT count(*) FROM identity_edits WHERE order_id ~ '^[0-9]'`), "entries that name a deleted order")
			a.requireEmpty()
		})
	}
}
