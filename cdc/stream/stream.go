package stream

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// Kind is the kind of a message that is not an event. It ends the message's subject.
type Kind string

// The kinds of message between a stream's events. Stored streams have these
// subjects, in which a checkpoint is spelled "mark" and a fragment "part".
const (
	// StartCheckpoint is the first checkpoint after capture starts, or one that begins a snapshot.
	StartCheckpoint Kind = "mark.start"
	// RoutineCheckpoint is any other checkpoint.
	RoutineCheckpoint Kind = "mark.checkpoint"
	// AnyCheckpoint matches both.
	AnyCheckpoint Kind = "mark.*"
	// Fragment is a piece of an event that is too large for one message.
	Fragment Kind = "part"
)

// Stream is one source's events, in commit order, with checkpoints between them.
type Stream struct {
	Bus    *Bus
	Source string
}

// Stream returns a source's stream, which need not exist yet.
func (b *Bus) Stream(source string) *Stream { return &Stream{Bus: b, Source: source} }

// Name is the stream's name in JetStream.
func (s *Stream) Name() string { return s.Bus.Names.Stream(s.Source) }

// Subject is the subject of the stream's messages of one kind.
func (s *Stream) Subject(kind Kind) string {
	return s.Bus.Names.internal("log." + s.Source + "." + string(kind))
}

// IsFragment reports whether a message with this subject is a piece of a large event.
func (s *Stream) IsFragment(subject string) bool {
	return !s.Bus.Names.IsEvent(subject) && subject == s.Subject(Fragment)
}

// View opens the stream as it stands now.
func (s *Stream) View(ctx context.Context) (View, error) { return s.Bus.View(ctx, s.Name()) }

// Provision creates the stream or brings it in line with the config. History is
// kept for the named followers from now on, even if they have never run.
func (s *Stream) Provision(ctx context.Context, followers ...string) error {
	if _, err := s.Bus.CreateStream(ctx, s.settings()); err != nil {
		return err
	}
	return s.Cursors().register(ctx, followers)
}

func (s *Stream) settings() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:              s.Name(),
		Description:       "tailrace: row changes of " + s.Source,
		Subjects:          []string{s.Bus.Names.Events(s.Source), s.Subject(">")},
		AllowBatchPublish: true,
		// There is no MaxAge, because it would delete unread messages. Retention does that job.
		MaxBytes: int64(s.Bus.Settings.MaxBytes),
		Discard:  jetstream.DiscardNew,
		// Capture resumes from the stream's last message, and a lagging replica could answer a direct get.
		AllowDirect: false,
	}
}

// VerifyOwn returns a cdc.Permanent error if NATS has a stream of this name that tailrace did
// not make, or if the stream has a consumer of the user's with the name of one of the followers.
func (s *Stream) VerifyOwn(ctx context.Context, followers ...string) error {
	if present, err := s.Bus.findOwn(ctx, s.Name()); present == nil {
		return err
	}
	for _, name := range followers {
		switch consumer, err := s.Bus.JetStream.Consumer(ctx, s.Name(), name); {
		case errors.Is(err, jetstream.ErrNotPullConsumer), err == nil && !IsOurs(consumer.CachedInfo()):
			return refuse("give your consumer another name", "stream %s has a consumer %s, which tailrace did not make, and whose name it needs", s.Name(), name)
		case err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound):
			return fmt.Errorf("look at consumer %s: %w", name, err)
		}
	}
	return nil
}

// Delete removes the stream with its cursors, requests and losses. It refuses a stream that tailrace did not make.
func (s *Stream) Delete(ctx context.Context) error {
	if err := s.VerifyOwn(ctx); err != nil {
		return err
	}
	if err := s.Bus.JetStream.DeleteStream(ctx, s.Name()); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	return errors.Join(s.Cursors().forgetAll(ctx), s.Requests().deleteAll(ctx), s.Retention().forgetLosses(ctx))
}

// End returns the cursor after the stream's last message. Every later commit will follow it.
// It is zero until capture has recorded a position in the source's log.
func (s *Stream) End(ctx context.Context) (Cursor, error) {
	v, err := s.View(ctx)
	if err != nil {
		return Cursor{}, err
	}
	msg, err := v.Last(ctx, s.Subject(AnyCheckpoint), UpTo(v.LastSeq))
	if msg == nil {
		return Cursor{}, err
	}
	if checkpoint, err := ParseCheckpoint(msg.Data); checkpoint.LogPosition == "" || err != nil {
		return Cursor{}, err
	}
	last, err := v.Last(ctx, ">", UpTo(v.LastSeq))
	if last == nil {
		return Cursor{}, err
	}
	return Cursor{Seq: last.Sequence, Stored: last.Time.UnixNano()}, nil
}
