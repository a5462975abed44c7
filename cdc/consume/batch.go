package consume

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// Bisect calls try with the items. If that fails with a cdc.Permanent error, it tries each half, and so on down to single
// items, which it passes to refused. Items keep their order. Any other error, from either function, ends it.
func Bisect[T any](items []T, try func([]T) error, refused func(item T, cause error) error) error {
	err := try(items)
	switch {
	case !cdc.IsPermanent(err) || len(items) == 0:
		return err
	case len(items) == 1:
		return refused(items[0], err)
	}
	half := len(items) / 2
	if err := Bisect(items[:half], try, refused); err != nil {
		return err
	}
	return Bisect(items[half:], try, refused)
}

// Retry calls do until it succeeds, ctx ends, or its error is permanent or ErrCursorMoved. failed is told of each error that is retried.
func Retry(ctx context.Context, do func() error, failed func(error)) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := do()
		if cdc.IsPermanent(err) || errors.Is(err, ErrCursorMoved) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	},
		backoff.WithBackOff(clock.RetryPauses()),
		backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, _ time.Duration) { failed(err) }))
	return err
}

// task is one consumer's reading of one stream, as it shows in reports and metrics.
type task struct {
	part             *stream.Part
	consumer, stream string
}

func newTask(bus *stream.Bus, consumer, streamName string) task {
	return task{bus.Parts.Part(consumer), consumer, streamName}
}

// retry is Retry, with the task reported as failing meanwhile.
func (t task) retry(ctx context.Context, do func() error) error {
	err := Retry(ctx, do, func(err error) { t.part.SetFault(ctx, t.stream, err) })
	if err == nil {
		t.part.SetRunning(ctx, t.stream)
	}
	return err
}

// count records that some events or keys are done.
func (t task) count(done int) {
	t.part.Count(done)
	handled.WithLabelValues(t.consumer).Add(float64(done))
}

// process makes sure that every item is either handled by try or given to deadLetter,
// in order. It fails only when ctx ends or a follower's cursor has moved.
func process[T any](ctx context.Context, t task, items []T, try func([]T) error, deadLetter func(T, error) error) error {
	return Bisect(items, func(items []T) error {
		started := time.Now()
		err := t.retry(ctx, func() error { return catchPanic(ctx, func() error { return try(items) }) })
		if err == nil {
			batchSeconds.WithLabelValues(t.consumer).Observe(time.Since(started).Seconds())
		}
		return err
	}, func(item T, cause error) error {
		return t.retry(ctx, func() error { return deadLetter(item, cause) })
	})
}

// catchPanic turns a panic into a permanent error, so that one message cannot keep the process from running.
func catchPanic(ctx context.Context, do func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			zerolog.Ctx(ctx).Error().Bytes("stack", debug.Stack()).Msg("a handler panicked; this is a bug in tailrace")
			err = cdc.Permanent(fmt.Errorf("panic: %v", cause))
		}
	}()
	return do()
}
