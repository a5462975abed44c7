package identity

import (
	"context"
	"slices"
)

// A person may come back on another order, or with other contacts. Stage1 then gives them a new profile. Before that gets an
// id, Stage2 compares it with the absent members, and moves it into the profile of the one whom it recognises.
// Hashes show only what is equal, and nobody could review the result, so the rule is stricter than matching.

// How an absent member resembles a person. Each shared detail adds one to namesake.
const (
	stranger = -1
	// namesake has the same names, birth date and gender, and nothing else in common.
	namesake      = 0
	identicalData = 100
)

// resemblance needs the same first name, birth date and gender. Unless the order is the same, two different loyalty ids or second
// given names make a stranger, and so does another surname without an e-mail, phone, loyalty id or co-traveller in common.
func resemblance(a, b *memberHashes) int {
	if a.data == b.data {
		return identicalData
	}
	sameOrder := a.sameOrder(b)
	contradicted := a.differs(b, loyaltyDetail) || a.differs(b, furtherNamesDetail)
	coTraveller := slices.ContainsFunc(a.coTravellers, func(other int64) bool { return slices.Contains(b.coTravellers, other) })
	// A reload may give an order another id while its party is being edited. That leaves only its date.
	likelyOrder := sameOrder || a.shares(b, orderedAtDetail) && a.shares(b, surnameDetail) && a.shares(b, roleDetail)
	count := 0
	for _, shared := range []bool{a.shares(b, emailDetail), a.shares(b, phoneDetail), a.shares(b, loyaltyDetail), coTraveller, likelyOrder} {
		if shared {
			count++
		}
	}
	if a.lookup != b.lookup || contradicted && !sameOrder || count == 0 && !a.shares(b, surnameDetail) {
		return stranger
	}
	if a.shares(b, addressDetail) {
		count++
	}
	return count
}

// recognition is the absent members that a new profile resembles most, and equally.
type recognition struct {
	newcomer *profile
	member   member
	absent   []*absence
	score    int
}

// recognise moves new profiles into those of absent members, and leaves these to a later round. Call it
// after the candidates are read, so that a member who is leaving meanwhile is seen as one or the other.
func (r *round) recognise(ctx context.Context, tx *storeTx) error {
	found, err := r.findRecognitions(ctx, tx)
	if err != nil || len(found) == 0 {
		return err
	}
	var targets []int64
	found = slices.DeleteFunc(found, func(f recognition) bool {
		if f.score == namesake {
			tx.inheritRejections(f.member.name(), f.absent)
			return true
		}
		// Of two customers who fit equally well, neither may lose their id to the other.
		ambiguous := f.score != identicalData && slices.ContainsFunc(f.absent, func(a *absence) bool { return a.profile != f.absent[0].profile })
		if !ambiguous {
			targets = append(targets, f.absent[0].profile)
		}
		return ambiguous
	})
	locked := map[int64]*profile{}
	tx.readVersions(targets, skipLocked, locked)
	if err := tx.flush(ctx); err != nil {
		return err
	}

	var moves pairs
	names := newReassignment()
	for _, f := range found {
		a := f.absent[0]
		tx.storeAsNew([]*profile{f.newcomer})
		r.putOff(f.newcomer.ID)
		if p := locked[a.profile]; p != nil && p.version == a.seen.version {
			moves.add(f.newcomer.ID, a.profile)
			names.add(move{profile: a.profile, from: rowName{personID: a.name()}, to: f.member.name(), copied: true}, 0)
			r.handOver(f.newcomer, a.profile)
		}
	}
	r.redirectClaimed(moves)
	for _, table := range []string{"identity_members", "identity_decisions", "identity_reviews"} { // see profile.passedOn
		tx.reassign(table, "profile", moves)
	}
	tx.Queue(`DELETE FROM identity_profiles WHERE profile = ANY($1)`, moves.left)
	tx.Queue(`UPDATE identity_profiles SET version = version + 1 WHERE profile = ANY($1)`, moves.right)
	return names.apply(ctx, tx, nil)
}

// handOver makes the profile that takes a newcomer's members pending for each of their orders.
func (r *round) handOver(newcomer *profile, to int64) {
	r.putOff(to)
	delete(r.candidates, to)
	from := r.origins[profileKey(newcomer.ID)]
	for i := range newcomer.Records {
		r.takenWork = append(r.takenWork, workItem{origin: from, stage: Stage2, key: profileKey(to), cause: newcomer.Records[i].OrderID})
	}
}

func (r *round) redirectClaimed(moves pairs) {
	keys := map[string]string{}
	for i, number := range moves.left {
		keys[profileKey(number)] = profileKey(moves.right[i])
	}
	for i, item := range r.takenWork {
		if key, moved := keys[item.key]; moved {
			r.takenWork[i].key = key
		}
	}
}

func (r *round) findRecognitions(ctx context.Context, tx *storeTx) (found []recognition, err error) {
	newcomers := slices.DeleteFunc(sortedKeys(r.evaluated), func(number int64) bool {
		return r.evaluated[number].customer != 0 || len(r.absent[number]) > 0
	})
	var anyAbsent bool
	if len(newcomers) > 0 {
		tx.queueAnyAbsent(&anyAbsent)
	}
	if err := tx.flush(ctx); err != nil || !anyAbsent {
		return nil, err
	}

	byLookup := map[int64][]*absence{}
	for _, number := range newcomers {
		for i := range r.evaluated[number].Records {
			record := &r.evaluated[number].Records[i]
			m := memberOf(record)
			byLookup[r.key.lookup(&record.Person)], byLookup[r.key.data(&m)] = nil, nil // a row from store 1 has only its data's hash
		}
	}
	readAbsent(tx, "lookup", sortedKeys(byLookup), func(a *absence) { byLookup[a.lookup] = append(byLookup[a.lookup], a) })
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}
	for _, number := range newcomers {
		if f := r.closestAbsent(r.evaluated[number], byLookup); len(f.absent) > 0 && !r.anyCloserPresent(f) {
			found = append(found, f)
		}
	}
	return found, nil
}

func (r *round) closestAbsent(newcomer *profile, byLookup map[int64][]*absence) recognition {
	best := recognition{newcomer: newcomer, score: namesake}
	since := r.origins[profileKey(newcomer.ID)].since
	for i := range newcomer.Records {
		m := memberOf(&newcomer.Records[i])
		candidates := slices.Concat(byLookup[r.key.lookup(&newcomer.Records[i].Person)], byLookup[r.key.data(&m)])
		if len(candidates) == 0 {
			continue
		}
		hashes := r.key.hashes(&m)
		for _, a := range candidates {
			switch score := resemblance(&a.memberHashes, &hashes); {
			case score < best.score || a.expiredAt(since, r.settings.RememberFor()):
			case score > best.score || len(best.absent) == 0:
				best.member, best.absent, best.score = m, []*absence{a}, score
			case !slices.Contains(best.absent, a):
				best.absent = append(best.absent, a)
			}
		}
	}
	return best
}

// anyCloserPresent reports whether the newcomer has more in common with another customer's present member.
func (r *round) anyCloserPresent(f recognition) bool {
	hashes, p := r.key.hashes(&f.member), f.member.decoded()
	compared := map[int64]bool{f.absent[0].profile: true}
	for _, key := range r.keysOf[f.newcomer.ID] {
		for _, number := range r.holders[key] {
			other := r.read(number)
			if other == nil || compared[number] {
				continue
			}
			compared[number] = true
			for i := range other.Records {
				if record := &other.Records[i]; record.Person.Birth == p.Birth {
					m := memberOf(record)
					if theirs := r.key.hashes(&m); resemblance(&theirs, &hashes) > f.score {
						return true
					}
				}
			}
		}
	}
	return false
}

// inheritRejections is for a mere namesake of absent members. They may be the same person, so they must not be merged with
// those whom a reviewer kept apart from that person. They may be a stranger, so they get no id.
func (tx *storeTx) inheritRejections(to rowName, from []*absence) {
	names := make([]string, len(from))
	for i, a := range from {
		names[i] = a.name()
	}
	tx.Queue(`
		INSERT INTO identity_rejections (person_id, order_id, review, side_a)
		SELECT $1, $2, review, bool_or(side_a) FROM identity_rejections WHERE person_id = ANY($3)
		GROUP BY review HAVING bool_or(side_a) = bool_and(side_a) ON CONFLICT DO NOTHING`, to.personID, to.orderID, names)
}
