package capture

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

const (
	flushEvery      = 500 * time.Millisecond
	checkpointEvery = 4 * time.Second
	inspectEvery    = 3 * time.Second
)

var capturedEvents = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "tailrace_captured_events_total", Help: "Events published to a source's stream.",
}, []string{"source"})

// periodicTasks returns what an attempt does by the clock. Each task runs until it fails.
func (a *attempt) periodicTasks() []func(context.Context) error {
	every := func(interval time.Duration, do func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			return clock.Every(ctx, interval, func() error { return do(ctx) })
		}
	}
	return []func(context.Context) error{
		// Waiting for NATS's answer reveals a message that was lost without an error.
		every(flushEvery, func(context.Context) error { return a.publisher.flush() }),
		// Moving the log position on even when nothing captured changes lets the source's log be released.
		every(checkpointEvery, func(context.Context) error { return a.w.between(a.w.checkpointIfMoved) }),
		every(checkpointEvery, a.takeRequest),
		every(inspectEvery, a.inspectSource),
		every(inspectEvery, a.compareSchemas),
		a.keepChecking,
		a.keepReleasingAndReporting,
	}
}

// checkpointStored starts the release delay of the checkpoint's log position.
func (a *attempt) checkpointStored() {
	a.releaseDelay.add(a.w.state.LogPosition, streamEpoch{a.w.state.StartedAfter, a.publisher.lastSeq(), a.reconnects})
}

// checkpointSent puts a new checkpoint's log position in the report. It wakes the snapshot
// loop if a table is due a snapshot, and has the findings reported again if one is suspended.
func (a *attempt) checkpointSent(changed []*tableState) {
	position := cdc.ShortLogPosition(a.w.state.LogPosition)
	a.part.UpdateCapture(func(r *stream.CaptureReport) { r.Position = position })
	if slices.ContainsFunc(changed, func(t *tableState) bool { return t.Phase != live }) {
		a.snapshots.wakeUp()
	}
	if slices.ContainsFunc(changed, func(t *tableState) bool { return t.Suspended != nil }) {
		a.problems.unreported.Store(true)
		a.w.CatalogChanged()
	}
}

// keepReleasingAndReporting releases the log that NATS has surely synced, and reports rate, lag, snapshots and findings.
func (a *attempt) keepReleasingAndReporting(ctx context.Context) error {
	events := capturedEvents.WithLabelValues(a.settings.Name)
	count := func() {
		published := a.w.events.Swap(0)
		events.Add(float64(published))
		a.part.Count(int(published))
	}
	defer count()
	return clock.Every(ctx, flushEvery, func() error {
		if logPosition := a.releaseDelay.takeSynced(a.stream.Bus.SyncLag()); logPosition != "" {
			a.reader.Release(logPosition)
		}
		count()
		lag := time.Duration(max(a.w.lagMs.Swap(0), 0)) * time.Millisecond
		a.part.UpdateCapture(func(r *stream.CaptureReport) { r.LagSeconds = lag.Seconds() })
		a.snapshots.report()
		if a.problems.unreported.Swap(false) {
			a.reportFindings(ctx)
		}
		return nil
	})
}

// inspect searches the catalog for changes that the log does not carry, and starts the snapshots that they require.
func (a *attempt) inspect(ctx context.Context) error {
	if err := a.inspectSource(ctx); err != nil {
		return err
	}
	return a.compareSchemas(ctx)
}

func (a *attempt) inspectSource(ctx context.Context) error {
	a.inspecting.Lock()
	defer a.inspecting.Unlock()
	retained, err := a.reader.Inspect(ctx, a.w)
	unfit, err := cdc.SplitTableErrors(err)
	if err != nil {
		return err
	}
	a.part.UpdateCapture(func(r *stream.CaptureReport) { r.RetainedBytes, r.Inspected = retained, time.Now() })
	return a.suspendFromCatalog(unfit)
}
