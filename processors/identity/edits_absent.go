package identity

import (
	"context"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// A wrong UPDATE may be put right while its rows are no members: the tables are emptied and loaded from a backup, or
// an order is cancelled, corrected and sold again. The absent members then have the hashes of the wrong data, which say
// nothing about the rows that come back. So a row's entries in identity_edits go along with its absence, and a row
// that comes back with the data that an edit replaced is that absent member, and undoes the edit. So does
// a row that gets that data back while its order is not sold.

// orderOfAbsent stands for a member's order in the entries of absent members.
func (k hashKey) orderOfAbsent(m *member) string {
	return absentPrefix + strconv.FormatInt(k.order(m), 10)
}

// absentEdit is an entry of an absent member.
type absentEdit struct {
	editEntry
	absence int64
}

// awaitOldOrders leaves an order's new persons for a later batch if one of them has the former name of a member who is about to leave.
// A reload under new ids brings the new order and removes the old one in any sequence, and the old one must be absent first.
// No two orders wait for each other: one that is pending only for such persons is not waited for.
func (b *stage1Batch) awaitOldOrders(ctx context.Context, tx *storeTx, changes []*orderChange) error {
	noteReplacedOrders(changes)
	if !b.anyEdits {
		return nil
	}
	arriving, losing := map[int64][]*orderChange{}, map[string]bool{}
	for _, change := range changes {
		losing[change.id] = len(change.removed) > 0
		for i := range change.added {
			name := b.key.fullName(&change.added[i].member)
			arriving[name] = append(arriving[name], change)
		}
	}
	if len(arriving) == 0 {
		return nil
	}
	var (
		name    int64
		old     member
		pending bool
	)
	query := tx.Queue(`
		SELECT old_name, order_id, ordered_at, EXISTS (SELECT FROM identity_owed WHERE key = e.order_id AND stage = $2 AND reason <> $3 AND NOT parked OFFSET 0)
		FROM identity_edits e, LATERAL (SELECT ordered_at FROM identity_members m WHERE m.order_id = e.order_id AND m.person_id = e.person_id LIMIT 1) m
		WHERE old_name = ANY($1) AND old_name <> 0 AND NOT undone`, sortedKeys(arriving), int16(Stage1), int16(leftForLater))
	pgdb.Each(query, []any{&name, &old.orderID, &old.orderedAt, &pending}, func() error {
		for _, change := range arriving[name] {
			if len(change.added) > 0 && (pending || losing[old.orderID]) && isCopy(old.orderID, old.orderedAt, &change.added[0].member) {
				change.leaveForLater()
			}
		}
		return nil
	})
	return tx.flush(ctx)
}

// leaveForLater takes the order's new persons out of the change.
func (c *orderChange) leaveForLater() {
	for i := range c.added {
		c.later = append(c.later, c.added[i].member)
	}
	c.added = nil
}

// noteReplacedOrders sets replacesOrder.
func noteReplacedOrders(changes []*orderChange) {
	losing := map[int64]string{}
	for _, change := range changes {
		if len(change.removed) > 0 {
			losing[change.removed[0].orderedAt.UnixMicro()] = change.id
		}
	}
	for i := 0; i < len(changes) && len(losing) > 0; i++ {
		if change := changes[i]; len(change.added) > 0 {
			old, found := losing[change.added[0].orderedAt.UnixMicro()]
			change.replacesOrder = found && old != change.id
		}
	}
}

// rewriteUnseen is true while orders of a rewrite are pending for Stage1, other than for the reason $1.
const rewriteUnseen = `EXISTS (
	SELECT FROM identity_scanner, LATERAL (
		SELECT FROM identity_owed WHERE stage = 1 AND NOT parked AND since <= rewrite_since AND reason <> $1 ORDER BY since LIMIT 1) o
	WHERE rewrite_since IS NOT NULL)`

// mayReplaceUnseen reports whether a new order has somebody unfamiliar, who may be an edited member of an order that is not gone yet.
func (b *stage1Batch) mayReplaceUnseen(change *orderChange) bool {
	return (change.replacesOrder || b.edits.rewriting) && change.isWhollyNew() && !change.added[0].orderedAt.IsZero() &&
		slices.ContainsFunc(change.added, func(m arrival) bool { return b.isUnfamiliar(&m, change) })
}

// readAbsentEdits reads the entries of the members who are absent from the orders with new, changed or unsold persons.
func (b *stage1Batch) readAbsentEdits(ctx context.Context, tx *storeTx, changes []*orderChange) error {
	var (
		orders []string
		e      absentEdit
	)
	for _, change := range changes {
		switch {
		case len(change.added) > 0:
			orders = append(orders, b.key.orderOfAbsent(&change.added[0].member))
		case len(change.changed) > 0:
			orders = append(orders, b.key.orderOfAbsent(&change.changed[0].after))
		case len(change.unsold) > 0:
			orders = append(orders, b.key.orderOfAbsent(&change.unsold[0]))
		}
	}
	b.edits.ofAbsent = map[string][]absentEdit{}
	pgdb.Each(tx.Queue(`SELECT `+editColumns+` FROM identity_edits e WHERE order_id = ANY($1) ORDER BY at`, orders), e.fields(), func() (err error) {
		e.absence, err = absenceID(e.personID)
		b.edits.ofAbsent[e.orderID] = append(b.edits.ofAbsent[e.orderID], e)
		return err
	})
	return tx.flush(ctx)
}

// absentEditsOf returns the entries of the members who are absent from a member's order.
func (b *stage1Batch) absentEditsOf(m *member) []absentEdit {
	if len(b.edits.ofAbsent) == 0 {
		return nil
	}
	return b.edits.ofAbsent[b.key.orderOfAbsent(m)]
}

// editsUndoneBy returns the edits in force that replaced a person's data or name, in members who are still absent from its order.
func (b *stage1Batch) editsUndoneBy(m *member, change *orderChange) (edits []absentEdit) {
	entries := b.absentEditsOf(m)
	if len(entries) == 0 {
		return nil
	}
	version, name := b.key.version(m), b.key.fullName(m)
	for _, e := range entries {
		a := b.absentByID[e.absence]
		if a != nil && a.back == nil && !a.expiredAt(change.from.since, b.remember) && e.inForce() && (e.replaced == version || e.oldName == name) {
			edits = append(edits, e)
		}
	}
	return edits
}

// editsInForceOf returns those of one member who is absent from m's order.
func (b *stage1Batch) editsInForceOf(absence int64, m *member) (edits []editEntry) {
	for _, e := range b.absentEditsOf(m) {
		if e.absence == absence && e.inForce() {
			edits = append(edits, e.editEntry)
		}
	}
	return edits
}

// undoEditsOfUnsold gives an absent member the hashes of its former data, if its unsold row has that again, and asks for a rollback.
func (b *stage1Batch) undoEditsOfUnsold(change *orderChange) {
	for i := 0; i < len(change.unsold) && len(b.edits.ofAbsent) > 0; i++ {
		m := &change.unsold[i]
		if len(b.editsUndoneBy(m, change)) == 0 {
			continue
		}
		past, found := b.pastOf(rowState{now: m}, change)
		if !found || !past.undoes || !b.hasLocked(past) ||
			slices.ContainsFunc(past.selves, func(a *trackedAbsence) bool { return a.orderID != change.id && !a.deletedAt.Valid }) {
			continue
		}
		first := past.selves[0]
		first.memberHashes, first.orderID, first.deletedAt, first.relocated = b.key.hashes(m), change.id, pgtype.Timestamptz{}, true
		for _, a := range past.selves {
			b.edits.undone = append(b.edits.undone, editEntry{rowName: rowName{b.key.orderOfAbsent(m), a.name()}, at: past.since})
			b.askForRollback(a.profile, past.since, change)
		}
	}
	// The entries of a member who leaves in this batch are not those of an absent one yet, so its order needs a second look.
	if len(change.unsold) > 0 && slices.ContainsFunc(change.removed, func(old knownMember) bool {
		return !slices.ContainsFunc(change.unsold, func(now member) bool { return now.person == old.person })
	}) {
		b.work.add(Stage1, change.id, change.from)
	}
}

// editsFollowDeparture has the entries of a member that has just left its row go along with it, to its new row or its absence.
func (b *stage1Batch) editsFollowDeparture(a *trackedAbsence) {
	old := a.departed.name()
	to := rowName{b.key.orderOfAbsent(&a.departed.member), a.name()}
	if a.back != nil {
		to = a.back.name()
	} else if at, overwritten := b.edits.overwrites[old]; overwritten {
		b.edits.added[at].leftAs = a.id
	}
	if at, gone := b.edits.gone[old]; gone {
		b.edits.renamed[at].to = to
	}
}

// editsFollowReturn gives the entries of an absent member to the row as which it is back.
// If they still have an undone edit, its rollback has not happened, so Stage2 is asked again.
func (b *stage1Batch) editsFollowReturn(a *trackedAbsence) {
	entries := b.passEditsOn(a, a.back)
	if at := slices.IndexFunc(entries, func(e absentEdit) bool { return e.undone && e.replaced != 0 }); at >= 0 {
		b.askForRollback(a.profile, entries[at].at, &orderChange{id: a.back.orderID})
	}
}

// passEditsOn gives the entries of an absent member to the row that has taken its place, and returns them.
func (b *stage1Batch) passEditsOn(a *trackedAbsence, to *member) []absentEdit {
	entries := slices.DeleteFunc(slices.Clone(b.absentEditsOf(to)), func(e absentEdit) bool { return e.absence != a.id })
	if len(entries) > 0 {
		b.edits.renamed = append(b.edits.renamed, move{from: entries[0].rowName, to: to.name()})
	}
	return entries
}
