package capture

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// Writer appends a Reader's transactions to the stream. One goroutine calls Begin, then Step and
// the row methods, then Commit. After an error the Writer must not be used again.
//
// A transaction holds the Writer's turn from Begin to Commit; snapshots and marks take it between.
type Writer struct {
	stream *stream.Stream
	out    *publisher
	turn   chan struct{}
	// ended is closed when the attempt is over, which frees whoever waits for the turn.
	ended <-chan struct{}
	// snapshots is false for a source whose tables are read only on request.
	snapshots bool
	// checkpointSpacing is the most bytes between two checkpoints. History is discarded from one to the next.
	checkpointSpacing int

	// The fields below belong to the holder of the turn.
	state       mark
	marked      string // the checkpoint in the last mark known to be stored
	unmarked    int    // bytes published since the last mark
	markedAt    time.Time
	markBytes   int
	at          cdc.Position
	committedMs int64
	inTx        bool
	noCascade   bool
	body        []byte
	// onMark is told of each mark, and onStored of those that the server is known to have.
	onMark, onStored func(*mark)
	// vet is given each table that lacks an excluded column, before its first event.
	vet func(*Table) error

	shapes shapes

	// Read by status reports without the turn.
	events       atomic.Uint64
	transactions atomic.Uint64
	lagMs        atomic.Int64
}

func (w *Writer) lock() error {
	select {
	case w.turn <- struct{}{}:
		return nil
	case <-w.ended:
		return context.Canceled
	}
}

func (w *Writer) unlock() { <-w.turn }

// between runs do while no transaction is open. An error keeps the turn, since
// the state may then be ahead of the stream and nobody else must mark it.
func (w *Writer) between(do func() error) error {
	if err := w.lock(); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	w.unlock()
	return nil
}

// Begin opens a transaction. tx is its id, which comes back as Resume.Tx;
// it must be unique, need no escaping in JSON and hold no '#'.
func (w *Writer) Begin(tx string, committed time.Time) error {
	if w.inTx {
		return errors.New("the log began a transaction inside another")
	}
	if err := w.lock(); err != nil {
		return err
	}
	w.inTx, w.at, w.committedMs = true, cdc.Position{Tx: tx}, committed.UnixMilli()
	return nil
}

// Step counts a log record of the transaction that can carry rows, whether or not
// its table is captured. Readers call it before handing over the record's rows.
func (w *Writer) Step() { w.at.Step, w.at.Row = w.at.Step+1, 0 }

// NoCascade says whether the changes that follow were made without their foreign keys' unlogged actions.
func (w *Writer) NoCascade(off bool) { w.noCascade = off }

// Insert publishes a new row.
func (w *Writer) Insert(table *Table, after *Image) error {
	return w.logged(change{op: cdc.Create, table: table, after: after})
}

// Update publishes a changed row. before is nil if the log has no old image and the key is the same.
func (w *Writer) Update(table *Table, before, after *Image) error {
	if !table.KeyChanged(before, after) {
		return w.logged(change{op: cdc.Update, table: table, before: before, after: after, older: before})
	}
	if err := w.logged(change{op: cdc.Delete, table: table, before: before, moved: true}); err != nil {
		return err
	}
	return w.logged(change{op: cdc.Create, table: table, after: after, older: before, moved: true})
}

// Delete publishes a removed row. before carries at least the key.
func (w *Writer) Delete(table *Table, before *Image) error {
	return w.logged(change{op: cdc.Delete, table: table, before: before})
}

// Truncate publishes that a table was emptied.
func (w *Writer) Truncate(name cdc.TableName) error {
	return w.logged(change{op: cdc.Truncate, table: w.bareTable(name)})
}

func (w *Writer) bareTable(name cdc.TableName) *Table {
	return &Table{Name: name, origin: origin(w.stream.Source, name)}
}

// Reread asks a running snapshot of the table to read one more row, by Chunk.Only. A reader calls it
// before a key change that lacks a value: the row may be moving out of the snapshot's way, and
// then no event would ever carry that value.
func (w *Writer) Reread(name cdc.TableName, cursor string) error {
	const most = 1000 // beyond this the list would swell the marks, and starting over is cheaper
	table := w.state.table(name)
	switch {
	case table == nil || table.Phase == live || table.unread():
		return nil
	case len(table.Reread) >= most:
		table.Phase, table.Cursor, table.Reread = reading, "", nil
	case !slices.Contains(table.Reread, cursor):
		table.Reread = append(table.Reread, cursor)
	}
	return w.mark()
}

// Resync has tables cleared and read again, because a statement such as DROP PARTITION
// changed their rows without logging them. It is called within a transaction.
func (w *Writer) Resync(ctx context.Context, tables ...cdc.TableName) error {
	due := map[cdc.TableName]phase{}
	for _, name := range tables {
		due[name] = clearing
	}
	return w.readAgain(ctx, due, "rows came or went without being logged")
}

// AddPendingCheck keeps a short text about something in the log that Inspect must look into. The readers to come
// get it even if they resume past that point. It is called within a transaction, before the rows concerned.
func (w *Writer) AddPendingCheck(lead string) error {
	if slices.Contains(w.state.PendingChecks, lead) {
		return nil
	}
	w.state.PendingChecks = append(w.state.PendingChecks, lead)
	return w.mark()
}

// Note keeps a short text about each table for the readers to come. In the same mark it removes
// the leads that were followed, and resyncs the stale tables. It is called outside transactions.
func (w *Writer) Note(ctx context.Context, notes map[cdc.TableName]string, followed []string, stale []cdc.TableName) error {
	return w.between(func() error {
		w.state.PendingChecks = slices.DeleteFunc(w.state.PendingChecks, func(lead string) bool { return slices.Contains(followed, lead) })
		for i, table := range w.state.Tables {
			w.state.Tables[i].Note = notes[table.TableName]
		}
		return w.Resync(ctx, stale...)
	})
}

// Commit closes the transaction. checkpoint is the point in the log just after it.
func (w *Writer) Commit(checkpoint string) error {
	if !w.inTx {
		return errors.New("the log committed a transaction that it had not begun")
	}
	w.inTx = false
	w.state.LogPosition, w.state.Last = checkpoint, cdc.Position{}
	w.transactions.Add(1)
	w.unlock()
	return nil
}

// Advance moves the checkpoint, between transactions, over log that holds nothing captured.
func (w *Writer) Advance(checkpoint string) error {
	return w.between(func() error {
		if w.state.Last.Tx == "" { // otherwise a resumed transaction is still to come
			w.state.LogPosition = checkpoint
		}
		return nil
	})
}

// Checkpoint records the checkpoint in the stream now, unless it is there already.
func (w *Writer) Checkpoint() error {
	if w.inTx {
		return w.markIfMoved()
	}
	return w.between(w.markIfMoved)
}

func (w *Writer) markIfMoved() error {
	if w.state.LogPosition == w.marked {
		return nil
	}
	return w.mark()
}

// logged publishes a change from the log, unless an earlier reader already has.
func (w *Writer) logged(c change) error {
	w.at.Row++
	if w.state.Last.Covers(w.at) {
		return nil
	}
	c.noCascade = w.noCascade && c.op != cdc.Truncate && (c.op != cdc.Create || c.moved)
	now := time.Now().UnixMilli()
	if err := w.publish(c, w.at, w.committedMs, now); err != nil {
		return err
	}
	w.state.Last = w.at
	w.lagMs.Store(now - w.committedMs)
	if w.unmarked > w.checkpointSpacing {
		return w.mark()
	}
	return nil
}

// unlogged publishes an event of a snapshot. Its position comes from its place in the stream.
func (w *Writer) unlogged(c change, startedMs int64) error {
	at := cdc.Position{Tx: cdc.SnapshotTx, Step: uint64(startedMs), Row: w.out.last + 1}
	return w.publish(c, at, startedMs, startedMs)
}

func (w *Writer) publish(c change, at cdc.Position, committedMs, nowMs int64) error {
	if c.table.lacksExcluded {
		if err := w.vet(c.table); err != nil {
			return err
		}
	}
	w.body = c.appendJSON(w.body[:0], at, committedMs, nowMs, 0)
	w.unmarked += len(w.body)
	if len(w.body) > w.out.maxBody {
		parts, err := w.publishParts(c.table.Name)
		if err != nil {
			return err
		}
		w.body = c.appendJSON(nil, at, committedMs, nowMs, parts)
	}
	w.events.Add(1)
	if c.table.subject == "" {
		c.table.subject = w.stream.Bus.Names.Table(w.stream.Source, c.table.Name)
	}
	return w.out.add(c.table.subject, w.body)
}

// publishParts spreads an event that NATS cannot take whole over bookkeeping messages. Being in
// the same stream as their stub, they share its order, fencing, durability and retention.
func (w *Writer) publishParts(table cdc.TableName) (parts int, err error) {
	if limit := min(cdc.MaxEventBytes, int(w.stream.Bus.Settings.MaxBytes/2)); len(w.body) > limit {
		return 0, fmt.Errorf("a change of %s is %s as JSON, and the limit is %s (128 MiB, or half of nats.max_bytes); exclude the large column in the config",
			table, humanize.IBytes(uint64(len(w.body))), humanize.IBytes(uint64(limit)))
	}
	for part := range slices.Chunk(w.body, w.out.maxBody) {
		if err := w.out.add(w.stream.Subject(stream.Fragment), part); err != nil {
			return 0, err
		}
		parts++
	}
	return parts, nil
}

func (w *Writer) mark() error { return w.markAs(stream.RoutineCheckpoint) }

// markStart writes a mark from which a follower that has lost its place may be able to go on.
func (w *Writer) markStart(follows uint64) error {
	w.state.Follows = follows
	return w.markAs(stream.StartCheckpoint)
}

// markAs stores the state, and returns once the server has everything before it too.
func (w *Writer) markAs(kind stream.Kind) error {
	if err := w.sendMark(kind, w.out.commit); err != nil {
		return err
	}
	w.marked = w.state.LogPosition
	w.onStored(&w.state)
	return nil
}

// markAhead sends the state without waiting, so that NATS stores one chunk while the next is being read.
func (w *Writer) markAhead() error { return w.sendMark(stream.RoutineCheckpoint, w.out.add) }

func (w *Writer) sendMark(kind stream.Kind, send func(subject string, body []byte) error) error {
	w.state.Format = stream.Format
	body, err := json.Marshal(w.state)
	if err != nil {
		return err
	}
	if err := send(w.stream.Subject(kind), body); err != nil {
		return err
	}
	w.unmarked, w.state.Notice = 0, stream.Notice{}
	w.markedAt, w.markBytes = time.Now(), len(body)
	w.shapes.marked.Store(new(slices.Clone(w.state.Tables)))
	w.onMark(&w.state)
	return nil
}
