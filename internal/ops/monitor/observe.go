package monitor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/processors"
)

// observation is what the servers answered, from which assess makes a Status.
// Streams and queues that do not exist yet have zero facts.
type observation struct {
	at time.Time
	// starting says that this process is a `run` that has not started its parts yet.
	starting bool

	natsErr error
	reports []stream.Report
	streams map[string]*consume.StreamFacts   // by source
	queues  map[string]*consume.ConsumerFacts // by worker
	letters []consume.Cause

	stores map[string]*storeObservation // by processor
	// These are zero unless askSuspects had a reason to ask.
	sources map[string]*sourceObservation
	locks   map[string]*[]cdc.Finding // by processor
}

// storeObservation is the answer of a processor's store, or why there is none.
type storeObservation struct {
	processors.Observation
	err error
}

// newObservation has a zero entry for each stream, queue and store, so that they can be filled in side by side.
func newObservation(at time.Time, sources []string, set processors.Set) observation {
	o := observation{
		at: at, streams: map[string]*consume.StreamFacts{}, queues: map[string]*consume.ConsumerFacts{}, stores: map[string]*storeObservation{},
		sources: map[string]*sourceObservation{}, locks: map[string]*[]cdc.Finding{},
	}
	for _, name := range sources {
		o.streams[name], o.sources[name] = &consume.StreamFacts{}, &sourceObservation{}
	}
	for _, consumer := range set.Consumers() {
		if len(consumer.Sources) == 0 {
			o.queues[consumer.Name] = &consume.ConsumerFacts{}
		}
	}
	for _, processor := range set.All {
		o.locks[processor.Name] = &[]cdc.Finding{}
		if processor.Store != nil {
			o.stores[processor.Name] = &storeObservation{}
		}
	}
	return o
}

func (m *Monitor) observe(ctx context.Context) observation {
	o := newObservation(time.Now(), m.config.SourceNames(), m.processors)
	var stores sync.WaitGroup
	for _, processor := range m.processors.All {
		if store := o.stores[processor.Name]; store != nil {
			stores.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, answerTime)
				defer cancel()
				store.Observation, store.err = processor.Store.Observe(ctx)
			})
		}
	}
	o.natsErr = m.observeNATS(ctx, &o)
	stores.Wait()
	m.askSuspects(ctx, &o)
	return o
}

func (m *Monitor) observeNATS(ctx context.Context, o *observation) error {
	link := m.link.Load()
	o.starting = link.starting
	bus, err := link.connection()
	if err != nil {
		return err
	}
	var group errgroup.Group
	ask := func(question func() error) {
		group.Go(func() error {
			if err := question(); !errors.Is(err, stream.ErrNoStream) {
				return err
			}
			return nil
		})
	}
	ask(func() (err error) { o.reports, err = m.reports(ctx, bus); return err })
	ask(func() (err error) { o.letters, err = consume.DeadLettersOf(bus).Causes(ctx); return err })
	for source, facts := range o.streams {
		ask(func() (err error) {
			*facts, err = consume.Inspect(ctx, bus.Stream(source), m.processors.Followers(source)...)
			return err
		})
	}
	for worker, facts := range o.queues {
		ask(func() (err error) { *facts, err = consume.QueueOf(bus, worker).Inspect(ctx); return err })
	}
	sources := m.config.SourceNames()
	removed := make([][]cdc.Finding, len(sources))
	for i, source := range sources {
		ask(func() (err error) { removed[i], err = m.removedFollowers(ctx, bus, source); return err })
	}
	err = group.Wait()
	for i := range o.reports {
		report := &o.reports[i]
		report.Findings = append(report.Findings, m.staleTables(*report)...)
		if at := slices.IndexFunc(sources, func(source string) bool { return report.Part == stream.CapturePart(source) }); at >= 0 {
			report.Findings = append(report.Findings, removed[at]...)
		}
	}
	slices.SortFunc(o.reports, func(a, b stream.Report) int { return cmp.Compare(a.Holder, b.Holder) })
	return err
}

// handOverTime is how long a lease may be free while a failing copy lets the others try, and then takes it again.
const handOverTime = 700 * time.Millisecond

// reports looks a second time if a part has no report, so that a hand-over is not taken for a part that no copy runs.
func (m *Monitor) reports(ctx context.Context, bus *stream.Bus) ([]stream.Report, error) {
	reports, err := bus.Parts.Reports(ctx)
	if err != nil || !m.lacksReport(reports) || clock.Sleep(ctx, handOverTime) != nil {
		return reports, err
	}
	return bus.Parts.Reports(ctx)
}

// lacksReport says whether a part that the config has is without a report.
func (m *Monitor) lacksReport(reports []stream.Report) bool {
	var parts []string
	for _, consumer := range m.processors.Consumers() {
		parts = append(parts, consumer.Name)
	}
	for name := range m.config.Sources {
		parts = append(parts, stream.CapturePart(name))
	}
	return slices.ContainsFunc(parts, func(part string) bool {
		return !slices.ContainsFunc(reports, func(r stream.Report) bool { return r.Part == part })
	})
}
