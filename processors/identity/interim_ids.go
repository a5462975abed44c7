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
// or absent, passes on its answers too, and Stage2 then deletes it. Call it after the anchors are rewritten.
func (b *stage1Batch) passOnInterimIDs(ctx context.Context, tx *storeTx, remaining map[int64][]member) error {
	stays, absent := map[int64][]interimStay{}, map[int64]string{}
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
	readAbsent(tx, "profile", numbers, func(a *absence) { absent[a.profile] = a.name() })
	if err := tx.flush(ctx); err != nil {
		return err
	}

	var (
		moved     []issuedID
		withoutID []int64
		emptied   pairs // profile, heir
	)
	for _, number := range numbers {
		left := leftProfile{ids[number], b.locked[number].customer, stays[number], remaining[number], absent[number]}
		passed := left.passedIDs()
		for _, id := range passed {
			if id.customer == left.present {
				withoutID = append(withoutID, number)
			}
			if id.customer == left.present && left.absent == "" {
				emptied.add(number, id.profile)
			}
			if p := b.locked[id.profile]; p.customer == 0 { // a profile with aliases needs an id
				p.customer = id.customer
				tx.Queue(`UPDATE identity_profiles SET customer = $2 WHERE profile = $1`, id.profile, id.customer)
			}
		}
		if len(passed) > 0 {
			b.work.resend(left.ids, columnsOf(left.remaining).orderIDs, left.stays[0].origin)
		}
		moved = append(moved, passed...)
		if id, changed := left.newAnchor(); changed {
			moved = append(moved, id)
		}
	}
	tx.updateIDs(moved)
	tx.reassign("identity_decisions", "profile", emptied)
	tx.reassign("identity_reviews", "profile", emptied)
	tx.Queue(`UPDATE identity_profiles SET customer = 0 WHERE profile = ANY($1)`, withoutID)
	return nil
}

// leftProfile is a profile that some rows have had because of wrong data, and have left.
type leftProfile struct {
	ids       []issuedID
	present   int64
	stays     []interimStay
	remaining []member
	// absent is the name of one of its absent members, if it has any.
	absent string
}

// passesAll is true of a profile with nobody left, and of one with only absent members if all its ids were issued for the rows that left.
func (p *leftProfile) passesAll() bool {
	belongsHere := func(id issuedID) bool {
		_, interim := p.heirOf(id)
		return !interim
	}
	return len(p.remaining) == 0 && (p.absent == "" || !slices.ContainsFunc(p.ids, belongsHere))
}

// passedIDs returns the ids that leave, in their new places. Unless all do, the present id stays, and so do the aliases from before the wrong data.
func (p *leftProfile) passedIDs() (passed []issuedID) {
	all := p.passesAll()
	for _, id := range p.ids {
		if heir, interim := p.heirOf(id); all || interim && id.customer != p.present {
			passed = append(passed, issuedID{customer: id.customer, profile: heir.now.profile, anchor: heir.now.personID})
		}
	}
	return passed
}

// newAnchor ties the present id to another member, if the id stays and its anchor has left.
func (p *leftProfile) newAnchor() (id issuedID, changed bool) {
	at := slices.IndexFunc(p.ids, func(id issuedID) bool { return id.customer == p.present })
	if at < 0 || p.passesAll() {
		return id, false
	}
	id = p.ids[at]
	if heir, _ := p.heirOf(id); heir.now.personID != id.anchor {
		return id, false
	}
	if id.anchor = p.absent; len(p.remaining) > 0 {
		id.anchor = p.remaining[0].personID
	}
	return id, true
}

// heirOf returns the row that an id is tied to, or else the first. interim says that the id was issued for that row's wrong data.
func (p *leftProfile) heirOf(id issuedID) (heir interimStay, interim bool) {
	at := slices.IndexFunc(p.stays, func(stay interimStay) bool { return stay.now.personID == id.anchor })
	return p.stays[max(at, 0)], at >= 0 && id.customer > p.stays[at].lastID
}
