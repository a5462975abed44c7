package identity

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// A wrong UPDATE may be put right while its rows are no members: the tables are emptied and loaded from a backup, or
// an order is cancelled, corrected and sold again. The absent members then have the hashes of the wrong data, which say
// nothing about the rows that come back. So a row's entries in identity_edits go along with its absence, and a row
// that comes back with the data that an edit replaced is that absent member, and undoes the edit.

// orderOfAbsent stands for a member's order in the entries of absent members. It is a hash,
// of the order's date if it has one, since a reload may give the order another id.
func (k hashKey) orderOfAbsent(m *member) string {
	hash := k.sum('o', 0, m.orderID)
	if !m.orderedAt.IsZero() {
		hash = k.sum('o', m.orderedAt.UnixMicro(), "")
	}
	return absentPrefix + strconv.FormatInt(hash, 10)
}

// absentInEdits is the format of the person id in those entries: the absence's id, and the lookup by which it can be read.
const absentInEdits = "%d %d"

// absentEdit is an entry of an absent member.
type absentEdit struct {
	editEntry
	absence int64
}

// readAbsentEdits reads the entries of the members who are absent from the orders that get new ones, and those members.
func (b *stage1Batch) readAbsentEdits(ctx context.Context, tx *storeTx, changes []*orderChange) error {
	var (
		orders  []string
		lookups []int64
		e       absentEdit
	)
	for _, change := range changes {
		if len(change.added) > 0 {
			orders = append(orders, b.key.orderOfAbsent(&change.added[0].member))
		}
	}
	b.edits.ofAbsent = map[string][]absentEdit{}
	pgdb.Each(tx.Queue(`SELECT `+editColumns+` FROM identity_edits e WHERE order_id = ANY($1) ORDER BY at`, orders), e.fields(), func() error {
		var lookup int64
		_, err := fmt.Sscanf(e.personID, absentInEdits, &e.absence, &lookup)
		b.edits.ofAbsent[e.orderID], lookups = append(b.edits.ofAbsent[e.orderID], e), append(lookups, lookup)
		return err
	})
	if err := tx.flush(ctx); err != nil || len(lookups) == 0 {
		return err
	}
	readAbsent(tx, "lookup", lookups, b.track)
	return tx.flush(ctx)
}

// absentEditsOf returns the entries of the members who are absent from a member's order.
func (b *stage1Batch) absentEditsOf(m *member) []absentEdit {
	if len(b.edits.ofAbsent) == 0 {
		return nil
	}
	return b.edits.ofAbsent[b.key.orderOfAbsent(m)]
}

// editsUndoneBy returns the edits in force that replaced an arrival's data, in members who are still absent from its order.
func (b *stage1Batch) editsUndoneBy(m *arrival, change *orderChange) (edits []absentEdit) {
	for _, e := range b.absentEditsOf(&m.member) {
		a := b.absentByID[e.absence]
		if a != nil && a.back == nil && !a.expiredAt(change.from.since, b.remember) && e.inForce() && e.replaced == b.key.version(&m.member) {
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
	b.work = append(b.work, workItem{origin: change.from, stage: Stage2, key: profileKey(a.profile), cause: change.id, reason: editUndone, leftAt: nullable(e.at)})
}

// editsFollowDeparture has the entries of a member that has just become absent go along with it.
func (b *stage1Batch) editsFollowDeparture(a *trackedAbsence) {
	if at, gone := b.edits.gone[a.departed.name()]; gone {
		b.edits.renamed[at].to = rowName{b.key.orderOfAbsent(&a.departed.member), fmt.Sprintf(absentInEdits, a.id, a.lookup)}
	}
}

// editsFollowReturn gives the entries of an absent member to the row as which it is back.
func (b *stage1Batch) editsFollowReturn(a *trackedAbsence) {
	entries := b.absentEditsOf(a.back)
	if at := slices.IndexFunc(entries, func(e absentEdit) bool { return e.absence == a.id }); at >= 0 {
		b.edits.renamed = append(b.edits.renamed, move{from: entries[at].rowName, to: a.back.name()})
	}
}
