package identity

import (
	"context"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// The Scanner passes on only the net effect of a source transaction. It writes every event to its copy of the
// source at once, and keeps for each order the XOR of the hashes of the rows that it removed and added. An order
// whose rows were deleted and inserted again comes out as 0, and is not passed on.
//
// A transaction that outlasts one batch of events has those sums kept in the table identity_held, so its size
// costs no memory. Until it ends, the stages leave the orders in that table alone. A resync, which is a snapshot
// of a source that already has customers, is held in the same way: it brings new rows before it removes stale ones.

// hold says when a change is passed on to Stage1.
type hold int

const (
	notHeld       hold = iota // at the end of the batch
	heldForTx                 // at the end of the source's transaction
	heldForResync             // when neither table's snapshot is under way any more
	holds
)

// orderChanges maps an order's id to the XOR of the hashes of its removed and added rows.
type orderChanges map[string]int64

// holdState is what the Scanner must know in the next batch. It is stored as JSON.
type holdState struct {
	Tx            sourceTx `json:"tx,omitzero"`
	ReadingOrders bool     `json:"reading_orders,omitempty"`
	Resync        bool     `json:"resync,omitempty"`
	// ResyncRemoves says that the resync has found orders to be gone.
	ResyncRemoves bool `json:"resync_removes,omitempty"`
}

// sourceTx describes a transaction of the source, as far as it has been read.
type sourceTx struct {
	ID     string `json:"id"`
	Events int    `json:"events"`
	Held   bool   `json:"held"`
	// Removes is set by a deleted order or a truncated table, and Adds by a new row.
	Removes bool `json:"removes"`
	Adds    bool `json:"adds"`
}

// maxListed is the most released orders whose ids the Scanner reads into memory.
const maxListed = 5000

// foldAll folds a batch, one transaction at a time. Events without one, such as a snapshot's, count singly.
func (s *scan) foldAll(ctx context.Context, events []cdc.Event) error {
	for len(events) > 0 {
		fold, count := s.foldSingle, 1
		if id := events[0].Tx; id != "" {
			fold = s.foldTx
			for count < len(events) && events[count].Tx == id && !events[count-1].TxEnd {
				count++
			}
		}
		if err := fold(ctx, events[:count]); err != nil {
			return err
		}
		events = events[count:]
	}
	return nil
}

// foldTx takes consecutive events of one transaction.
func (s *scan) foldTx(ctx context.Context, events []cdc.Event) error {
	if events[0].Tx != s.state.Tx.ID {
		if err := s.endTx(ctx); err != nil { // its last event never came
			return err
		}
	}
	open, ends := &s.state.Tx, events[len(events)-1].TxEnd
	open.ID = events[0].Tx
	open.Held = open.Held || !ends || slices.ContainsFunc(events, func(e cdc.Event) bool { return e.Op == cdc.Truncate })
	if open.Held {
		s.holdAs(heldForTx)
	} else {
		s.holdAs(notHeld)
	}
	for i := range events {
		if event, m := &events[i], s.mirrorOf(events[i].Table); m != nil {
			open.Events++
			open.Removes = open.Removes || event.Op == cdc.Truncate || event.Op == cdc.Delete && m == s.orders
			open.Adds = open.Adds || event.Op == cdc.Create
			s.fold(m, event)
		}
	}
	if !ends {
		return nil
	}
	return s.endTx(ctx)
}

// endTx passes on what the open transaction, if there is one, has changed.
func (s *scan) endTx(ctx context.Context) error {
	ended := s.state.Tx
	s.state.Tx = sourceTx{}
	s.rewrites = s.rewrites || ended.Removes && ended.Adds && ended.Events > smallRewrite
	if !ended.Held {
		return nil
	}
	return s.release(ctx, heldForTx)
}

// foldSingle takes one event that belongs to no transaction.
func (s *scan) foldSingle(ctx context.Context, events []cdc.Event) error {
	event, m := &events[0], s.mirrorOf(events[0].Table)
	if m == nil {
		return nil
	}
	if event.Op == cdc.Truncate && event.Resync {
		// The table is about to be read again, and the end of that removes the rows that are gone.
		// Clearing it now would take every customer out of analytics for the time being.
		event = &cdc.Event{Op: cdc.SnapshotBegin, Table: event.Table}
	}
	if event.Op == cdc.SnapshotBegin && !s.readingSnapshot() && !s.state.Resync {
		pgdb.Scan(s.Queue(`SELECT EXISTS (SELECT FROM identity_members WHERE order_id >= '')`), &s.state.Resync)
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	if s.state.Resync && (event.Op == cdc.Read || event.Op == cdc.SnapshotEnd) {
		s.holdAs(heldForResync)
	} else {
		s.holdAs(notHeld)
	}
	s.fold(m, event)
	if event.Op == cdc.SnapshotEnd {
		return s.endTx(ctx) // a gap may have cut one short
	}
	return nil
}

func (s *scan) readingSnapshot() bool { return s.state.ReadingOrders || s.readingPersons }

// endResync passes on what a resync has changed, once it is complete.
func (s *scan) endResync(ctx context.Context) error {
	if !s.state.Resync || s.readingSnapshot() {
		return nil
	}
	err := s.release(ctx, heldForResync)
	s.rewrites = s.rewrites || s.state.ResyncRemoves
	s.state.Resync, s.state.ResyncRemoves = false, false
	return err
}

// holdAs says when the changes that are folded from now on will be passed on.
func (s *scan) holdAs(h hold) {
	if h != s.hold {
		s.writeFolded()
		s.hold = h
	}
}

// saveHeld moves held changes from memory to the store. Call it after a flush.
func (s *scan) saveHeld(h hold) {
	type row struct {
		orderID string
		change  int64
	}
	var rows []row
	for id, change := range s.changes[h] {
		if change != 0 && id != "" {
			rows = append(rows, row{id, change})
		}
	}
	clear(s.changes[h])
	insert(s.storeTx, "identity_held", "order_id, change, for_resync", rows, func(r *row) []any { return []any{r.orderID, r.change, h == heldForResync} })
}

// release makes the held orders that have changed pending for Stage1.
func (s *scan) release(ctx context.Context, h hold) error {
	s.writeFolded()
	if err := s.flush(ctx); err != nil {
		return err
	}
	s.saveHeld(h)
	var ids []string
	pgdb.Scan(s.Queue(`
		WITH held AS (DELETE FROM identity_held WHERE order_id >= '' AND for_resync = $1 RETURNING order_id, change, since),
		changed AS (
			INSERT INTO identity_owed (stage, key, committed, since)
			SELECT $2::smallint, order_id, $3::timestamptz, (SELECT min(since) FROM held) FROM held GROUP BY order_id HAVING bit_xor(change) <> 0
			RETURNING key)
		SELECT ARRAY(SELECT key FROM changed LIMIT $4)`, h == heldForResync, int16(Stage1), s.from.committed, maxListed), &ids)
	if err := s.flush(ctx); err != nil {
		return err
	}
	s.unlisted = s.unlisted || len(ids) == maxListed
	if !s.unlisted {
		s.released = append(s.released, ids...)
	}
	return nil
}
