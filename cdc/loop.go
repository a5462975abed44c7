package cdc

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
)

// Permanent marks a handler's error as one that retrying cannot cure. The batch is split until
// the culprit is found, which becomes a dead letter. The error's text must hold no personal data.
func Permanent(err error) error { return &permanentError{err} }

// IsPermanent reports whether Permanent made the error.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[*permanentError](err)
	return ok
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// loop is the one consumer loop. Its batches size themselves: it takes whatever
// arrived while it was busy, which is one message when idle and thousands under load.
type loop[T any] struct {
	bus  *Bus
	name string
	// reconnects is the bus's count from before the consumer was set up.
	reconnects uint64
	// receive turns a message into an item and its weight. It runs ahead of handle, on another goroutine.
	receive func(jetstream.Msg) (T, int)
	// A batch ends at maxWeight or maxItems. As much again may wait behind it.
	maxWeight, maxItems int
	prefetch            jetstream.PullConsumeOpt
	// handle must not keep the slice.
	handle func(context.Context, []T) error
	// pause is called at least every idleEvery while no batch is being handled.
	pause func(ctx context.Context, idle bool) error

	mu              sync.Mutex
	waiting         []T
	weight          int
	filled, emptied chan struct{}
}

const idleEvery = time.Second

// run consumes until ctx ends or a callback fails. A reconnect ends it too,
// since the server may have come back with less than it had.
func (l *loop[T]) run(ctx context.Context, consumer jetstream.Consumer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.filled, l.emptied = make(chan struct{}, 1), make(chan struct{}, 1)
	consuming, err := consumer.Consume(func(msg jetstream.Msg) { l.put(ctx, msg) }, l.prefetch, jetstream.PullExpiry(10*time.Second))
	if err != nil {
		return err
	}
	defer consuming.Stop()
	l.bus.setState(ctx, l.name, Running)

	var batch []T
	for err == nil {
		idle := false
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-l.filled:
		case <-time.After(idleEvery):
			idle = true
		}
		if l.bus.reconnects() != l.reconnects {
			return errStartAgain
		}
		if batch = l.take(batch); len(batch) > 0 {
			err, idle = l.handle(ctx, batch), false
			clear(batch)
		}
		if err == nil {
			err = l.pause(ctx, idle)
		}
	}
	return err
}

// errStartAgain asks for the consumer to be set up anew, which is routine and not reported.
var errStartAgain = errors.New("the consumer must start again")

func (l *loop[T]) put(ctx context.Context, msg jetstream.Msg) {
	item, weight := l.receive(msg)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting, l.weight = append(l.waiting, item), l.weight+weight; len(l.waiting) == 1 {
		signal(l.filled)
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
func (l *loop[T]) take(spare []T) []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	batch := l.waiting
	l.waiting, l.weight = spare[:0], 0
	signal(l.emptied)
	return batch
}

// settle gets every item either handled by try or set aside by bury, in order. Outages are retried
// without end. It fails only when ctx ends or a follower's cursor has moved.
func settle[T any](ctx context.Context, b *Bus, name string, items []T, try func([]T) error, bury func(T, error) error) error {
	started := time.Now()
	err := b.retry(ctx, name, func() error { return guard(ctx, func() error { return try(items) }) })
	switch {
	case err == nil:
		batchSeconds.WithLabelValues(name).Observe(time.Since(started).Seconds())
		return nil
	case !IsPermanent(err):
		return err
	case len(items) == 1:
		return b.retry(ctx, name, func() error { return bury(items[0], err) })
	}
	half := len(items) / 2
	if err := settle(ctx, b, name, items[:half], try, bury); err != nil {
		return err
	}
	return settle(ctx, b, name, items[half:], try, bury)
}

// retry is Retry for a part, which it reports as failing meanwhile.
func (b *Bus) retry(ctx context.Context, name string, do func() error) error {
	err := Retry(ctx, do, func(err error) { b.setFault(ctx, name, err) })
	if err == nil {
		b.setState(ctx, name, Running)
	}
	return err
}

// Retry calls do until it succeeds, fails for good or ctx ends. failed is told of each error that is retried.
func Retry(ctx context.Context, do func() error, failed func(error)) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := do()
		if IsPermanent(err) || errors.Is(err, ErrCursorMoved) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	},
		backoff.WithBackOff(newPauses()),
		backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, _ time.Duration) { failed(err) }))
	return err
}

// guard turns a panic into a permanent error, so that one message cannot keep the process from running.
func guard(ctx context.Context, do func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			zerolog.Ctx(ctx).Error().Bytes("stack", debug.Stack()).Msg("a handler panicked; this is a bug in tailrace")
			err = Permanent(fmt.Errorf("panic: %v", cause))
		}
	}()
	return do()
}

// ours is the metadata that tells tailrace's consumers from its users'.
var ours = map[string]string{"tailrace": "true"}

func isOurs(consumer *jetstream.ConsumerInfo) bool { return consumer.Config.Metadata["tailrace"] != "" }
