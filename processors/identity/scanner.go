package identity

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// scanner is the first stage. It copies the source's orders and persons from the stream into the store.
type scanner struct{ *database }

// scan is one transaction of the Scanner. It folds events into one write for each row, and notes
// which orders they change (see hold.go). Whether an order counts is for Stage1 to see: persons
// may come before their order, and an order may be sold long after both.
type scan struct {
	*storeTx
	settings        *config.Identity
	orders, persons *mirror
	// declared are the source's cascades, and cascades those that hold for the changes folded so far.
	declared, cascades cascades
	// While readingPersons, a snapshot of the persons is under way. An order from a snapshot is then
	// early: it waits for its first person, or for the end, rather than pass through the stages twice.
	readingPersons bool
	early          []string

	// stored is state as it was at the start.
	state, stored holdState
	// hold says which of changes takes what is being folded.
	hold    hold
	changes [holds]orderChanges

	from origin
	// released lists the orders that SQL has made pending. If they are too many, unlisted is set instead.
	released []string
	unlisted bool
	// rewrites says that a rewrite has ended: see rewrite.go.
	rewrites bool
}

func newScan(tx *storeTx, settings *config.Identity) *scan {
	return &scan{
		storeTx: tx, settings: settings, changes: [holds]orderChanges{{}, {}, {}},
		orders:  newMirror("identity_orders", "id", orderHash),
		persons: newMirror("identity_persons", "order_id", personHash),
	}
}

func tableName(table config.Table) cdc.TableName {
	return cdc.TableName{Schema: table.Schema, Name: table.Name}
}

func isOrders(settings *config.Identity, table cdc.TableName) bool {
	return table == tableName(settings.Orders.Table)
}

func isPersons(settings *config.Identity, table cdc.TableName) bool {
	return settings.Persons != nil && table == tableName(settings.Persons.Table)
}

// moveCursor stores the new cursor only if the old one is still there.
// So of two copies that start from one cursor, only one commits.
func moveCursor[C comparable](ctx context.Context, tx *storeTx, from, to C) error {
	var stored C
	pgdb.Scan(tx.Queue(`SELECT cursor FROM identity_scanner FOR UPDATE`), &stored)
	if err := tx.flush(ctx); err != nil {
		return err
	}
	if stored != from {
		return consume.ErrCursorMoved
	}
	tx.Queue(`UPDATE identity_scanner SET cursor = $1`, to)
	return nil
}

// scanEvents is the Scanner: it copies events into the store and moves the cursor over them.
// With unlisted set, more is pending than it returns.
func (s scanner) scanEvents(ctx context.Context, events []cdc.Event, from, to stream.Cursor, cascades cascades) (work workList, unlisted bool, err error) {
	err = s.write(ctx, func(tx *storeTx) error {
		scan := newScan(tx, s.settings)
		pgdb.Scan(tx.Queue(`SELECT orders_snapshot, persons_snapshot, reading_persons, holding FROM identity_scanner FOR UPDATE`),
			&scan.orders.snapshot, &scan.persons.snapshot, &scan.readingPersons, &scan.stored)
		if err := moveCursor(ctx, tx, from, to); err != nil || len(events) == 0 {
			return err
		}
		scan.state, scan.declared, scan.from.committed = scan.stored, cascades, nullable(events[0].Committed)
		if err := scan.readUnchanged(ctx, events); err != nil {
			return err
		}
		if err := scan.foldAll(ctx, events); err != nil {
			return err
		}
		work, err = scan.finish(ctx)
		unlisted = scan.unlisted
		return err
	})
	return work, unlisted, err
}

// finish writes what is folded, and passes on to Stage1 the changed orders that are not held.
func (s *scan) finish(ctx context.Context) (workList, error) {
	if err := s.endResync(ctx); err != nil {
		return nil, err
	}
	s.writeFolded()
	var withPersons []string
	if len(s.early) > 0 {
		pgdb.Scan(s.Queue(`SELECT ARRAY(SELECT order_id FROM identity_persons WHERE order_id = ANY($1))`, s.early), &withPersons)
	}
	if err := s.flush(ctx); err != nil {
		return nil, err
	}
	s.saveHeld(heldForTx)
	s.saveHeld(heldForResync)
	if s.state != s.stored {
		s.Queue(`UPDATE identity_scanner SET holding = $1`, s.state)
	}

	changes := s.changes[notHeld]
	slices.Sort(withPersons)
	for _, id := range s.early {
		if _, has := slices.BinarySearch(withPersons, id); !has {
			delete(changes, id)
		}
	}
	work := make(workList, 0, len(changes)+len(s.released))
	for id, change := range changes {
		if change != 0 && id != "" { // persons may belong to no order
			work.add(Stage1, id, s.from)
		}
	}
	s.addPending(work)
	for _, id := range s.released {
		work.add(Stage1, id, s.from)
	}
	if s.rewrites && (len(work) > 0 || s.unlisted) {
		s.Queue(`UPDATE identity_scanner SET rewrite_since = now()`)
	}
	// Orders that arrived together stay together, and are matched roughly in the order they were placed.
	slices.SortFunc(work, func(a, b workItem) int { return match.CompareIDs(a.key, b.key) })
	return work, nil
}

func (s *scan) mirrorOf(table cdc.TableName) *mirror {
	switch {
	case isOrders(s.settings, table):
		return s.orders
	case isPersons(s.settings, table):
		return s.persons
	}
	return nil
}

// formerID is the id that a row had before the event.
func formerID(event *cdc.Event) string {
	if event.OldKey != "" {
		return idOf(event.OldKey)
	}
	return idOf(event.Key)
}

// readUnchanged reads the stored rows from which events take the values that the log does not carry.
func (s *scan) readUnchanged(ctx context.Context, events []cdc.Event) error {
	wanted := map[*mirror][]string{}
	for i := range events {
		if m := s.mirrorOf(events[i].Table); m != nil && len(events[i].Unchanged) > 0 {
			wanted[m] = append(wanted[m], formerID(&events[i]))
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	for m, ids := range wanted {
		var id, doc string
		pgdb.Each(s.Queue(`SELECT id, doc FROM `+m.table+` WHERE id = ANY($1)`, ids), []any{&id, &doc}, func() error {
			m.latest[id] = cdc.Row(doc)
			return nil
		})
	}
	return s.flush(ctx)
}

func (s *scan) fold(m *mirror, event *cdc.Event) {
	if m == s.orders && mayCascade(event) {
		s.cascadeAs(event)
	}
	switch event.Op {
	case cdc.Create, cdc.Update, cdc.Read:
		s.put(m, event)
	case cdc.Delete:
		// Of a key change, the Create does all: it may need the old row's values.
		if !event.Moved {
			m.deleted[idOf(event.Key)] = event.Committed
		}
	case cdc.Truncate:
		s.writeFolded()
		s.dropWhere(m, `true`, event)
	case cdc.SnapshotBegin:
		s.writeFolded()
		m.snapshot++
		s.readingPersons = s.readingPersons || m == s.persons
		s.state.ReadingOrders = s.state.ReadingOrders || m == s.orders
		s.saveSnapshots()
	case cdc.SnapshotEnd:
		s.writeFolded()
		s.dropWhere(m, fmt.Sprint(`seen < `, m.snapshot), event)
		s.endSnapshot(m, event)
	}
}

func (s *scan) endSnapshot(m *mirror, event *cdc.Event) {
	if m == s.orders {
		s.state.ReadingOrders = false
		return
	}
	s.readingPersons, s.early = false, nil
	s.saveSnapshots()
	if !s.state.Resync { // the early orders that never got a person
		s.passOnResult(`SELECT id AS order_id FROM identity_orders o WHERE NOT EXISTS (SELECT FROM identity_persons WHERE order_id = o.id)`, event)
	}
}

// cascadeAs puts in force the cascades that an event of the orders had.
func (s *scan) cascadeAs(event *cdc.Event) {
	had := s.declared
	if event.NoCascade {
		had = cascades{}
	}
	if had != s.cascades {
		s.writeFolded()
		s.cascades = had
	}
}

func (s *scan) saveSnapshots() {
	s.Queue(`UPDATE identity_scanner SET (orders_snapshot, persons_snapshot, reading_persons) = ($1, $2, $3)`,
		s.orders.snapshot, s.persons.snapshot, s.readingPersons)
}

func (s *scan) put(m *mirror, event *cdc.Event) {
	id, row := idOf(event.Key), event.After
	if len(event.Unchanged) > 0 {
		row = completed(row, m.latest[formerID(event)], event.Unchanged)
	}
	orderID := id
	if m == s.persons {
		orderID = textOf(row.Get(s.settings.Persons.OrderID))
	} else if s.readingPersons && event.Op == cdc.Read && !s.state.Resync {
		s.early = append(s.early, id)
	}
	if _, deleted := s.orders.deleted[orderID]; deleted && s.cascades.deletes {
		s.writeFolded() // the cascade must not take what comes after it
	}
	if event.OldKey != "" {
		s.renumber(m, formerID(event), id)
	}
	m.put(id, orderID, row)
	if m == s.orders && len(event.JSONNull) > 0 {
		m.jsonNull[id] = event.JSONNull
	}
}

// completed adds the named columns of an older row to a newer one.
func completed(row, older cdc.Row, columns []string) cdc.Row {
	doc := []byte(row[:len(row)-1])
	for name, value := range older.All() {
		if slices.Contains(columns, name) {
			doc = append(append(cdc.AppendString(append(doc, ','), name), ':'), value.Raw...)
		}
	}
	return cdc.Row(append(doc, '}'))
}

// renumber removes a row that has taken another key. That is no deletion, so on_delete does not apply.
func (s *scan) renumber(m *mirror, from, to string) {
	if m == s.orders && s.cascades.renumbers {
		s.writeFolded()
		s.noteChanges(`
			WITH moved AS (UPDATE identity_persons SET order_id = $2 WHERE order_id = $1 RETURNING `+personHash+` AS hash)
			SELECT unnest(ARRAY[$1, $2]::text[]), hash FROM moved`, from, to)
	}
	delete(m.written, from)
	m.renumbered = append(m.renumbered, from)
}

func (s *scan) keeps() bool { return s.settings.OnDelete == config.Keep }
