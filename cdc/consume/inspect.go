package consume

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// StreamFacts is a source's stream at one moment.
type StreamFacts struct {
	// Messages counts checkpoints and fragments too.
	Messages uint64    `json:"messages"`
	Bytes    uint64    `json:"bytes"`
	FirstSeq uint64    `json:"first_seq"`
	LastSeq  uint64    `json:"last_seq"`
	Oldest   time.Time `json:"oldest,omitzero"`
	Newest   time.Time `json:"newest,omitzero"`

	// LogPosition is where capture would resume, and Gap the gap at which it has stopped, if any.
	LogPosition string        `json:"-"`
	Gap         *cdc.GapError `json:"-"`
	// Followers holds the followers named in the call of Inspect, and Others the users' durable consumers.
	Followers, Others []ConsumerFacts `json:"-"`
}

// ConsumerFacts is how far a consumer has come. In a source's stream only events count.
type ConsumerFacts struct {
	Name string `json:"name"`
	// Pending is all that the consumer has not finished, and InFlight how much of that has been delivered.
	Pending     uint64 `json:"pending"`
	InFlight    uint64 `json:"in_flight"`
	Redelivered uint64 `json:"redelivered"`
	// LagSeconds is how long the oldest pending message has been in the stream.
	LagSeconds float64 `json:"lag_seconds"`
	// Lost counts the messages that were discarded before the consumer had them.
	Lost uint64 `json:"lost"`
}

// Inspect describes a stream, the named followers and the users' consumers. It moves none of them.
func Inspect(ctx context.Context, s *stream.Stream, followers ...string) (StreamFacts, error) {
	v, err := s.View(ctx)
	if err != nil {
		return StreamFacts{}, err
	}
	facts := StreamFacts{Messages: v.Msgs, Bytes: v.Bytes, FirstSeq: v.FirstSeq, LastSeq: v.LastSeq}
	if v.Msgs > 0 {
		facts.Oldest, facts.Newest = v.FirstTime, v.LastTime
	}
	if facts.LogPosition, err = lastLogPosition(ctx, s, v); err != nil {
		return facts, err
	}
	if facts.Gap, err = s.Requests().Gap(ctx); err != nil {
		return facts, err
	}
	consumers, err := v.Durables(ctx)
	if err != nil {
		return facts, err
	}
	for _, name := range followers {
		follower, err := inspectFollower(ctx, s, v, name, consumers)
		if err != nil {
			return facts, err
		}
		facts.Followers = append(facts.Followers, follower)
	}
	facts.Others, err = inspectOthers(ctx, s, v, slices.DeleteFunc(consumers, stream.IsOurs))
	return facts, err
}

func lastLogPosition(ctx context.Context, s *stream.Stream, v stream.View) (string, error) {
	msg, err := v.Newest(ctx, s.Subject(stream.AnyCheckpoint))
	if msg == nil {
		return "", err
	}
	last, err := stream.ParseCheckpoint(msg.Data)
	return last.LogPosition, err
}

func inspectFollower(ctx context.Context, s *stream.Stream, v stream.View, name string, consumers []*jetstream.ConsumerInfo) (ConsumerFacts, error) {
	facts := ConsumerFacts{Name: name}
	applied, live := s.Progress().Applied(ctx, name)
	if !live {
		cursor, err := s.Cursors().Load(ctx, name)
		if err != nil {
			return facts, err
		}
		if applied, err = v.Resolve(ctx, cursor); err != nil {
			return facts, err
		}
		if cursor.Seq > 0 {
			facts.Lost = stream.Range{From: cursor.Seq + 1, To: max(v.FirstSeq, 1) - 1}.Len()
		}
	}
	events := []string{s.Bus.Names.Events(s.Source)}
	oldest, err := firstOn(ctx, v, events, applied+1)
	if oldest == nil {
		return facts, err
	}
	facts.LagSeconds = age(v, oldest)
	facts.Pending, err = count(ctx, v, events, oldest)
	for _, consumer := range consumers {
		if live && consumer.Name == name {
			facts.InFlight = min(facts.Pending, stream.Range{From: oldest.Sequence, To: consumer.Delivered.Stream}.Len())
		}
	}
	return facts, err
}

func inspectOthers(ctx context.Context, s *stream.Stream, v stream.View, consumers []*jetstream.ConsumerInfo) ([]ConsumerFacts, error) {
	losses, err := s.Retention().Losses(ctx)
	if err != nil {
		return nil, err
	}
	var all []ConsumerFacts
	for _, consumer := range consumers {
		facts, err := inspectOther(ctx, s, v, consumer)
		if err != nil {
			return nil, err
		}
		facts.Lost = losses.Of(consumer).Events + v.RemovedUnread(consumer)
		all = append(all, facts)
	}
	return all, nil
}

func inspectOther(ctx context.Context, s *stream.Stream, v stream.View, consumer *jetstream.ConsumerInfo) (ConsumerFacts, error) {
	facts, events := ConsumerFacts{Name: consumer.Name}, s.EventFilters(consumer)
	if factsOf(consumer).Pending == 0 {
		return facts, nil
	}
	oldest, err := firstOn(ctx, v, events, stream.FirstUnacked(consumer))
	if oldest == nil {
		return facts, err
	}
	facts = factsOf(consumer)
	facts.LagSeconds = age(v, oldest)
	if !slices.Equal(events, stream.Filters(consumer)) { // the server's count includes checkpoints
		unfinished, err := count(ctx, v, events, oldest)
		facts.Pending = min(facts.Pending, unfinished)
		facts.InFlight = min(facts.InFlight, unfinished)
		return facts, err
	}
	return facts, nil
}

func factsOf(consumer *jetstream.ConsumerInfo) ConsumerFacts {
	inFlight := uint64(consumer.NumAckPending)
	return ConsumerFacts{Name: consumer.Name, Pending: stream.Unfinished(consumer), InFlight: inFlight, Redelivered: uint64(consumer.NumRedelivered)}
}

// firstOn returns the view's first message on any of the subjects at or after seq, or nil.
func firstOn(ctx context.Context, v stream.View, subjects []string, seq uint64) (*jetstream.RawStreamMsg, error) {
	var first *jetstream.RawStreamMsg
	for _, subject := range subjects {
		msg, err := v.Next(ctx, subject, seq)
		if err != nil {
			return nil, err
		}
		if msg != nil && msg.Sequence <= v.LastSeq && (first == nil || msg.Sequence < first.Sequence) {
			first = msg
		}
	}
	return first, nil
}

// age is in seconds, by the server's clock.
func age(v stream.View, msg *jetstream.RawStreamMsg) float64 {
	return max(v.CachedInfo().TimeStamp.Sub(msg.Time), 0).Seconds()
}

// count returns how many events there are from one on. The server counts only for a consumer, which is
// not worth making for a reader under a second behind: the difference of the sequences is near enough.
func count(ctx context.Context, v stream.View, subjects []string, from *jetstream.RawStreamMsg) (uint64, error) {
	if age(v, from) < time.Second.Seconds() {
		return v.LastSeq - from.Sequence + 1, nil
	}
	counter, err := v.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubjects: subjects, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from.Sequence,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, Metadata: stream.Ours,
	})
	if err != nil {
		return 0, fmt.Errorf("count pending events: %w", err)
	}
	_ = v.DeleteConsumer(ctx, counter.CachedInfo().Name) // it expires anyway
	return counter.CachedInfo().NumPending, nil
}
