package identity

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// Maria and Piotr have nothing in common, so only the answer joins them. A new phone that stays rules out a rollback.
func TestAMergeByHandHoldsAgainWhenTheNamesAreBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	var (
		newPhone = func(p person.Raw) person.Raw { return with(p, func(p *person.Raw) { p.Phone = "700 800 911" }) }
		lostName = with(wrongBirth(piotr), func(p *person.Raw) { p.FirstName, p.LastName = "Bonifacy", "Żak" })
	)
	for name, steps := range map[string][][2]person.Raw{
		"the other has a new phone":  {{maria, wrongBirth(piotr)}, {newPhone(maria), wrongBirth(piotr)}, {newPhone(maria), piotr}},
		"he has a new phone":         {{maria, wrongBirth(piotr)}, {maria, newPhone(piotr)}},
		"he has looked like another": {{maria, wrongBirth(piotr)}, {maria, lostName}, {maria, newPhone(piotr)}},
		"one after the other":        {{wrongBirth(maria), wrongBirth(piotr)}, {wrongBirth(maria), newPhone(piotr)}, {maria, newPhone(piotr)}},
	} {
		r.sell(1, maria)
		r.sell(2, piotr)
		r.runAll()
		r.merge(1, 2)
		id := r.customerOf(1)
		for i, people := range steps {
			r.sell(1, people[0])
			r.sell(2, people[1])
			r.runAll()
			require.Equal(t, i == len(steps)-1, r.customerOf(1) == r.customerOf(2), "%s, step %d", name, i)
		}
		r.requireLeadsTo(id, 2)
		require.Equal(t, 1, r.store.Int(`SELECT count(*) FROM identity_reviews WHERE confirmed AND NOT suspended`), name)
		r.startAfresh()
	}
}

func TestAConfirmationOfWrongDataEndsWithIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, doubtful)
	brother := with(janek, func(p *person.Raw) { p.FirstName, p.Email = "Bonifacy", "" })
	r.sell(1, with(jan, func(p *person.Raw) { p.Email = "" }))
	r.sell(2, wrongBirth(brother))
	r.runAll()
	ids := []int64{r.customerOf(1), r.customerOf(2)}
	for _, p := range []person.Raw{brother, janek} {
		r.sell(2, p)
		r.runAll()
	}
	r.done(r.corrector().Confirm(r.ctx, r.onlyReview().ID, ""))
	r.sell(2, wrongBirth(brother))
	r.runAll()
	require.NotEqual(t, r.customerOf(1), r.customerOf(2))
	r.requireLeadsTo(ids[0], 1)
	r.requireLeadsTo(ids[1], 2)
}

func TestAConfirmationOfAnEarlierMergeOutlastsWrongNames(t *testing.T) {
	t.Parallel()
	r, _, _ := newDoubtfulPair(t)
	r.sell(2, with(janek, func(p *person.Raw) { p.LastName = "Kowalsky" }))
	r.runAll()
	r.done(r.corrector().Confirm(r.ctx, r.onlyReview().ID, ""))
	r.sell(2, janek)
	r.runAll()
	require.Equal(t, 1, r.store.Int(`SELECT count(*) FROM identity_reviews WHERE confirmed AND NOT suspended`))
}

// While Piotr's merge with Maria has lapsed, he is merged with Anna, whom a reviewer has parted from Maria.
func TestARevivedConfirmationOverrulesNoRejection(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, maria)
	r.sell(2, piotr)
	r.sell(3, anna)
	r.runAll()
	r.merge(1, 2)
	r.sell(2, wrongBirth(piotr))
	r.runAll()
	r.merge(1, 3)
	r.splitOff(3)
	r.merge(2, 3)
	r.sell(2, piotr)
	r.runAll()
	r.requireConsistent()
	require.Equal(t, r.customerOf(1), r.customerOf(2))
	require.NotEqual(t, r.customerOf(1), r.customerOf(3))
}
