package consume

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// Worker is a consumer of a queue. Any number of copies may run at once.
type Worker struct {
	// Batch is the most keys that Handle is given. They are distinct and sorted.
	Batch int
	// AtOnce is how many calls of Handle may run side by side when more keys wait than one takes. The default is 1.
	AtOnce int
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
	worker.AtOnce = max(worker.AtOnce, 1)
	task := newTask(q.bus, q.name, q.Name())
	return task.part.Share(ctx, func(ctx context.Context) error {
		if err := (&working{Worker: worker, queue: q, task: task}).run(ctx); !errors.Is(err, errStartAgain) {
			return err
		}
		return nil
	})
}

// working is a running worker. It is replaced whenever its NATS consumer is set up again.
type working struct {
	Worker
	queue    *Queue
	task     task
	consumer jetstream.Consumer
	letters  *letterIndex
	resent   time.Time
	backlog  backlog
}

// backlog is a worker's progress since it fell behind. It is zero while the worker keeps up.
type backlog struct {
	done int
	// logged is when the progress was last logged, or else when the worker fell behind.
	logged time.Time
}

// progressEvery paces the log's lines about a backlog.
const progressEvery = 10 * time.Second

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
		maxItems: w.Batch * w.AtOnce, maxWeight: w.Batch * w.AtOnce, prefetch: jetstream.PullMaxMessages(16),
		receive: func(msg jetstream.Msg) (job, int) {
			keys := parseKeys(msg.Data())
			return job{msg, keys}, len(keys)
		},
		handle: w.handle, between: w.between, report: w.report,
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

	keys := distinctKeys(jobs)
	if err := w.handleKeys(ctx, keys); err != nil {
		return err
	}
	w.backlog.done += len(keys)
	for _, job := range jobs {
		if err := job.msg.Ack(); err != nil {
			return err
		}
	}
	return nil
}

// handleKeys divides keys into equal batches. The last message may have brought a few keys too many, and they should not be a batch alone.
func (w *working) handleKeys(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	if len(keys) <= w.Batch {
		return w.handleBatch(ctx, keys) // a goroutine of its own, whose stack must first grow, would delay it
	}
	turns := (len(keys)-1)/(w.Batch*w.AtOnce) + 1
	var batches errgroup.Group
	batches.SetLimit(w.AtOnce)
	for batch := range slices.Chunk(keys, (len(keys)-1)/(turns*w.AtOnce)+1) {
		batches.Go(func() error { return w.handleBatch(ctx, batch) })
	}
	return batches.Wait()
}

func (w *working) handleBatch(ctx context.Context, keys []string) error {
	slices.Sort(keys)
	try := func(keys []string) error { return w.Handle(ctx, keys, w.letters.beginBatch()) }
	deadLetter := func(key string, cause error) error { return w.deadLetter(ctx, key, cause) }
	if err := process(ctx, w.task, keys, try, deadLetter); err != nil {
		return err
	}
	w.task.count(len(keys))
	return nil
}

// distinctKeys keeps the order in which the keys were sent, so that neighbours end up in one batch.
func distinctKeys(jobs []job) (keys []string) {
	seen := make(map[string]bool, len(jobs)*len(jobs[0].keys))
	for _, job := range jobs {
		for _, key := range job.keys {
			if !seen[key] {
				seen[key], keys = true, append(keys, key)
			}
		}
	}
	return keys
}

func (w *working) report(ctx context.Context, behind bool) {
	switch {
	case !behind:
		w.backlog = backlog{}
	case w.backlog.logged.IsZero():
		w.backlog.logged = time.Now()
	case time.Since(w.backlog.logged) >= progressEvery:
		w.backlog.logged = time.Now()
		if info, err := w.consumer.Info(ctx); err == nil {
			zerolog.Ctx(ctx).Info().Int("keys_done", w.backlog.done).Uint64("keys_queued_at_most", keysPerMessage*stream.Unfinished(info)).Msg("working through a backlog")
		}
	}
}

func (w *working) deadLetter(ctx context.Context, key string, cause error) error {
	if err := w.letters.refuse(ctx, map[string]error{key: cause}); err != nil {
		return err
	}
	return w.Park(ctx, key)
}

// between sends pending keys again once the queue has run dry; before that they may simply be waiting in it.
func (w *working) between(ctx context.Context, idle bool) error {
	if behind := !w.backlog.logged.IsZero(); behind || time.Since(w.resent) < resendEvery {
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
