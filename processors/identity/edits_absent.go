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

// orderOfAbsent stands for a member's order in the entries of absent members. It is a hash,
// of the order's date if it has one, since a reload may give the order another id.
func (k hashKey) orderOfAbsent(m *member) string {
	hash := k.sum('o', 0, m.orderID)
	if !m.orderedAt.IsZero() {
		hash = k.sum('o', m.orderedAt.UnixMicro(), "")
	}
	return absentPrefix + strconv.FormatInt(hash, 10)
}

// absentEdit is an entry of an absent member.
type absentEdit struct {
	editEntry
	absence int64
}

// readAbsentEdits reads the entries of the members who are absent from the orders with new or unsold persons, and those members.
func (b *stage1Batch) readAbsentEdits(ctx context.Context, tx *storeTx, changes []*orderChange) error {
	var (
		orders   []string
		absences []int64
		e        absentEdit
	)
	for _, change := range changes {
		if len(change.added) > 0 {
			orders = append(orders, b.key.orderOfAbsent(&change.added[0].member))
		} else if len(change.unsold) > 0 {
			orders = append(orders, b.key.orderOfAbsent(&change.unsold[0]))
		}
	}
	b.edits.ofAbsent = map[string][]absentEdit{}
	pgdb.Each(tx.Queue(`SELECT `+editColumns+` FROM identity_edits e WHERE order_id = ANY($1) ORDER BY at`, orders), e.fields(), func() (err error) {
		e.absence, err = absenceID(e.personID)
		b.edits.ofAbsent[e.orderID], absences = append(b.edits.ofAbsent[e.orderID], e), append(absences, e.absence)
		return err
	})
	if err := tx.flush(ctx); err != nil || len(absences) == 0 {
		return err
	}
	readAbsent(tx, "id", absences, b.track)
	return tx.flush(ctx)
}

// absentEditsOf returns the entries of the members who are absent from a member's order.
func (b *stage1Batch) absentEditsOf(m *member) []absentEdit {
	if len(b.edits.ofAbsent) == 0 {
		return nil
	}
	return b.edits.ofAbsent[b.key.orderOfAbsent(m)]
}

// editsUndoneBy returns the edits in force that replaced a person's data, in members who are still absent from its order.
func (b *stage1Batch) editsUndoneBy(m *member, change *orderChange) (edits []absentEdit) {
	for _, e := range b.absentEditsOf(m) {
		a := b.absentByID[e.absence]
		if a != nil && a.back == nil && !a.expiredAt(change.from.since, b.remember) && e.inForce() && e.replaced == b.key.version(m) {
			edits = append(edits, e)
		}
	}
	return edits
}

// bringBackUndone returns an absent member to its profile with the data that it had before an edit, and asks Stage2 for a rollback.
func (b *stage1Batch) bringBackUndone(m *arrival, e absentEdit, change *orderChange) {
	a := b.absentByID[e.absence]
	m.profile, m.familiar, m.leftAt, a.back = a.profile, true, nullable(a.leftAt), &m.member
	b.edits.undone = append(b.edits.undone, e.editEntry)
	b.edits.added = append(b.edits.added, newEditEntry{rowName: m.name(), profile: a.profile, minCustomer: e.lastID + 1})
	b.askForRollback(a.profile, e.at, change)
}

// undoEditsOfUnsold gives an absent member the hashes of its former data, if its unsold row has that again, and asks for a rollback.
func (b *stage1Batch) undoEditsOfUnsold(change *orderChange) {
	for i := 0; i < len(change.unsold) && len(b.edits.ofAbsent) > 0; i++ {
		m := &arrival{member: change.unsold[i]}
		for _, e := range b.editsUndoneBy(&m.member, change) {
			a, better := b.absentByID[e.absence], b.bestAbsent(m, change)
			if a.data == b.key.data(&m.member) || a.orderID != change.id && !a.deletedAt.Valid || m.isOnOrderOf(better) {
				continue
			}
			a.memberHashes, a.orderID, a.deletedAt, a.relocated = *b.hashesOf(m), change.id, pgtype.Timestamptz{}, true
			b.edits.undone = append(b.edits.undone, e.editEntry)
			b.askForRollback(a.profile, e.at, change)
			break
		}
	}
	// The entries of a member who leaves in this batch are not those of an absent one yet, so its order needs a second look.
	if len(change.unsold) > 0 && slices.ContainsFunc(change.removed, func(old knownMember) bool {
		return !slices.ContainsFunc(change.unsold, func(now member) bool { return now.person == old.person })
	}) {
		b.work.add(Stage1, change.id, change.from)
	}
}

// editsFollowDeparture has the entries of a member that has just become absent go along with it.
func (b *stage1Batch) editsFollowDeparture(a *trackedAbsence) {
	if at, gone := b.edits.gone[a.departed.name()]; gone {
		b.edits.renamed[at].to = rowName{b.key.orderOfAbsent(&a.departed.member), a.name()}
	}
}

// editsFollowReturn gives the entries of an absent member to the row as which it is back.
// If they still have an undone edit, its rollback has not happened, so Stage2 is asked again.
func (b *stage1Batch) editsFollowReturn(a *trackedAbsence) {
	entries := slices.DeleteFunc(slices.Clone(b.absentEditsOf(a.back)), func(e absentEdit) bool { return e.absence != a.id })
	if len(entries) > 0 {
		b.edits.renamed = append(b.edits.renamed, move{from: entries[0].rowName, to: a.back.name()})
	}
	if at := slices.IndexFunc(entries, func(e absentEdit) bool { return e.undone && e.replaced != 0 }); at >= 0 {
		b.askForRollback(a.profile, entries[at].at, &orderChange{id: a.back.orderID})
	}
}
