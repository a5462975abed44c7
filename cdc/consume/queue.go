package consume

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc/stream"
)

const (
	keysPerMessage = 250
	ackWait        = 10 * time.Second
	// resendEvery paces the search for pending work that nobody announced.
	resendEvery = 3 * time.Second
)

// Queue shares keys among the copies of one worker. The worker's own database records which keys are
// pending, and a message only points a worker to some of them. So it may be lost, repeated or late without harm.
type Queue struct {
	bus  *stream.Bus
	name string
}

// QueueOf returns a worker's queue, which need not exist yet.
func QueueOf(b *stream.Bus, name string) *Queue { return &Queue{bus: b, name: name} }

// Name is the name of the queue's stream in JetStream.
func (q *Queue) Name() string { return q.bus.Names.Queue(q.name) }

func (q *Queue) subject() string { return q.bus.Names.QueueSubject(q.name) }

// Provision creates the queue's stream and its durable consumer.
func (q *Queue) Provision(ctx context.Context) (jetstream.Consumer, error) {
	return q.bus.CreateQueue(ctx, q.name, ackWait)
}

// Send announces keys. Record that they are pending first.
func (q *Queue) Send(ctx context.Context, keys []string) error {
	for some := range slices.Chunk(keys, keysPerMessage) {
		body, err := json.Marshal(some)
		if err != nil {
			return err
		}
		_, err = q.bus.JetStream.Publish(ctx, q.subject(), body, jetstream.WithRetryAttempts(0))
		if errors.Is(err, jetstream.ErrNoStreamResponse) { // the worker has never run
			if _, err = q.Provision(ctx); err == nil {
				_, err = q.bus.JetStream.Publish(ctx, q.subject(), body)
			}
		}
		if err != nil {
			return fmt.Errorf("send to %s: %s", q.name, err.Error()) // not wrapped: no key is to blame, even if it is permanent
		}
	}
	return nil
}

// Range returns the queue's present messages from an offset on.
func (q *Queue) Range(ctx context.Context, from stream.Offset) (stream.Range, error) {
	return q.bus.Locate(ctx, q.Name(), from)
}

// Scan calls each with the keys of every message in a range. It moves no consumer.
func (q *Queue) Scan(ctx context.Context, span stream.Range, each func(seq uint64, keys []string) error) error {
	return q.bus.Scan(ctx, q.Name(), []string{q.subject()}, span, func(meta *jetstream.MsgMetadata, body []byte) error {
		return each(meta.Sequence.Stream, parseKeys(body))
	})
}

// parseKeys finds no keys in a message that tailrace did not write. No work is lost by that.
func parseKeys(body []byte) (keys []string) {
	if json.Unmarshal(body, &keys) != nil {
		return nil
	}
	return keys
}

// Inspect describes the queue's consumer. It counts messages, each of which holds many keys.
func (q *Queue) Inspect(ctx context.Context) (ConsumerFacts, error) {
	facts := ConsumerFacts{Name: q.name}
	v, err := q.bus.View(ctx, q.Name())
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
	oldest, err := v.Next(ctx, q.subject(), stream.FirstUnacked(consumer.CachedInfo()))
	if oldest != nil {
		facts.LagSeconds = age(v, oldest)
	}
	return facts, err
}
