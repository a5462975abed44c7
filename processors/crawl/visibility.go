package crawl

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/tailrace/tailrace/cdc/mysql" //nolint:depguard // only for Barrier, which waits for commits and reads no rows from the binlog
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// visibility makes queries wait until they can see the changes that a stream has already delivered.
// MySQL writes a commit to the binlog before queries can see it, so a query could otherwise miss a row
// whose event has just been handled. The zero visibility never waits, and serves where no stream is followed.
type visibility struct {
	barrier *mysql.Barrier
	// delivered counts the batches of events so far, and visible those that queries are known to see.
	delivered, visible atomic.Uint64
}

// newVisibility returns once queries see every change that is in the binlog now. The user needs capture's privileges.
func newVisibility(ctx context.Context, db *mysqldb.DB) (*visibility, error) {
	barrier, err := mysql.NewBarrier(ctx, db.DB)
	if err != nil {
		return nil, err
	}
	return &visibility{barrier: barrier}, barrier.Await(ctx)
}

// noteBatch must be called before each batch of events is handled.
func (v *visibility) noteBatch() { v.delivered.Add(1) }

// await returns once queries see the changes of every batch noted so far.
func (v *visibility) await(ctx context.Context) error {
	delivered := v.delivered.Load()
	if delivered == v.visible.Load() {
		return nil
	}
	if err := v.barrier.Await(ctx); err != nil {
		return fmt.Errorf("wait for commits to become visible: %w", err)
	}
	v.visible.Store(delivered)
	return nil
}
