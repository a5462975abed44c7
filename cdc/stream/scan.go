package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Range is a span of sequences, both ends included. It is empty if To is below From.
type Range struct {
	From, To uint64
}

// Forever is the To of a Range that has no end. A scan of it keeps waiting for new messages.
const Forever = math.MaxUint64

// Len returns how many sequences the range spans.
func (r Range) Len() uint64 { return max(r.To+1, r.From) - r.From }

// Offset is where a user asks to start: a sequence or a time. The zero Offset is the oldest message kept.
type Offset struct {
	Seq  uint64
	Time time.Time
}

// ErrExpired says that an offset lies before the history that is kept.
var ErrExpired = errors.New("the range has expired")

// ErrStopScan ends a scan without an error, when its callback returns it.
var ErrStopScan = errors.New("stop scanning")

// Locate returns the sequences of a JetStream stream from an offset to its present end.
func (b *Bus) Locate(ctx context.Context, stream string, from Offset) (Range, error) {
	v, err := b.View(ctx, stream)
	if err != nil {
		return Range{}, err
	}
	first := max(v.FirstSeq, 1)
	span := Range{From: max(from.Seq, first), To: v.LastSeq}
	if from.Seq != 0 && from.Seq < first {
		return span, fmt.Errorf("%w: the %d messages of %s from sequence %d are gone, and its history starts at %d",
			ErrExpired, first-from.Seq, stream, from.Seq, first)
	}
	if from.Time.IsZero() {
		return span, nil
	}
	before, err := v.Last(ctx, ">", func(msg *jetstream.RawStreamMsg) bool { return msg.Time.Before(from.Time) })
	switch {
	case before != nil:
		span.From = before.Sequence + 1
	case err == nil && first > 1:
		err = fmt.Errorf("%w: the history of %s starts at sequence %d, stored at %s",
			ErrExpired, stream, first, v.FirstTime.UTC().Format(time.RFC3339))
	}
	return span, err
}

// Visitor is given the messages of a scan.
type Visitor func(meta *jetstream.MsgMetadata, body []byte) error

// lastOf returns the sequence of the last message on any of the subjects, up to a limit, or 0.
func (b *Bus) lastOf(ctx context.Context, stream string, subjects []string, limit uint64) (seq uint64, err error) {
	v, err := b.View(ctx, stream)
	if err != nil {
		return 0, err
	}
	for _, subject := range subjects {
		last, err := v.Last(ctx, subject, UpTo(limit))
		if err != nil {
			return 0, err
		}
		if last != nil {
			seq = max(seq, last.Sequence)
		}
	}
	return seq, nil
}

// Scan calls each with the messages of a JetStream stream that are in the span and on one of the subjects.
func (b *Bus) Scan(ctx context.Context, stream string, subjects []string, span Range, each Visitor) (err error) {
	if span.To == Forever {
		return b.scan(ctx, stream, subjects, &span, each)
	}
	// If no message comes, retention may have discarded the rest, or the consumer's server may be gone. Starting again covers both.
	for patience := 2 * time.Second; ; patience = min(2*patience, time.Minute) {
		if span.To, err = b.lastOf(ctx, stream, subjects, span.To); err != nil || span.Len() == 0 {
			return err
		}
		if err := b.scan(ctx, stream, subjects, &span, each, jetstream.NextMaxWait(patience)); !errors.Is(err, errNoMessage) {
			return err
		}
	}
}

var errNoMessage = errors.New("no message came in time")

// scan reads with one consumer, and moves span.From past each message.
func (b *Bus) scan(ctx context.Context, stream string, subjects []string, span *Range, each Visitor, patience ...jetstream.NextOpt) error {
	consumer, err := b.JetStream.OrderedConsumer(ctx, stream, jetstream.OrderedConsumerConfig{
		FilterSubjects: subjects,
		DeliverPolicy:  jetstream.DeliverByStartSequencePolicy, OptStartSeq: span.From,
		InactiveThreshold: time.Minute,
	})
	if err != nil {
		return err
	}
	defer b.discard(ctx, stream, consumer)
	messages, err := consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(4096, 8*humanize.MiByte))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()

	for span.From <= span.To {
		msg, err := messages.Next(patience...)
		if errors.Is(err, nats.ErrTimeout) && len(patience) > 0 {
			return errNoMessage
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		if meta.Sequence.Stream > span.To { // retention has discarded the rest of the span
			return nil
		}
		span.From = meta.Sequence.Stream + 1
		if err := each(meta, msg.Data()); errors.Is(err, ErrStopScan) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// discard deletes a scan's consumer, since one search makes many scans and an account may limit its consumers. If that fails, it expires.
func (b *Bus) discard(ctx context.Context, stream string, consumer jetstream.Consumer) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if info := consumer.CachedInfo(); info != nil {
		_ = b.JetStream.DeleteConsumer(ctx, stream, info.Name)
	}
}
