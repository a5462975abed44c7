package identity

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// A row's data may change while the row is no member: its order is cancelled, or the tables are being reloaded. Stage1 then sees
// one member leave, and later another arrive in the same place, which is a role on an order. It takes that for what it would be in
// one step, an edit. If the new data looks like a correction, the absent member is back. If not, the row has been given to somebody
// else. Either way the edit is logged, so that undoing it brings the ids back together (former_data.go).

// likeness says how much of an absent member's names and birth date a person in the same place has. It stands
// in for match.ClassifyEdit, which needs the former data. Hashes show no typing errors, so one value may differ in any way.
type likeness int

const (
	unlike likeness = iota
	otherFirstNameOrBirth
	otherSurname
	sameNames
)

// likenessTo needs the arrival's hashes. Another first name or birth date is a correction only in the member's own row.
// In any other it may be a twin's or a father's.
func (k hashKey) likenessTo(a *absence, m *arrival) likeness {
	switch h := m.hashes; {
	case a.shares(h, surnameDetail):
		return sameNames
	case a.lookup == h.lookup:
		return otherSurname
	case (a.shares(h, bothNamesDetail) || a.shares(h, surnameAndBirthDetail)) && k.isOwnRow(a, m):
		return otherFirstNameOrBirth
	}
	return unlike
}

// isOwnRow reports whether an arrival in an absent member's place has that member's row, perhaps renumbered with its whole order.
// A date without a time of day does not show that, since all the orders of the day have it.
func (k hashKey) isOwnRow(a *absence, m *arrival) bool {
	return a.row == m.hashes.row || !k.has(a, orderDetail, m.orderID) && hasTimeOfDay(m.orderedAt)
}

// hasTimeOfDay is false of every quarter of an hour, which is midnight in some time zone.
func hasTimeOfDay(t time.Time) bool { return !t.Truncate(15 * time.Minute).Equal(t) }

// takeover is a new person in the place of an absent member.
type takeover struct {
	row    rowState
	absent *trackedAbsence
	// likeness is unlike if the person is somebody else. clues counts what else they have in common.
	likeness likeness
	clues    int
}

// isWhollyNew reports whether an order has new persons, and had no members so far. Any that it loses were of another order with its id.
func (c *orderChange) isWhollyNew() bool {
	return len(c.added) > 0 && len(c.unchanged)+len(c.changed) == 0 && (len(c.removed) == 0 || !c.removed[0].orderedAt.Equal(c.added[0].orderedAt))
}

// isUnfamiliar reports whether nobody, present or absent, has had an arrival's data in its place.
func (b *stage1Batch) isUnfamiliar(m *arrival, change *orderChange) bool {
	return !m.isOnOrderOf(b.bestAbsent(m, change)) &&
		!slices.ContainsFunc(b.identical[m.fingerprint()], func(other identicalMember) bool { return other.isOriginalOf(&m.member) })
}

// readVacated has the next flush find the members who are absent from the places of unfamiliar persons.
func (b *stage1Batch) readVacated(tx *storeTx, changes []*orderChange) {
	wantedBy := map[int64][]*orderChange{}
	for _, change := range changes {
		for i := range change.added {
			if m := &change.added[i]; b.isUnfamiliar(m, change) {
				place := placeOf(b.key.row(&m.member))
				wantedBy[place] = slices.Compact(append(wantedBy[place], change))
			}
		}
	}
	if len(wantedBy) == 0 {
		return
	}
	tx.readAbsentFrom(sortedKeys(wantedBy), func(a *absence) {
		b.track(a)
		for _, change := range wantedBy[placeOf(a.row)] {
			change.vacated = append(change.vacated, b.absentByID[a.id])
		}
	})
}

// stillVacated leaves out the members whom the source has elsewhere or in an incomplete row, and those whose own data is back.
func (b *stage1Batch) stillVacated(change *orderChange) []*trackedAbsence {
	type dataInPlace struct{ data, place int64 }
	arriving := map[dataInPlace]int{}
	for i := range change.added {
		if m := &change.added[i]; m.profile == 0 {
			arriving[dataInPlace{b.hashesOf(m).data, placeOf(m.hashes.row)}]++
		}
	}
	vacated := slices.SortedFunc(slices.Values(change.vacated), func(x, y *trackedAbsence) int {
		return cmp.Or(y.leftAt.Compare(x.leftAt), cmp.Compare(x.id, y.id))
	})
	return slices.DeleteFunc(vacated, func(a *trackedAbsence) bool {
		gone := a.deletedAt.Valid || a.orderID == change.id && !b.key.isIncomplete(a.absence, change.incomplete)
		if !gone || a.back != nil || a.expiredAt(change.from.since, b.remember) {
			return true
		}
		own := dataInPlace{a.data, placeOf(a.row)}
		arriving[own]--
		return arriving[own] >= 0
	})
}

// possibleTakeovers pairs an order's unfamiliar persons with each absent member whose place they may have taken, the likeliest first.
// Among equals it prefers the member who left last, and keeps the sequence of rows.
func (b *stage1Batch) possibleTakeovers(change *orderChange) (found []takeover) {
	if len(change.vacated) == 0 {
		return nil
	}
	vacated, rows := b.stillVacated(change), map[string]rowState{}
	for _, row := range change.candidates() {
		rows[row.now.personID] = row
	}
	for i := range change.added {
		m := &change.added[i]
		if m.profile != 0 || !b.isUnfamiliar(m, change) {
			continue
		}
		p := m.decoded()
		for _, a := range vacated {
			t, possible := b.key.judgeTakeover(a.absence, m, &p, change.isWhollyNew())
			// A row that has had another member until now has been overwritten, which logEdits sees.
			if t.row, t.absent = rows[m.personID], a; possible && (t.likeness != unlike || t.row.before == nil) {
				found = append(found, t)
			}
		}
	}
	slices.SortStableFunc(found, func(x, y takeover) int { return cmp.Or(cmp.Compare(y.likeness, x.likeness), y.clues-x.clues) })
	return found
}

// judgeTakeover says whether an arrival, with its hashes and its person, may have taken an absent member's place.
// While the rest of an order stays, a new row is another traveller, perhaps a twin, unless it has the same first name and birth date.
// An order with another id may merely have the same date, so it needs a fellow traveller or something of the person in common.
func (k hashKey) judgeTakeover(a *absence, m *arrival, p *person.Person, wholeOrder bool) (t takeover, possible bool) {
	t.likeness = k.likenessTo(a, m)
	sameRow := a.row == m.hashes.row
	if placeOf(a.row) != placeOf(m.hashes.row) || !sameRow && !wholeOrder && t.likeness < otherSurname {
		return t, false
	}
	contact := k.sharesContact(a, p)
	sameOrder := k.has(a, orderDetail, m.orderID) ||
		slices.ContainsFunc(unpack[match.CoTraveller](m.coTravellers), func(other match.CoTraveller) bool { return k.travelledWith(a, other) })
	for _, shared := range []bool{sameRow, sameOrder, contact, k.has(a, surnameDetail, p.Keys.Last)} {
		if shared {
			t.clues++
		}
	}
	otherContacts := a.details[emailDetail] != 0 && p.Email != "" || a.details[phoneDetail] != 0 && p.Phone != ""
	otherLoyaltyID := a.details[loyaltyDetail] != 0 && p.LDE != "" && !k.has(a, loyaltyDetail, p.LDE)
	contradicted := otherLoyaltyID || otherContacts && !contact && t.likeness != sameNames
	return t, sameOrder || !contradicted && (t.likeness != unlike || t.clues > 0)
}

// pastOfCorrected is pastOf for a row that is a correction of an absent member.
func (b *stage1Batch) pastOfCorrected(t takeover, change *orderChange) rowPast {
	since := func(edits []editEntry) []editEntry {
		if at := slices.IndexFunc(edits, func(e editEntry) bool { return e.leftAs == t.absent.id }); at >= 0 {
			return edits[at:]
		}
		return nil
	}
	var edits []editEntry
	if t.row.before != nil {
		edits = since(b.edits.earlier[t.row.before.name()])
	}
	last := t.absent
	for _, e := range b.absentEditsOf(t.row.now) {
		if a := b.absentByID[e.absence]; len(edits) == 0 && e.leftAs == t.absent.id && e.inForce() && a != nil && a.back == nil && !b.isOnOrder(a, t.row.now, change) {
			last, edits = a, since(b.editsInForceOf(a.id, t.row.now))
		}
	}
	past, _ := b.pastSince(edits, last, t.row, change)
	return past
}

// takePlaces applies the rule above to an order's new persons.
func (b *stage1Batch) takePlaces(change *orderChange) {
	var (
		taken    = map[*trackedAbsence]bool{}
		placed   = map[string]bool{}
		returned = map[string]arrival{}
	)
	for _, t := range b.possibleTakeovers(change) {
		a, now := t.absent, t.row.now
		if taken[a] || a.back != nil || placed[now.personID] {
			continue
		}
		entry := newEditEntry{rowName: now.name(), profile: a.profile, replaced: b.key.versionOf(a.data, now.role)}
		if t.likeness != sameNames {
			entry.oldName = b.key.fullNameOf(a.details[surnameDetail], now.role)
		}
		if t.likeness == unlike {
			entry.leftAs = a.id
			b.passEditsOn(a, now)
		} else if past := b.pastOfCorrected(t, change); b.hasLocked(past) {
			returned[now.personID] = b.returnAs(t.row, past, change)
		} else {
			continue
		}
		taken[a], placed[now.personID], b.edits.added = true, true, append(b.edits.added, entry)
	}
	for i := range change.added {
		if m, found := returned[change.added[i].personID]; found {
			m.familiar = false
			change.added[i] = m
		}
	}
}

// unfamiliarUnsold gives, with their hashes, an order's unsold persons whose first name and birth date none of its members has had.
func (b *stage1Batch) unfamiliarUnsold(change *orderChange) (persons []arrival) {
	if len(change.unsold) == 0 {
		return nil
	}
	known := map[int64]bool{}
	for _, a := range change.absent {
		known[a.lookup] = true
	}
	for i := range change.removed {
		p := change.removed[i].decoded()
		known[b.key.lookup(&p)] = true
	}
	for i := range change.unsold {
		if m := (arrival{member: change.unsold[i]}); !known[b.hashesOf(&m).lookup] {
			persons = append(persons, m)
		}
	}
	return persons
}

// isCorrectedAmong reports whether one of an order's unsold persons is a correction
// of an absent member, who must then be remembered until the order is sold.
func (k hashKey) isCorrectedAmong(a *absence, unsold []arrival) bool {
	return slices.ContainsFunc(unsold, func(m arrival) bool { return k.likenessTo(a, &m) != unlike })
}
