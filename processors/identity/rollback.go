package identity

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// When edits are undone (see edits.go), Stage2 does not match the restored data. It puts the members back into the customers
// that they were in before those edits, with the same ids and reviews. The profiles that have exchanged members
// are rolled back together, and only if none of them has a later edit in force or a later answer. Otherwise they are matched.
// Absent members go back too: see rollback_absent.go.

// maxRollback is the most profiles that a round reads for rollbacks beyond its own. A larger tangle is matched instead.
const maxRollback = 20_000

// rollback is a set of profiles to put back as they were at a moment.
type rollback struct {
	profiles []int64
	since    time.Time
	// lastID is the highest id at that moment, and formerID gives the customer id that a member had then, if it was logged.
	lastID   int64
	formerID map[rowName]int64
	ids      map[int64][]issuedID
	// holders lists, for each id that a regrouping has ended since, the members that had it.
	holders map[int64][]string
	// absent has the name in identity_edits of each absent member in formerID. stillEdited holds those with an edit in force.
	absent      map[string]rowName
	stillEdited map[rowName]bool
	// cameSince holds the members that had no customer when they were first logged.
	cameSince map[rowName]bool
	// newNeighbour says that a possible duplicate has come since, and has been compared only with the wrong data.
	newNeighbour bool
}

// editHistory is what identity_edits and the history say about some profiles.
type editHistory struct {
	entries map[int64][]editEntry
	// linked lists the profiles that have a former id of a profile's members, or other members with one of those ids.
	linked     map[int64][]int64
	answeredAt map[int64]time.Time
	ids        map[int64][]issuedID
	// lapsed has the confirmations that edits have ended.
	lapsed map[int64][]storedReview
}

// readRollbacks adds to the round the profiles that are tangled with those whose edits are undone, and plans their rollbacks.
// Where none is possible, it revives the confirmations whose names are back.
func (r *round) readRollbacks(ctx context.Context, tx *storeTx) error {
	undone := slices.DeleteFunc(sortedKeys(r.evaluated), func(number int64) bool {
		return r.needs[number].undoneSince.IsZero() && !r.needs[number].namesRestored
	})
	if len(undone) == 0 {
		return nil
	}
	h := editHistory{map[int64][]editEntry{}, map[int64][]int64{}, map[int64]time.Time{}, map[int64][]issuedID{}, map[int64][]storedReview{}}
	read := map[int64]bool{}
	for next := undone; len(next) > 0 && len(read)+len(next) <= len(undone)+maxRollback; {
		if err := r.addProfiles(ctx, tx, next); err != nil {
			return err
		}
		if err := h.read(ctx, tx, next, r.evaluated); err != nil {
			return err
		}
		found := map[int64]bool{}
		for _, number := range next {
			read[number] = true
			for _, other := range h.linked[number] {
				found[other] = true
			}
		}
		next = slices.DeleteFunc(sortedKeys(found), func(number int64) bool { return read[number] })
	}

	seen := map[int64]bool{}
	for _, number := range undone {
		if seen[number] {
			continue
		}
		plan, possible := r.planRollback(h.tangle(number, seen), &h)
		allRead := !slices.ContainsFunc(plan.profiles, func(number int64) bool { return !read[number] })
		if possible && allRead {
			r.rollbacks = append(r.rollbacks, plan)
			continue
		}
		for _, number := range plan.profiles {
			need := r.needs[number]
			need.newData = need.newData || !need.undoneSince.IsZero()
			r.needs[number] = need
		}
		if allRead {
			r.reviveConfirmations(tx, plan.profiles, &h)
		}
	}
	return nil
}

// read also reads the archived members of the profiles that are locked.
func (h *editHistory) read(ctx context.Context, tx *storeTx, numbers []int64, locked map[int64]*profile) error {
	var (
		number, customer int64
		e                editEntry
		at               time.Time
	)
	formerOf := map[int64][]int64{}
	query := tx.Queue(`
		SELECT m.profile, `+editColumns+` FROM identity_members m,
		LATERAL (SELECT * FROM identity_edits e WHERE e.order_id = m.order_id AND e.person_id = m.person_id ORDER BY at) e WHERE m.profile = ANY($1)
		UNION ALL SELECT a.profile, `+editColumns+` FROM identity_absent a,
		LATERAL (SELECT * FROM identity_edits e WHERE e.person_id < ' ' AND e.person_id = E'\x1f' || a.id ORDER BY at) e WHERE a.profile = ANY($1)
		ORDER BY at`, numbers)
	pgdb.Each(query, append([]any{&number}, e.fields()...), func() error {
		h.entries[number] = append(h.entries[number], e)
		if e.customer != 0 && !slices.Contains(formerOf[e.customer], number) {
			formerOf[e.customer] = append(formerOf[e.customer], number)
		}
		return nil
	})
	query = tx.Queue(`SELECT profile, max(made) FROM identity_decisions WHERE profile = ANY($1) AND kind <> ALL($2) GROUP BY profile`, numbers, automaticKinds)
	pgdb.Each(query, []any{&number, &at}, func() error {
		h.answeredAt[number] = at
		return nil
	})
	tx.readReviewsWhere(` AND confirmed AND lapsed_at IS NOT NULL`, numbers, func(review storedReview) {
		h.lapsed[review.profile] = append(h.lapsed[review.profile], review)
	})
	ids := tx.readIDs(numbers)
	tx.readWhole(numbers, locked)
	if err := tx.flush(ctx); err != nil {
		return err
	}
	maps.Copy(h.ids, ids)
	for number, issued := range ids {
		for _, id := range issued {
			formerOf[id.customer] = append(formerOf[id.customer], number)
		}
	}

	query = tx.Queue(`
		SELECT customer, profile FROM identity_ids WHERE customer = ANY($1)
		UNION SELECT e.customer, m.profile FROM identity_edits e,
		LATERAL (SELECT profile FROM identity_members m WHERE m.order_id = e.order_id AND m.person_id = e.person_id LIMIT 1) m WHERE e.customer = ANY($1)
		UNION SELECT e.customer, a.profile FROM identity_edits e, LATERAL (
			SELECT profile FROM identity_absent a WHERE id = CASE WHEN starts_with(e.person_id, E'\x1f') THEN substr(e.person_id, 2)::bigint END
			AND (SELECT customer FROM identity_profiles p WHERE p.profile = a.profile) <> 0 LIMIT 1) a WHERE e.customer = ANY($1)`, sortedKeys(formerOf))
	pgdb.Each(query, []any{&customer, &number}, func() error {
		for _, other := range formerOf[customer] {
			h.linked[other], h.linked[number] = append(h.linked[other], number), append(h.linked[number], other)
		}
		return nil
	})
	return tx.flush(ctx)
}

// automaticKinds are the entries in a history that no person has made.
var automaticKinds = []string{string(Merged), string(MergedForReview), string(Detached)}

// tangle returns a profile and all that are linked to it, directly or not, and marks them as seen.
func (h *editHistory) tangle(first int64, seen map[int64]bool) []int64 {
	profiles := []int64{first}
	seen[first] = true
	for i := 0; i < len(profiles); i++ {
		for _, other := range h.linked[profiles[i]] {
			if !seen[other] {
				seen[other], profiles = true, append(profiles, other)
			}
		}
	}
	slices.Sort(profiles)
	return profiles
}

// planRollback goes back to the first of the undone edits.
func (r *round) planRollback(profiles []int64, h *editHistory) (plan rollback, possible bool) {
	plan = rollback{
		profiles: profiles, formerID: map[rowName]int64{}, ids: h.ids, holders: map[int64][]string{},
		absent: map[string]rowName{}, stillEdited: map[rowName]bool{}, cameSince: map[rowName]bool{},
	}
	var (
		entries    []editEntry
		answeredAt time.Time
	)
	exists := map[int64]bool{}
	for _, number := range profiles {
		if p := r.evaluated[number]; p != nil && p.customer == 0 {
			return plan, false
		}
		plan.since, answeredAt = earliest(plan.since, r.needs[number].undoneSince), latest(answeredAt, h.answeredAt[number])
		entries = append(entries, h.entries[number]...)
		for _, id := range h.ids[number] {
			exists[id.customer] = true
		}
	}
	if plan.since.IsZero() { // only names are back
		return plan, false
	}
	for _, e := range entries {
		if e.undone && e.replaced != 0 {
			plan.since = earliest(plan.since, e.at)
		}
	}
	for _, e := range slices.DeleteFunc(entries, func(e editEntry) bool { return e.at.Before(plan.since) }) {
		if isAbsent(e.personID) {
			plan.absent[e.personID], plan.stillEdited[e.rowName] = e.rowName, plan.stillEdited[e.rowName] || e.inForce()
		} else if e.inForce() {
			return plan, false
		}
		plan.lastID, plan.holders[e.customer] = olderID(plan.lastID, e.lastID), append(plan.holders[e.customer], e.personID)
		switch _, known := plan.formerID[e.rowName]; {
		case known:
		case e.customer == 0:
			plan.cameSince[e.rowName] = true
		case exists[e.customer]:
			plan.formerID[e.rowName] = e.customer
		}
	}
	return plan, !answeredAt.After(plan.since)
}

// prepareRollbacks postpones the rollbacks of which a profile is locked or put off, and reads what the others still need.
func (r *round) prepareRollbacks(ctx context.Context, tx *storeTx) error {
	r.rollbacks = slices.DeleteFunc(r.rollbacks, func(plan rollback) bool {
		incomplete := slices.ContainsFunc(plan.profiles, func(number int64) bool { return r.evaluated[number] == nil })
		if incomplete {
			r.postponeAll(plan.profiles)
		}
		return incomplete
	})
	if len(r.rollbacks) == 0 {
		return nil
	}

	var (
		number, customer int64
		needed           int
	)
	neighbourOf := map[int64][]*rollback{}
	for i := range r.rollbacks {
		plan := &r.rollbacks[i]
		if len(plan.formerID) == 0 {
			continue
		}
		customers, _ := r.formerCustomers(plan)
		needed += len(customers) - 1 // one of them keeps a profile
		for _, other := range r.neighboursOf(plan.profiles...) {
			neighbourOf[other.ID], plan.newNeighbour = append(neighbourOf[other.ID], plan), plan.newNeighbour || other.customer == 0
		}
	}
	query := tx.Queue(`SELECT profile, customer FROM identity_profiles p WHERE profile = ANY($1) AND NOT `+profileHasEdits, sortedKeys(neighbourOf))
	pgdb.Each(query, []any{&number, &customer}, func() error {
		for _, plan := range neighbourOf[number] {
			plan.newNeighbour = plan.newNeighbour || customer > plan.lastID
		}
		return nil
	})
	tx.reserve("identity_profile_numbers", needed, &r.rollbackNumbers)
	return tx.flush(ctx)
}

// rolledBack returns the set of the profiles that are rolled back, and so are kept from the matcher.
func (r *round) rolledBack() map[int64]bool {
	set := map[int64]bool{}
	for _, plan := range r.rollbacks {
		for _, number := range plan.profiles {
			set[number] = true
		}
	}
	return set
}
