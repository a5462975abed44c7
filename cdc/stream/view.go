package stream

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrNoStream is returned for a stream that `run` has not created yet.
var ErrNoStream = errors.New("does not exist yet; `tailrace run` creates it")

// View is a JetStream stream as it stood when it was opened, with ways to search it.
type View struct {
	jetstream.Stream
	jetstream.StreamState
}

// View opens a JetStream stream by its name.
func (b *Bus) View(ctx context.Context, name string) (View, error) {
	stream, err := b.JetStream.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return View{}, fmt.Errorf("stream %s %w", name, ErrNoStream)
	}
	if err != nil {
		return View{}, fmt.Errorf("open stream %s: %w", name, err)
	}
	return View{stream, stream.CachedInfo().State}, nil
}

// Next returns the first message on subject at or after seq, or nil.
func (v View) Next(ctx context.Context, subject string, seq uint64) (*jetstream.RawStreamMsg, error) {
	msg, err := orNil(v.GetMsg(ctx, max(seq, 1), jetstream.WithGetMsgSubject(subject)))
	if msg == nil && err == nil && subject == ">" && seq <= v.LastSeq {
		err = v.confirmGone(ctx, v.LastSeq)
	}
	return msg, err
}

// At returns the message at seq, or nil.
func (v View) At(ctx context.Context, seq uint64) (*jetstream.RawStreamMsg, error) {
	if seq == 0 {
		return nil, nil
	}
	msg, err := orNil(v.GetMsg(ctx, seq))
	if msg == nil && err == nil {
		err = v.confirmGone(ctx, seq)
	}
	return msg, err
}

// confirmGone fails if NATS has not found a message that the stream must have, and may find it when asked again. After a network
// partition a former leader may still answer for a few seconds, and it lacks the latest messages. A node that cannot read its disk finds none.
//
// A message that is damaged on disk counts as gone. NATS goes on counting it, but will neither deliver nor delete it.
func (v View) confirmGone(ctx context.Context, seq uint64) error {
	mayLack := func(state jetstream.StreamState) bool {
		return state.Msgs == 0 || seq < state.FirstSeq || state.NumDeleted > 0
	}
	if seq > v.LastSeq || mayLack(v.StreamState) {
		return nil
	}
	now, err := v.Info(ctx)
	if err != nil || mayLack(now.State) {
		return err
	}
	if damaged, err := v.isDamaged(ctx, seq, now); damaged || err != nil {
		return err
	}
	repair := "check the disk of the NATS server"
	if now.Config.Replicas > 1 {
		repair = "let another replica lead, with `nats stream cluster step-down " + now.Config.Name + "`"
	}
	return fmt.Errorf("NATS did not find message %d of stream %s, although it had just counted it; if this lasts, %s", seq, now.Config.Name, repair)
}

// isDamaged reports whether a message that was not found is unreadable on a server that is up to date and can read others.
func (v View) isDamaged(ctx context.Context, seq uint64, now *jetstream.StreamInfo) (bool, error) {
	from := func(seq uint64) (*jetstream.RawStreamMsg, error) {
		return orNil(v.GetMsg(ctx, seq, jetstream.WithGetMsgSubject(">")))
	}
	if next, err := from(seq); next != nil || err != nil {
		return next != nil && next.Sequence > seq, err // a former leader would lack the later one too
	}
	if now.Config.Replicas > 1 {
		return false, nil
	}
	first, err := from(now.State.FirstSeq)
	return first != nil || now.State.Msgs == 1, err
}

func orNil(msg *jetstream.RawStreamMsg, err error) (*jetstream.RawStreamMsg, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return msg, err
}

// Last returns the last message on subject that meets a condition, such as "stored before noon", or nil.
// It searches by halving, so the condition must be true for all messages up to some point and false for all after it.
func (v View) Last(ctx context.Context, subject string, condition func(*jetstream.RawStreamMsg) bool) (*jetstream.RawStreamMsg, error) {
	var found *jetstream.RawStreamMsg
	for low, high := max(v.FirstSeq, 1), v.LastSeq; low <= high; {
		middle := low + (high-low+1)/2
		msg, err := v.Next(ctx, subject, middle)
		switch {
		case err != nil:
			return nil, err
		case msg != nil && msg.Sequence <= high && condition(msg):
			found, low = msg, msg.Sequence+1
		default:
			high = middle - 1
		}
	}
	return found, nil
}

// UpTo makes Last find the last message at or before a sequence.
func UpTo(seq uint64) func(*jetstream.RawStreamMsg) bool {
	return func(msg *jetstream.RawStreamMsg) bool { return msg.Sequence <= seq }
}

// Holds reports whether the stream still has the cursor's message, and not another that got its sequence after a power cut.
func (v View) Holds(ctx context.Context, c Cursor) (bool, error) {
	msg, err := v.At(ctx, c.Seq)
	return c.Seq == 0 || msg != nil && msg.Time.UnixNano() == c.Stored, err
}

// Resolve returns the sequence of the last message that a follower with this cursor has handled. Normally that is the
// cursor's own. If the stream has lost that message, it is the last one that was stored no later than the lost one.
func (v View) Resolve(ctx context.Context, c Cursor) (uint64, error) {
	if holds, err := v.Holds(ctx, c); holds || err != nil {
		return c.Seq, err
	}
	msg, err := v.Last(ctx, ">", func(msg *jetstream.RawStreamMsg) bool { return msg.Time.UnixNano() <= c.Stored })
	if msg == nil {
		return 0, err
	}
	return msg.Sequence, nil
}

// Newest returns the stream's last message on subject, even if it was stored after the view was opened, or nil.
func (v View) Newest(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	return orNil(v.GetLastMsgForSubject(ctx, subject))
}
