package consume

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// seek returns the sequence at which the follower goes on after its cursor. If capture has read some
// changes a second time that the follower has already applied, repeats is the sequence of the last of them.
func (f *following) seek(ctx context.Context) (start, repeats uint64, err error) {
	s, c := f.stream, f.cursor
	unbroken, err := continues(ctx, s, c)
	if err != nil || unbroken && c.Repeats == 0 {
		return c.Seq + 1, 0, err
	}

	// Messages are missing: the stream lost its last ones, has a hole or has expired.
	// Wait for capture, which reads again whatever it can before it answers AwaitCapture.
	if c.Seq == 0 {
		if start, _, err := findRestart(ctx, s, c); start != 0 || err != nil {
			return start, 0, err
		}
		zerolog.Ctx(ctx).Info().Msg("the stream's beginning has expired, so this new consumer starts from a snapshot")
		if err := s.Requests().Snapshot(ctx); err != nil {
			return 0, 0, err
		}
	}
	end, err := s.Progress().AwaitCapture(ctx)
	if err != nil {
		return 0, 0, err
	}
	if !unbroken && c.Seq > 0 { // look again, as a former leader of the stream may have answered the first time
		if unbroken, err = continues(ctx, s, c); err != nil {
			return 0, 0, err
		}
	}
	start, whole := c.Seq+1, false
	if !unbroken { // otherwise the cursor is among repeats, whose end a second loss may have moved
		start, whole, err = findRestart(ctx, s, c)
	}
	switch {
	case err != nil:
		return 0, 0, err
	case start == 0:
		return 0, 0, &cdc.GapError{Source: s.Source, Cause: "stream " + s.Name() + " lacks messages that this consumer has not read"}
	case whole && f.Resyncs && c.Seq > 0:
		return start, 0, requireResync(ctx, s, start)
	case whole || c.Position == "":
		return start, 0, nil
	}
	err = s.History().Scan(ctx, stream.Range{From: start, To: end.Seq}, func(event cdc.Event) error {
		if event.Position == c.Position {
			repeats = event.Seq
			return stream.ErrStopScan
		}
		return nil
	})
	return start, repeats, err
}

// requireResync asks for a resync, unless the snapshot that begins at a start checkpoint is one.
// A follower that goes by resync truncates cannot otherwise make up for the deletes that it has missed.
func requireResync(ctx context.Context, s *stream.Stream, start uint64) error {
	v, err := s.View(ctx)
	if err != nil {
		return err
	}
	msg, err := v.At(ctx, start)
	if msg == nil {
		return cmp.Or(err, errStartAgain)
	}
	checkpoint, err := stream.ParseCheckpoint(msg.Data)
	if err != nil || len(checkpoint.Resync) == len(checkpoint.Begin) {
		return err
	}
	zerolog.Ctx(ctx).Warn().Msg("the stream lacks messages that this consumer has not read, so it asks for a resync")
	return s.Requests().Resync(ctx)
}

// continues reports whether the stream still has the cursor's message and the one after it.
func continues(ctx context.Context, s *stream.Stream, c stream.Cursor) (bool, error) {
	v, err := s.View(ctx)
	if err != nil {
		return false, err
	}
	if held, err := v.Holds(ctx, c); !held || err != nil {
		return false, err
	}
	for seq := c.Seq + 1; seq <= v.LastSeq; seq++ {
		if next, err := v.At(ctx, seq); next == nil || !s.IsFragment(next.Subject) {
			return next != nil, err
		}
	}
	return true, nil
}

// findRestart returns the first start checkpoint after the cursor from which the follower misses nothing. Either capture
// resumed there from a message that the follower has read, or a snapshot of every table begins there (whole).
func findRestart(ctx context.Context, s *stream.Stream, c stream.Cursor) (seq uint64, whole bool, err error) {
	v, err := s.View(ctx)
	if err != nil {
		return 0, false, err
	}
	read := func(msg *jetstream.RawStreamMsg) bool { return msg != nil && !msg.Time.After(time.Unix(0, c.Stored)) }
	for {
		msg, err := v.Next(ctx, s.Subject(stream.StartCheckpoint), seq+1)
		if msg == nil {
			return 0, false, err
		}
		if seq = msg.Sequence; read(msg) {
			continue
		}
		start, err := stream.ParseCheckpoint(msg.Data)
		if err != nil {
			return 0, false, err
		}
		// Without a log position, capture started at the present, so changes since that message may be missing.
		if base, err := v.At(ctx, start.Follows); read(base) && start.LogPosition != "" || start.Whole || err != nil {
			return seq, !read(base), err
		}
	}
}
