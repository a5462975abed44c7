package pgcopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// change is one thing to do to a table or to its twin.
type change struct {
	table  *table
	layout *pgtable.Layout
	op     changeOp
	// values is the new row, or the key of one to delete. old is the former key of one that moves.
	values, old pgtable.Values
	cascade     *cascade
	// seq and raw are the event's, for a dead letter. They are zero for a row that differs from the twin's.
	seq uint64
	raw []byte
}

type changeOp int

const (
	insertOp changeOp = iota
	putOp
	deleteOp
	moveOp
	clearOp
	cascadeOp
)

// Changes are sent once there are this many, even if their transaction goes on.
const (
	mostPending      = 5000
	mostPendingBytes = 8 * humanize.MiByte
)

// write turns events into pending changes. It alters tables and begins and ends their snapshots on the way.
func (s *session) write(ctx context.Context, events []cdc.Event) error {
	for i := range events {
		if len(s.pending) >= mostPending || s.pendingBytes >= mostPendingBytes {
			if err := s.flush(ctx); err != nil {
				return err
			}
		}
		e := &events[i]
		if e.Op == cdc.TransactionEnd {
			continue
		}
		err := s.writeEvent(ctx, e, s.table(e.Table))
		if _, unfit := errors.AsType[*unfitError](err); unfit {
			err = consume.DeadLettersOf(s.stream.Bus).Add(ctx, consume.EventLetter(s.settings.Name, s.settings.Source, *e, err))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// unfitError says that an event does not match its own description.
type unfitError struct{ error }

func (s *session) writeEvent(ctx context.Context, e *cdc.Event, t *table) error {
	changed := e.Description != t.description && e.Description != nil && !e.Description.Equal(t.description)
	if changed {
		if err := s.flushTouching(ctx, t); err != nil {
			return err
		}
		s.links = nil
	}
	t.description = cmp.Or(e.Description, t.description)
	if t.wanted && (e.Op == cdc.SnapshotBegin || !isNotice(e.Op)) {
		t.state.Cleared = e.Op == cdc.Truncate
	}
	if t.wanted && e.Op == cdc.SnapshotBegin {
		t.beginSnapshot(e.Resync)
	}
	if t.wanted && e.Description != nil && (changed || e.Op == cdc.SnapshotBegin || t.layout == nil && !t.refused) && !s.predatesExclusion(t) {
		if err := s.fit(ctx, t, createIfMissing); err != nil {
			return err
		}
	}
	switch {
	case !t.wanted:
	case e.Op == cdc.SnapshotEnd:
		return s.endSnapshot(ctx, t)
	case isNotice(e.Op):
	case t.layout == nil || e.Description == nil || t.state.Frozen && t.twin == nil && e.Op != cdc.Truncate:
		t.passOver()
	default:
		if err := s.writeRow(ctx, e, t); err != nil {
			return err
		}
	}
	return s.addCascades(ctx, e)
}

// withWiderColumns calls encode, and once more after altering the table if a value needs that.
func (s *session) withWiderColumns(ctx context.Context, t *table, encode func() error) error {
	err := encode()
	if errors.Is(err, pgtable.ErrPostponed) {
		if err := s.fit(ctx, t, createIfMissing); err != nil {
			return err
		}
		if t.layout == nil {
			return errReplaced
		}
		err = encode()
	}
	switch {
	case errors.Is(err, pgtable.ErrPostponed):
		return cmp.Or(cdc.Refusal(t.findings), err)
	case err != nil:
		return &unfitError{err}
	}
	return nil
}

// writeRow adds the changes for an event about rows.
func (s *session) writeRow(ctx context.Context, e *cdc.Event, t *table) error {
	c := change{table: t, seq: e.Seq, raw: e.Raw}
	if e.Op == cdc.Delete && e.Moved && len(t.description.Key) > 0 {
		return nil // the next event has the old key
	}
	if err := s.withWiderColumns(ctx, t, func() error { return c.encode(e) }); err != nil {
		return err
	}
	if c.op == insertOp && t.state.Snapshot != noSnapshot && len(t.description.Key) > 0 && (t.overlaps || e.Op != cdc.Read) {
		c.op = putOp
	}
	t.overlaps = t.overlaps || e.Op != cdc.Read && e.After != ""
	t.state.HasRows = t.state.HasRows && c.op != deleteOp && c.op != clearOp

	add := func(layout *pgtable.Layout) {
		c.layout = layout
		s.pending, s.pendingBytes = append(s.pending, c), s.pendingBytes+len(e.Raw)
	}
	if e.Op == cdc.Truncate || !t.state.Frozen && (e.Op != cdc.Read || t.state.Snapshot == intoTable) {
		add(t.layout)
	}
	if t.twin != nil {
		add(t.twin)
	}
	return nil
}

// encode fills in what an event does.
func (c *change) encode(e *cdc.Event) (err error) {
	layout, old := c.table.layout, pgtable.Row{Values: e.OldKey}
	switch keyless := len(c.table.description.Key) == 0; {
	case keyless:
		old = pgtable.Row{JSONNull: e.BeforeJSONNull}
		if e.Op != cdc.Create {
			old.Values = e.Before
		}
	case e.Op == cdc.Delete:
		old.Values = e.Key
	}
	if old.Values != "" {
		if c.old, err = layout.EncodeRow(old); err != nil {
			return err
		}
	}
	switch {
	case e.Op == cdc.Truncate:
		c.op = clearOp
		return nil
	case e.Op == cdc.Delete:
		c.op, c.values = deleteOp, c.old
		return nil
	case c.old != nil:
		c.op = moveOp
	case e.Op == cdc.Update:
		c.op = putOp
	}
	c.values, err = layout.EncodeRow(pgtable.Row{Values: e.After, JSONNull: e.JSONNull, Unchanged: e.Unchanged})
	return err
}

// flush sends the pending changes and then some more statements, within a transaction that it opens if need be.
// Usually that takes one round trip. If the database refuses a row, it finds which, and stores a dead letter.
func (s *session) flush(ctx context.Context, then ...pgtable.Statement) error {
	changes := s.pending
	s.pending, s.pendingBytes = s.pending[:0], 0
	defer clear(changes)

	a := s.newAttempt(ctx)
	if err := a.run(changes, then); !cdc.IsPermanent(err) {
		return err
	}
	if err := s.begin(ctx); err != nil {
		return err
	}
	var letters []consume.DeadLetter
	err := consume.Bisect(changes, func(some []change) error {
		a := s.newAttempt(ctx)
		a.careful = true
		return a.run(some, nil)
	}, func(c change, cause error) error {
		letters = append(letters, s.letter(c, cause))
		return nil
	})
	if err == nil {
		err = consume.DeadLettersOf(s.stream.Bus).Add(ctx, letters...)
	}
	if err != nil {
		return err
	}
	return pgtable.Send(ctx, s.conn, then...)
}

func (s *session) letter(c change, cause error) consume.DeadLetter {
	var letter consume.DeadLetter
	if c.raw != nil {
		event, _ := cdc.ParseEvent(c.seq, c.raw) // it has been parsed before
		letter = consume.EventLetter(s.settings.Name, s.settings.Source, event, cause)
	} else {
		row := xxhash.Sum64String(c.layout.Identity(c.values))
		letter = consume.KeyLetter(s.settings.Name, fmt.Sprintf("%s row %016x", c.table.name, row), cause)
	}
	letter.Table = c.table.name // for a cascade, the table to read again is not the event's
	return letter
}
