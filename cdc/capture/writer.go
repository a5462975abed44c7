package capture

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// output is where a Writer's messages go: to NATS through a publisher, or into a Recorder's memory.
type output interface {
	// add sends a message without waiting for it to be stored.
	add(subject string, body []byte) error
	// commit sends a message and waits until it is stored, with all before it.
	commit(subject string, body []byte) error
	// lastSeq returns the stream sequence of the last message sent.
	lastSeq() uint64
}

// Writer appends a Reader's transactions to the stream. One goroutine calls Begin, then Step and
// the row methods, then Commit. After an error the Writer must not be used again.
//
// The transaction lock is held from Begin to Commit. Snapshots and periodic tasks take it between transactions.
type Writer struct {
	stream *stream.Stream
	// configured is the source as the config has it. settings has the captured tables in place of its patterns.
	configured, settings *config.Source
	out                  output
	// maxBody is the size of the largest message, and maxEvent that of the largest event, which may take many.
	maxBody, maxEvent int
	// checkpointSpacing is the most bytes between two checkpoints. History is discarded from one to the next.
	checkpointSpacing int
	// onCheckpoint is told of each checkpoint that is sent, with the tables that changed since the one before.
	onCheckpoint func(changed []*tableState)
	// onStored is told of the checkpoints that the server is known to have.
	onStored func()
	// guardExclusion is given each table that lacks an excluded column, before its first event.
	guardExclusion func(*Table) error

	txLock chan struct{}
	// ended is closed when the attempt is over, which frees whoever waits for the transaction lock.
	ended <-chan struct{}

	// The fields below belong to the holder of the transaction lock.
	state streamState
	tx    openTransaction
	// event is the one being encoded, and held the one before it. A logged event is held back
	// until the next one or the commit shows whether it is its transaction's last.
	event, held encodedEvent
	// storedPosition is the log position in the last checkpoint that is known to be stored.
	storedPosition string
	// sinceCheckpoint is the bytes of the events published since the last checkpoint.
	sinceCheckpoint int
	descriptions    descriptionSet
	// wholeRead is the snapshot of a table without a key, while one is under way.
	wholeRead *wholeRead

	// The fields below are read without the transaction lock.
	saved savedTables
	// alterations counts the schema changes that the log has reported.
	alterations  atomic.Uint64
	events       atomic.Uint64
	transactions atomic.Uint64
	lagMs        atomic.Int64
	// catalogChanged asks for a check of the source ahead of its time. See CatalogChanged.
	catalogChanged atomic.Bool
}

// openTransaction is the transaction between Begin and Commit.
type openTransaction struct {
	open bool
	provenance
	record txRecord
	// repeated says that the stream already holds all of its events.
	repeated bool
	// holding says that Writer.held has an event of it.
	holding   bool
	noCascade bool
	// alreadyRead is a table whose changes in it are left out, since a snapshot has shown their result.
	alreadyRead *tableState
}

func newWriter(ctx context.Context, s *stream.Stream, settings *config.Source, out output, maxBody int) *Writer {
	streamBytes := int(s.Bus.Settings.MaxBytes)
	return &Writer{
		stream: s, configured: settings, settings: settings, out: out, txLock: make(chan struct{}, 1), ended: ctx.Done(),
		maxBody: maxBody, maxEvent: min(cdc.MaxEventBytes, streamBytes/2), checkpointSpacing: min(streamBytes/16, 16*humanize.MiByte),
		onCheckpoint: func([]*tableState) {}, onStored: func() {}, guardExclusion: func(*Table) error { return nil },
	}
}

func (w *Writer) lock() error {
	select {
	case w.txLock <- struct{}{}:
		return nil
	case <-w.ended:
		return context.Canceled
	}
}

func (w *Writer) unlock() { <-w.txLock }

// between calls the function do while no transaction is open. After an error it keeps the transaction
// lock, since the state may then be ahead of the stream, and nobody else must write it into a checkpoint.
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

// locked calls the function do with the transaction lock, for Stream's goroutine, which may hold it already.
func (w *Writer) locked(do func() error) error {
	if w.tx.open {
		return do()
	}
	return w.between(do)
}

// Begin opens a transaction. A reader may hand over Resume.Last again, even if it lies before Resume.LogPosition:
// the changes that the stream already holds are skipped, and another Fingerprint under the same ID is a gap.
func (w *Writer) Begin(tx Transaction) error {
	if w.tx.open {
		return errors.New("the log began a transaction inside another")
	}
	if err := w.lock(); err != nil {
		return err
	}
	last := w.state.LastTx
	if last.ID == tx.ID && last.Fingerprint != "" && last.Fingerprint != tx.Fingerprint {
		return cdc.Gap("the stream ends in transaction %s, but the log has another transaction in its place: the source was restored or replaced", tx.ID)
	}
	alreadyRead, err := w.alreadyRead()
	if err != nil {
		return err
	}
	w.tx = openTransaction{
		open: true, alreadyRead: alreadyRead, repeated: last.ID == tx.ID && last.Whole,
		record:     txRecord{ID: tx.ID, CommittedMs: tx.Committed.UnixMilli(), Fingerprint: tx.Fingerprint},
		provenance: provenance{at: cdc.Position{Tx: tx.ID, Step: w.state.Repairs * stepsPerRepair}, tx: tx.label(), committedMs: tx.Committed.UnixMilli()},
	}
	return nil
}

// Step counts a log record of the transaction that can carry rows, whether or not
// its table is captured. Readers call it before handing over the record's rows.
func (w *Writer) Step() { w.tx.at.Step, w.tx.at.Row = w.tx.at.Step+1, 0 }

// NoCascade sets cdc.Event.NoCascade for the changes that follow in this transaction.
func (w *Writer) NoCascade(off bool) { w.tx.noCascade = off }

// Insert publishes a new row.
func (w *Writer) Insert(table *Table, after *Image) error {
	return w.addLogged(change{op: cdc.Create, table: table, after: after})
}

// Update publishes a changed row. before is nil if the log has no old image and the key is the same.
func (w *Writer) Update(table *Table, before, after *Image) error {
	if !table.KeyChanged(before, after) {
		return w.addLogged(change{op: cdc.Update, table: table, before: before, after: after, older: before})
	}
	if err := w.addLogged(change{op: cdc.Delete, table: table, before: before, moved: true}); err != nil {
		return err
	}
	return w.addLogged(change{op: cdc.Create, table: table, after: after, older: before, moved: true})
}

// Delete publishes a removed row. before carries at least the key.
func (w *Writer) Delete(table *Table, before *Image) error {
	return w.addLogged(change{op: cdc.Delete, table: table, before: before})
}

// Truncate publishes that a table was emptied.
func (w *Writer) Truncate(name cdc.TableName) error {
	return w.addLogged(change{op: cdc.Truncate, table: w.tableWithoutColumns(name)})
}

func (w *Writer) tableWithoutColumns(name cdc.TableName) *Table {
	return &Table{Name: name, sourceJSON: sourceJSON(w.settings.Name, name)}
}

// Commit closes the transaction. logPosition is the point in the log just after it.
func (w *Writer) Commit(logPosition string) error {
	if !w.tx.open {
		return errors.New("the log committed a transaction that it had not begun")
	}
	if w.tx.holding {
		w.held.endTransaction()
		if err := w.publish(&w.held); err != nil {
			return err
		}
		w.state.OpenTx = ""
	}
	if !w.behindCheckpoint() {
		w.tx.record.Whole = true
		w.state.LogPosition, w.state.LastChange, w.state.LastTx = logPosition, cdc.Position{}, w.tx.record
	}
	// A transaction is still open here only if it was resumed, and its remaining changes are no longer captured.
	if w.state.closeOpenTx() || w.sinceCheckpoint > w.checkpointSpacing {
		if err := w.checkpoint(); err != nil {
			return err
		}
	}
	w.tx = openTransaction{}
	w.transactions.Add(1)
	w.unlock()
	return nil
}

// behindCheckpoint reports whether the open transaction is one that the stream's log position has already passed.
func (w *Writer) behindCheckpoint() bool { return w.tx.repeated && w.state.LastChange.Tx == "" }

// Advance moves the log position, between transactions, over log that holds nothing captured.
func (w *Writer) Advance(logPosition string) error {
	return w.between(func() error {
		if w.state.LastChange.Tx == "" { // otherwise a resumed transaction is still to come
			w.state.LogPosition = logPosition
		}
		return nil
	})
}

// Checkpoint records the log position in the stream now, unless it is there already.
func (w *Writer) Checkpoint() error { return w.locked(w.checkpointIfMoved) }

// addLogged takes a change from the log, unless the stream already holds it or its table is suspended.
func (w *Writer) addLogged(c change) error {
	tx := &w.tx
	tx.at.Row++
	if tx.repeated || w.state.LastChange.Covers(tx.at) || w.stateOf(c.table).leftOut() || tx.alreadyRead != nil && tx.alreadyRead == c.table.state {
		return nil
	}
	c.noCascade = tx.noCascade && c.op != cdc.Truncate && (c.op != cdc.Create || c.moved)
	tx.publishedMs = time.Now().UnixMilli()
	if err := w.encode(c, tx.provenance); err != nil {
		return w.Suspend(err)
	}
	w.lagMs.Store(tx.publishedMs - tx.committedMs)

	w.event, w.held = w.held, w.event
	if !tx.holding {
		tx.holding = true
		return nil
	}
	if err := w.publish(&w.event); err != nil {
		return err
	}
	w.state.LastChange, w.state.LastTx, w.state.OpenTx = w.event.at, tx.record, tx.tx
	if w.sinceCheckpoint > w.checkpointSpacing {
		return w.checkpoint()
	}
	return nil
}

// addUnlogged publishes an event of a snapshot. Its position comes from its place in the stream.
func (w *Writer) addUnlogged(c change, startedMs int64) error {
	at := cdc.Position{Tx: cdc.SnapshotTx, Step: uint64(startedMs), Row: w.out.lastSeq() + 1}
	w.stateOf(c.table)
	if err := w.encode(c, provenance{at: at, committedMs: startedMs, publishedMs: startedMs}); err != nil {
		return err
	}
	return w.publish(&w.event)
}

// stateOf returns a table's state, and at the first call readies the table for this Writer.
func (w *Writer) stateOf(t *Table) *tableState {
	if t.state == nil {
		t.state, t.subject = w.state.tables.get(t.Name), w.stream.Bus.Names.Table(w.settings.Name, t.Name)
	}
	return t.state
}

// encode fills w.event. If the change cannot be published, the error is a cdc.TableError.
func (w *Writer) encode(c change, from provenance) error {
	if c.table.lacksExcluded {
		if err := w.guardExclusion(c.table); err != nil {
			return err
		}
	}
	if err := c.table.checkSize(c.rowBytes(), w.maxEvent); err != nil {
		return err
	}
	if t := c.table; t.Describe != nil && (t.description == nil || t.description != t.state.description) {
		if err := w.describeLayout(t, from.tx != ""); err != nil {
			return err
		}
	}
	w.event.encode(c, from, w.maxBody)
	if err := c.table.checkSize(len(w.event.body)+len(txEndField), w.maxEvent); err != nil {
		w.event = encodedEvent{}
		return err
	}
	return nil
}

func (w *Writer) publish(e *encodedEvent) error {
	if e.description != nil && e.description != e.table.published {
		if err := w.announce(e.table, e.description); err != nil {
			return err
		}
	}
	w.events.Add(1)
	w.sinceCheckpoint += len(e.body)
	if e.stub == nil {
		return w.out.add(e.subject, e.body)
	}
	if err := w.publishFragments(e.body, e.fragments); err != nil {
		return err
	}
	e.body = nil // too large to keep for the next event
	return w.out.add(e.subject, e.stub)
}

// publishFragments spreads a text that NATS cannot take whole over several messages. Being in the same
// stream as the message that follows and counts them, they share its order, durability and retention.
func (w *Writer) publishFragments(text []byte, count int) error {
	size := (len(text) + count - 1) / count
	for range count {
		fragment := text[:min(size, len(text))]
		if err := w.out.add(w.stream.Subject(stream.Fragment), fragment); err != nil {
			return err
		}
		text = text[len(fragment):]
	}
	return nil
}
