package identity

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// A large profile has most of its members on a shelf, which Stage2 does not read: the others stand
// for them (see match.Profile.Abridge). A new member is never shelved before it has had a look.
// No merge or split is made on part of a profile: a plan that has one is made again on the whole.

const (
	// largeProfile is the number of members above which a profile gets a shelf.
	largeProfile = 256
	// recentShare divides that number to give how many of the newest members stay off the shelf.
	recentShare = 8
)

// shelf is the state of a profile's shelf. The numbers are stored.
type shelf int16

const (
	noShelf shelf = 0
	// soundShelf says that the members off the shelf stand for those on it.
	soundShelf shelf = 1
	// staleShelf says that they may not, so all must be read until Stage2 has chosen anew.
	staleShelf shelf = 2
)

// spoilShelves needs the profiles' locks.
func (q *session) spoilShelves(profiles []int64) {
	if len(profiles) > 0 {
		q.Queue(`UPDATE identity_profiles SET shelf = $2 WHERE profile = ANY($1) AND shelf = $3`, profiles, int16(staleShelf), int16(soundShelf))
	}
}

// tendShelves is Stage1's part: a member that is gone may have stood for others, and one that
// joins an old order must be seen beside those who were on it.
func (r *identification) tendShelves(q *session) {
	var shelved, spoiled []int64
	for number, p := range r.locked {
		switch {
		case p.shelf == noShelf:
		case r.lost[number]:
			spoiled = append(spoiled, number)
		default:
			shelved = append(shelved, number)
		}
	}
	q.spoilShelves(spoiled)
	if len(shelved) > 0 && len(r.amended) > 0 {
		q.Queue(`UPDATE identity_members SET shelved = false WHERE order_id = ANY($1) AND profile IN (SELECT unnest($2::bigint[]))`, r.amended, shelved)
	}
}

// readUnshelved is readMembers for Stage2. It flushes.
func (q *session) readUnshelved(ctx context.Context, numbers []int64, into map[int64]*profile) error {
	q.collectMembers(` AND NOT shelved`, numbers, into)
	if err := q.flush(ctx); err != nil {
		return err
	}
	var stale []int64
	for number, p := range into {
		if p.Abridged = p.shelf != noShelf; p.shelf == staleShelf {
			stale = append(stale, number)
		}
	}
	q.readWhole(stale, into)
	return q.flush(ctx)
}

// readWhole replaces the records of those of the profiles that are abridged, and reports whether there are any.
func (q *session) readWhole(numbers []int64, profiles map[int64]*profile) bool {
	var abridged []int64
	for _, number := range numbers {
		if p := profiles[number]; p != nil && p.Abridged {
			p.Records, p.Abridged, abridged = nil, false, append(abridged, number)
		}
	}
	if len(abridged) > 0 {
		q.readMembers(abridged, profiles)
	}
	return len(abridged) > 0
}

// decide returns a plan that merges and splits only profiles that were read whole.
func (r *round) decide(ctx context.Context, q *session, batch match.Batch) (match.Plan, error) {
	for {
		if err := r.readEvidence(ctx, q, &batch); err != nil {
			return match.Plan{}, err
		}
		plan := match.Decide(batch)
		var concerned []int64
		for _, merge := range plan.Merges {
			concerned = append(concerned, merge.Customers...)
		}
		for _, split := range plan.Splits {
			concerned = append(concerned, split.Kept.ID)
		}
		if look, candidates := q.readWhole(concerned, r.look), q.readWhole(concerned, r.candidates); !look && !candidates {
			return plan, nil
		}
		if err := q.flush(ctx); err != nil {
			return match.Plan{}, err
		}
		batch.Look, batch.Candidates = inhabited(r.look), inhabited(r.candidates)
	}
}

// shelving says which of a profile's orders are to be off the shelf.
type shelving struct {
	profile int64
	orders  []string
	// whole is set if they were chosen from all its members, so that some may have to come back.
	whole bool
}

// shelve returns the part of a profile that later rounds are to read, and whether members move for that.
func (o *outcome) shelve(before shelf, now match.Profile, keys []match.Key) (kept match.Profile, moves bool) {
	kept = now
	if now.Abridged || len(now.Records) > o.large {
		kept = now.Abridge(o.large/recentShare, o.rulingsOn(now.ID), o.neighbours(now.ID, keys))
	}
	if len(kept.Records) == len(now.Records) && (now.Abridged || before == noShelf) {
		return kept, false
	}
	s := shelving{profile: now.ID, whole: !now.Abridged}
	for i := range kept.Records {
		s.orders = append(s.orders, kept.Records[i].OrderID)
	}
	o.shelvings = append(o.shelvings, s)
	return kept, true
}

// rulingsOn counts open reviews too, this round's included: they go once a side is not to be seen.
func (o *outcome) rulingsOn(number int64) []match.Ruling {
	rulings := slices.Clone(o.rejections)
	for _, review := range o.reviews {
		rulings = append(rulings, match.Ruling{A: review.link.A, B: review.link.B})
	}
	for _, d := range o.decisions {
		if d.profile == number && d.kind == MergedForReview {
			rulings = append(rulings, match.Ruling{A: d.link.A, B: d.link.B})
		}
	}
	return rulings
}

// neighbours lists the other profiles under the keys, as this round read them.
func (o *outcome) neighbours(number int64, keys []match.Key) []match.Profile {
	found := map[int64]match.Profile{}
	for _, key := range keys {
		for _, holder := range o.holders[key] {
			if p := cmp.Or(o.look[holder], o.candidates[holder]); p != nil && holder != number {
				found[holder] = p.Profile
			}
		}
	}
	return slices.Collect(maps.Values(found))
}

// writeShelves must follow the moving of members between profiles.
func (o *outcome) writeShelves(q *session) {
	for _, s := range o.shelvings {
		statement := `UPDATE identity_members SET shelved = NOT shelved WHERE profile = $1 AND shelved = (order_id IN (SELECT unnest($2::text[])))`
		if !s.whole {
			statement += ` AND NOT shelved`
		}
		q.Queue(statement, s.profile, s.orders)
	}
}
