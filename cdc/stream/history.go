package stream

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
)

// History reads a stream's past events. It moves no consumer.
type History struct{ stream *Stream }

// History returns the stream's past events.
func (s *Stream) History() History { return History{s} }

// Range returns the sequences from an offset to the stream's present end.
func (h History) Range(ctx context.Context, from Offset) (Range, error) {
	return h.stream.Bus.Locate(ctx, h.stream.Name(), from)
}

// Scan calls each with the events in a range, of the given tables or else of all. It moves no consumer.
func (h History) Scan(ctx context.Context, span Range, each func(cdc.Event) error, tables ...cdc.TableName) error {
	return h.scanEvents(ctx, span, tables, func(event cdc.Event, _ time.Time) error { return each(event) })
}

// ScanJSON is Scan without the parsing. more tells whether further events are already waiting.
func (h History) ScanJSON(ctx context.Context, span Range, each func(seq uint64, body []byte, more bool) error, tables ...cdc.TableName) error {
	return h.scanJoined(ctx, span, tables, func(meta *jetstream.MsgMetadata, body []byte) error {
		return each(meta.Sequence.Stream, body, meta.NumPending > 0)
	})
}

// Skim reads the events of a few tables between two cursors. The server skips all other messages, which is far
// cheaper than delivering them. The callback gets an event, the cursor just before that event, and an estimate
// of the stream's bytes from the first cursor to the event. The result is the same estimate up to the second cursor.
func (h History) Skim(ctx context.Context, from, to Cursor, tables []cdc.TableName, each func(event *cdc.Event, before Cursor, passed int64)) (passed int64, err error) {
	v, err := h.stream.View(ctx)
	if err != nil {
		return 0, err
	}
	covered, err := v.Resolve(ctx, from)
	if err != nil {
		return 0, err
	}
	span := Range{From: max(covered+1, v.FirstSeq), To: to.Seq}
	bytesBefore := func(seq uint64) int64 { return int64(Range{span.From, seq - 1}.Len() * (v.Bytes / max(v.Msgs, 1))) }
	if len(tables) > 0 {
		err = h.scanEvents(ctx, span, tables, func(event cdc.Event, stored time.Time) error {
			each(&event, Cursor{Seq: event.Seq - 1, Stored: stored.UnixNano() - 1}, bytesBefore(event.Seq))
			return nil
		})
	}
	return bytesBefore(to.Seq + 1), err
}

func (h History) scanEvents(ctx context.Context, span Range, tables []cdc.TableName, each func(event cdc.Event, stored time.Time) error) error {
	return h.scanJoined(ctx, span, tables, func(meta *jetstream.MsgMetadata, body []byte) error {
		if event, err := cdc.ParseEvent(meta.Sequence.Stream, body); err == nil {
			return each(event, meta.Timestamp)
		}
		return nil // tailrace did not write this message; followers make it a dead letter
	})
}

func (h History) scanJoined(ctx context.Context, span Range, tables []cdc.TableName, each Visitor) error {
	var subjects []string
	for _, table := range tables {
		subjects = append(subjects, h.stream.Bus.Names.Table(h.stream.Source, table))
	}
	if len(tables) == 0 {
		subjects = []string{h.stream.Bus.Names.Events(h.stream.Source)}
	}
	return h.stream.Bus.Scan(ctx, h.stream.Name(), subjects, span, func(meta *jetstream.MsgMetadata, body []byte) error {
		body, err := h.join(ctx, meta.Sequence.Stream, body)
		if err != nil {
			return err
		}
		return each(meta, body)
	})
}

// Event returns the event at a sequence.
func (h History) Event(ctx context.Context, seq uint64) (cdc.Event, error) {
	v, err := h.stream.View(ctx)
	if err != nil {
		return cdc.Event{}, err
	}
	msg, err := v.GetMsg(ctx, seq)
	if err != nil {
		return cdc.Event{}, fmt.Errorf("read message %d of %s: %w", seq, h.stream.Name(), err)
	}
	return h.Assemble(ctx, seq, msg.Data)
}

// Latest returns a table's last event, which is zero if the stream has none.
func (h History) Latest(ctx context.Context, table cdc.TableName) (cdc.Event, error) {
	v, err := h.stream.View(ctx)
	if err != nil {
		return cdc.Event{}, err
	}
	msg, err := v.Newest(ctx, h.stream.Bus.Names.Table(h.stream.Source, table))
	if msg == nil {
		return cdc.Event{}, err
	}
	return h.Assemble(ctx, msg.Sequence, msg.Data)
}

// Assemble parses the message at a sequence. For a large event it reads the fragments too.
func (h History) Assemble(ctx context.Context, seq uint64, body []byte) (cdc.Event, error) {
	if event, err := cdc.ParseEvent(seq, body); event.Before != "" || event.After != "" { // a large event's stub has neither
		return event, err
	}
	body, err := h.join(ctx, seq, body)
	if err != nil {
		return cdc.Event{}, err
	}
	return cdc.ParseEvent(seq, body)
}

// join returns an event's JSON. A large event is stored as fragments, followed by a short
// message whose "parts" field counts them. Given that message, join reads the fragments.
func (h History) join(ctx context.Context, seq uint64, body []byte) ([]byte, error) {
	// The search is quickest if it begins with a byte that is rare in JSON.
	if !bytes.Contains(body, []byte(`parts":`)) {
		return body, nil
	}
	fragments := gjson.GetBytes(body, "parts").Uint()
	if fragments == 0 {
		return body, nil // the text was a column's name
	}
	v, err := h.stream.View(ctx)
	if err != nil {
		return nil, err
	}
	var whole []byte
	for at := seq - fragments; at < seq; at++ {
		msg, err := v.GetMsg(ctx, at)
		if err != nil {
			return nil, fmt.Errorf("read fragment %d of the event at sequence %d: %w", at, seq, err)
		}
		if whole == nil {
			whole = make([]byte, 0, min(len(msg.Data)*int(fragments), cdc.MaxEventBytes))
		}
		whole = append(whole, msg.Data...)
	}
	return whole, nil
}
