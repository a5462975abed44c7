package identity

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// mirror is the store's copy of a source's table, with the changes that wait to be written to it.
type mirror struct {
	// table names the store's table, and order its column with each row's order id. hash is the SQL expression for a row's rowHash.
	table, order, hash string
	// snapshot counts the snapshots of the source's table that have begun.
	snapshot int64

	// latest holds the newest known version of the rows that the batch deals with.
	latest map[string]cdc.Row
	// jsonNull has cdc.Event.JSONNull for those of the written orders that need it.
	jsonNull map[string][]string
	// The changes are written in this sequence. written maps a row's id to its order's.
	renumbered []string
	written    map[string]string
	deleted    map[string]time.Time
}

func newMirror(table, order, hash string) *mirror {
	return &mirror{
		table: table, order: order, hash: hash,
		latest: map[string]cdc.Row{}, jsonNull: map[string][]string{}, written: map[string]string{}, deleted: map[string]time.Time{},
	}
}

func (m *mirror) put(id, orderID string, row cdc.Row) {
	m.latest[id], m.written[id] = row, orderID
	delete(m.jsonNull, id)
	delete(m.deleted, id)
}

// rowHash hashes a row that is about to be written. hashSQL computes the same hash in SQL for a
// row that is removed, so that deleting a row and inserting it again cancel out. See hold.go.
func rowHash(id, doc string, jsonNull []string) int64 {
	sum := sha256.Sum256([]byte(id + doc + strings.Join(jsonNull, ",")))
	return int64(binary.BigEndian.Uint64(sum[:])) //nolint:gosec // any 64 bits will do
}

func hashSQL(text string) string {
	return `('x' || encode(substr(sha256(convert_to(` + text + `, 'UTF8')), 1, 8), 'hex'))::bit(64)::bigint`
}

// The rowHash of stored rows. A person whom on_delete: keep has marked as removed has another.
var (
	orderHash   = hashSQL(`id || doc || coalesce(array_to_string(json_null, ','), '')`)
	personHash  = hashSQL(`id || doc || CASE WHEN removed IS NULL THEN '' ELSE 'removed' END`)
	removalHash = hashSQL(`id || doc`) + ` # ` + personHash
)

// noteChanges runs a statement that returns an order's id and a hash for each row that it changes.
func (s *scan) noteChanges(sql string, args ...any) {
	var (
		orderID string
		hash    int64
	)
	changes := s.changes[s.hold]
	pgdb.Each(s.Queue(sql, args...), []any{&orderID, &hash}, func() error {
		changes[orderID] ^= hash
		return nil
	})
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
		s.noteChanges(`DELETE FROM `+m.table+` WHERE `+column+` = ANY($1) RETURNING `+m.order+`, `+m.hash, values)
	}
}

// writeRows deletes and inserts, which is cheaper than an upsert and tells where a person was before.
func (s *scan) writeRows(m *mirror) {
	if len(m.written) == 0 {
		return
	}
	ids := slices.SortedFunc(maps.Keys(m.written), match.CompareIDs)
	type row struct {
		id, orderID, doc string
		jsonNull         []string
	}
	rows, orderIDs, seen := make([]row, len(ids)), make([]string, len(ids)), m.snapshot
	for i, id := range ids {
		rows[i], orderIDs[i] = row{id, m.written[id], string(m.latest[id]), m.jsonNull[id]}, m.written[id]
		s.changes[s.hold][orderIDs[i]] ^= rowHash(id, rows[i].doc, rows[i].jsonNull)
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
		insert(s.storeTx, m.table, "seen, id, doc, json_null", rows, func(r *row) []any { return []any{seen, r.id, r.doc, r.jsonNull} })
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
		s.noteChanges(`
			UPDATE identity_persons SET removed = d.at FROM unnest($1::text[], $2::timestamptz[]) d (person, at)
			WHERE id = ANY($1) AND id = d.person RETURNING order_id, `+removalHash, ids, times)
	}
}

// dropWhere deletes any number of rows, without bringing them into memory.
func (s *scan) dropWhere(m *mirror, condition string, event *cdc.Event) {
	switch {
	case s.keeps() && m == s.orders:
		return
	case s.keeps():
		s.noteResult(`UPDATE identity_persons SET removed = $1 WHERE removed IS NULL AND `+condition+` RETURNING order_id, `+removalHash+` AS hash`, event)
		return
	case s.cascades.deletes && m == s.orders && event.Op == cdc.SnapshotEnd:
		s.noteResult(`
			DELETE FROM identity_persons WHERE order_id = ANY(ARRAY(SELECT id FROM identity_orders WHERE `+condition+`))
			RETURNING order_id, `+personHash+` AS hash`, event)
	}
	if m == s.orders && s.hold == heldForResync {
		pgdb.Scan(s.Queue(`SELECT $1 OR EXISTS (SELECT FROM identity_orders WHERE `+condition+`)`, s.state.ResyncRemoves), &s.state.ResyncRemoves)
	}
	s.noteResult(`DELETE FROM `+m.table+` WHERE `+condition+` RETURNING `+m.order+` AS order_id, `+m.hash+` AS hash`, event)
}

// noteResult is noteChanges for a statement that may return any number of rows. In it, $1 is the event's time.
func (s *scan) noteResult(statement string, event *cdc.Event) {
	if s.hold == notHeld {
		s.passOnResult(statement, event)
		return
	}
	s.Queue(`
		WITH event AS (SELECT $1::timestamptz), result AS (`+statement+`)
		INSERT INTO identity_held (order_id, change, for_resync) SELECT order_id, bit_xor(hash), $2 FROM result WHERE order_id <> '' GROUP BY order_id`,
		event.Committed, s.hold == heldForResync)
}

// passOnResult makes pending for Stage1 each order_id that a statement returns. In it, $1 is the event's time.
func (s *scan) passOnResult(statement string, event *cdc.Event) {
	s.Queue(`
		WITH result AS (`+statement+`)
		INSERT INTO identity_owed (stage, key, committed) SELECT DISTINCT $2::smallint, order_id, $1::timestamptz FROM result WHERE order_id <> ''`,
		event.Committed, int16(Stage1)).Exec(func(inserted pgconn.CommandTag) error {
		s.unlisted = s.unlisted || inserted.RowsAffected() > 0
		return nil
	})
}

// readOrders returns a map that the next flush fills with the store's copy of the orders, and of their
// persons if asked. It takes one statement, so that an order cannot be held or released halfway through.
func (tx *storeTx) readOrders(ids []string, withPersons bool) map[string]sourceOrder {
	var (
		kind, orderID, personID, doc string
		jsonNull                     []string
		removed                      pgtype.Timestamptz
	)
	sql := `
		SELECT 'order', id, '', doc, json_null, NULL::timestamptz FROM identity_orders WHERE id = ANY($1)
		UNION ALL SELECT 'held', order_id, '', '', NULL, NULL FROM identity_held WHERE order_id = ANY($1)`
	if withPersons {
		sql += ` UNION ALL SELECT 'person', order_id, id, doc, NULL, removed FROM identity_persons WHERE order_id = ANY($1)`
	}
	orders := make(map[string]sourceOrder, len(ids))
	pgdb.Each(tx.Queue(sql, ids), []any{&kind, &orderID, &personID, &doc, &jsonNull, &removed}, func() error {
		order := orders[orderID]
		switch kind {
		case "order":
			order.row, order.jsonNull = cdc.Row(doc), jsonNull
		case "held":
			order.held = true
		default:
			order.persons = append(order.persons, sourcePerson{personID, cdc.Row(doc), removed.Time})
		}
		orders[orderID] = order
		return nil
	})
	return orders
}
