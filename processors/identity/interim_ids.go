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
// or absent, passes on all its ids and answers, and Stage2 then deletes it. Any other keeps its present id,
// and its aliases from before the wrong data. Call it after the anchors are rewritten.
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
		moved   []issuedID
		emptied pairs // profile, heir
	)
	for _, number := range numbers {
		empty := len(remaining[number]) == 0 && !hasAbsent[number]
		for _, id := range ids[number] {
			at := slices.IndexFunc(stays[number], func(stay interimStay) bool { return stay.now.personID == id.anchor })
			heir, present := stays[number][max(at, 0)], id.customer == b.locked[number].customer
			if !empty && (at < 0 || present || id.customer <= heir.lastID) {
				continue
			}
			if present {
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
	tx.Queue(`UPDATE identity_profiles SET customer = 0 WHERE profile = ANY($1)`, emptied.left)
	return nil
}
