package cdc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

const (
	keysPerMessage = 250
	ackWait        = 10 * time.Second
	// resendEvery paces the search for owed work that nobody announced.
	resendEvery = 3 * time.Second
)

// Queue shares keys among the copies of one stage. A message only says "look at these": the record of
// what is owed lives in the stage's database. So a message may be lost, repeated or late without harm.
type Queue struct {
	bus  *Bus
	name string
}

// Queue returns a stage's queue, which need not exist yet.
func (b *Bus) Queue(name string) *Queue { return &Queue{bus: b, name: name} }

// Name is the name of the queue's stream in JetStream.
func (q *Queue) Name() string { return QueueName(q.name) }

// QueueName is the name in JetStream of a stage's queue.
func QueueName(stage string) string { return "WORK_" + stage }

func (q *Queue) subject() string { return "tailrace.work." + q.name }

// Provision creates the queue's stream and its durable consumer.
func (q *Queue) Provision(ctx context.Context) (jetstream.Consumer, error) {
	stream, err := q.bus.js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name:        q.Name(),
		Description: "tailrace: keys for " + q.name,
		Subjects:    []string{q.subject()},
		Replicas:    q.bus.settings.Replicas,
		MaxAge:      q.bus.settings.History,
		MaxBytes:    int64(q.bus.settings.MaxBytes) / 8,
	})
	if err != nil {
		return nil, explainCreate(q.Name(), err)
	}
	return stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: q.name, Metadata: ours, AckWait: ackWait, MaxAckPending: 10_000,
	})
}

// Send announces keys. Record that they are owed first.
func (q *Queue) Send(ctx context.Context, keys []string) error {
	for some := range slices.Chunk(keys, keysPerMessage) {
		body, err := json.Marshal(some)
		if err != nil {
			return err
		}
		_, err = q.bus.js.Publish(ctx, q.subject(), body, jetstream.WithRetryAttempts(0))
		if errors.Is(err, jetstream.ErrNoStreamResponse) { // the stage has never run
			if _, err = q.Provision(ctx); err == nil {
				_, err = q.bus.js.Publish(ctx, q.subject(), body)
			}
		}
		if err != nil {
			return fmt.Errorf("send to %s: %s", q.name, err.Error()) // not wrapped: no key is to blame, even if it is permanent
		}
	}
	return nil
}

// Range returns the queue's present messages from an offset on.
func (q *Queue) Range(ctx context.Context, from Offset) (Range, error) {
	return q.bus.locate(ctx, q.Name(), from)
}

// Scan calls each with the keys of every message in a range. It moves no consumer.
func (q *Queue) Scan(ctx context.Context, span Range, each func(seq uint64, keys []string) error) error {
	return q.bus.scan(ctx, q.Name(), []string{q.subject()}, span, func(meta *jetstream.MsgMetadata, body []byte) error {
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

// Worker is a stage that may run in any number of copies.
type Worker struct {
	// Batch is the most keys that Handle is given. They are distinct and sorted.
	Batch  int
	Handle func(ctx context.Context, keys []string) error
	// Owed returns keys that still need handling. They are sent again whenever
	// the queue has run dry: at start, after a reconnect, and every few seconds.
	Owed func(ctx context.Context) ([]string, error)
	// Park stops owing a key that has become a dead letter.
	Park func(ctx context.Context, key string) error
}

// Work runs a worker until ctx ends.
func (q *Queue) Work(ctx context.Context, worker Worker) error {
	ctx = withPart(ctx, q.name)
	q.bus.setState(ctx, q.name, Starting)
	var reporting sync.WaitGroup
	defer reporting.Wait()
	reporting.Go(func() { q.keepReporting(ctx) })

	for ctx.Err() == nil {
		q.bus.persist(ctx, q.name, func(ctx context.Context) error {
			if err := (&working{Worker: worker, queue: q}).run(ctx); !errors.Is(err, errStartAgain) {
				return err
			}
			return nil
		})
	}
	return nil
}

func (q *Queue) keepReporting(ctx context.Context) {
	key := q.name + "." + nuid.Next()
	for err := error(nil); err == nil; err = q.bus.awaitRenewal(ctx, q.name) {
		if _, err := q.bus.leases.Put(ctx, key, q.bus.encodeReport(q.name)); errors.Is(err, jetstream.ErrNoStreamResponse) {
			q.bus.restoreBuckets(ctx)
		}
	}
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseRenewal)
	defer cancel()
	_ = q.bus.leases.Delete(parting, key) // it expires anyway
}

type working struct {
	Worker
	queue    *Queue
	consumer jetstream.Consumer
	resent   time.Time
}

type job struct {
	msg  jetstream.Msg
	keys []string
}

func (w *working) run(ctx context.Context) (err error) {
	reconnects := w.queue.bus.reconnects()
	if w.consumer, err = w.queue.Provision(ctx); err != nil {
		return err
	}
	if err := w.pause(ctx, false); err != nil {
		return err
	}
	l := &loop[job]{
		bus: w.queue.bus, name: w.queue.name, reconnects: reconnects,
		maxItems: w.Batch, maxWeight: w.Batch, prefetch: jetstream.PullMaxMessages(16),
		receive: func(msg jetstream.Msg) (job, int) {
			keys := parseKeys(msg.Data())
			return job{msg, keys}, len(keys)
		},
		handle: w.handle, pause: w.pause,
	}
	return l.run(ctx, w.consumer)
}

func (w *working) handle(ctx context.Context, jobs []job) error {
	var extending sync.WaitGroup
	defer extending.Wait() // the loop reuses jobs
	busy, done := context.WithCancel(ctx)
	defer done()
	extending.Go(func() {
		_ = clock.Every(busy, ackWait/3, func() error {
			for _, job := range jobs {
				_ = job.msg.InProgress() // at worst another copy does the same work
			}
			return nil
		})
	})

	var keys []string
	for _, job := range jobs {
		keys = append(keys, job.keys...)
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	// Even batches: the last message may have overfilled this one by a little.
	batches := (len(keys) + w.Batch - 1) / w.Batch
	for batch := range slices.Chunk(keys, max(1, (len(keys)+batches-1)/max(batches, 1))) {
		try := func(keys []string) error { return w.Handle(ctx, keys) }
		bury := func(key string, cause error) error { return w.bury(ctx, key, cause) }
		if err := settle(ctx, w.queue.bus, w.queue.name, batch, try, bury); err != nil {
			return err
		}
		handled.WithLabelValues(w.queue.name).Add(float64(len(batch)))
	}
	for _, job := range jobs {
		if err := job.msg.Ack(); err != nil {
			return err
		}
	}
	return nil
}

func (w *working) bury(ctx context.Context, key string, cause error) error {
	if err := w.queue.bus.bury(ctx, keyLetter(w.queue.name, key, cause)); err != nil {
		return err
	}
	return w.Park(ctx, key)
}

// pause sends owed keys again once the queue has run dry; before that they may simply be waiting in it.
func (w *working) pause(ctx context.Context, idle bool) error {
	if time.Since(w.resent) < resendEvery {
		return nil
	}
	info, err := w.consumer.Info(ctx)
	if err != nil {
		return err
	}
	w.resent = time.Now()
	if info.NumPending > 0 {
		if idle {
			return errStartAgain // there are messages, and our pull is not getting them
		}
		return nil
	}
	keys, err := w.Owed(ctx)
	if err != nil {
		return err
	}
	return w.queue.Send(ctx, keys)
}
