package postgres

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc/capture"
)

// unsettled holds the transactions that a snapshot must wait for: those whose changes
// the log has delivered or will never deliver, and which queries may not see yet.
type unsettled struct {
	mu   sync.Mutex
	xids []uint32
}

func (u *unsettled) add(xid uint32) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.xids = append(u.xids, xid)
}

func (u *unsettled) has(xid uint32) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Contains(u.xids, xid)
}

// addWriters adds the transactions that are writing to the tables as the reader starts. An earlier
// reader may have published them, or they may have written before their table was in the publication.
func (u *unsettled) addWriters(ctx context.Context, db querier, tables []table) error {
	var relations []uint32
	for _, table := range tables {
		for _, member := range table.Members {
			relations = append(relations, member.OID)
		}
	}
	rows, _ := db.Query(ctx, `
		WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
		SELECT transactionid FROM locks
		 WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND virtualtransaction IN (
		       SELECT virtualtransaction FROM locks
		        WHERE relation = ANY ($1) AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
		          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`, relations)
	xids, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
	if err != nil {
		return fmt.Errorf("list open transactions: %w", err)
	}
	for _, xid := range xids {
		u.add(xid)
	}
	return nil
}

// prune forgets the transactions that have ended, and reports whether that was all of them.
func (u *unsettled) prune(ctx context.Context, db querier) (settled bool, err error) {
	var (
		next    uint32
		running []uint32
	)
	err = db.QueryRow(ctx, `
		SELECT pg_snapshot_xmax(s)::xid, ARRAY(SELECT x::xid FROM pg_snapshot_xip(s) x) FROM pg_current_snapshot() s`,
	).Scan(&next, &running)
	if err != nil {
		return false, fmt.Errorf("list open transactions: %w", err)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.xids = slices.DeleteFunc(u.xids, func(xid uint32) bool {
		return int32(xid-next) < 0 && !slices.Contains(running, xid) // ids wrap around
	})
	return len(u.xids) == 0, nil
}

// await gives the transactions a moment to end. The log is held meanwhile, so none is added:
// with a synchronous standby, a busy primary always has some that are logged but not yet visible.
func (u *unsettled) await(ctx context.Context, db querier) error {
	const patience = 250 * time.Millisecond
	for started := time.Now(); time.Since(started) < patience; time.Sleep(5 * time.Millisecond) {
		if settled, err := u.prune(ctx, db); settled || err != nil {
			return err
		}
	}
	return capture.ErrNotVisible
}
