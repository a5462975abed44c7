package webhook

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
)

// follower is a sink while it holds its lease.
type follower struct {
	*sink
	stream *stream.Stream
	sender *sender
	cursor stream.Cursor
	// delivered is the cursor's sequence, for other goroutines.
	delivered atomic.Uint64
	screen    screen
	// changingMemo guards memo.
	changingMemo sync.Mutex
	memo         memo
	// These are set if the sink minds cascades.
	descriptions stream.Descriptions
	cascades     cascades
	stale        *staleTables
	// wanted is reused from batch to batch.
	wanted []cdc.Event
	// looked is when the follower last looked for resend requests.
	looked time.Time
	// listed is the revision at which no request was waiting, plus one. Zero has them listed again.
	listed    atomic.Uint64
	resending atomic.Bool
}

func (s *sink) run(ctx context.Context, bus *stream.Bus) error {
	part := bus.Parts.Part(s.settings.Name)
	// The sender outlives an attempt, so that Retry-After and the learnt size still hold.
	sender := &sender{endpoint: s.endpoint, part: part, size: newSize(s.settings.MaxEvents, s.settings.Timeout)}
	return part.Lead(ctx, func(ctx context.Context) error {
		f := &follower{sink: s, stream: bus.Stream(s.source.Name), sender: sender, screen: newScreen(s.settings, s.source)}
		return f.follow(ctx)
	})
}

func (f *follower) follow(ctx context.Context) (err error) {
	name := f.settings.Name
	if f.cursor, err = f.stream.Cursors().Load(ctx, name); err != nil {
		return err
	}
	if err := f.requestAddedTables(ctx); err != nil {
		return err
	}
	following := consume.Follower{
		Name: name, From: f.cursor, Resyncs: true, Apply: f.apply,
		Between: func(ctx context.Context, _ bool) {
			f.sender.startOver()
			f.resendIfAsked(ctx)
		},
		Unfinished: func() bool {
			if f.resending.Load() {
				return true
			}
			requests, err := f.stream.Resends(name).List(ctx)
			if len(requests) > 0 {
				f.listed.Store(0) // whoever added one may have died before raising the revision
			}
			return len(requests) > 0 || err != nil
		},
	}
	var resyncing sync.WaitGroup
	defer resyncing.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if f.mindsCascades() {
		if err := f.loadCascades(ctx); err != nil {
			return err
		}
		following.Describe, following.Confirm = true, f.stale.awaitResyncs
		resyncing.Go(func() { f.keepResyncing(ctx) })
	}
	defer f.saveCursor(ctx)
	f.sender.startOver()
	return consume.Follow(ctx, f.stream, following)
}

func (f *follower) apply(ctx context.Context, events []cdc.Event, _, to stream.Cursor) error {
	if f.stale != nil {
		if err := f.noteCascades(ctx, events); err != nil {
			return err
		}
	}
	f.wanted = f.wanted[:0]
	defer func() { clear(f.wanted) }()
	for _, event := range events {
		deliver, withheld := f.screen.pass(&event)
		if withheld {
			if err := f.noteWithheld(ctx, event.Table); err != nil {
				return err
			}
		}
		if deliver {
			f.wanted = append(f.wanted, event)
		}
	}
	if err := f.sender.send(ctx, f.wanted); err != nil {
		return err
	}
	f.cursor = to
	f.delivered.Store(to.Seq)
	return nil
}

// saveCursor spares the endpoint the last second's events again after a clean stop. If it fails, they are merely repeated.
func (f *follower) saveCursor(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if f.sender.part.Leads() {
		_ = f.stream.Cursors().Save(ctx, f.settings.Name, f.cursor)
	}
}
