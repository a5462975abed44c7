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

// Scan calls each with the events in a range, of the given tables or else of all. It moves no consumer.
func (s *Stream) Scan(ctx context.Context, span Range, each func(Event) error, tables ...TableName) error {
	return s.scanEvents(ctx, span, tables, func(event Event, _ time.Time) error { return each(event) })
}

// ScanJSON is Scan without the parsing. more tells whether further events are already waiting.
func (s *Stream) ScanJSON(ctx context.Context, span Range, each func(seq uint64, body []byte, more bool) error, tables ...TableName) error {
	return s.scanWhole(ctx, span, tables, func(meta *jetstream.MsgMetadata, body []byte) error {
		return each(meta.Sequence.Stream, body, meta.NumPending > 0)
	})
}

// Skim takes a follower from one cursor to another by the events of a few tables. The server passes over the
// rest, at a fraction of the cost of delivering it. Each event comes with a cursor from which Skim would find it
// again, and with an estimate of the stream's bytes between from and it. The result is that estimate for to.
func (s *Stream) Skim(ctx context.Context, from, to Cursor, tables []TableName, each func(event *Event, before Cursor, passed int64)) (passed int64, err error) {
	v, err := s.bus.open(ctx, s.Name())
	if err != nil {
		return 0, err
	}
	covered, err := v.resolve(ctx, from)
	if err != nil {
		return 0, err
	}
	span := Range{From: max(covered+1, v.FirstSeq), To: to.Seq}
	bytesBefore := func(seq uint64) int64 { return int64(Range{span.From, seq - 1}.Len() * (v.Bytes / max(v.Msgs, 1))) }
	if len(tables) > 0 {
		err = s.scanEvents(ctx, span, tables, func(event Event, stored time.Time) error {
			each(&event, Cursor{Seq: event.Seq - 1, Stored: stored.UnixNano() - 1}, bytesBefore(event.Seq))
			return nil
		})
	}
	return bytesBefore(to.Seq + 1), err
}

func (s *Stream) scanEvents(ctx context.Context, span Range, tables []TableName, each func(event Event, stored time.Time) error) error {
	return s.scanWhole(ctx, span, tables, func(meta *jetstream.MsgMetadata, body []byte) error {
		if event, err := ParseEvent(meta.Sequence.Stream, body); err == nil {
			return each(event, meta.Timestamp)
		}
		return nil // somebody else's message; followers make it a dead letter
	})
}

// visitor is given the messages of a scan.
type visitor func(meta *jetstream.MsgMetadata, body []byte) error

func (s *Stream) scanWhole(ctx context.Context, span Range, tables []TableName, each visitor) error {
	var subjects []string
	for _, table := range tables {
		subjects = append(subjects, Subject(s.source, table))
	}
	if len(tables) == 0 {
		subjects = []string{s.eventSubjects()}
	}
	return s.bus.scan(ctx, s.Name(), subjects, span, func(meta *jetstream.MsgMetadata, body []byte) error {
		body, err := s.whole(ctx, meta.Sequence.Stream, body)
		if err != nil {
			return err
		}
		return each(meta, body)
	})
}

// lastOf returns the sequence of the last message on any of the subjects, up to a limit, or 0.
func (b *Bus) lastOf(ctx context.Context, stream string, subjects []string, limit uint64) (seq uint64, err error) {
	v, err := b.open(ctx, stream)
	if err != nil {
		return 0, err
	}
	for _, subject := range subjects {
		last, err := v.last(ctx, subject, upTo(limit))
		if err != nil {
			return 0, err
		}
		if last != nil {
			seq = max(seq, last.Sequence)
		}
	}
	return seq, nil
}

func (b *Bus) scan(ctx context.Context, stream string, subjects []string, span Range, each visitor) (err error) {
	if span.To != Forever {
		if span.To, err = b.lastOf(ctx, stream, subjects, span.To); err != nil || span.Len() == 0 {
			return err
		}
	}
	consumer, err := b.js.OrderedConsumer(ctx, stream, jetstream.OrderedConsumerConfig{
		FilterSubjects: subjects,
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
		if err := each(meta, msg.Data()); errors.Is(err, ErrStopScan) {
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
