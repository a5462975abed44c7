package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// ScannerName names the Scanner's consumer and its lease.
const ScannerName = "scanner"

// batchSizes are the most keys that a stage takes into one transaction.
var batchSizes = map[Stage]int{Stage1: 4000, Stage2: 12000, Analytics: 16000}

const (
	// pageSize bounds the keys held in memory when all that is owed is announced.
	pageSize = 50_000
	// pollEvery paces Wait.
	pollEvery = 5 * time.Millisecond
)

// Pipeline joins the store to its source, its queues and analytics.
type Pipeline struct {
	*Store
	source   *config.Source
	describe func(context.Context) ([]cdc.TableInfo, error)
	sink     *analytics.Sink
}

// Open prepares the pipeline that c.Identity describes, without connecting yet.
// Of the source it uses only the catalog.
func Open(c *config.Config, source capture.Source) (*Pipeline, error) {
	store, err := OpenStore(c.Identity)
	if err != nil {
		return nil, err
	}
	p := &Pipeline{Store: store, source: c.Sources[c.Identity.Source], describe: source.Describe}
	if p.sink, err = analytics.Open(c.Identity.Analytics, p.shape); err != nil {
		store.Close()
		return nil, err
	}
	return p, nil
}

// Close ends the pipeline's connections.
func (p *Pipeline) Close() {
	p.sink.Close()
	p.Store.Close()
}

// Scan runs the Scanner until ctx ends, or stands by while another copy does.
// Meanwhile it clears away abandoned sweeps.
func (p *Pipeline) Scan(ctx context.Context, bus *stream.Bus) error {
	go p.keepDroppingAbandoned(ctx)
	unlogged := &cascade{source: p.source, settings: p.settings}
	apply := func(ctx context.Context, events []cdc.Event, from, to stream.Cursor) error {
		cascades, err := unlogged.applies(ctx, events)
		if err != nil {
			return err
		}
		owed, wholesale, err := p.scanEvents(ctx, events, from, to, cascades)
		if err != nil {
			return err
		}
		if wholesale {
			tolerate(ctx, p.announceAll(ctx, bus, Stage1))
		} else {
			tolerate(ctx, announce(ctx, bus, owed))
		}
		return nil
	}
	return bus.Parts.Part(ScannerName).Lead(ctx, func(ctx context.Context) error {
		if err := p.followLayout(ctx, bus.Stream(p.source.Name).Requests().Snapshot); err != nil {
			return err
		}
		cursor, remapped, err := p.beginScan(ctx)
		if err != nil {
			return err
		}
		if remapped {
			tolerate(ctx, errors.Join(p.announceAll(ctx, bus, Stage1), p.announceAll(ctx, bus, Analytics)))
		}
		return consume.Follow(ctx, bus.Stream(p.source.Name), consume.Follower{Name: ScannerName, From: cursor, Apply: apply})
	})
}

// Work runs one copy of a stage until ctx ends.
func (p *Pipeline) Work(ctx context.Context, bus *stream.Bus, stage Stage) error {
	declareKinds()
	if stage == Analytics {
		return consume.QueueOf(bus, stage.String()).Work(ctx, p.analyticsWorker(bus))
	}
	return consume.QueueOf(bus, stage.String()).Work(ctx, consume.Worker{
		Batch: batchSizes[stage],
		Handle: func(ctx context.Context, keys []string, letters consume.KeyLetters) error {
			owed, err := p.handle(ctx, stage, keys)
			if err == nil {
				err = letters.Succeed(ctx, keys)
			}
			tolerate(ctx, announce(ctx, bus, owed))
			return err
		},
		Pending: func(ctx context.Context) ([]string, error) { return p.overdue(ctx, stage) },
		Park:    func(ctx context.Context, key string) error { return p.park(ctx, stage, key) },
	})
}

// handle does a stage's work on those of the keys that are owed, and returns what is owed as a result.
func (p *Pipeline) handle(ctx context.Context, stage Stage, keys []string) (debts, error) {
	switch stage {
	case Stage1:
		return p.identify(ctx, keys)
	case Stage2:
		return p.resolve(ctx, keys)
	}
	return nil, p.synchronize(ctx, p.sink, keys, failOnRefusal)
}

// announce wakes the stages that committed debts are owed to.
func announce(ctx context.Context, bus *stream.Bus, owed debts) error {
	for _, stage := range Stages {
		if err := consume.QueueOf(bus, stage.String()).Send(ctx, owed.keys(stage)); err != nil {
			return err
		}
	}
	return nil
}

// announceAll sends every key that a stage owes.
func (s *Store) announceAll(ctx context.Context, bus *stream.Bus, stage Stage) error {
	for keys, err := range s.owedPages(ctx, stage, pageSize) {
		if err == nil {
			err = consume.QueueOf(bus, stage.String()).Send(ctx, keys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tolerate lets a failed announcement pass: the work is recorded, and its stage will find it.
func tolerate(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("could not announce work; it stays owed and will be sent again")
	}
}

// Wait returns once all work that was owed before the call has been through every stage. Later
// traffic does not hold it up, and outages are ridden out. If ctx ends first, it returns
// an error, and the stages that owe work if the store answers.
func (s *Store) Wait(ctx context.Context) ([]Backlog, error) {
	var moment time.Time
	for pause := pollEvery; ctx.Err() == nil; pause = min(pause+pause/8, 20*pollEvery) {
		if owes, err := s.owes(ctx, &moment); err == nil && !owes {
			return nil, nil
		}
		time.Sleep(pause)
	}

	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	backlogs, err := s.Backlogs(parting)
	if err != nil {
		return nil, fmt.Errorf("identity.store does not answer: %w", err)
	}
	return slices.DeleteFunc(backlogs, func(b Backlog) bool { return b.Owed == 0 }), context.Cause(ctx)
}
