package capture

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// awaitRepair records a gap and returns nil once a snapshot is requested. After a while it returns
// the gap instead, so that capture looks again: the cause may have been put right in another way.
func awaitRepair(ctx context.Context, requests stream.Requests, gap *cdc.GapError) error {
	const patience = 30 * time.Second
	if err := requests.RecordGap(ctx, gap); err != nil {
		return err
	}
	for started := time.Now(); time.Since(started) < patience; {
		if r, err := requests.Load(ctx); r.Pending() {
			return err
		}
		if err := clock.Sleep(ctx, 400*time.Millisecond); err != nil {
			return err
		}
	}
	return gap
}

// takeRequest starts the snapshots that were asked for, if any.
func (c *capture) takeRequest(ctx context.Context) error {
	c.requests.Lock()
	defer c.requests.Unlock()
	r, err := c.stream.Requests().Load(ctx)
	switch {
	case err != nil || !r.Pending():
		return err
	case r.AfterGap:
		return errors.New("starting over, to repair a gap")
	}
	zerolog.Ctx(ctx).Info().Msg("snapshot requested")
	first := reading
	if r.Clear {
		first = clearing
	}
	err = c.w.between(func() error {
		c.w.state.snapshot(r.Tables, first)
		return c.w.markStart(c.w.out.last)
	})
	if err != nil {
		return err
	}
	return c.stream.Requests().Clear(ctx, r)
}

func (c *capture) answerSyncs(ctx context.Context) error {
	return c.stream.Progress().AnswerAsCapture(ctx, func() (uint64, error) {
		seq, err := c.sync(ctx)
		if err != nil {
			c.w.out.fail(err)
		}
		return seq, err
	})
}

func (c *capture) sync(ctx context.Context) (seq uint64, err error) {
	if err := c.takeRequest(ctx); err != nil {
		return 0, err
	}
	if err := c.reader.Barrier(ctx); err != nil {
		return 0, err
	}
	if err := c.inspect(ctx); err != nil {
		return 0, err
	}
	for c.snapshotting() {
		if err := clock.Sleep(ctx, 10*time.Millisecond); err != nil {
			return 0, err
		}
	}
	err = c.w.between(func() error {
		seq = c.w.out.last
		return c.w.out.flush()
	})
	return seq, err
}
