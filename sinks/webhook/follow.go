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
		f := &follower{sink: s, stream: bus.Stream(s.source.Name), sender: sender}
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
	defer f.saveCursor(ctx)
	f.sender.startOver()
	return consume.Follow(ctx, f.stream, consume.Follower{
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
			return len(requests) > 0 || err != nil
		},
	})
}

func (f *follower) apply(ctx context.Context, events []cdc.Event, _, to stream.Cursor) error {
	f.wanted = f.wanted[:0]
	for i := range events {
		if f.delivers(&events[i]) {
			f.wanted = append(f.wanted, events[i])
		}
	}
	defer clear(f.wanted)
	if err := f.sender.send(ctx, f.wanted); err != nil {
		return err
	}
	f.cursor = to
	return nil
}

// delivers reports whether an event is for the endpoint. Those that only followers see, such as the end of a snapshot, are not.
func (s *sink) delivers(event *cdc.Event) bool {
	switch event.Op {
	case cdc.Create, cdc.Update, cdc.Delete, cdc.Read, cdc.Truncate:
		return s.wants(event.Table)
	default:
		return false
	}
}

// saveCursor spares the endpoint the last second's events again after a clean stop. If it fails, they are merely repeated.
func (f *follower) saveCursor(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if f.sender.part.Leads() {
		_ = f.stream.Cursors().Save(ctx, f.settings.Name, f.cursor)
	}
}
