package identity

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/processors"
)

// ProcessorKind builds the customer pipeline from the config's identity section.
var ProcessorKind = processors.Kind{
	Section:   "identity",
	Consumers: []string{ScannerName, Stage1.String(), Stage2.String(), Analytics.String()},
	Open:      openProcessor,
}

var stageJobs = map[Stage]string{Stage1: "Identifies people", Stage2: "Merges customers", Analytics: "Writes analytics"}

func openProcessor(_ context.Context, env processors.Env) ([]*processors.Processor, error) {
	settings := env.Config.Identity
	if settings == nil {
		return nil, nil
	}
	p, err := Open(env.Config, env.Sources[settings.Source])
	if err != nil {
		return nil, err
	}
	// The monitor has connections of its own, so that it never waits behind the stages.
	monitored, err := OpenStore(settings)
	if err != nil {
		p.Close()
		return nil, err
	}
	consumers := []*processors.Consumer{p.scannerConsumer()}
	for _, stage := range Stages {
		consumers = append(consumers, p.stageConsumer(stage))
	}
	return []*processors.Processor{{
		Name: "identity", Consumers: consumers, Check: p.Check, Exclusive: p.exclusive(),
		Survey: func(ctx context.Context) ([]string, []cdc.Finding, error) {
			warnings, err := checkSpellings(ctx, env.Config)
			return nil, warnings, err
		},
		Locks: func(ctx context.Context) ([]cdc.Finding, error) { return p.locks(ctx, monitored) },
		Verify: func(ctx context.Context, v processors.Verification) ([]processors.Comparison, error) {
			return p.verify(ctx, env.Sources[settings.Source], v)
		},
		Store: &processors.Store{
			Title:   "the customer store",
			Observe: func(ctx context.Context) (processors.Observation, error) { return observe(ctx, monitored) },
			Wait:    func(ctx context.Context) error { return p.wait(ctx, monitored) },
		},
		Close: func() { monitored.Close(); p.Close() },
	}}, nil
}

func (p *Pipeline) scannerConsumer() *processors.Consumer {
	return &processors.Consumer{
		Name: ScannerName, Job: "Copies orders", Sources: []string{p.source.Name}, Run: p.Scan,
		// The row may have changed since the letter's event, so the Scanner must get it from the source again.
		Retry: func(ctx context.Context, bus *stream.Bus, letter consume.DeadLetter) error {
			return bus.Stream(letter.Source).Requests().Snapshot(ctx, letter.Table)
		},
		Replay: processors.Replay{
			Events: func(bus *stream.Bus) func(context.Context, []cdc.Event) error {
				return func(ctx context.Context, events []cdc.Event) error { return p.Replay.Events(ctx, bus, events) }
			},
			All: func(ctx context.Context, bus *stream.Bus) error {
				return errors.Join(bus.Stream(p.source.Name).Requests().Snapshot(ctx), p.Replay.All(ctx, bus, Stage1))
			},
		},
	}
}

func (p *Pipeline) stageConsumer(stage Stage) *processors.Consumer {
	replayKeys := func(ctx context.Context, bus *stream.Bus, keys []string) error {
		return p.Replay.Keys(ctx, bus, stage, keys)
	}
	consumer := &processors.Consumer{
		Name: stage.String(), Job: stageJobs[stage],
		Run: func(ctx context.Context, bus *stream.Bus) error { return p.Work(ctx, bus, stage) },
		Retry: func(ctx context.Context, bus *stream.Bus, letter consume.DeadLetter) error {
			return replayKeys(ctx, bus, []string{letter.Key})
		},
		Replay: processors.Replay{
			Keys: replayKeys,
			All:  func(ctx context.Context, bus *stream.Bus) error { return p.Replay.All(ctx, bus, stage) },
		},
	}
	if stage == Stage2 {
		consumer.Replay.Decide = p.Replay.DecideAll
	}
	return consumer
}

func observe(ctx context.Context, store *Store) (processors.Observation, error) {
	o := processors.Observation{Backlogs: map[string]processors.Backlog{}}
	backlogs, err := store.Pending.Backlogs(ctx)
	if err != nil {
		return o, err
	}
	for _, backlog := range backlogs {
		o.Backlogs[backlog.Stage] = processors.Backlog{Keys: backlog.Keys, Age: backlog.Age}
	}
	totals, err := store.Customers.Totals(ctx)
	o.Totals = []processors.Total{
		{Name: "customers", Label: "Customers", Help: "Customers in the store.", Value: totals.Customers},
		{Name: "reviews", Label: "Merges to review", Help: "Merges that await review.", Value: totals.Reviews},
	}
	o.Summary = fmt.Sprintf("%s %s, %s to review", humanize.Comma(totals.Customers),
		english.PluralWord(int(totals.Customers), "customer", ""), english.Plural(int(totals.Reviews), "merge", ""))
	return o, err
}
