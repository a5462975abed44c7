package capture

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/wake"
)

const (
	flushEvery   = 500 * time.Millisecond
	markEvery    = 4 * time.Second
	inspectEvery = 3 * time.Second
)

// stored notes a mark's checkpoint for later release.
func (c *capture) stored(m *mark) {
	c.backstop.add(m.LogPosition, tenure{m.Settled, c.w.out.last, c.reconnects})
}

// marked reports the progress that a mark records.
func (c *capture) marked(m *mark) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var snapshots []stream.SnapshotProgress
	for _, table := range m.Tables {
		if table.Phase != live {
			snapshots = append(snapshots, stream.SnapshotProgress{Table: table.String(), Rows: table.Rows, Estimate: c.estimates[table.TableName]})
		}
	}
	c.part.UpdateCapture(func(r *stream.CaptureReport) { r.Position, r.Snapshots = m.LogPosition, snapshots })
	if len(snapshots) > 0 {
		wake.Up(c.wake)
	}
}

// keepFlushing brings to light a publish that was lost without a word.
func (c *capture) keepFlushing(ctx context.Context) error {
	return clock.Every(ctx, flushEvery, c.w.out.flush)
}

// keepMarking moves the checkpoint on even when nothing captured changes, so that the log can be released.
// A source with thousands of columns has large marks, and writes them less often.
func (c *capture) keepMarking(ctx context.Context) error {
	const timePerByte = time.Millisecond
	return clock.Every(ctx, markEvery, func() error {
		err := c.w.between(func() error {
			if time.Since(c.w.markedAt) < time.Duration(c.w.markBytes)*timePerByte {
				return nil
			}
			return c.w.markIfMoved()
		})
		if err != nil {
			return err
		}
		return c.takeRequest(ctx)
	})
}

// keepAccounts releases the log that NATS has surely synced, and publishes rate and lag.
func (c *capture) keepAccounts(ctx context.Context) error {
	events := capturedEvents.WithLabelValues(c.settings.Name)
	count := func() {
		published := c.w.events.Swap(0)
		events.Add(float64(published))
		c.part.Count(int(published))
	}
	defer count()
	return clock.Every(ctx, flushEvery, func() error {
		if checkpoint := c.backstop.takeSynced(c.stream.Bus.SyncLag()); checkpoint != "" {
			c.reader.Release(checkpoint)
		}
		count()
		lag := time.Duration(max(c.w.lagMs.Swap(0), 0)) * time.Millisecond
		c.part.UpdateCapture(func(r *stream.CaptureReport) { r.LagSeconds = lag.Seconds() })
		return nil
	})
}

func (c *capture) keepInspecting(ctx context.Context) error {
	forgetGap := true
	return clock.Every(ctx, inspectEvery, func() error {
		if err := c.inspectSource(ctx); err != nil {
			return err
		}
		if forgetGap { // having come this far, whatever stopped an earlier attempt is over
			forgetGap = false
			return c.stream.Requests().ClearGap(ctx)
		}
		return nil
	})
}

func (c *capture) keepReviewing(ctx context.Context) error {
	return clock.Every(ctx, inspectEvery, func() error { return c.review(ctx) })
}

// inspect starts the snapshots that are due because of something that the log does not tell.
func (c *capture) inspect(ctx context.Context) error {
	if err := c.inspectSource(ctx); err != nil {
		return err
	}
	return c.review(ctx)
}

func (c *capture) inspectSource(ctx context.Context) error {
	c.inspecting.Lock()
	defer c.inspecting.Unlock()
	retained, err := c.reader.Inspect(ctx, c.w)
	if err == nil {
		c.part.UpdateCapture(func(r *stream.CaptureReport) { r.RetainedBytes = retained })
	}
	return err
}

var capturedEvents = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "tailrace_captured_events_total", Help: "Events published to a source's stream.",
}, []string{"source"})
