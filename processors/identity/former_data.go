package identity

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// Mistakes pile up. A row gets a wrong birth date and then a wrong surname, so that it looks like somebody else's. It is reloaded
// meanwhile, and Stage1 sees only some of these steps. On the way the row leaves absent members in several profiles, each with an id.
//
// One rule covers all such histories: a row that has data again which it had before has been the same person all along.
// It returns to the profile that it left first, and the absent members that it has left since are back too, as that row.
// The ids that were issued for the wrong data go with it (interim_ids.go). This file does no I/O but in readFormerSelves.

// rowPast is what a row has left behind since it lost the data that it now has again.
type rowPast struct {
	// since is when it lost that data, and lastID the highest id at the time.
	since  time.Time
	lastID int64
	// edited says that an edit replaced the data. Otherwise the row left with it.
	// undoes says that all of that edit is undone. Otherwise the row has its former names and birth date, with other contacts.
	edited, undoes bool
	// renamedAt is when an edit first gave it other names or another birth date, if one did.
	renamedAt time.Time
	// selves are the absent members that the row has been, oldest first.
	selves []*trackedAbsence
}

// candidates returns an order's new and edited persons. before is set if the row is a member now.
func (c *orderChange) candidates() (rows []rowState) {
	for i := range c.changed {
		if edit := &c.changed[i]; edit.isEdit() {
			rows = append(rows, rowState{&edit.before, &edit.after, edit.before.personID})
		}
	}
	removed := c.removedByID()
	for i := range c.added {
		row := rowState{now: &c.added[i].member, replaces: c.added[i].replaces}
		if old := removed[row.replaces]; old != nil && samePlace(&old.member, row.now) {
			row.before = old
		}
		rows = append(rows, row)
	}
	return rows
}

// rowState is a row's person, and the member that the row is so far, if any.
type rowState struct {
	before *knownMember
	now    *member
	// replaces is as in arrival. It is set without before if the row had another role or order date.
	replaces string
}

// readFormerSelves reads the absent members that the batch's rows may have been. It follows the reading of those with their data.
func (b *stage1Batch) readFormerSelves(ctx context.Context, tx *storeTx, changes []*orderChange) error {
	rows, ids := map[int64]bool{}, map[int64]bool{}
	b.readVacated(tx, changes)
	for _, change := range changes {
		for _, row := range change.candidates() {
			rows[b.key.row(row.now)] = true
			for _, a := range b.absentByData[b.key.data(row.now)] {
				rows[a.row] = true
			}
		}
	}
	for _, entries := range b.edits.earlier {
		for _, e := range entries {
			ids[e.leftAs] = true
		}
	}
	for _, entries := range b.edits.ofAbsent {
		for _, e := range entries {
			ids[e.leftAs], ids[e.absence] = true, true
		}
	}
	readAbsent(tx, "row_key", sortedKeys(rows), b.track)
	readAbsent(tx, "id", sortedKeys(ids), b.track)
	return tx.flush(ctx)
}

// pastOf reports whether a row has had its present data before.
func (b *stage1Batch) pastOf(row rowState, change *orderChange) (past rowPast, found bool) {
	var (
		edits []editEntry
		// last is the absent member that has the row's edits or its data. It is nil if the row has kept its edits itself.
		last *trackedAbsence
	)
	if row.before != nil {
		edits = b.editsSince(row.now, b.edits.earlier[row.before.name()])
	}
	if len(edits) == 0 {
		if last, edits = b.lastSelf(row.now, change); last == nil || row.before != nil && b.isCoTraveller(row.before, last) {
			return past, false
		}
	}
	return b.pastSince(edits, last, row, change)
}

// pastSince collects what a row has left behind since the first of some edits, or else since last became absent.
func (b *stage1Batch) pastSince(edits []editEntry, last *trackedAbsence, row rowState, change *orderChange) (past rowPast, found bool) {
	if last != nil {
		past = rowPast{since: last.leftAt, lastID: last.lastID, selves: []*trackedAbsence{last}}
	}
	if len(edits) > 0 {
		past.since, past.lastID, past.edited = edits[0].at, edits[0].lastID, true
		past.undoes = edits[0].replaced == b.key.version(row.now)
		if first := firstRenaming(edits); first != nil {
			past.renamedAt = first.at
		}
	}

	for _, e := range edits {
		if a := b.absentByID[e.leftAs]; a != nil && a.back == nil {
			past.selves = append(past.selves, a)
		} else if e.leftAs != 0 && !slices.ContainsFunc(past.selves, func(a *trackedAbsence) bool { return a.leftAt.Before(e.at) }) {
			return past, false // the person has gone on in another row
		}
	}
	inRow := b.absentByRow[b.key.row(row.now)]
	if last != nil {
		inRow = slices.Concat(inRow, b.absentByRow[last.row])
	}
	for _, a := range inRow {
		if a.back == nil && a.departed == nil && a.leftAt.After(past.since) && !b.isOnOrder(a, row.now, change) {
			past.selves = append(past.selves, a)
		}
	}
	slices.SortFunc(past.selves, func(x, y *trackedAbsence) int { return cmp.Or(x.leftAt.Compare(y.leftAt), cmp.Compare(x.id, y.id)) })
	past.selves = slices.Compact(past.selves)
	return past, true
}

// editsSince returns the one of a row's edits that replaced a person's data, or else their name, and the later ones.
func (b *stage1Batch) editsSince(m *member, edits []editEntry) []editEntry {
	if len(edits) == 0 {
		return nil
	}
	version, name := b.key.version(m), b.key.fullName(m)
	for _, fits := range []func(editEntry) bool{func(e editEntry) bool { return e.replaced == version }, func(e editEntry) bool { return e.oldName == name }} {
		if at := slices.IndexFunc(edits, fits); at >= 0 {
			return edits[at:]
		}
	}
	return nil
}

// lastSelf finds the member who is absent from a person's order, and has their data or had it before an edit.
func (b *stage1Batch) lastSelf(m *member, change *orderChange) (*trackedAbsence, []editEntry) {
	now := &arrival{member: *m}
	same := b.bestAbsent(now, change)
	if !now.isOnOrderOf(same) {
		same = nil
	}
	for _, e := range b.editsUndoneBy(m, change) {
		if a := b.absentByID[e.absence]; same == nil || same.id == e.leftAs && !b.isOnOrder(a, m, change) {
			return a, b.editsSince(m, b.editsInForceOf(e.absence, m))
		}
	}
	return same, nil
}

// isCoTraveller reports whether a member has travelled with an absent one, and so is somebody else, such as a twin.
func (b *stage1Batch) isCoTraveller(m *knownMember, a *trackedAbsence) bool {
	p := m.decoded()
	return a.row != b.key.row(&m.member) && b.key.travelledWith(a.absence, match.CoTravellerOf(&p))
}

// isOnOrder reports whether an absent member's data has arrived in another row of the order than the given one.
func (b *stage1Batch) isOnOrder(a *trackedAbsence, except *member, change *orderChange) bool {
	return slices.ContainsFunc(change.added, func(m arrival) bool {
		return m.personID != except.personID && m.role == except.role && b.key.data(&m.member) == a.data
	})
}

// returnToFormerData relates an order's rows to their past: by the rule above, or else as edits of absent members.
func (b *stage1Batch) returnToFormerData(change *orderChange) {
	if b.mayReplaceUnseen(change) {
		change.leaveForLater()
	}
	b.returnToSelves(change)
	b.takePlaces(change)
}

// returnToSelves leaves the two plain cases alone: place brings back a member who has only been away, and logEdits sees an edit that is undone.
func (b *stage1Batch) returnToSelves(change *orderChange) {
	if len(b.absent)+len(b.edits.earlier) == 0 {
		return
	}
	var (
		edited   []memberChange
		removed  []knownMember
		arrivals []arrival
	)
	oldRows, newRows := map[string]bool{}, map[string]bool{}
	for _, row := range change.candidates() {
		past, found := b.pastOf(row, change)
		switch {
		case !found, !b.hasLocked(past), row.before == nil && !past.edited && len(past.selves) == 1:
			continue
		case len(past.selves) == 0:
			row.now.profile = row.before.profile
			edited = append(edited, memberChange{before: *row.before, after: *row.now})
		default:
			arrivals = append(arrivals, b.returnAs(row, past, change))
			if row.before != nil {
				removed = append(removed, *row.before)
			}
		}
		if newRows[row.now.personID] = true; row.before != nil {
			oldRows[row.before.personID] = true
		}
	}
	change.changed = append(slices.DeleteFunc(change.changed, func(c memberChange) bool { return newRows[c.after.personID] }), edited...)
	change.added = append(slices.DeleteFunc(change.added, func(m arrival) bool { return newRows[m.personID] }), arrivals...)
	change.removed = append(slices.DeleteFunc(change.removed, func(m knownMember) bool { return oldRows[m.personID] }), removed...)
}

// hasLocked is false only if another row of the batch has taken an absent member, so that a row's past is no longer what noteLocks saw.
func (b *stage1Batch) hasLocked(past rowPast) bool {
	return !slices.ContainsFunc(past.selves, func(a *trackedAbsence) bool {
		p := b.locked[a.profile]
		return p == nil || p.version != a.seen.version
	})
}

// returnAs gives a row the profile of its first absent member, and makes it the successor of all that it has been since.
func (b *stage1Batch) returnAs(row rowState, past rowPast, change *orderChange) arrival {
	first := past.selves[0]
	m := arrival{member: *row.now, familiar: past.undoes || !past.edited, leftAt: nullable(first.leftAt), returned: true, replaces: row.replaces}
	m.profile = first.profile

	// leave reports whether the row was in a profile on account of its wrong data alone.
	// Where orders have no date, a reload under other ids can put an older customer in the row, who is still to come back elsewhere.
	leave := func(profile int64, name rowName) bool {
		b.undoEditsSince(past, name, &m.member, profile, change)
		customer := b.locked[profile].customer
		if m.orderedAt.IsZero() && profile != m.profile && customer != 0 && customer <= past.lastID {
			return false
		}
		if !past.renamedAt.IsZero() {
			b.edits.misnamed = append(b.edits.misnamed, misnamedRow{profile, m.personID, past.renamedAt})
		}
		b.interim = append(b.interim, interimStay{profile: profile, now: m.member, lastID: past.lastID, origin: change.from})
		return true
	}
	for _, a := range past.selves {
		if leave(a.profile, rowName{b.key.orderOfAbsent(row.now), a.name()}) {
			a.back = &m.member
		}
	}
	if row.before != nil && leave(row.before.profile, row.before.name()) {
		b.becomes[row.before.name()] = &m.member
	}
	return m
}

// undoEditsSince ends the entries that a row has had under one name, and has Stage2 repair the profile that it was in.
// Stage2 rolls back if an edit is undone. Otherwise the entries cannot lead back to the row's present data, so it matches anew.
func (b *stage1Batch) undoEditsSince(past rowPast, name rowName, now *member, profile int64, change *orderChange) {
	since := editEntry{rowName: name, at: past.since}
	if !past.undoes {
		if profile == now.profile { // another row's rollback must still know whose this one was before a merge
			b.edits.cleared = append(b.edits.cleared, since)
		} else {
			b.edits.obsolete = append(b.edits.obsolete, since)
		}
		b.askForRevival(profile, change)
		return
	}
	b.edits.undone = append(b.edits.undone, since)
	b.edits.added = append(b.edits.added, newEditEntry{rowName: now.name(), profile: profile, minCustomer: past.lastID + 1})
	b.askForRollback(profile, past.since, change)
	change.undoneSince = earliest(change.undoneSince, past.since)
}
