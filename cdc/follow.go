package cdc

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

// Follower is a processor that needs a stream in order. It keeps its own cursor, together with its results.
type Follower struct {
	// Name names the durable consumer. It must be the part that Lead was given.
	Name string
	From Cursor
	// Apply handles the events between two cursors; there may be none. Its effects are complete when it
	// returns. It stores `to` with them if the stored cursor is `from`, and otherwise returns ErrCursorMoved.
	// It must not keep the slice.
	Apply func(ctx context.Context, events []Event, from, to Cursor) error
	// Saved, if set, returns the cursor from which a restart would have to go on, where that is
	// earlier than the last one applied. It is called between batches, and once a second when idle.
	Saved func() Cursor
	// Unfinished, if set, reports whether work that Apply has put off is still to be done.
	// AwaitFollower waits for that too, and calls it from another goroutine.
	Unfinished func() bool
}

// Follow applies the stream until ctx ends or the follower must load its cursor again. Call it inside Lead.
// Each logged change is applied once, even if the stream loses its tail and capture fills it anew.
func (s *Stream) Follow(ctx context.Context, follower Follower) error {
	f := &following{Follower: follower, stream: s, cursor: follower.From}
	for {
		if err := f.run(ctx); !errors.Is(err, errStartAgain) {
			return err
		}
	}
}

type following struct {
	Follower
	stream *Stream
	cursor Cursor
	// next is the sequence that must come next, and repeats what seek found.
	next, repeats uint64
	// applied is the sequence up to which all is done, for AwaitFollower.
	applied atomic.Uint64
	saved   Cursor
	savedAt time.Time
	events  []Event // reused from batch to batch
}

// entry is a message as the loop holds it.
type entry struct {
	seq    uint64
	stored int64
	event  Event // zero for bookkeeping
	mark   *mark
	err    error
}

func (f *following) run(ctx context.Context) (err error) {
	var answering sync.WaitGroup
	defer answering.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	reconnects := f.stream.bus.reconnects()
	if f.next, f.repeats, err = f.stream.seek(ctx, f.cursor); err != nil {
		return err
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
		_ = f.stream.bus.answer(ctx, f.stream.awaitSubject(f.Name), func(seq string) (uint64, error) {
			applied, err := f.await(ctx, seq)
			if f.stream.bus.reconnects() != reconnects {
				return 0, errStartAgain // its sequences may be another stream's
			}
			return applied, err
		})
	})

	l := &loop[entry]{
		bus: f.stream.bus, name: f.Name, reconnects: reconnects,
		maxItems: 5000, maxWeight: 8 * humanize.MiByte, prefetch: jetstream.PullMaxBytes(4 * humanize.MiByte),
		receive: func(msg jetstream.Msg) (entry, int) { return f.receive(ctx, msg) },
		handle:  f.handle, pause: f.pause,
	}
	return l.run(ctx, consumer)
}

// subscribe makes the consumer anew at the cursor. The server need not
// remember or replicate anything for it, which makes delivery much cheaper.
func (f *following) subscribe(ctx context.Context) (jetstream.Consumer, error) {
	js, stream := f.stream.bus.js, f.stream.Name()
	if err := js.DeleteConsumer(ctx, stream, f.Name); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil, err
	}
	return js.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{
		Durable: f.Name, Metadata: ours,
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
	case isEvent(msg.Subject()):
		e.event, e.err = f.stream.assemble(ctx, e.seq, msg.Data())
	case !f.stream.isPart(msg.Subject()):
		e.mark = new(mark)
		*e.mark, e.err = parseMark(msg.Data())
	}
	return e, len(e.event.Raw)
}

// handle applies as much of a batch as follows on without a jump.
func (f *following) handle(ctx context.Context, batch []entry) error {
	var stop error
	for i, e := range batch {
		if e.seq != f.next {
			stop = errStartAgain
		} else if !IsPermanent(e.err) {
			stop = e.err
		}
		if stop != nil {
			batch = batch[:i]
			break
		}
		f.next++
	}
	if len(batch) > 0 {
		try := func(entries []entry) error {
			if i := slices.IndexFunc(entries, func(e entry) bool { return e.err != nil }); i >= 0 {
				return entries[i].err
			}
			return f.apply(ctx, entries, true)
		}
		bury := func(e entry, cause error) error { return f.bury(ctx, e, cause) }
		if err := settle(ctx, f.stream.bus, f.Name, batch, try, bury); err != nil {
			return err
		}
	}
	return stop
}

// apply moves the cursor over entries, with or without their events.
func (f *following) apply(ctx context.Context, entries []entry, withEvents bool) error {
	events, to := digest(f.events[:0], entries, f.cursor, f.repeats)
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
	handled.WithLabelValues(f.Name).Add(float64(len(events)))
	return nil
}

// digest appends the events that a follower is to see, and returns its cursor after them.
func digest(events []Event, entries []entry, cursor Cursor, repeats uint64) ([]Event, Cursor) {
	for i := range entries {
		e := &entries[i]
		switch logged := fromLog(e.event.Position); {
		case e.mark != nil:
			for _, table := range e.mark.Begin {
				events = append(events, Event{Op: SnapshotBegin, Table: table, Seq: e.seq, Committed: time.Unix(0, e.stored)})
			}
			for _, table := range e.mark.End {
				events = append(events, Event{Op: SnapshotEnd, Table: table, Seq: e.seq, Committed: time.Unix(0, e.stored)})
			}
		case e.event.Raw == nil && e.err == nil:
			continue // a part: the cursor stays before it, so that it is kept until its stub is read
		case e.err != nil, e.event.Resync, logged && e.seq <= repeats:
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

func (f *following) bury(ctx context.Context, e entry, cause error) error {
	if e.mark != nil { // bookkeeping cannot be set aside, so it is tried until the cause is mended
		err := guard(ctx, func() error { return f.apply(ctx, []entry{e}, true) })
		if IsPermanent(err) {
			return errors.New(err.Error())
		}
		return err
	}
	if err := f.stream.bus.bury(ctx, eventLetter(f.Name, f.stream.source, e.event, cause)); err != nil {
		return err
	}
	return f.apply(ctx, []entry{e}, false)
}

// pause saves the cursor now and then. When idle it makes sure that there really is nothing to
// read: messages may have gone to another copy's pull, or the consumer may be gone.
func (f *following) pause(ctx context.Context, idle bool) error {
	if time.Since(f.savedAt) >= idleEvery {
		if err := f.save(ctx); err != nil {
			return err
		}
	}
	if !idle {
		return nil
	}
	v, err := f.stream.bus.open(ctx, f.stream.Name())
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
	if err := store(ctx, f.stream.bus.state, f.stream.placeKey(f.Name), place{f.Name, cursor}); err != nil {
		return err
	}
	f.saved, f.savedAt = cursor, time.Now()
	return nil
}

func (f *following) await(ctx context.Context, question string) (uint64, error) {
	seq, err := strconv.ParseUint(question, 10, 64)
	behind := func() bool { return f.applied.Load() < seq || f.Unfinished != nil && f.Unfinished() }
	for started := time.Now(); err == nil && behind(); err = clock.Sleep(ctx, 2*time.Millisecond) {
		if time.Since(started) > askAgain {
			return 0, context.DeadlineExceeded // the asker may be gone
		}
	}
	return f.applied.Load(), err
}
