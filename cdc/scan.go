package cdc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"
)

// Range is a span of sequences, both ends included. It is empty if To is below From.
type Range struct {
	From, To uint64
}

// Forever as a Range's To goes on with messages as they arrive.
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

// Range returns the stream's present messages from an offset on.
func (s *Stream) Range(ctx context.Context, from Offset) (Range, error) {
	return s.bus.locate(ctx, s.Name(), from)
}

func (b *Bus) locate(ctx context.Context, stream string, from Offset) (Range, error) {
	v, err := b.open(ctx, stream)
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
	before, err := v.last(ctx, ">", func(msg *jetstream.RawStreamMsg) bool { return msg.Time.Before(from.Time) })
	switch {
	case before != nil:
		span.From = before.Sequence + 1
	case err == nil && first > 1:
		err = fmt.Errorf("%w: the history of %s starts at sequence %d, stored at %s",
			ErrExpired, stream, first, v.FirstTime.UTC().Format(time.RFC3339))
	}
	return span, err
}

// Scan calls each with the events in a range, of one table if given. It moves no consumer.
func (s *Stream) Scan(ctx context.Context, span Range, each func(Event) error, table ...TableName) error {
	return s.ScanJSON(ctx, span, func(seq uint64, body []byte, _ bool) error {
		if event, err := ParseEvent(seq, body); err == nil {
			return each(event)
		}
		return nil // somebody else's message; followers make it a dead letter
	}, table...)
}

// ScanJSON is Scan without the parsing. more tells whether further events are already waiting.
func (s *Stream) ScanJSON(ctx context.Context, span Range, each func(seq uint64, body []byte, more bool) error, table ...TableName) error {
	subject := "cdc." + s.source + ".>"
	if len(table) > 0 {
		subject = Subject(s.source, table[0])
	}
	return s.bus.scan(ctx, s.Name(), subject, span, func(seq uint64, body []byte, more bool) error {
		body, err := s.whole(ctx, seq, body)
		if err != nil {
			return err
		}
		return each(seq, body, more)
	})
}

func (b *Bus) scan(ctx context.Context, stream, subject string, span Range, each func(seq uint64, body []byte, more bool) error) error {
	if span.To != Forever {
		v, err := b.open(ctx, stream)
		if err != nil {
			return err
		}
		last, err := v.last(ctx, subject, upTo(span.To))
		if last == nil || last.Sequence < span.From {
			return err
		}
		span.To = last.Sequence
	}
	consumer, err := b.js.OrderedConsumer(ctx, stream, jetstream.OrderedConsumerConfig{
		FilterSubjects: []string{subject},
		DeliverPolicy:  jetstream.DeliverByStartSequencePolicy, OptStartSeq: span.From,
		InactiveThreshold: time.Minute,
	})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(4096, 8*humanize.MiByte))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()

	for seq := uint64(0); seq < span.To; {
		msg, err := messages.Next()
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		seq = meta.Sequence.Stream
		if err := each(seq, msg.Data(), meta.NumPending > 0); errors.Is(err, ErrStopScan) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Event returns the event at a sequence.
func (s *Stream) Event(ctx context.Context, seq uint64) (Event, error) {
	v, err := s.bus.open(ctx, s.Name())
	if err != nil {
		return Event{}, err
	}
	msg, err := v.GetMsg(ctx, seq)
	if err != nil {
		return Event{}, fmt.Errorf("read message %d of %s: %w", seq, s.Name(), err)
	}
	return s.assemble(ctx, seq, msg.Data)
}

func (s *Stream) assemble(ctx context.Context, seq uint64, body []byte) (Event, error) {
	body, err := s.whole(ctx, seq, body)
	if err != nil {
		return Event{}, err
	}
	return ParseEvent(seq, body)
}

// whole returns an event's JSON, putting it together from the messages before it if body is a stub.
func (s *Stream) whole(ctx context.Context, seq uint64, body []byte) ([]byte, error) {
	if !bytes.Contains(body, []byte(`,"parts":`)) {
		return body, nil
	}
	parts := gjson.GetBytes(body, "parts").Uint()
	if parts == 0 {
		return body, nil // the text was a column's name
	}
	v, err := s.bus.open(ctx, s.Name())
	if err != nil {
		return nil, err
	}
	var whole []byte
	for part := seq - parts; part < seq; part++ {
		msg, err := v.GetMsg(ctx, part)
		if err != nil {
			return nil, fmt.Errorf("read part %d of the event at sequence %d: %w", part, seq, err)
		}
		whole = append(whole, msg.Data...)
	}
	return whole, nil
}
