package webhook

import (
	"context"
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
	memo   memo
	screen screen
	// cascades holds, by child table, the unlogged cascades from a parent that the endpoint is not sent.
	cascades map[cdc.TableName][]cdc.Cascade
	// wanted is reused from batch to batch.
	wanted []cdc.Event
	// looked is when the follower last looked for resend requests.
	looked    time.Time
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
	if err := f.loadCascades(ctx); err != nil {
		return err
	}
	defer f.saveCursor(ctx)
	f.sender.startOver()
	return consume.Follow(ctx, f.stream, consume.Follower{
		Name: name, From: f.cursor, Resyncs: true, Describe: true, Apply: f.apply,
		Between: func(ctx context.Context, _ bool) {
			f.sender.startOver()
			f.resendIfAsked(ctx)
		},
		Unfinished: func() bool {
			if f.resending.Load() {
				return true
			}
			requests, err := f.stream.Resends(name).List(ctx)
			return len(requests) > 0 || err != nil
		},
	})
}

func (f *follower) apply(ctx context.Context, events []cdc.Event, _, to stream.Cursor) error {
	f.wanted = f.wanted[:0]
	defer func() { clear(f.wanted) }()
	for _, event := range events {
		if event.Op == cdc.Describe {
			f.noteCascades(ctx, event.Description)
		}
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
