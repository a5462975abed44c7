package cdc

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

// request asks for snapshots. It waits in NATS until a reader takes it up, so `run` need not be up.
type request struct {
	// Tables is empty for all of them.
	Tables []TableName `json:"tables"`
	// Clear puts a resync truncate before each table.
	Clear bool `json:"clear,omitempty"`

	revision uint64
	// afterGap says that capture has stopped at a gap, which this request is then taken to repair.
	afterGap bool
}

func (r request) pending() bool { return r.revision != 0 }

func (s *Stream) requestKey() string { return "snapshot." + s.source }
func (s *Stream) gapKey() string     { return "gap." + s.source }

// RequestSnapshot asks for the tables, or with none given for all, to be read afresh.
// If the source has stopped at a gap, it starts again from the present and reads them all.
func (s *Stream) RequestSnapshot(ctx context.Context, tables ...TableName) error {
	// Users' consumers that have missed events may have missed deletes, which a snapshot alone does not make up for.
	losses, _, err := load[map[string]loss](ctx, s.bus.state, s.lossKey())
	if err != nil {
		return err
	}
	return s.request(ctx, tables, len(losses) > 0)
}

// RequestResync is RequestSnapshot with a resync truncate before each table,
// so that the users' consumers too drop the rows that are gone.
func (s *Stream) RequestResync(ctx context.Context, tables ...TableName) error {
	return s.request(ctx, tables, true)
}

func (s *Stream) request(ctx context.Context, tables []TableName, resync bool) error {
	for {
		earlier, err := s.loadRequest(ctx)
		if err != nil {
			return err
		}
		merged := request{Clear: resync || earlier.Clear}
		if len(tables) > 0 && (!earlier.pending() || len(earlier.Tables) > 0) {
			merged.Tables = earlier.Tables
			for _, table := range tables {
				if !slices.Contains(merged.Tables, table) {
					merged.Tables = append(merged.Tables, table)
				}
			}
		}
		err = swap(ctx, s.bus.state, s.requestKey(), merged, earlier.revision)
		if err == nil && resync && len(tables) == 0 {
			return s.forgetLosses(ctx)
		}
		if !conflict(err) {
			return err
		}
	}
}

func (s *Stream) loadRequest(ctx context.Context) (request, error) {
	r, revision, err := load[request](ctx, s.bus.state, s.requestKey())
	if err != nil || revision == 0 {
		return r, err
	}
	_, gap, err := load[string](ctx, s.bus.state, s.gapKey())
	r.revision, r.afterGap = revision, gap != 0
	return r, err
}

// clearRequest removes a request that was taken up, unless more was asked meanwhile.
func (s *Stream) clearRequest(ctx context.Context, r request) error {
	err := s.bus.state.Delete(ctx, s.requestKey(), jetstream.LastRevision(r.revision))
	if conflict(err) {
		return nil
	}
	return err
}

// Stopped returns why capture last stopped at a gap, or "" if it has not or the gap is repaired.
func (s *Stream) Stopped(ctx context.Context) (string, error) {
	cause, _, err := load[string](ctx, s.bus.state, s.gapKey())
	return cause, err
}

func (s *Stream) clearGap(ctx context.Context) error {
	if cause, err := s.Stopped(ctx); cause == "" {
		return err
	}
	return s.bus.state.Delete(ctx, s.gapKey())
}

// awaitRepair records a gap and returns nil once a snapshot is requested. After a while it returns
// the gap instead, so that capture looks again: the cause may have been put right in another way.
func (s *Stream) awaitRepair(ctx context.Context, gap error) error {
	const patience = 30 * time.Second
	if err := store(ctx, s.bus.state, s.gapKey(), gap.Error()); err != nil {
		return err
	}
	for started := time.Now(); time.Since(started) < patience; {
		if r, err := s.loadRequest(ctx); r.pending() {
			return err
		}
		if err := clock.Sleep(ctx, leasePoll); err != nil {
			return err
		}
	}
	return gap
}

// takeRequest starts the snapshots that were asked for, if any.
func (c *capture) takeRequest(ctx context.Context) error {
	c.requests.Lock()
	defer c.requests.Unlock()
	r, err := c.stream.loadRequest(ctx)
	switch {
	case err != nil || !r.pending():
		return err
	case r.afterGap:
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
	return c.stream.clearRequest(ctx, r)
}

// signal wakes whoever waits on a channel of capacity one, now or next.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
