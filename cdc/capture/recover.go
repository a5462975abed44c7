package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// end is what a new reader learns from its stream.
type end struct {
	stream.View
	state mark
	// sound is the last message to build on. It is below LastSeq only if the store was damaged.
	sound uint64
	// predecessor is the sequence after which the last reader started.
	predecessor uint64
}

// readEnd works out where capture stopped. Its error is a Gap if the stream no longer says.
func readEnd(ctx context.Context, s *stream.Stream) (end, error) {
	v, err := s.View(ctx)
	e := end{View: v, sound: v.LastSeq}
	if err != nil || v.LastSeq == 0 {
		return e, err
	}
	if err := readState(ctx, s, &e); err != nil {
		return e, err
	}
	e.predecessor = e.state.Settled
	if v.NumDeleted > 0 {
		if err := findHole(ctx, s, &e); err != nil {
			return e, err
		}
	}
	// No follower's cursor rests on a piece of a large event, so a mended stream must not build on one.
	for ; e.sound < e.LastSeq; e.sound-- {
		if msg, err := e.At(ctx, e.sound); msg == nil || !s.IsFragment(msg.Subject) {
			return e, err
		}
	}
	return e, nil
}

// findHole moves the end back to before the first message that is missing without explanation.
func findHole(ctx context.Context, s *stream.Stream, e *end) error {
	info, err := e.Info(ctx, jetstream.WithDeletedDetails(true))
	if err != nil {
		return err
	}
	holes := slices.DeleteFunc(info.State.Deleted, func(seq uint64) bool { return seq <= e.state.Settled })
	if len(holes) == 0 {
		return nil
	}
	e.sound = slices.Min(holes) - 1
	return readState(ctx, s, e)
}

// readState sets e.state from the messages up to e.sound, and lowers e.sound to one that exists.
func readState(ctx context.Context, s *stream.Stream, e *end) error {
	marked, err := e.Last(ctx, s.Subject(stream.AnyCheckpoint), stream.UpTo(e.sound))
	if err != nil {
		return err
	}
	if marked == nil {
		return cdc.Gap("stream %s has lost its checkpoint; it was purged or damaged", s.Name())
	}
	if e.state, err = parseMark(marked.Data); err != nil {
		return err
	}
	e.state.Notice = stream.Notice{}

	last, err := e.Last(ctx, ">", stream.UpTo(e.sound))
	if err != nil || last == nil {
		return err
	}
	e.sound = last.Sequence
	for seq := e.sound; seq > marked.Sequence; seq-- {
		msg, err := e.At(ctx, seq)
		if err != nil {
			return err
		}
		if msg == nil || !s.Bus.Names.IsEvent(msg.Subject) {
			continue // the parts of an event that never got its stub
		}
		event, _ := cdc.ParseEvent(seq, msg.Data)
		at, err := cdc.ParsePosition(event.Position)
		if err != nil {
			continue // somebody else has published here
		}
		if cdc.FromLog(event.Position) { // a snapshot's events always follow a mark, and add nothing to it
			e.state.Last = at
		}
		break
	}
	return nil
}

// cut removes what follows a hole, so that it can be read from the source again, in order.
func (e end) cut(ctx context.Context) error {
	for seq := e.sound + 1; seq <= e.LastSeq; {
		msg, err := e.Next(ctx, ">", seq)
		if err != nil || msg == nil || msg.Sequence > e.LastSeq {
			return err
		}
		if err := e.DeleteMsg(ctx, msg.Sequence); err != nil {
			return fmt.Errorf("remove message %d, which follows a hole: %w", msg.Sequence, err)
		}
		seq = msg.Sequence + 1
	}
	return nil
}
