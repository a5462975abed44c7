package consume

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/wake"
)

// idleEvery is how long the loop waits for a message before it counts as idle.
const idleEvery = time.Second

// linger is how long a batch waits for the rest of a transaction, which capture sends right behind the first event.
const linger = 2 * time.Millisecond

// errStartAgain asks for the NATS consumer to be set up anew, which is routine and not reported.
var errStartAgain = errors.New("the consumer must start again")

// loop turns a NATS consumer's messages into batches. A batch is whatever arrived while the
// last one was being handled: one message when there is little traffic, and thousands under load.
type loop[T any] struct {
	bus  *stream.Bus
	task task
	// reconnects is the bus's count from before the consumer was set up.
	reconnects uint64
	// receive turns a message into an item and its weight. It runs ahead of handle, on another goroutine.
	receive func(jetstream.Msg) (T, int)
	// moreFollows, if set, reports that an item is best handled with the next one.
	moreFollows func(*T) bool
	// A batch ends at maxWeight or maxItems. One more batch of that size may be waiting.
	maxWeight, maxItems int
	prefetch            jetstream.PullConsumeOpt
	// handle must not keep the slice.
	handle func(context.Context, []T) error
	// between is called after each batch, and every idleEvery while there is none. idle says that no message has come.
	between func(ctx context.Context, idle bool) error
	// report, if set, is called before between. It is told whether the loop is in a backlog: see isBehind.
	report func(ctx context.Context, behind bool)

	// receiving is set while receive runs, which for a very large event takes longer than idleEvery.
	receiving atomic.Bool

	mu              sync.Mutex
	waiting         []T
	weight          int
	filled, emptied chan struct{}
	// due says that filled has been signalled for the waiting items. Otherwise lingering will do that.
	due       bool
	lingering *time.Timer
}

// run consumes until ctx ends or a callback fails. A reconnect ends it too,
// since the server may have come back with fewer messages than it had.
func (l *loop[T]) run(ctx context.Context, consumer jetstream.Consumer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.filled, l.emptied = make(chan struct{}, 1), make(chan struct{}, 1)
	l.lingering = time.AfterFunc(idleEvery, func() { wake.Up(l.filled) })
	l.lingering.Stop()
	consuming, err := consumer.Consume(func(msg jetstream.Msg) { l.put(ctx, msg) }, l.prefetch, jetstream.PullExpiry(10*time.Second))
	if err != nil {
		return err
	}
	defer consuming.Stop()
	l.task.part.SetRunning(ctx, l.task.stream)

	var batch []T
	for err == nil {
		idle := false
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-l.filled:
		case <-time.After(idleEvery):
			idle = !l.receiving.Load()
		}
		if l.bus.Reconnects() != l.reconnects {
			return errStartAgain
		}
		var large bool
		if batch, large = l.take(batch); len(batch) > 0 {
			err, idle = l.handle(ctx, batch), false
			clear(batch)
		}
		if idle {
			batch = nil // a burst may have left it large
		}
		if err == nil && l.report != nil {
			l.report(ctx, l.isBehind(large))
		}
		if err == nil {
			err = l.between(ctx, idle)
		}
	}
	return err
}

// put adds a message to the next batch. If that fills the batch, it waits until the batch is taken.
func (l *loop[T]) put(ctx context.Context, msg jetstream.Msg) {
	l.receiving.Store(true)
	defer l.receiving.Store(false)
	item, weight := l.receive(msg)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting, l.weight = append(l.waiting, item), l.weight+weight
	switch count := len(l.waiting); {
	case l.due:
	case l.moreFollows == nil || !l.moreFollows(&l.waiting[count-1]):
		l.due = true
		l.lingering.Stop()
		wake.Up(l.filled)
	case count == 1:
		l.lingering.Reset(linger)
	}
	for (l.weight >= l.maxWeight || len(l.waiting) >= l.maxItems) && ctx.Err() == nil {
		l.mu.Unlock()
		select {
		case <-l.emptied:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
}

// take returns the waiting items, and has the next ones collected in spare.
func (l *loop[T]) take(spare []T) (batch []T, large bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	batch, large = l.waiting, l.halfFull()
	l.waiting, l.weight, l.due = spare[:0], 0, false
	wake.Up(l.emptied)
	return batch, large
}

// halfFull needs mu.
func (l *loop[T]) halfFull() bool { return 2*l.weight >= l.maxWeight || 2*len(l.waiting) >= l.maxItems }

// isBehind reports whether a large batch waits, or the remainder of one that was just handled.
func (l *loop[T]) isBehind(afterLarge bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.waiting) > 0 && (afterLarge || l.halfFull())
}
