package identity

import (
	"cmp"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// Someone who comes back in another row (see takeover.go) with a wrong first name, birth date or gender is not
// recognised, and becomes a new customer. When the row is corrected, Stage1 moves the member to the profile from which it was absent.
// The ids that it had meanwhile become aliases there, unless they are somebody else's too.

// recognisedMember is a member whom a correction has shown to be a person who is absent from another order.
type recognisedMember struct {
	now    rowName
	absent *trackedAbsence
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
		travelledTogether := b.key.travelledWith(a.absence, match.CoTravellerOf(&before))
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
		a, m := found[0], arrival{member: c.after, replaces: c.before.personID}
		m.profile = a.profile
		if a.isInPlaceOf(b.hashesOf(&m)) {
			a.back, m.familiar, m.leftAt = &m.member, a.data == m.hashes.data, nullable(a.leftAt)
		} else {
			b.recognised = append(b.recognised, recognisedMember{m.name(), a})
		}
		change.removed, change.added = append(change.removed, c.before), append(change.added, m)
		b.becomes[c.before.name()] = &m.member
		b.interim = append(b.interim, interimStay{profile: c.before.profile, now: m.member, lastID: a.lastID, origin: change.from})
		b.work.add(Stage2, profileKey(c.before.profile), change.from)
		return true
	})
}
