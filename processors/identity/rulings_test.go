package identity

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// newDoubtfulPair merges Jan (1) and Janek (2) for review. It returns the ids that they had before.
func newDoubtfulPair(t *testing.T) (r *rig, ofJan, ofJanek int64) {
	r = newRig(t, doubtful)
	r.thresholds.Review = 999
	r.sell(1, jan)
	r.sell(2, janek)
	r.runAll()
	ofJan, ofJanek = r.customerOf(1), r.customerOf(2)
	require.NotEqual(t, ofJan, ofJanek)
	r.thresholds.Review = 1
	r.decideEverything()
	require.Equal(t, r.customerOf(1), r.customerOf(2))
	return r, ofJan, ofJanek
}

func (r *rig) reject() { r.done(r.corrector().Reject(r.ctx, r.onlyReview().ID, "")) }

func (r *rig) requireLeadsTo(retired, personID int64) {
	customer, err := r.Customers.Get(r.ctx, retired)
	require.NoError(r.t, err)
	require.Equal(r.t, r.customerOf(personID), customer.ID)
	r.requireConsistent()
}

func TestRetiredIDsFollowTheirPeopleThroughASplit(t *testing.T) {
	r, ofJan, ofJanek := newDoubtfulPair(t)
	r.reject()
	r.runAll()
	require.NotEqual(t, r.customerOf(1), r.customerOf(2))
	r.requireLeadsTo(ofJan, 1)
	r.requireLeadsTo(ofJanek, 2)
}

func TestAReviewAndItsIDsOutliveTheOrdersThatTheyName(t *testing.T) {
	r, ofJan, ofJanek := newDoubtfulPair(t)
	r.sell(3, jan)
	r.sell(4, janek)
	r.runAll()
	r.putOrder(1, "Anulowane")
	r.putOrder(2, "Anulowane")
	r.runAll()
	r.reject()
	r.runAll()
	require.NotEqual(t, r.customerOf(3), r.customerOf(4))
	r.requireLeadsTo(ofJan, 3)
	r.requireLeadsTo(ofJanek, 4)
}

// The two have the same names and birth date, so either could pass for the other.
func TestAnOldIDDoesNotCrossAReviewWhileItsPersonIsAway(t *testing.T) {
	t.Parallel()
	r := newRig(t, doubtful)
	r.sell(1, jan)
	r.runAll()
	ofJan := r.customerOf(1)
	r.sell(2, with(jan, func(p *person.Raw) { p.Email = "" }))
	r.runAll()
	for _, status := range []string{"Anulowane", "Sprzedana"} {
		r.putOrder(1, status)
		r.runAll()
	}
	r.reject()
	r.runAll()
	require.NotEqual(t, r.customerOf(1), r.customerOf(2))
	r.requireLeadsTo(ofJan, 1)
}

func TestAConfirmationOutlivesTheOrderThatItNames(t *testing.T) {
	r, _, _ := newDoubtfulPair(t)
	r.done(r.corrector().Confirm(r.ctx, r.onlyReview().ID, ""))
	r.sell(4, janek)
	r.runAll()
	r.putOrder(2, "Anulowane")
	r.runAll()
	require.Equal(t, 1, r.store.Int(`SELECT count(*) FROM identity_reviews WHERE confirmed AND (link->'a') || (link->'b') @> '["1", "4"]'`))
}

func TestARejectionStaysWhenItsRowBecomesSomebodyElse(t *testing.T) {
	r, _, ofJanek := newDoubtfulPair(t)
	r.reject()
	r.runAll()
	r.sell(4, janek)
	r.runAll()
	r.putPerson(2, 2, "orderer", maria)
	r.runAll()
	require.NotEqual(t, r.customerOf(1), r.customerOf(4))
	r.requireLeadsTo(ofJanek, 4)
}

func TestARejectionPassesToItsOwnSideBeforeTheSplit(t *testing.T) {
	r, _, _ := newDoubtfulPair(t)
	r.sell(3, jan)
	r.runAll()
	r.reject()
	r.sell(4, janek)
	r.deleteOrder(2)
	r.runAll() // Stage1 goes first
	require.Equal(t, r.customerOf(1), r.customerOf(3))
	require.NotEqual(t, r.customerOf(1), r.customerOf(4))
	r.requireConsistent()
}

func TestARejectionOutlivesACancellationButNotAnErasure(t *testing.T) {
	cancelled := func(t *testing.T) *rig {
		r, _, _ := newDoubtfulPair(t)
		r.reject()
		r.runAll()
		r.putOrder(2, "Anulowane")
		r.runAll()
		return r
	}
	t.Run("booked anew", func(t *testing.T) {
		r := cancelled(t)
		r.sell(3, jan)
		r.sell(4, janek)
		r.runAll()
		require.Equal(t, r.customerOf(1), r.customerOf(3))
		require.NotEqual(t, r.customerOf(1), r.customerOf(4))
		r.requireConsistent()
	})
	t.Run("deleted", func(t *testing.T) {
		r := cancelled(t)
		const recognisable = `SELECT count(*) FROM identity_absent`
		require.Equal(t, 1, r.store.Int(recognisable))
		r.deleteOrder(2)
		r.runAll()
		r.forgetDeleted()
		require.Zero(t, r.store.Int(recognisable))
	})
}
