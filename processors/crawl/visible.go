package crawl

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"

	"github.com/tailrace/tailrace/cdc/mysql"
)

// horizon keeps queries from falling behind a stream. A server logs a commit before queries
// can see it, so a look-up could miss a row whose event has already gone by.
// The zero horizon is for a join that follows no stream, and never waits.
type horizon struct {
	barrier *mysql.Barrier
	// streamed counts the batches that have come, and visible those that queries are known to see.
	streamed, visible atomic.Uint64
}

// openBarrier returns once queries see all that the server has logged so far.
func openBarrier(ctx context.Context, db *sql.DB) (*mysql.Barrier, error) {
	barrier, err := mysql.NewBarrier(ctx, db)
	if err != nil {
		return nil, err
	}
	return barrier, barrier.Await(ctx)
}

// extend must be called before a batch is applied.
func (h *horizon) extend() { h.streamed.Add(1) }

// await returns once queries see every batch that has come.
func (h *horizon) await(ctx context.Context) error {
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
