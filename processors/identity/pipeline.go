package identity

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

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
var batchSizes = map[Stage]int{Stage1: 4000, Stage2: 12000, Analytics: 48000}

// batchesAtOnce lets Stage2 use several cores in a backlog. Rounds that overlap are no different from those of two copies.
var batchesAtOnce = map[Stage]int{Stage1: 1, Stage2: min(runtime.GOMAXPROCS(0), 3)}

const (
	// pageSize bounds the keys held in memory when all pending work is announced.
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
	// runsStage2 says that Work is running Stage2 in this process.
	runsStage2 atomic.Bool
}

// Open prepares the pipeline that c.Identity describes, without connecting yet.
// Of the source it uses only the catalog.
func Open(c *config.Config, source capture.Source) (*Pipeline, error) {
	store, err := OpenStore(c.Identity)
	if err != nil {
		return nil, err
	}
	p := &Pipeline{Store: store, source: c.Sources[c.Identity.Source], describe: source.Describe}
	if p.sink, err = analytics.Open(c.Identity.Analytics, p.shape, p.analystsMemory()); err != nil {
		store.Close()
		return nil, err
	}
	return p, nil
}

// analystsMemory keeps the values in analysts' columns for as long as a customer is remembered.
func (p *Pipeline) analystsMemory() analytics.Memory {
	return analytics.Memory{For: p.settings.RememberFor(), Secret: func(ctx context.Context) (secret []byte, err error) {
		err = p.db.QueryRow(ctx, `SELECT secret FROM identity_totals`).Scan(&secret)
		return secret, err
	}}
}

// Close ends the pipeline's connections.
func (p *Pipeline) Close() {
	p.sink.Close()
	p.Store.Close()
}

// Scan runs the Scanner until ctx ends, or stands by while another copy does.
// Meanwhile it drops abandoned scratch schemas.
func (p *Pipeline) Scan(ctx context.Context, bus *stream.Bus) error {
	go p.keepDroppingAbandoned(ctx)
	unlogged := &cascade{source: p.source, settings: p.settings}
	// refusedEnd is the last event that ended a transaction and could not be stored, and refusedAt the cursor after it.
	var (
		refusedEnd cdc.Event
		refusedAt  stream.Cursor
	)
	apply := func(ctx context.Context, events []cdc.Event, from, to stream.Cursor) error {
		if len(events) == 0 && to == refusedAt { // it is now a dead letter, but its transaction has ended all the same
			events = []cdc.Event{refusedEnd}
		}
		cascades, err := unlogged.applies(ctx, events)
		if err != nil {
			return err
		}
		work, unlisted, err := p.scanner.scanEvents(ctx, events, from, to, cascades)
		if cdc.IsPermanent(err) && len(events) == 1 && events[0].TxEnd {
			refusedEnd, refusedAt = cdc.Event{Op: cdc.TransactionEnd, Tx: events[0].Tx, TxEnd: true, Committed: events[0].Committed}, to
		}
		if err != nil {
			return err
		}
		if unlisted {
			logUnannounced(ctx, p.Pending.announceAll(ctx, bus, Stage1))
		} else {
			logUnannounced(ctx, announce(ctx, bus, work))
		}
		return nil
	}
	return bus.Parts.Part(ScannerName).Lead(ctx, func(ctx context.Context) error {
		if err := p.scanner.followLayout(ctx, bus.Stream(p.source.Name).Requests().Snapshot); err != nil {
			return err
		}
		cursor, remapped, err := p.scanner.beginScan(ctx)
		if err != nil {
			return err
		}
		if remapped {
			logUnannounced(ctx, errors.Join(p.Pending.announceAll(ctx, bus, Stage1), p.Pending.announceAll(ctx, bus, Analytics)))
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
	if stage == Stage2 {
		p.runsStage2.Store(true)
		defer p.runsStage2.Store(false)
	}
	loads := &loader{stage2: p.stage2, bus: bus, source: bus.Stream(p.source.Name), mayMerge: &p.runsStage2}
	return consume.QueueOf(bus, stage.String()).Work(ctx, consume.Worker{
		Batch: batchSizes[stage], AtOnce: batchesAtOnce[stage],
		Handle: func(ctx context.Context, keys []string, letters consume.KeyLetters) error {
			if stage == Stage1 {
				if err := loads.loadIfDue(ctx, keys); err != nil {
					return err
				}
			}
			work, err := p.handle(ctx, stage, keys)
			if err == nil {
				err = letters.Succeed(ctx, keys)
			}
			if err == nil && stage == Stage2 && p.stage2.withdrew.Swap(false) {
				err = p.stage2.reportMassWithdrawal(ctx, bus)
			}
			logUnannounced(ctx, announce(ctx, bus, work))
			return err
		},
		Pending: func(ctx context.Context) ([]string, error) {
			if stage == Stage2 {
				if err := errors.Join(p.stage2.addExpired(ctx), p.stage2.reportMassWithdrawal(ctx, bus)); err != nil {
					return nil, err
				}
			}
			return p.Pending.unannounced(ctx, stage)
		},
		Park: func(ctx context.Context, key string) error { return p.Pending.park(ctx, stage, key) },
	})
}

// handle does a stage's work on those of the keys that are pending, and returns the work that follows from it.
func (p *Pipeline) handle(ctx context.Context, stage Stage, keys []string) (workList, error) {
	switch stage {
	case Stage1:
		return p.stage1.identify(ctx, keys)
	case Stage2:
		return p.stage2.resolve(ctx, keys)
	}
	return nil, p.sync.synchronize(ctx, p.sink, keys, func(*stream.TaskProgress) {}, failOnRefusal)
}
