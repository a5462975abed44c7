package identity

import (
	"cmp"
	"context"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// Someone who comes back with a wrong first name, birth date or gender is not recognised, since all hashes of an absent member cover
// those, and becomes a new customer. When the row is corrected, Stage1 moves the member to the profile from which it was absent.
// The ids that it had meanwhile become aliases there, unless they are somebody else's too.

// lateReturn is a member whom a correction has shown to be an absent one.
type lateReturn struct {
	// from is the profile that the member had with the wrong data.
	from   int64
	now    member
	absent *trackedAbsence
	origin origin
}

// changesLookup reports whether a member has got another first name, birth date or gender.
func (b *stage1Batch) changesLookup(c *memberChange) bool {
	if c.before.person == c.after.person {
		return false
	}
	before, after := c.before.decoded(), c.after.decoded()
	return b.key.lookup(&before) != b.key.lookup(&after)
}

// correctedTo lists the absent members of other profiles whom a changed member may be, the likeliest first. In their own place on
// an order, they need the same surname. Elsewhere all data must be the same, and the correction must be of the birth date:
// a twin differs only in first name or gender. Nobody is taken for a member with whom they have travelled.
func (b *stage1Batch) correctedTo(c *memberChange, change *orderChange) (found []*trackedAbsence) {
	if !b.changesLookup(c) {
		return nil
	}
	before, after, h := c.before.decoded(), c.after.decoded(), b.key.hashes(&c.after)
	onlyBirth := before.Keys.First == after.Keys.First && before.Gender == after.Gender
	for _, a := range b.absentByLookup[h.lookup] {
		fits := a.isInPlaceOf(&h) && a.shares(&h, surnameDetail) || a.data == h.data && onlyBirth
		travelledTogether := slices.Contains(a.coTravellers, b.key.coTraveller(a.lookup, match.CoTravellerOf(&before)))
		if fits && !travelledTogether && a.back == nil && a.profile != c.before.profile && !a.expiredAt(change.from.since, b.remember) {
			found = append(found, a)
		}
	}
	slices.SortStableFunc(found, func(x, y *trackedAbsence) int {
		return cmp.Or(y.fit(&h)-x.fit(&h), resemblance(&y.memberHashes, &h)-resemblance(&x.memberHashes, &h))
	})
	return found
}

func (a *absence) isInPlaceOf(h *memberHashes) bool { return a.sameOrder(h) && a.shares(h, roleDetail) }

// returnCorrected removes each changed member who is an absent one, and adds it again with that one's profile.
// A change that undoes an edit is left to the rollback.
func (b *stage1Batch) returnCorrected(change *orderChange) {
	if len(b.absentByLookup) == 0 {
		return
	}
	change.changed = slices.DeleteFunc(change.changed, func(c memberChange) bool {
		found := b.correctedTo(&c, change)
		if len(found) == 0 || b.undoneBy(&c) >= 0 {
			return false
		}
		a, m := found[0], arrival{member: c.after}
		m.profile = a.profile
		if a.isInPlaceOf(b.hashesOf(&m)) {
			a.back, m.familiar, m.leftAt = &m.member, a.data == m.hashes.data, nullable(a.leftAt)
		}
		change.removed, change.added = append(change.removed, c.before), append(change.added, m)
		b.corrected[c.before.name()] = lateReturn{from: c.before.profile, now: m.member, absent: a, origin: change.from}
		b.work.add(Stage2, profileKey(c.before.profile), change.from)
		return true
	})
}

// passOnInterimIDs deals with the profiles that corrected members have left. Aliases follow their anchors. A profile with nobody left
// becomes an offshoot, which Stage2 then takes back with its id. A profile with absent members keeps all its ids, which may be theirs.
func (b *stage1Batch) passOnInterimIDs(ctx context.Context, tx *storeTx, remaining map[int64][]member) error {
	if len(b.corrected) == 0 {
		return nil
	}
	left := map[int64][]lateReturn{}
	for _, c := range b.corrected {
		left[c.from] = append(left[c.from], c)
	}
	numbers, profiles := sortedKeys(left), map[int64]*profile{}
	ids := tx.readIDs(numbers)
	tx.readProfiles(numbers, "", profiles)
	readAbsent(tx, "profile", numbers, func(a *absence) { delete(left, a.profile) })
	if err := tx.flush(ctx); err != nil {
		return err
	}

	var moved []issuedID
	for number, returns := range left {
		heir := returns[0]
		for _, id := range ids[number] {
			switch at := slices.IndexFunc(returns, func(c lateReturn) bool { return c.now.personID == id.anchor }); {
			case at < 0:
			case id.customer == profiles[number].customer:
				heir = returns[at]
			default:
				id.profile = returns[at].now.profile
				moved = append(moved, id)
				b.work.add(Analytics, customerKey(id.customer), returns[at].origin)
			}
		}
		if parent := cmp.Or(heir.absent.seen.partedFrom, heir.now.profile); len(remaining[number]) == 0 && parent != number {
			tx.setParting(number, parting{from: parent, at: b.now, by: []int64{0}})
			b.work = append(b.work, workItem{origin: heir.origin, stage: Stage2, key: profileKey(parent), reason: inheritsIDs})
		}
	}
	tx.updateIDs(moved)
	return nil
}
