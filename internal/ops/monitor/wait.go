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
	"github.com/tailrace/tailrace/processors"
)

// Wait returns once all that was committed in the sources before the call has been through every processor,
// except for the dead letters that it counts. It rides out outages. If ctx ends first, the error says what is behind.
func (m *Monitor) Wait(ctx context.Context, bus *stream.Bus) (deadLetters int, err error) {
	// A part may catch up only by leaving something out, such as a table that is missing. That is waited out too.
	for {
		err := m.catchUp(ctx, bus)
		if err == nil {
			break
		}
		if clock.Sleep(ctx, 250*time.Millisecond) != nil {
			return 0, err
		}
	}
	err = consume.Retry(ctx, func() error {
		deadLetters = 0
		causes, err := consume.DeadLettersOf(bus).Causes(ctx)
		for _, cause := range causes {
			deadLetters += cause.Count
		}
		return err
	}, func(error) {})
	return deadLetters, err
}

// catchUp follows the work from the sources, through the followers, to the workers.
func (m *Monitor) catchUp(ctx context.Context, bus *stream.Bus) error {
	names := m.config.SourceNames()
	delays := make([]error, len(names))
	var streams sync.WaitGroup
	for i, name := range names {
		streams.Go(func() { delays[i] = errors.Join(m.awaitStream(ctx, bus, name, m.processors.Followers(name)...)) })
	}
	streams.Wait()
	if err := errors.Join(delays...); err != nil {
		return err
	}
	for _, processor := range m.processors.All {
		if err := awaitWorkers(ctx, bus, processor); err != nil {
			return err
		}
	}
	return nil
}

// awaitStream waits for a source's capture and some of its followers. problem says what they have left out.
//
// It counts only a round that began with all of them running as the config says: a capture
// with an older config lacks tables, and a follower that is starting may yet ask for a snapshot.
func (m *Monitor) awaitStream(ctx context.Context, bus *stream.Bus, source string, followers ...string) (problem, err error) {
	parts := append([]string{stream.CapturePart(source)}, followers...)
	allRunning, stale := m.inspectParts(ctx, bus, parts)
	if stale != nil {
		return nil, stale
	}
	if problem, err = awaitFollowers(ctx, bus, source, followers...); allRunning || err != nil {
		return problem, err
	}
	if _, stale := m.inspectParts(ctx, bus, parts); stale != nil || len(followers) == 0 {
		return problem, stale
	}
	return awaitFollowers(ctx, bus, source, followers...)
}

// inspectParts reports whether the parts are all running. The error names one that has other tables than the config.
func (m *Monitor) inspectParts(ctx context.Context, bus *stream.Bus, parts []string) (allRunning bool, stale error) {
	allRunning = true
	for _, part := range parts {
		report, _, _ := bus.Parts.Leader(ctx, part) // without an answer it counts as not running
		if problem := cdc.Refusal(m.staleTables(report)); problem != nil {
			return false, fmt.Errorf("%s: %w", part, problem)
		}
		allRunning = allRunning && report.State == stream.Running
	}
	return allRunning, nil
}

// awaitFollowers waits for a source's capture and then for some of its followers. problem says what they have left out.
func awaitFollowers(ctx context.Context, bus *stream.Bus, source string, followers ...string) (problem, err error) {
	late, problem := bus.Stream(source).Progress().AwaitAll(ctx, followers...)
	if late != "" {
		return nil, explainDelay(ctx, bus, late)
	}
	return problem, nil
}

// awaitWorkers returns once the work that a processor's followers passed on before the call is done.
func awaitWorkers(ctx context.Context, bus *stream.Bus, processor *processors.Processor) error {
	if processor.Store == nil {
		return nil
	}
	if err := processor.Store.Wait(ctx); err != nil {
		return cmp.Or(explainBacklogs(ctx, bus, processor), err)
	}
	problem := workerFindings(ctx, bus, processor)
	for deadline := time.Now().Add(repairNoticed); problem != nil && time.Now().Before(deadline); {
		if clock.Sleep(ctx, repairNoticed/50) != nil {
			break
		}
		problem = workerFindings(ctx, bus, processor)
	}
	return problem
}

// repairNoticed is how long an idle worker may take to see that one of its findings has been repaired.
const repairNoticed = 6 * time.Second

// workerFindings returns an error if one of a processor's workers reports a finding that is not a warning.
func workerFindings(ctx context.Context, bus *stream.Bus, processor *processors.Processor) error {
	reports, err := bus.Parts.Reports(ctx)
	for _, report := range reports {
		for _, consumer := range processor.Consumers {
			if problem := cdc.Refusal(report.Findings); problem != nil && report.Part == consumer.Name && len(consumer.Sources) == 0 {
				return fmt.Errorf("%s: %w", report.Part, problem)
			}
		}
	}
	return err
}

// explainBacklogs says which of a processor's workers are behind and why, after ctx has ended.
func explainBacklogs(ctx context.Context, bus *stream.Bus, processor *processors.Processor) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	observed, err := processor.Store.Observe(ctx)
	if err != nil {
		return fmt.Errorf("%s does not answer: %w", processor.Store.Title, err)
	}
	var reasons []error
	for _, consumer := range processor.Consumers {
		if backlog := observed.Backlogs[consumer.Name]; backlog.Keys > 0 {
			reasons = append(reasons, fmt.Errorf("%s has %d keys to do (the oldest for %s); %w",
				consumer.Name, backlog.Keys, backlog.Age.Round(time.Second), explainDelay(ctx, bus, consumer.Name)))
		}
	}
	return errors.Join(reasons...)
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
