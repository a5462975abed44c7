package identity

import (
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// mirror is the store's copy of a source's table, with the changes that wait to be written to it.
type mirror struct {
	// table's column `order` names each row's order.
	table, order string
	// snapshot counts the snapshots of the source's table that have begun.
	snapshot int64

	// latest holds the newest known version of the rows that the batch deals with.
	latest map[string]cdc.Row
	// The changes are written in this sequence. written maps a row's id to its order's.
	renumbered []string
	written    map[string]string
	deleted    map[string]time.Time
}

func newMirror(table, order string) *mirror {
	return &mirror{
		table: table, order: order,
		latest: map[string]cdc.Row{}, written: map[string]string{}, deleted: map[string]time.Time{},
	}
}

func (m *mirror) put(id, orderID string, row cdc.Row) {
	m.latest[id], m.written[id] = row, orderID
	delete(m.deleted, id)
}

// writeFolded queues the changes folded so far.
func (s *scan) writeFolded() {
	for _, m := range []*mirror{s.orders, s.persons} {
		s.remove(m, "id", m.renumbered)
		s.writeRows(m)
	}
	if s.keeps() {
		s.markRemoved()
	} else {
		orders := slices.Collect(maps.Keys(s.orders.deleted))
		s.remove(s.orders, "id", orders)
		s.remove(s.persons, "id", slices.Collect(maps.Keys(s.persons.deleted)))
		if s.cascades.deletes {
			s.remove(s.persons, "order_id", orders)
		}
	}
	for _, m := range []*mirror{s.orders, s.persons} {
		m.renumbered, m.written, m.deleted = nil, map[string]string{}, map[string]time.Time{}
	}
}

func (s *scan) remove(m *mirror, column string, values []string) {
	if len(values) > 0 {
		s.touch(`DELETE FROM `+m.table+` WHERE `+column+` = ANY($1) RETURNING `+m.order, values)
	}
}

// writeRows deletes and inserts, which is cheaper than an upsert and tells where a person was before.
func (s *scan) writeRows(m *mirror) {
	if len(m.written) == 0 {
		return
	}
	ids := slices.SortedFunc(maps.Keys(m.written), match.CompareIDs)
	type row struct{ id, orderID, doc string }
	rows, orderIDs, seen := make([]row, len(ids)), make([]string, len(ids)), m.snapshot
	for i, id := range ids {
		rows[i], orderIDs[i] = row{id, m.written[id], string(m.latest[id])}, m.written[id]
		if m == s.persons || !s.early[id] {
			s.touched[orderIDs[i]] = true
		}
	}
	if m == s.orders && len(s.early) > 0 {
		s.touch(`SELECT order_id FROM identity_persons WHERE order_id = ANY($1)`, slices.Collect(maps.Keys(s.early)))
		clear(s.early)
	}
	if m == s.persons && s.keeps() {
		// When the last person moves away, those removed earlier must not pass for pruned: see stillOnOrder.
		s.Queue(`
			DELETE FROM identity_persons WHERE removed IS NOT NULL AND order_id = ANY(ARRAY(
				SELECT p.order_id FROM identity_persons p JOIN unnest($1::text[], $2::text[]) n (id, order_id) USING (id)
				WHERE p.id = ANY($1) AND p.order_id <> n.order_id))`, ids, orderIDs)
	}
	s.remove(m, "id", ids)
	if m == s.orders {
		insert(s.storeTx, m.table, "seen, id, doc", rows, func(r *row) []any { return []any{seen, r.id, r.doc} })
	} else {
		insert(s.storeTx, m.table, "seen, id, order_id, doc", rows, func(r *row) []any { return []any{seen, r.id, r.orderID, r.doc} })
	}
}

// markRemoved is what a delete does with on_delete: keep. Orders stay; of persons, it notes the time.
func (s *scan) markRemoved() {
	var (
		ids   []string
		times []time.Time
	)
	for id, at := range s.persons.deleted {
		ids, times = append(ids, id), append(times, at)
	}
	if len(ids) > 0 {
		s.touch(`
			UPDATE identity_persons p SET removed = d.at FROM unnest($1::text[], $2::timestamptz[]) d (id, at)
			WHERE p.id = ANY($1) AND p.id = d.id RETURNING p.order_id`, ids, times)
	}
}

// dropWhere deletes any number of rows, without bringing them into memory.
func (s *scan) dropWhere(m *mirror, condition string, event *cdc.Event) {
	change := `DELETE FROM ` + m.table + ` WHERE ` + condition
	switch {
	case s.keeps() && m == s.orders:
		return
	case s.keeps():
		change = `UPDATE identity_persons SET removed = $2 WHERE removed IS NULL AND ` + condition
	case s.cascades.deletes && m == s.orders && event.Op == cdc.SnapshotEnd:
		s.Queue(`DELETE FROM identity_persons WHERE order_id = ANY(ARRAY(SELECT id FROM identity_orders WHERE ` + condition + `))`)
	}
	s.passOnResult(change+` RETURNING `+m.order+` AS id`, event)
}

// passOnResult passes on to Stage1 the orders whose ids a statement returns. In it, $2 is the event's time.
func (s *scan) passOnResult(statement string, event *cdc.Event) {
	s.Queue(`
		WITH result AS (`+statement+`)
		INSERT INTO identity_owed (stage, key, committed) SELECT DISTINCT $1::smallint, id, $2::timestamptz FROM result WHERE id <> ''`,
		int16(Stage1), event.Committed).Exec(func(inserted pgconn.CommandTag) error {
		s.unlisted = s.unlisted || inserted.RowsAffected() > 0
		return nil
	})
}
