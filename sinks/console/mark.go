package console

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

var lockRetries = promauto.NewCounter(prometheus.CounterOpts{
	Name: "tailrace_crawl_lock_retries_total",
	Help: "Console updates that were tried again after a deadlock or a lock time-out.",
})

// ErrLocked means that another session holds a lock that the update needs. No record has changed.
var ErrLocked = errors.New("another transaction keeps a record locked")

// Mark sets records to Success, and returns how many changed. It leaves alone any record that is no longer Crawling,
// or whose time or key is no longer the one given. The transaction is a single statement, so a process that freezes holds no locks.
//
// No error quotes a record. There are three kinds:
//   - ErrLocked, after a second's wait, so that the caller can do other work first.
//   - A cdc.Permanent error if the console refuses at least one of the records. The server's text is in cdc.DetailOf.
//   - Any other error is about the connection or the whole table.
func (t *Table) Mark(ctx context.Context, records []Record) (int, error) {
	changed, err := t.update(ctx, records)
	if mysqldb.CauseOf(err) == mysqldb.StatementRefused {
		t.autoUpdated.expire()
		if _, err := t.update(ctx, nil); err != nil {
			return 0, t.explain(err, false)
		}
		// The table accepts updates, so a record is to blame, unless the table has been repaired just now.
		changed, err = t.update(ctx, records)
	}
	if err != nil {
		return 0, t.explain(err, true)
	}
	if changed < len(records) {
		return changed, t.confirmMovedOn(ctx, records)
	}
	return changed, nil
}

// explain turns an update's error into one of Mark's. withRecords is false if the update selected no record.
func (t *Table) explain(err error, withRecords bool) error {
	cause := mysqldb.CauseOf(err)
	if cause == mysqldb.Locked || cause == mysqldb.Deadlock {
		lockRetries.Inc()
		return fmt.Errorf("update %s: %w", t, ErrLocked)
	}
	if withRecords {
		err = mysqldb.Redact(err)
		if cause != mysqldb.Outage {
			return cdc.Permanent(fmt.Errorf("the console refuses to mark a record of %s (%w)", t, err))
		}
	}
	return fmt.Errorf("update %s: %w", t, err)
}

// update runs the statement that updateSQL builds. It retries deadlocks
// with exponential backoff, for about as long as it would wait for a lock.
func (t *Table) update(ctx context.Context, records []Record) (int, error) {
	autoUpdated, err := t.autoUpdatedNow(ctx)
	if err != nil {
		return 0, err
	}
	statement, args := t.updateSQL(records, autoUpdated)

	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.Multiplier = 5*time.Millisecond, 2
	changed, err := backoff.Retry(ctx, func() (int64, error) {
		result, err := t.console.primary.ExecContext(ctx, statement, args...)
		if mysqldb.CauseOf(err) == mysqldb.Deadlock {
			return 0, err
		}
		if err != nil {
			return 0, backoff.Permanent(err)
		}
		return result.RowsAffected()
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(time.Second), backoff.WithNotify(func(err error, delay time.Duration) {
		lockRetries.Inc()
		zerolog.Ctx(ctx).Warn().Err(mysqldb.Redact(err)).Stringer("table", t).Stringer("after", delay).Msg("retrying the console update")
	}))
	return int(changed), err
}

// confirmMovedOn checks why an update changed fewer records than it was given. Usually the others were marked or queued
// again meanwhile. If one is still as it was, a trigger has put the old status back, which is a refusal without an error.
func (t *Table) confirmMovedOn(ctx context.Context, records []Record) error {
	guard, args := t.guardSQL(records)
	ignored := false
	err := t.console.primary.Each(ctx, fmt.Sprintf("SELECT 1 FROM %s WHERE %s LIMIT 1", t.joinSQL(), guard), args, func(mysqldb.Row) { ignored = true })
	if err != nil {
		return fmt.Errorf("read %s: %w", t, err)
	}
	if ignored {
		return cdc.Permanent(fmt.Errorf("the console accepts the update of a record of %s, but a trigger keeps it Crawling", t))
	}
	return nil
}

// Locked returns the ids of those records that another transaction has locked, or whose product it has locked.
// It waits for no row, and has released its own locks when it returns. MariaDB before 10.6 refuses the query.
func (t *Table) Locked(ctx context.Context, ids []uint64) (map[uint64]bool, error) {
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s IN (%s)", t.ID.Value("r"), t.joinSQL(), t.ID.Of("r"), mysqldb.List("?", len(ids)))
	locked := map[uint64]bool{}
	// SKIP LOCKED leaves out deleted records just as it does locked ones, so first find those that exist.
	err := t.console.primary.Each(ctx, query, mysqldb.Args(ids), func(row mysqldb.Row) { locked[row.Uint(0)] = true })
	if err != nil {
		return nil, err
	}
	err = t.console.primary.Each(ctx, query+" FOR UPDATE SKIP LOCKED", mysqldb.Args(ids), func(row mysqldb.Row) { delete(locked, row.Uint(0)) })
	return locked, err
}
