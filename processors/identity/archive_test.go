package identity

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/person"
)

func (r *rig) archived() int {
	return r.store.Int(`SELECT count(*) FROM identity_members WHERE shelved`)
}

// requireCurrentArchives compares what is stored about each profile with what all its members give.
func (r *rig) requireCurrentArchives() {
	var numbers []int64
	for _, key := range r.store.Strings(`SELECT profile FROM identity_profiles WHERE summary <> ''`) {
		numbers = append(numbers, profileNumber(key))
	}
	profiles := map[int64]*profile{}
	require.NoError(r.t, r.read(r.ctx, func(tx *storeTx) error {
		tx.readProfiles(numbers, "", profiles)
		tx.readMembers(numbers, profiles)
		return nil
	}))
	for _, p := range profiles {
		customer := customerOf(p.customer, p.Summary())
		require.Equal(r.t, customer.Encode(), p.summary)
		require.Equal(r.t, p.Terms(), p.terms)
	}
	require.Zero(r.t, r.store.Int(`
		SELECT count(*) FROM identity_profiles p
		WHERE shelf <> EXISTS (SELECT FROM identity_members m WHERE m.profile = p.profile AND shelved)::integer`), "archives in the wrong state")
}

// sellMany sells the orders from one id to another, both included, and runs all stages.
func (r *rig) sellMany(from, to int64, orderer person.Raw) {
	for id := from; id <= to; id++ {
		r.sell(id, orderer)
	}
	r.runAll()
}

// Jan has another companion on every order, a namesake who once sat beside him, and a son who buys too.
func TestAFurtherOrderCostsTheSameHoweverLongTheHistory(t *testing.T) {
	const further = 40
	son := jan
	son.BirthDate = "2004-07-19"
	rowsPerOrder := func(history int64) int {
		r := newRig(t, "")
		sell := func(id int64) {
			companion := maria
			companion.Email, companion.BirthDate = "", time.Date(1940, 1, 2+5*int(id), 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
			companion.FirstName, companion.LastName = letters(id*7919), letters(id*104729)
			r.sell(id, []person.Raw{jan, janek}[id%2])
			r.putPerson(100_000+id, id, "participant", companion)
		}
		fetched := func() int {
			r.Close()
			awaitStatistics(t, r.store)
			r.Pipeline = r.open(t)
			return r.store.Int(`SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'identity_members'`)
		}
		for id := range history {
			sell(id + 1)
		}
		r.putPerson(200_000, 50, "participant", jan)
		r.putPerson(200_001, 50, "participant", jan)
		r.runAll()

		before := fetched()
		for id := history + 1; id <= history+further; id++ {
			sell(id)
			r.runAll()
			r.sellMany(300_000+id, 300_000+id, son)
		}
		rows := fetched() - before
		require.Equal(t, r.customerOf(1), r.customerOf(history+further))
		require.NotEqual(t, r.customerOf(1), r.customerOf(300_000+history+further))
		require.NotEqual(t, r.customerOf(200_000), r.customerOf(200_001))
		r.requireConsistent()
		return rows / further
	}
	short, long := rowsPerOrder(500), rowsPerOrder(5000)
	t.Logf("members read for a further order: %d after 500, %d after 5,000", short, long)
	require.Positive(t, short)
	require.Less(t, long, short*3/2)
}

// letters spells a number as a name.
func letters(n int64) string {
	name := []byte("Z")
	for ; n > 0; n /= 26 {
		name = append(name, byte('a'+n%26))
	}
	return string(name)
}

func TestArchivedOrdersComeBackWhenTheOthersGo(t *testing.T) {
	r := newRig(t, "")
	moved := jan
	moved.City, r.large = "Radom", 2
	r.sellMany(1, 20, janek)
	r.sellMany(21, 40, moved)
	require.NotZero(t, r.archived())
	for len(r.status) > 0 {
		for _, key := range r.store.Strings(`SELECT order_id FROM identity_members WHERE NOT shelved`) {
			r.deleteOrder(profileNumber(key))
		}
		r.runAll()
		r.requireConsistent()
	}
	r.requireEmpty()
}

func TestAParticipantIsSeenBesideAnArchivedNamesake(t *testing.T) {
	r := newRig(t, "")
	r.large = 2
	for id := int64(1); id <= 20; id++ {
		r.putOrder(id, "Sprzedana")
		r.putPerson(id, id, "participant", jan)
	}
	r.runAll()
	require.Equal(t, 1, r.store.Int(`SELECT count(*) FROM identity_members WHERE shelved AND order_id = '10'`))
	r.putPerson(100, 10, "participant", jan)
	r.runAll()
	require.NotEqual(t, r.customerOf(10), r.customerOf(100))
	r.requireConsistent()
}

func TestAnswersHoldForArchivedMembers(t *testing.T) {
	reviewed := func(t *testing.T) *rig {
		r := newRig(t, doubtful)
		r.large = 2
		r.sellMany(101, 120, jan)
		r.sellMany(201, 220, janek)
		for _, first := range []int64{1, 301, 401} { // older and newer than all that the review names
			r.sellMany(first, first+9, jan)
			r.sellMany(first+10, first+19, janek)
		}
		require.Greater(t, r.archived(), 80)
		return r
	}
	t.Run("rejection", func(t *testing.T) {
		r := reviewed(t)
		r.reject()
		r.runAll()
		r.sellMany(501, 510, jan)
		r.sellMany(511, 520, janek)
		r.decideEverything()
		require.NotEqual(t, r.customerOf(501), r.customerOf(511))
		for id, p := range r.persons {
			require.Equal(t, p.Raw == jan, r.customerOf(id) == r.customerOf(501))
		}
		r.requireConsistent()
	})
	t.Run("confirmation", func(t *testing.T) {
		r := reviewed(t)
		r.done(r.corrector().Confirm(r.ctx, r.onlyReview().ID, ""))
		r.thresholds.Review = 999
		r.decideEverything()
		require.Equal(t, r.customerOf(120), r.customerOf(220))
		r.requireConsistent()
	})
}
