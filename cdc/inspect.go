package cdc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// This file answers what a monitor asks. Nothing in it moves a consumer.

// StreamFacts is a source's stream at one moment.
type StreamFacts struct {
	// Messages counts bookkeeping too.
	Messages uint64    `json:"messages"`
	Bytes    uint64    `json:"bytes"`
	FirstSeq uint64    `json:"first_seq"`
	LastSeq  uint64    `json:"last_seq"`
	Oldest   time.Time `json:"oldest,omitzero"`
	Newest   time.Time `json:"newest,omitzero"`

	// Checkpoint is where capture would go on, and Stopped what Stream.Stopped returns.
	Checkpoint string `json:"-"`
	Stopped    string `json:"-"`
	// Followers holds those that were asked for, and Others the users' durable consumers.
	Followers, Others []ConsumerFacts `json:"-"`
}

// ConsumerFacts is how far a consumer has come. In a source's stream only events count, not bookkeeping.
type ConsumerFacts struct {
	Name string `json:"name"`
	// Pending is all that the consumer has not finished, and InFlight the part of it that was delivered.
	Pending     uint64 `json:"pending"`
	InFlight    uint64 `json:"in_flight"`
	Redelivered uint64 `json:"redelivered"`
	// LagSeconds is how long the oldest pending message has been in the stream.
	LagSeconds float64 `json:"lag_seconds"`
	// Lost counts the messages that were discarded before the consumer had them.
	Lost uint64 `json:"lost"`
}

// Inspect describes the stream, the named followers and the users' consumers.
func (s *Stream) Inspect(ctx context.Context, followers ...string) (StreamFacts, error) {
	v, err := s.bus.open(ctx, s.Name())
	if err != nil {
		return StreamFacts{}, err
	}
	facts := StreamFacts{Messages: v.Msgs, Bytes: v.Bytes, FirstSeq: v.FirstSeq, LastSeq: v.LastSeq}
	if v.Msgs > 0 {
		facts.Oldest, facts.Newest = v.FirstTime, v.LastTime
	}
	if facts.Checkpoint, err = s.lastCheckpoint(ctx, v); err != nil {
		return facts, err
	}
	if facts.Stopped, err = s.Stopped(ctx); err != nil {
		return facts, err
	}
	consumers, err := v.durables(ctx)
	if err != nil {
		return facts, err
	}
	for _, name := range followers {
		follower, err := s.inspectFollower(ctx, v, name, consumers)
		if err != nil {
			return facts, err
		}
		facts.Followers = append(facts.Followers, follower)
	}
	facts.Others, err = s.inspectOthers(ctx, v, slices.DeleteFunc(consumers, isOurs))
	return facts, err
}

func (s *Stream) lastCheckpoint(ctx context.Context, v view) (string, error) {
	msg, err := orNil(v.GetLastMsgForSubject(ctx, s.subject(anyMarkKind)))
	if msg == nil {
		return "", err
	}
	last, err := parseMark(msg.Data)
	return last.Checkpoint, err
}

// durables returns the stream's durable consumers, by name.
func (v view) durables(ctx context.Context) ([]*jetstream.ConsumerInfo, error) {
	var consumers []*jetstream.ConsumerInfo
	list := v.ListConsumers(ctx)
	for consumer := range list.Info() {
		if consumer.Config.Durable != "" {
			consumers = append(consumers, consumer)
		}
	}
	slices.SortFunc(consumers, func(a, b *jetstream.ConsumerInfo) int { return strings.Compare(a.Name, b.Name) })
	return consumers, list.Err()
}

func (s *Stream) inspectFollower(ctx context.Context, v view, name string, consumers []*jetstream.ConsumerInfo) (ConsumerFacts, error) {
	facts := ConsumerFacts{Name: name}
	applied, live := s.askApplied(ctx, name)
	if !live {
		cursor, err := s.LoadCursor(ctx, name)
		if err != nil {
			return facts, err
		}
		if applied, err = v.resolve(ctx, cursor); err != nil {
			return facts, err
		}
		if cursor.Seq > 0 {
			facts.Lost = Range{From: cursor.Seq + 1, To: max(v.FirstSeq, 1) - 1}.Len()
		}
	}
	events := []string{s.eventSubjects()}
	oldest, err := v.first(ctx, events, applied+1)
	if oldest == nil {
		return facts, err
	}
	facts.LagSeconds = v.age(oldest)
	facts.Pending, err = v.count(ctx, events, oldest)
	for _, consumer := range consumers {
		if live && consumer.Name == name {
			facts.InFlight = min(facts.Pending, Range{From: oldest.Sequence, To: consumer.Delivered.Stream}.Len())
		}
	}
	return facts, err
}

// askApplied asks a running follower how far it has come, which its saved cursor tells only a second late.
func (s *Stream) askApplied(ctx context.Context, follower string) (seq uint64, live bool) {
	ctx, cancel := context.WithTimeout(ctx, askAgain/2)
	defer cancel()
	reply, err := s.bus.js.Conn().RequestWithContext(ctx, s.awaitSubject(follower), []byte("0"))
	if err != nil {
		return 0, false
	}
	seq, err = strconv.ParseUint(string(reply.Data), 10, 64)
	return seq, err == nil
}

// resolve returns the last sequence that a cursor covers. After a lost tail that is not its own.
func (v view) resolve(ctx context.Context, c Cursor) (uint64, error) {
	if holds, err := v.holds(ctx, c); holds || err != nil {
		return c.Seq, err
	}
	msg, err := v.last(ctx, ">", func(msg *jetstream.RawStreamMsg) bool { return msg.Time.UnixNano() <= c.Stored })
	if msg == nil {
		return 0, err
	}
	return msg.Sequence, nil
}

func (s *Stream) inspectOthers(ctx context.Context, v view, consumers []*jetstream.ConsumerInfo) ([]ConsumerFacts, error) {
	losses, _, err := load[map[string]loss](ctx, s.bus.state, s.lossKey())
	if err != nil {
		return nil, err
	}
	var all []ConsumerFacts
	for _, consumer := range consumers {
		facts, err := s.inspectOther(ctx, v, consumer)
		if err != nil {
			return nil, err
		}
		facts.Lost = losses[lossID(consumer)].Events + v.overtaken(consumer)
		all = append(all, facts)
	}
	return all, nil
}

func (s *Stream) inspectOther(ctx context.Context, v view, consumer *jetstream.ConsumerInfo) (ConsumerFacts, error) {
	facts, events := ConsumerFacts{Name: consumer.Name}, s.eventFilters(consumer)
	if factsOf(consumer).Pending == 0 {
		return facts, nil
	}
	oldest, err := v.first(ctx, events, firstUnsettled(consumer))
	if oldest == nil {
		return facts, err
	}
	facts = factsOf(consumer)
	facts.LagSeconds = v.age(oldest)
	if !slices.Equal(events, filters(consumer)) { // the server's count includes bookkeeping
		unfinished, err := v.count(ctx, events, oldest)
		facts.Pending = min(facts.Pending, unfinished)
		facts.InFlight = min(facts.InFlight, unfinished)
		return facts, err
	}
	return facts, nil
}

func factsOf(consumer *jetstream.ConsumerInfo) ConsumerFacts {
	inFlight := uint64(consumer.NumAckPending)
	return ConsumerFacts{Name: consumer.Name, Pending: consumer.NumPending + inFlight, InFlight: inFlight, Redelivered: uint64(consumer.NumRedelivered)}
}

func (s *Stream) eventSubjects() string { return "cdc." + s.source + ".>" }

func filters(consumer *jetstream.ConsumerInfo) []string {
	if subject := consumer.Config.FilterSubject; subject != "" {
		return []string{subject}
	}
	return consumer.Config.FilterSubjects
}

// eventFilters returns the subjects of the events that a consumer wants.
func (s *Stream) eventFilters(consumer *jetstream.ConsumerInfo) []string {
	subjects := filters(consumer)
	if len(subjects) == 0 || subjects[0] == ">" {
		return []string{s.eventSubjects()}
	}
	return slices.DeleteFunc(slices.Clone(subjects), func(subject string) bool { return strings.HasPrefix(subject, "tailrace.") })
}

// first returns the view's first message on any of the subjects at or after seq, or nil.
func (v view) first(ctx context.Context, subjects []string, seq uint64) (*jetstream.RawStreamMsg, error) {
	var first *jetstream.RawStreamMsg
	for _, subject := range subjects {
		msg, err := v.next(ctx, subject, seq)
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
func (v view) age(msg *jetstream.RawStreamMsg) float64 {
	return max(v.CachedInfo().TimeStamp.Sub(msg.Time), 0).Seconds()
}

// count returns how many events there are from one on. The server counts only for a consumer, which is
// not worth making for a reader that keeps up: so few marks lie in its way that the sequences tell.
func (v view) count(ctx context.Context, subjects []string, from *jetstream.RawStreamMsg) (uint64, error) {
	if v.age(from) < time.Second.Seconds() {
		return v.LastSeq - from.Sequence + 1, nil
	}
	counter, err := v.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubjects: subjects, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from.Sequence,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, Metadata: ours,
	})
	if err != nil {
		return 0, fmt.Errorf("count pending events: %w", err)
	}
	_ = v.DeleteConsumer(ctx, counter.CachedInfo().Name) // it expires anyway
	return counter.CachedInfo().NumPending, nil
}

// Inspect describes the queue's consumer. It counts messages, each of which holds many keys.
func (q *Queue) Inspect(ctx context.Context) (ConsumerFacts, error) {
	facts := ConsumerFacts{Name: q.name}
	v, err := q.bus.open(ctx, q.Name())
	if err != nil {
		return facts, err
	}
	consumer, err := v.Consumer(ctx, q.name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return facts, nil
	}
	if err != nil {
		return facts, err
	}
	facts = factsOf(consumer.CachedInfo())
	if facts.Pending == 0 {
		return facts, nil
	}
	oldest, err := v.next(ctx, q.subject(), firstUnsettled(consumer.CachedInfo()))
	if oldest != nil {
		facts.LagSeconds = v.age(oldest)
	}
	return facts, err
}

// LetterFacts sums up one consumer's dead letters. Error is that of one of them.
type LetterFacts struct {
	Count int
	Error string
}

// InspectDeadLetters sums up each consumer's dead letters, and reads only one of each.
func (b *Bus) InspectDeadLetters(ctx context.Context) (map[string]LetterFacts, error) {
	ids, err := b.letters.Keys(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNoKeysFound) {
		return nil, fmt.Errorf("list dead letters: %w", err)
	}
	all := map[string]LetterFacts{}
	for _, id := range ids {
		consumer, _, _ := strings.Cut(id, "-")
		facts := all[consumer]
		if facts.Count == 0 {
			letter, _, err := load[DeadLetter](ctx, b.letters, id)
			if err != nil {
				return nil, err
			}
			facts.Error = letter.Error
		}
		facts.Count++
		all[consumer] = facts
	}
	return all, ctx.Err() // a listing that is cut short ends without an error
}
