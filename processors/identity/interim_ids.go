package identity

import (
	"context"
	"slices"
)

// interimStay is a profile that a row has had because of wrong data, and has left for the person's own.
type interimStay struct {
	profile int64
	// now is the row as a member of its own profile.
	now member
	// lastID is the highest id from before the wrong data.
	lastID int64
	origin origin
}

// passOnInterimIDs has the ids that were issued for wrong data follow their rows, as aliases. A profile with nobody left, present
// or absent, passes on all its ids and answers, and Stage2 then deletes it. One with only absent members passes on its ids if all
// were issued for those rows. Any other keeps its present id, and its aliases from before the wrong data. Call it after the anchors are rewritten.
func (b *stage1Batch) passOnInterimIDs(ctx context.Context, tx *storeTx, remaining map[int64][]member) error {
	stays, hasAbsent := map[int64][]interimStay{}, map[int64]bool{}
	for _, stay := range b.interim {
		if stay.profile != stay.now.profile {
			stays[stay.profile] = append(stays[stay.profile], stay)
		}
	}
	if len(stays) == 0 {
		return nil
	}
	numbers := sortedKeys(stays)
	ids := tx.readIDs(numbers)
	readAbsent(tx, "profile", numbers, func(a *absence) { hasAbsent[a.profile] = true })
	if err := tx.flush(ctx); err != nil {
		return err
	}

	var (
		moved     []issuedID
		withoutID []int64
		emptied   pairs // profile, heir
	)
	for _, number := range numbers {
		belongsHere := func(id issuedID) bool {
			_, interim := heirOf(id, stays[number])
			return !interim
		}
		passesAll := len(remaining[number]) == 0 && (!hasAbsent[number] || !slices.ContainsFunc(ids[number], belongsHere))
		for _, id := range ids[number] {
			heir, interim := heirOf(id, stays[number])
			present := id.customer == b.locked[number].customer
			if !passesAll && (present || !interim) {
				continue
			}
			if present {
				withoutID = append(withoutID, number)
			}
			if present && !hasAbsent[number] {
				emptied.add(number, heir.now.profile)
			}
			moved = append(moved, issuedID{id.customer, heir.now.profile, heir.now.personID})
			b.work.add(Analytics, customerKey(id.customer), heir.origin)
			if p := b.locked[heir.now.profile]; p.customer == 0 { // a profile with aliases needs an id
				p.customer = id.customer
				tx.Queue(`UPDATE identity_profiles SET customer = $2 WHERE profile = $1`, heir.now.profile, id.customer)
			}
		}
	}
	tx.updateIDs(moved)
	tx.reassign("identity_decisions", "profile", emptied)
	tx.reassign("identity_reviews", "profile", emptied)
	tx.Queue(`UPDATE identity_profiles SET customer = 0 WHERE profile = ANY($1)`, withoutID)
	return nil
}

// heirOf returns the row that an id is tied to, or else the first. interim says that the id was issued for that row's wrong data.
func heirOf(id issuedID, stays []interimStay) (heir interimStay, interim bool) {
	at := slices.IndexFunc(stays, func(stay interimStay) bool { return stay.now.personID == id.anchor })
	return stays[max(at, 0)], at >= 0 && id.customer > stays[at].lastID
}
