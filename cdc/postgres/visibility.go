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

// invisibleTransactions holds the transactions that a snapshot must wait for, because queries may not see them yet and the log
// will not deliver them later. A commit is logged a moment before it is visible, or much longer with a synchronous standby.
type invisibleTransactions struct {
	mu   sync.Mutex
	xids []uint32
}

func (v *invisibleTransactions) add(xid uint32) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.xids = append(v.xids, xid)
}

func (v *invisibleTransactions) has(xid uint32) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Contains(v.xids, xid)
}

// addWriters adds the transactions that are writing to the tables as the reader starts. An earlier
// reader may have published them, or they may have written before their table was in the publication.
func (v *invisibleTransactions) addWriters(ctx context.Context, db querier, tables []table) error {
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
		v.add(xid)
	}
	return nil
}

// visibility is which transactions a query sees: those that began before next, and were no longer running.
type visibility struct {
	next    uint32
	running []uint32
}

func loadVisibility(ctx context.Context, db querier) (v visibility, err error) {
	err = db.QueryRow(ctx, `
		SELECT pg_snapshot_xmax(s)::xid, ARRAY(SELECT x::xid FROM pg_snapshot_xip(s) x) FROM pg_current_snapshot() s`,
	).Scan(&v.next, &v.running)
	if err != nil {
		return v, fmt.Errorf("list open transactions: %w", err)
	}
	return v, nil
}

func (v visibility) includes(xid uint32) bool {
	return int32(xid-v.next) < 0 && !slices.Contains(v.running, xid) // ids wrap around
}

// prune forgets the transactions that have become visible, and reports whether that was all of them.
func (v *invisibleTransactions) prune(ctx context.Context, db querier) (allVisible bool, err error) {
	now, err := loadVisibility(ctx, db)
	if err != nil {
		return false, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.xids = slices.DeleteFunc(v.xids, now.includes)
	return len(v.xids) == 0, nil
}

// await gives the transactions a moment to end. The log is held meanwhile, so none is added. Otherwise this might never end:
// with a synchronous standby, a busy primary always has some that are logged but not yet visible.
func (v *invisibleTransactions) await(ctx context.Context, db querier) error {
	const patience = 250 * time.Millisecond
	for started := time.Now(); time.Since(started) < patience; time.Sleep(5 * time.Millisecond) {
		if allVisible, err := v.prune(ctx, db); allVisible || err != nil {
			return err
		}
	}
	return capture.ErrNotVisible
}
