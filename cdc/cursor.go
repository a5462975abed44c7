package cdc

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
)

// Cursor is a follower's place in a stream. The zero Cursor is the beginning.
//
// A sequence alone would not do: a stream that loses its tail gives the
// same sequences to other messages, and holds some changes a second time.
type Cursor struct {
	// Seq and Stored (in nanoseconds since 1970) identify the last message handled.
	Seq    uint64 `json:"seq"`
	Stored int64  `json:"stored"`
	// Position is that of the last logged change handled.
	Position string `json:"position,omitempty"`
	// Repeats is the sequence up to which logged changes have been handled before.
	Repeats uint64 `json:"repeats,omitempty"`
}

// ErrCursorMoved is Apply's answer when the stored cursor is not the one that the batch follows.
var ErrCursorMoved = errors.New("another copy has moved the cursor")

// place is the copy of a follower's cursor in NATS. No history after it is discarded.
type place struct {
	Follower string `json:"follower"`
	Cursor   Cursor `json:"cursor"`
}

func (s *Stream) placeKey(follower string) string { return "cursor." + s.source + "." + follower }

// LoadCursor returns the cursor that Follow last saved for a follower, at most a second
// or so behind its work. It serves followers that have no database of their own.
func (s *Stream) LoadCursor(ctx context.Context, follower string) (Cursor, error) {
	saved, _, err := load[place](ctx, s.bus.state, s.placeKey(follower))
	return saved.Cursor, err
}

// Forget stops keeping history for a follower that is no longer run.
func (s *Stream) Forget(ctx context.Context, follower string) error {
	return s.bus.state.Delete(ctx, s.placeKey(follower))
}

// End returns the cursor after the stream's last message, which every later commit will follow.
// It is zero until capture has taken its place in the source's log.
func (s *Stream) End(ctx context.Context) (Cursor, error) {
	v, err := s.bus.open(ctx, s.Name())
	if err != nil {
		return Cursor{}, err
	}
	marked, err := v.last(ctx, s.subject(anyMarkKind), upTo(v.LastSeq))
	if marked == nil {
		return Cursor{}, err
	}
	if state, err := parseMark(marked.Data); state.Checkpoint == "" || err != nil {
		return Cursor{}, err
	}
	last, err := v.last(ctx, ">", upTo(v.LastSeq))
	if last == nil {
		return Cursor{}, err
	}
	return Cursor{Seq: last.Sequence, Stored: last.Time.UnixNano()}, nil
}

// holds reports whether the stream has the very message that the cursor names.
func (v view) holds(ctx context.Context, c Cursor) (bool, error) {
	msg, err := v.at(ctx, c.Seq)
	return c.Seq == 0 || msg != nil && msg.Time.UnixNano() == c.Stored, err
}

// seek returns the sequence at which a follower goes on, and up to which it will meet repeats.
func (s *Stream) seek(ctx context.Context, c Cursor) (start, repeats uint64, err error) {
	v, err := s.bus.open(ctx, s.Name())
	if err != nil {
		return 0, 0, err
	}
	straight, err := s.goesStraightOn(ctx, v, c)
	if err != nil || straight && c.Repeats == 0 {
		return c.Seq + 1, 0, err
	}

	// The stream lost its tail, has a hole or has expired. Capture mends what it can before it answers.
	if c.Seq == 0 {
		if start, _, err := s.findBridge(ctx, c); start != 0 || err != nil {
			return start, 0, err
		}
		zerolog.Ctx(ctx).Info().Msg("the stream's beginning has expired, so this new consumer starts from a snapshot")
		if err := s.RequestSnapshot(ctx); err != nil {
			return 0, 0, err
		}
	}
	end, err := s.Sync(ctx)
	if err != nil {
		return 0, 0, err
	}
	start, whole := c.Seq+1, false
	if !straight { // otherwise it is among repeats, which another lost tail may have shifted
		start, whole, err = s.findBridge(ctx, c)
	}
	switch {
	case err != nil:
		return 0, 0, err
	case start == 0:
		return 0, 0, &GapError{Source: s.source, Cause: "stream " + s.Name() + " lacks messages that this consumer has not read"}
	case whole || c.Position == "":
		return start, 0, nil
	}
	err = s.Scan(ctx, Range{From: start, To: end}, func(event Event) error {
		if event.Position == c.Position {
			repeats = event.Seq
			return ErrStopScan
		}
		return nil
	})
	return start, repeats, err
}

func (s *Stream) goesStraightOn(ctx context.Context, v view, c Cursor) (bool, error) {
	if held, err := v.holds(ctx, c); !held || err != nil {
		return false, err
	}
	for seq := c.Seq + 1; seq <= v.LastSeq; seq++ {
		if next, err := v.at(ctx, seq); next == nil || !s.isPart(next.Subject) {
			return next != nil, err
		}
	}
	return true, nil
}

// findBridge returns the first start mark, later than the cursor, from which nothing is missing:
// it either builds on a message that the follower has read, or begins a snapshot of every table.
func (s *Stream) findBridge(ctx context.Context, c Cursor) (seq uint64, whole bool, err error) {
	v, err := s.bus.open(ctx, s.Name())
	if err != nil {
		return 0, false, err
	}
	read := func(msg *jetstream.RawStreamMsg) bool { return msg != nil && !msg.Time.After(time.Unix(0, c.Stored)) }
	for {
		msg, err := v.next(ctx, s.subject(startKind), seq+1)
		if msg == nil {
			return 0, false, err
		}
		if seq = msg.Sequence; read(msg) {
			continue
		}
		start, err := parseMark(msg.Data)
		if err != nil {
			return 0, false, err
		}
		// A mark without a checkpoint takes a new place in the log, whatever it follows.
		if base, err := v.at(ctx, start.Follows); read(base) && start.Checkpoint != "" || start.Whole || err != nil {
			return seq, !read(base), err
		}
	}
}
