package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// Wait returns once all that was committed in the sources before the call has been through every processor,
// except for the dead letters that it counts. It rides out outages. If ctx ends first, the error says what is behind.
func (m *Monitor) Wait(ctx context.Context, bus *stream.Bus) (deadLetters int, err error) {
	names := m.config.SourceNames()
	delays := make([]error, len(names))
	var streams sync.WaitGroup
	for i, name := range names {
		streams.Go(func() { delays[i] = m.awaitStream(ctx, bus, name) })
	}
	streams.Wait()
	if err := errors.Join(delays...); err != nil {
		return 0, err
	}
	if err := m.awaitStages(ctx, bus); err != nil {
		return 0, err
	}
	err = consume.Retry(ctx, func() error {
		letters, err := consume.DeadLettersOf(bus).List(ctx)
		deadLetters = len(letters)
		return err
	}, func(error) {})
	return deadLetters, err
}

func (m *Monitor) awaitStream(ctx context.Context, bus *stream.Bus, source string) error {
	progress := bus.Stream(source).Progress()
	captured, err := progress.AwaitCapture(ctx)
	if err != nil {
		return explainDelay(ctx, bus, stream.CapturePart(source))
	}
	problems := []error{leftOut(stream.CapturePart(source), captured)}
	for _, follower := range m.config.Followers(source) {
		applied, err := progress.AwaitFollower(ctx, follower, captured.Seq)
		if err != nil {
			return explainDelay(ctx, bus, follower)
		}
		problems = append(problems, leftOut(follower, applied))
	}
	if problem := errors.Join(problems...); problem != nil {
		if clock.Sleep(ctx, 250*time.Millisecond) == nil {
			return m.awaitStream(ctx, bus, source)
		}
		return problem
	}
	return nil
}

// leftOut is an error if a part has caught up only by leaving something out.
func leftOut(part string, reached stream.Reached) error {
	if reached.Problem == "" {
		return nil
	}
	return fmt.Errorf("%s: %s", part, reached.Problem)
}

// awaitStages returns once the work that the Scanner passed on before the call is done.
func (m *Monitor) awaitStages(ctx context.Context, bus *stream.Bus) error {
	if m.store == nil {
		return nil
	}
	behind, err := m.store.Wait(ctx)
	var reasons []error
	for _, backlog := range behind {
		reasons = append(reasons, fmt.Errorf("%s; %w", backlog, explainDelay(ctx, bus, backlog.Stage)))
	}
	return cmp.Or(errors.Join(reasons...), err)
}

// explainDelay says why a part has not caught up, after ctx has ended.
func explainDelay(ctx context.Context, bus *stream.Bus, part string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	reports, err := bus.Parts.Reports(ctx)
	if err != nil && !bus.Connected() {
		return fmt.Errorf("%s cannot be asked: the connection to NATS is lost; if NATS is embedded, `tailrace run` has ended", part)
	} else if err != nil {
		return fmt.Errorf("%s cannot be asked: %w", part, err)
	}
	for _, report := range reports {
		switch {
		case report.Part != part:
		case report.Error != "":
			return fmt.Errorf("%s is %s: %s", part, report.State, report.Error)
		case cdc.Refusal(report.Findings) != nil:
			return fmt.Errorf("%s: %w", part, cdc.Refusal(report.Findings))
		case len(report.Snapshots) > 0:
			return fmt.Errorf("%s is taking a snapshot of %s, %d rows so far", part, report.Snapshots[0].Table, report.Snapshots[0].Rows)
		default:
			return fmt.Errorf("%s is %s but has not caught up", part, report.State)
		}
	}
	return fmt.Errorf("%s is not running", part)
}
