package cdc

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
)

// The kinds of bookkeeping message, which end their subjects.
const (
	startKind      = "mark.start"      // a reader's first mark, or one that begins a requested snapshot
	checkpointKind = "mark.checkpoint" // any other mark
	anyMarkKind    = "mark.*"
	partKind       = "part" // a piece of an event that is too large for one message
)

// Stream is one source's changes, in commit order, with marks between them.
type Stream struct {
	bus    *Bus
	source string
}

// Stream returns a source's stream, which need not exist yet.
func (b *Bus) Stream(source string) *Stream { return &Stream{bus: b, source: source} }

// Name is the stream's name in JetStream.
func (s *Stream) Name() string { return StreamName(s.source) }

// StreamName is the name in JetStream of a source's stream.
func StreamName(source string) string { return "CDC_" + source }

func (s *Stream) subject(kind string) string { return "tailrace.log." + s.source + "." + kind }

func isEvent(subject string) bool { return strings.HasPrefix(subject, "cdc.") }

func (s *Stream) isPart(subject string) bool {
	return !isEvent(subject) && subject == s.subject(partKind)
}

// markSpacing is the most bytes between two marks. History is discarded from mark to mark.
func (s *Stream) markSpacing() int { return int(min(s.bus.settings.MaxBytes/16, 16*humanize.MiByte)) }

// Provision creates the stream or brings it in line with the config. History is
// kept for the named followers from now on, even if they have never run.
func (s *Stream) Provision(ctx context.Context, followers ...string) error {
	_, err := s.bus.js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name:              s.Name(),
		Description:       "tailrace: row changes of " + s.source,
		Subjects:          []string{"cdc." + s.source + ".>", s.subject(">")},
		Replicas:          s.bus.settings.Replicas,
		AllowBatchPublish: true,
		// No MaxAge, which would delete unread messages: see retention.go.
		MaxBytes: int64(s.bus.settings.MaxBytes),
		Discard:  jetstream.DiscardNew,
		// A lagging replica could answer a direct get, and the stream's end is the checkpoint.
		AllowDirect: false,
	})
	if err != nil {
		return explainCreate(s.Name(), err)
	}
	for _, name := range followers {
		err := swap(ctx, s.bus.state, s.placeKey(name), place{Follower: name}, 0)
		if err != nil && !conflict(err) {
			return err
		}
	}
	return nil
}

// Delete removes the stream and all that is recorded about it.
func (s *Stream) Delete(ctx context.Context) error {
	if err := s.bus.js.DeleteStream(ctx, s.Name()); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	places, err := loadAll[place](ctx, s.bus.state, s.placeKey("*"))
	if err != nil {
		return err
	}
	for _, place := range places {
		if err := s.Forget(ctx, place.Follower); err != nil {
			return err
		}
	}
	return errors.Join(s.bus.state.Delete(ctx, s.requestKey()), s.bus.state.Delete(ctx, s.gapKey()), s.forgetLosses(ctx))
}

// ErrNoStream is returned for a stream that `run` has not created yet.
var ErrNoStream = errors.New("does not exist yet; `tailrace run` creates it")

// view is a JetStream stream as it stood when it was opened, with ways to search it.
type view struct {
	jetstream.Stream
	jetstream.StreamState
}

func (b *Bus) open(ctx context.Context, name string) (view, error) {
	stream, err := b.js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return view{}, fmt.Errorf("stream %s %w", name, ErrNoStream)
	}
	if err != nil {
		return view{}, fmt.Errorf("open stream %s: %w", name, err)
	}
	return view{stream, stream.CachedInfo().State}, nil
}

// next returns the first message on subject at or after seq, or nil.
func (v view) next(ctx context.Context, subject string, seq uint64) (*jetstream.RawStreamMsg, error) {
	return orNil(v.GetMsg(ctx, max(seq, 1), jetstream.WithGetMsgSubject(subject)))
}

// at returns the message at seq, or nil.
func (v view) at(ctx context.Context, seq uint64) (*jetstream.RawStreamMsg, error) {
	if seq == 0 {
		return nil, nil
	}
	return orNil(v.GetMsg(ctx, seq))
}

func orNil(msg *jetstream.RawStreamMsg, err error) (*jetstream.RawStreamMsg, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return msg, err
}

// last returns the last message on subject for which early holds, or nil.
// early must hold for the messages up to some point and for none after it.
func (v view) last(ctx context.Context, subject string, early func(*jetstream.RawStreamMsg) bool) (*jetstream.RawStreamMsg, error) {
	var found *jetstream.RawStreamMsg
	for low, high := max(v.FirstSeq, 1), v.LastSeq; low <= high; {
		middle := low + (high-low+1)/2
		msg, err := v.next(ctx, subject, middle)
		switch {
		case err != nil:
			return nil, err
		case msg != nil && msg.Sequence <= high && early(msg):
			found, low = msg, msg.Sequence+1
		default:
			high = middle - 1
		}
	}
	return found, nil
}

func upTo(seq uint64) func(*jetstream.RawStreamMsg) bool {
	return func(msg *jetstream.RawStreamMsg) bool { return msg.Sequence <= seq }
}
