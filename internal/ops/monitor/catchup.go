package monitor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/processors"
)

// WaitFor is Wait for one processor. It gives up after a time-out, or within seconds if one of the parts is not running.
// problem says what the parts have had to leave out in order to catch up, such as a table that cannot be captured.
func (m *Monitor) WaitFor(ctx context.Context, bus *stream.Bus, processor *processors.Processor, timeout time.Duration) (problem, err error) {
	var parts []string
	for _, consumer := range processor.Consumers {
		for _, source := range consumer.Sources {
			parts = append(parts, stream.CapturePart(source))
		}
		parts = append(parts, consumer.Name)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(timeout, func() { cancel(nil) }).Stop()
	go func() { cancel(untilStopped(ctx, bus, parts)) }()

	problem, err = m.awaitProcessor(ctx, bus, processor)
	switch cause := context.Cause(ctx); {
	case err == nil:
		return problem, nil
	case errors.Is(cause, context.Canceled):
		return nil, fmt.Errorf("still behind after %s: %w", timeout, err)
	case cause != nil:
		return nil, cause
	}
	return nil, err
}

func (m *Monitor) awaitProcessor(ctx context.Context, bus *stream.Bus, processor *processors.Processor) (problem, err error) {
	for _, consumer := range processor.Consumers {
		for _, source := range consumer.Sources {
			leftOut, err := m.awaitStream(ctx, bus, source, consumer.Name)
			if err != nil {
				return nil, err
			}
			problem = errors.Join(problem, leftOut)
		}
	}
	return problem, awaitWorkers(ctx, bus, processor)
}

// untilStopped returns an error once no copy has run one of the parts for a few seconds, or nil when ctx ends.
func untilStopped(ctx context.Context, bus *stream.Bus, parts []string) error {
	const patience = 4 * time.Second // for a `run` that is starting, or a standby that takes over
	for allRunning := time.Now(); clock.Sleep(ctx, patience/16) == nil; {
		stopped := ""
		for _, part := range parts {
			if _, running, err := bus.Parts.Leader(ctx, part); !running && err == nil && stopped == "" {
				stopped = part
			}
		}
		if stopped == "" {
			allRunning = time.Now()
		} else if time.Since(allRunning) > patience {
			return fmt.Errorf("%s is not running; start `tailrace run`", stopped)
		}
	}
	return nil
}
