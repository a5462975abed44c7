package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// ErrCursorMoved is Apply's answer when the stored cursor is not the one that the batch follows.
var ErrCursorMoved = errors.New("another copy has moved the cursor")

// Follower is a consumer that needs a stream in order. It keeps its own cursor, together with its results.
type Follower struct {
	// Name names the durable consumer. It must be the name of the part that Lead runs.
	Name string
	From stream.Cursor
	// Describe asks for each event's Description, and for a cdc.Describe event whenever a table's description changes.
	// History.Descriptions gives those that are in force at From.
	Describe bool
	// Resyncs asks for resync truncates too. Other followers go by SnapshotBegin and SnapshotEnd.
	Resyncs bool
	// Apply handles the events between two cursors; there may be none. Its effects are complete when it
	// returns. It stores `to` with them if the stored cursor is `from`, and otherwise returns ErrCursorMoved.
	// It must not keep the slice.
	Apply func(ctx context.Context, events []cdc.Event, from, to stream.Cursor) error
	// Saved, if set, returns the cursor from which a restart would have to go on, where that is
	// earlier than the last one applied. It is called between batches, and once a second when idle.
	Saved func() stream.Cursor
	// Unfinished, if set, reports whether work that Apply has put off is still to be done.
	// AwaitFollower waits for that too, and calls it from another goroutine.
	Unfinished func() bool
	// Confirm, if set, is called by AwaitFollower, from another goroutine, once the sequence is applied.
	// It returns nil if the results are in place, and may wait for that until its context ends.
	Confirm func(ctx context.Context, seq uint64) error
	// SplitAtTransactions gives Apply the first events of a transaction that has not ended in a call of their own.
	// So a follower that commits only between transactions gets a cursor for all that came before.
	SplitAtTransactions bool
	// Between, if set, is called after each batch, and once a second when idle. behind says that the follower is in a backlog.
	Between func(ctx context.Context, behind bool)
}

// Follow applies the stream until ctx ends or the follower must load its cursor again. Call it inside Part.Lead.
// Each logged change is applied once, even if the stream loses its last messages and capture reads them again.
func Follow(ctx context.Context, s *stream.Stream, follower Follower) error {
	f := &following{Follower: follower, stream: s, task: newTask(s.Bus, follower.Name, s.Name()), cursor: follower.From}
	for {
		if err := f.run(ctx); !errors.Is(err, errStartAgain) {
			return err
		}
	}
}

// following is one call of Follow.
type following struct {
	Follower
	stream *stream.Stream
	task   task
	cursor stream.Cursor
	// next is the sequence that must come next. repeats is the last
	// sequence of the changes that capture has read twice, or 0: see seek.
	next, repeats uint64
	// applied is the sequence up to which all is done, for AwaitFollower.
	applied atomic.Uint64
	saved   stream.Cursor
	savedAt time.Time
	events  []cdc.Event // reused from batch to batch, until the follower is idle
	// descriptions are those in force before next, if the follower asks for them.
	descriptions stream.Descriptions
}

// entry is a message as the loop holds it.
type entry struct {
	seq    uint64
	stored int64
	// At most one of these three is set, and none for a fragment.
	event       cdc.Event
	checkpoint  *stream.Checkpoint
	description *cdc.Description
	// notices are the events that a follower gets for a checkpoint or a description.
	notices []cdc.Event
	err     error
}

// isBookkeeping reports whether the message is a checkpoint or a description.
func (e *entry) isBookkeeping() bool { return e.checkpoint != nil || e.description != nil }

// noticesOf returns the events that a checkpoint stands for.
func noticesOf(e entry) (events []cdc.Event) {
	stored := time.Unix(0, e.stored)
	if tx := e.checkpoint.EndsTx; tx != "" {
		events = append(events, cdc.Event{Op: cdc.TransactionEnd, Tx: tx, TxEnd: true, Seq: e.seq, Committed: stored})
	}
	for _, table := range e.checkpoint.Begin {
		events = append(events, cdc.Event{Op: cdc.SnapshotBegin, Table: table, Resync: slices.Contains(e.checkpoint.Resync, table), Seq: e.seq, Committed: stored})
	}
	for _, table := range e.checkpoint.End {
		events = append(events, cdc.Event{Op: cdc.SnapshotEnd, Table: table, Seq: e.seq, Committed: stored})
	}
	return events
}

func (f *following) run(ctx context.Context) (err error) {
	var answering sync.WaitGroup
	defer answering.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	reconnects := f.stream.Bus.Reconnects()
	if f.next, f.repeats, err = f.seek(ctx); err != nil {
		return err
	}
	if f.Describe {
		if f.descriptions, err = f.stream.History().Descriptions(ctx, f.next-1); err != nil {
			return err
		}
	}
	if err := f.save(ctx); err != nil {
		return err
	}
	consumer, err := f.subscribe(ctx)
	if err != nil {
		return err
	}
	f.applied.Store(f.next - 1)
	answering.Go(func() {
		_ = f.stream.Progress().AnswerAsFollower(ctx, f.Name, func(seq uint64) (uint64, error) {
			applied, err := f.await(ctx, seq)
			if f.stream.Bus.Reconnects() != reconnects {
				return 0, errStartAgain // the server may have lost messages, and reused their sequences
			}
			return applied, err
		})
	})

	l := &loop[entry]{
		bus: f.stream.Bus, task: f.task, reconnects: reconnects,
		maxItems: 5000, maxWeight: 8 * humanize.MiByte, prefetch: jetstream.PullMaxBytes(4 * humanize.MiByte),
		receive:     func(msg jetstream.Msg) (entry, int) { return f.receive(ctx, msg) },
		moreFollows: func(e *entry) bool { return e.event.Tx != "" && !e.event.TxEnd },
		handle:      f.handle, between: f.between, report: f.Between,
	}
	return l.run(ctx, consumer)
}

// subscribe makes the consumer anew at the cursor. The server need not
// remember or replicate anything for it, which makes delivery much cheaper.
func (f *following) subscribe(ctx context.Context) (jetstream.Consumer, error) {
	js, name := f.stream.Bus.JetStream, f.stream.Name()
	earlier, err := js.Consumer(ctx, name, f.Name)
	if errors.Is(err, jetstream.ErrNotPullConsumer) || err == nil && !stream.IsOurs(earlier.CachedInfo()) {
		return nil, fmt.Errorf("stream %s has a consumer named %q that tailrace did not make, and tailrace needs that name; give yours another", name, f.Name)
	}
	if err == nil {
		err = js.DeleteConsumer(ctx, name, f.Name)
	}
	if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil, err
	}
	return js.CreateConsumer(ctx, name, jetstream.ConsumerConfig{
		Durable: f.Name, Metadata: stream.Ours,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: f.next,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1,
	})
}

func (f *following) receive(ctx context.Context, msg jetstream.Msg) (entry, int) {
	meta, err := msg.Metadata()
	if err != nil {
		return entry{err: err}, 0
	}
	e := entry{seq: meta.Sequence.Stream, stored: meta.Timestamp.UnixNano()}
	switch {
	case f.stream.Bus.Names.IsEvent(msg.Subject()):
		e.event, e.err = f.stream.History().Assemble(ctx, e.seq, msg.Data())
	case f.stream.IsDescription(msg.Subject()):
		e.description, e.err = f.stream.History().AssembleDescription(ctx, e.seq, msg.Data())
	case !f.stream.IsFragment(msg.Subject()):
		e.checkpoint = new(stream.Checkpoint)
		*e.checkpoint, e.err = stream.ParseCheckpoint(msg.Data())
		e.notices = noticesOf(e)
	}
	return e, len(e.event.Raw)
}

// handle applies a batch up to the first missing sequence, if any, and then starts again.
func (f *following) handle(ctx context.Context, batch []entry) error {
	var stop error
	for i := range batch {
		if e := &batch[i]; e.seq != f.next {
			stop = errStartAgain
		} else if !cdc.IsPermanent(e.err) {
			stop = e.err
		}
		if stop != nil {
			batch = batch[:i]
			break
		}
		f.next++
	}
	if f.Describe {
		describe(batch, f.descriptions, f.repeats)
	}
	whole := len(batch)
	if f.SplitAtTransactions {
		whole = startOfOpenTransaction(batch)
	}
	for _, batch := range [...][]entry{batch[:whole], batch[whole:]} {
		if len(batch) == 0 {
			continue
		}
		try := func(entries []entry) error {
			if i := slices.IndexFunc(entries, func(e entry) bool { return e.err != nil }); i >= 0 {
				return entries[i].err
			}
			return f.apply(ctx, entries, true)
		}
		deadLetter := func(e entry, cause error) error { return f.deadLetter(ctx, e, cause) }
		if err := process(ctx, f.task, batch, try, deadLetter); err != nil {
			return err
		}
	}
	return stop
}

// startOfOpenTransaction returns the index of the first event of a transaction that does not end in the batch, or else the batch's length.
func startOfOpenTransaction(batch []entry) int {
	start := len(batch)
	for i := start - 1; i >= 0; i-- {
		switch event := &batch[i].event; {
		case event.Raw == nil:
		case event.Tx == "" || event.TxEnd || start < len(batch) && event.Tx != batch[start].event.Tx:
			return start
		default:
			start = i
		}
	}
	return start
}

// apply moves the cursor over entries, with or without their events.
func (f *following) apply(ctx context.Context, entries []entry, withEvents bool) error {
	events, to := collectEvents(f.events[:0], entries, f.cursor, f.repeats, f.Resyncs)
	f.events = events
	defer clear(events)
	if !withEvents {
		events = nil
	}
	if to != f.cursor {
		if err := f.Apply(ctx, events, f.cursor, to); err != nil {
			return err
		}
	}
	f.cursor = to
	f.applied.Store(entries[len(entries)-1].seq)
	f.task.count(len(events))
	return nil
}

// collectEvents appends the events that a follower is to see, and returns its cursor after them.
func collectEvents(events []cdc.Event, entries []entry, cursor stream.Cursor, repeats uint64, resyncs bool) ([]cdc.Event, stream.Cursor) {
	for i := range entries {
		e := &entries[i]
		switch logged := cdc.FromLog(e.event.Position); {
		case e.isBookkeeping():
			events = append(events, e.notices...)
		case e.event.Raw == nil && e.err == nil:
			continue // a fragment: the cursor stays before it, so that retention keeps it until its event is read
		case e.err != nil, e.event.Resync && !resyncs, logged && e.seq <= repeats:
		default:
			events = append(events, e.event)
			if logged {
				cursor.Position = e.event.Position
			}
		}
		cursor.Seq, cursor.Stored, cursor.Repeats = e.seq, e.stored, 0
		if e.seq < repeats {
			cursor.Repeats = repeats
		}
	}
	return events, cursor
}

func (f *following) deadLetter(ctx context.Context, e entry, cause error) error {
	if e.isBookkeeping() { // it must not be skipped, so its error is retried even though it is permanent
		err := catchPanic(ctx, func() error { return f.apply(ctx, []entry{e}, true) })
		if cdc.IsPermanent(err) {
			return errors.New(err.Error())
		}
		return err
	}
	if err := DeadLettersOf(f.stream.Bus).Add(ctx, EventLetter(f.Name, f.stream.Source, e.event, cause)); err != nil {
		return err
	}
	return f.apply(ctx, []entry{e}, false)
}

// between saves the cursor now and then. When idle it makes sure that there really is nothing to
// read: messages may have gone to another copy's pull, or the consumer may be gone.
func (f *following) between(ctx context.Context, idle bool) error {
	if time.Since(f.savedAt) >= idleEvery {
		if err := f.save(ctx); err != nil {
			return err
		}
	}
	if !idle {
		return nil
	}
	f.events = nil
	v, err := f.stream.View(ctx)
	if err != nil {
		return err
	}
	if v.LastSeq+1 != f.next || v.LastSeq == f.cursor.Seq && v.LastSeq > 0 && v.LastTime.UnixNano() != f.cursor.Stored {
		return errStartAgain
	}
	return nil
}

func (f *following) save(ctx context.Context) error {
	cursor := f.cursor
	if f.Saved != nil {
		cursor = f.Saved()
	}
	if cursor == f.saved && !f.savedAt.IsZero() {
		return nil
	}
	if err := f.stream.Cursors().Save(ctx, f.Name, cursor); err != nil {
		return err
	}
	f.saved, f.savedAt = cursor, time.Now()
	return nil
}

// await waits for a sequence to be applied, for at most stream.AnswerTime.
func (f *following) await(ctx context.Context, seq uint64) (uint64, error) {
	var err error
	behind := func() bool { return f.applied.Load() < seq || f.Unfinished != nil && f.Unfinished() }
	for started := time.Now(); err == nil && behind(); err = clock.Sleep(ctx, 2*time.Millisecond) {
		if time.Since(started) > stream.AnswerTime {
			return 0, context.DeadlineExceeded // the asker may be gone
		}
	}
	if err == nil && seq > 0 && f.Confirm != nil { // Progress.Applied asks for 0, and needs an answer at once
		ctx, cancel := context.WithTimeout(ctx, stream.AnswerTime)
		defer cancel()
		err = f.Confirm(ctx, seq)
	}
	return f.applied.Load(), err
}
