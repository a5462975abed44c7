package cdc

import (
	"context"
	"time"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

// This file holds what a capture attempt does by the clock. Each job has its own
// goroutine, so that a long transaction holds up only those that need the turn.

const (
	flushEvery   = 500 * time.Millisecond
	markEvery    = 4 * time.Second
	inspectEvery = 3 * time.Second
)

// stored notes a mark's checkpoint for later release.
func (c *capture) stored(m *mark) {
	c.backstop.add(m.Checkpoint, tenure{m.Settled, c.w.out.last, c.reconnects})
}

// marked reports the progress that a mark records.
func (c *capture) marked(m *mark) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var snapshots []SnapshotProgress
	for _, table := range m.Tables {
		if table.Phase != live {
			snapshots = append(snapshots, SnapshotProgress{table.String(), table.Rows, c.estimates[table.TableName]})
		}
	}
	c.stream.bus.updateReport(c.part, func(r *Report) { r.Position, r.Snapshots = m.Checkpoint, snapshots })
	if len(snapshots) > 0 {
		signal(c.wake)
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
	defer func() { events.Add(float64(c.w.events.Swap(0))) }()
	return clock.Every(ctx, flushEvery, func() error {
		if checkpoint := c.backstop.takeSynced(c.stream.bus.syncLag()); checkpoint != "" {
			c.reader.Release(checkpoint)
		}
		events.Add(float64(c.w.events.Swap(0)))
		lag := time.Duration(max(c.w.lagMs.Swap(0), 0)) * time.Millisecond
		c.stream.bus.updateReport(c.part, func(r *Report) { r.LagSeconds = lag.Seconds() })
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
			return c.stream.clearGap(ctx)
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
		c.stream.bus.updateReport(c.part, func(r *Report) { r.RetainedBytes = retained })
	}
	return err
}
