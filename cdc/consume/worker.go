package consume

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

// Worker is a consumer of a queue. Any number of copies may run at once.
type Worker struct {
	// Batch is the most keys that Handle is given. They are distinct and sorted.
	Batch int
	// Handle does the work of those keys that are pending. After a cdc.Permanent error the batch is bisected.
	Handle func(ctx context.Context, keys []string, letters KeyLetters) error
	// Pending returns keys that still need handling. They are sent again whenever
	// the queue has run dry: at start, after a reconnect, and every few seconds.
	Pending func(ctx context.Context) ([]string, error)
	// Park records that a key is no longer pending, because it has become a dead letter.
	Park func(ctx context.Context, key string) error
}

// Work runs a worker until ctx ends.
func (q *Queue) Work(ctx context.Context, worker Worker) error {
	task := newTask(q.bus, q.name, q.Name())
	return task.part.Share(ctx, func(ctx context.Context) error {
		if err := (&working{Worker: worker, queue: q, task: task}).run(ctx); !errors.Is(err, errStartAgain) {
			return err
		}
		return nil
	})
}

// working is a worker from one setting up of its NATS consumer to the next.
type working struct {
	Worker
	queue    *Queue
	task     task
	consumer jetstream.Consumer
	letters  *letterIndex
	resent   time.Time
}

// job is a message with the keys in it.
type job struct {
	msg  jetstream.Msg
	keys []string
}

func (w *working) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reconnects := w.queue.bus.Reconnects()
	if w.consumer, err = w.queue.Provision(ctx); err != nil {
		return err
	}
	if w.letters, err = watchLetters(ctx, DeadLettersOf(w.queue.bus), w.queue.name); err != nil {
		return err
	}
	if err := w.between(ctx, false); err != nil {
		return err
	}
	l := &loop[job]{
		bus: w.queue.bus, task: w.task, reconnects: reconnects,
		maxItems: w.Batch, maxWeight: w.Batch, prefetch: jetstream.PullMaxMessages(16),
		receive: func(msg jetstream.Msg) (job, int) {
			keys := parseKeys(msg.Data())
			return job{msg, keys}, len(keys)
		},
		handle: w.handle, between: w.between,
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
	// The last message may have brought a few keys more than Batch. Equal batches avoid a tiny last one.
	batches := (len(keys) + w.Batch - 1) / w.Batch
	for batch := range slices.Chunk(keys, max(1, (len(keys)+batches-1)/max(batches, 1))) {
		try := func(keys []string) error { return w.Handle(ctx, keys, w.letters.beginBatch()) }
		deadLetter := func(key string, cause error) error { return w.deadLetter(ctx, key, cause) }
		if err := process(ctx, w.task, batch, try, deadLetter); err != nil {
			return err
		}
		w.task.count(len(batch))
	}
	for _, job := range jobs {
		if err := job.msg.Ack(); err != nil {
			return err
		}
	}
	return nil
}

func (w *working) deadLetter(ctx context.Context, key string, cause error) error {
	if err := w.letters.refuse(ctx, map[string]error{key: cause}); err != nil {
		return err
	}
	return w.Park(ctx, key)
}

// between sends pending keys again once the queue has run dry; before that they may simply be waiting in it.
func (w *working) between(ctx context.Context, idle bool) error {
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
	keys, err := w.Pending(ctx)
	if err != nil {
		return err
	}
	return w.queue.Send(ctx, keys)
}
