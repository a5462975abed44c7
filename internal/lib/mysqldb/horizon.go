package mysqldb

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/tailrace/tailrace/cdc/mysql"
)

// Horizon keeps queries from falling behind a stream. A server logs a commit before queries
// can see it, so a query could miss a row whose event has already gone by.
// One that is never extended never waits, so the zero Horizon serves where no stream is followed.
type Horizon struct {
	barrier *mysql.Barrier
	// streamed counts the batches that have come, and visible those that queries are known to see.
	streamed, visible atomic.Uint64
}

// Horizon returns once queries see every event so far. The user needs capture's privileges.
func (db *DB) Horizon(ctx context.Context) (*Horizon, error) {
	barrier, err := mysql.NewBarrier(ctx, db.DB)
	if err != nil {
		return nil, err
	}
	return &Horizon{barrier: barrier}, barrier.Await(ctx)
}

// Extend must be called before a batch of events is applied.
func (h *Horizon) Extend() { h.streamed.Add(1) }

// Await returns once queries see every batch that has come.
func (h *Horizon) Await(ctx context.Context) error {
	streamed := h.streamed.Load()
	if streamed == h.visible.Load() {
		return nil
	}
	if err := h.barrier.Await(ctx); err != nil {
		return fmt.Errorf("wait for commits to become visible: %w", err)
	}
	h.visible.Store(streamed)
	return nil
}
