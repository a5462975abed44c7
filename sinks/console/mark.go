package console

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

var lockRetries = promauto.NewCounter(prometheus.CounterOpts{
	Name: "tailrace_crawl_lock_retries_total",
	Help: "Console updates that were tried again after a deadlock or a lock time-out.",
})

// The server's error numbers, by what they mean here.
var (
	timedOut  = []uint16{1205}                                           // a row's lock, or the table's
	contended = []uint16{1213, 1020}                                     // deadlock, MariaDB's snapshot conflict
	rejected  = []uint16{1644, 1062, 3819, 4025, 1048, 1406, 1451, 1452} // SIGNAL, unique key, CHECK, NOT NULL, length, foreign key
	forbidden = []uint16{1142, 1143, 1044, 1146, 1054}                   // no privilege, or the table or a column is missing
)

// ErrRejected wraps a refusal by a trigger or a constraint, which trying again will not change.
var ErrRejected = errors.New("the console rejects the update")

// ErrLocked means that another transaction keeps one of the records locked. None has changed.
var ErrLocked = errors.New("another transaction keeps a record locked")

// Mark sets records to Success in one transaction, and returns how many changed. It leaves alone
// any that is no longer Crawling or whose time or key is no longer the one given.
//
// The transaction is a single statement, so a process that freezes holds no locks.
// Deadlocks are retried for a minute. A lock time-out gives ErrLocked, so that the caller can do other work first.
func (t *Table) Mark(ctx context.Context, records []Record) (int, error) {
	pinned, err := t.pinnedNow(ctx)
	if err != nil {
		return 0, err
	}
	statement, args := t.update(records, pinned)

	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.Multiplier, delays.MaxInterval = 5*time.Millisecond, 2, 5*time.Second
	changed, err := backoff.Retry(ctx, func() (int64, error) {
		result, err := t.console.primary.ExecContext(ctx, statement, args...)
		if mysqldb.HasNumber(err, contended...) {
			return 0, err
		}
		if err != nil {
			return 0, backoff.Permanent(err)
		}
		return result.RowsAffected()
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(time.Minute), backoff.WithNotify(func(err error, delay time.Duration) {
		lockRetries.Inc()
		zerolog.Ctx(ctx).Warn().Err(err).Stringer("table", t).Stringer("after", delay).Msg("retrying the console update")
	}))

	if mysqldb.HasNumber(err, timedOut...) {
		lockRetries.Inc()
		return 0, fmt.Errorf("update %s, record %d: %w", t, records[0].ID, ErrLocked)
	}
	if mysqldb.HasNumber(err, rejected...) {
		// The server's text is left out, as it may quote the row.
		return 0, fmt.Errorf("%w of %s, record %d, by a trigger or a constraint", ErrRejected, t, records[0].ID)
	}
	if err != nil {
		t.pinned.expire()
		return 0, fmt.Errorf("update %s: %w", t, err)
	}
	return int(changed), nil
}

// update builds the guarded statement. The guard compares each row's id, time and key,
// as one binary string, with a list that the server can search by bisection.
func (t *Table) update(records []Record, pinned []*mysqldb.Column) (string, []any) {
	tables := t.SQL() + " r FORCE INDEX (PRIMARY)" // any other way in would lock records outside the batch
	if t.Products != nil {
		tables += fmt.Sprintf(" STRAIGHT_JOIN %s p FORCE INDEX (PRIMARY) ON %s = %s",
			t.Products.SQL(), t.Products.ID.Of("p"), t.parent.Of("r"))
	}
	assignments := []string{fmt.Sprintf("%s = %d", t.status.Of("r"), *t.console.cfg.Statuses.Success)}
	for _, column := range pinned {
		assignments = append(assignments, column.Of("r")+" = "+column.Of("r"))
	}

	owner, alias := t.keyOwner()
	inputType := "''"
	if owner.inputType != nil {
		inputType = foldInputTypeSQL(owner.inputType.Of(alias))
	}
	state := strings.Join([]string{
		t.ID.Bytes("r"), "DATE_FORMAT(" + t.UpdatedAt.Of("r") + ", '%Y%m%d%H%i%s.%f')",
		owner.mall.Bytes(alias), inputType, owner.key.Bytes(alias),
	}, ", x'00', ")

	args := make([]any, 2*len(records))
	for i, record := range records {
		queued := t.UpdatedAt.Clock(record.Queued).Format("20060102150405.000000")
		args[i] = record.ID
		args[len(records)+i] = []byte(strconv.FormatUint(record.ID, 10) + separator + queued + separator + string(record.Key))
	}
	list := mysqldb.List("?", len(records))
	return fmt.Sprintf("UPDATE %s SET %s WHERE %s IN (%s) AND %s = %s AND CONCAT(%s) IN (%s)",
		tables, strings.Join(assignments, ", "), t.ID.Of("r"), list, t.status.Of("r"), t.crawling, state, list), args
}

// pinnedColumns are those declared ON UPDATE CURRENT_TIMESTAMP, which keep their values only
// when assigned to. They are read again now and then, as a migration may add one.
type pinnedColumns struct {
	sync.Mutex
	columns []*mysqldb.Column
	read    time.Time
}

func (p *pinnedColumns) expire() {
	p.Lock()
	defer p.Unlock()
	p.read = time.Time{}
}

func (t *Table) pinnedNow(ctx context.Context) ([]*mysqldb.Column, error) {
	t.pinned.Lock()
	defer t.pinned.Unlock()
	if time.Since(t.pinned.read) < 10*time.Second {
		return t.pinned.columns, nil
	}
	described, err := t.console.source.Describe(ctx, t.dataType.Console.Table, "")
	if err != nil {
		return nil, err
	}
	columns := []*mysqldb.Column{t.UpdatedAt}
	for _, column := range described.Columns {
		if column.AutoUpdates && column.Name != t.UpdatedAt.Name {
			columns = append(columns, column)
		}
	}
	t.pinned.columns, t.pinned.read = columns, time.Now()
	return columns, nil
}

// CheckWritable finds out, without changing anything, whether Mark would be allowed.
func (t *Table) CheckWritable(ctx context.Context) ([]cdc.Finding, error) {
	var readOnly, account string
	if err := t.console.primary.QueryRowContext(ctx, "SELECT @@read_only, CURRENT_USER()").Scan(&readOnly, &account); err != nil {
		return nil, fmt.Errorf("connect to the console's primary: %w", err)
	}
	if readOnly != "0" && readOnly != "OFF" {
		return []cdc.Finding{{
			Problem: "the server that crawl statuses would be written to is read-only",
			Fix:     "name the writable primary in crawl.console_url",
		}}, nil
	}

	pinned, err := t.pinnedNow(ctx)
	if err != nil {
		return nil, err
	}
	statement, args := t.update([]Record{{}}, pinned)
	err = t.console.primary.Each(ctx, "EXPLAIN "+statement, args, func(mysqldb.Row) {})
	if !mysqldb.HasNumber(err, forbidden...) {
		return nil, err
	}
	columns := []string{mysqlurl.Quote(t.status.Name)}
	for _, column := range pinned {
		columns = append(columns, mysqlurl.Quote(column.Name))
	}
	at := strings.LastIndex(account, "@")
	return []cdc.Finding{{
		Problem: fmt.Sprintf("%s cannot be updated: %v", t, err),
		Fix: fmt.Sprintf("GRANT SELECT, UPDATE (%s) ON %s TO %s@%s;",
			strings.Join(columns, ", "), t.SQL(), mysqlurl.Quote(account[:at]), mysqlurl.Quote(account[at+1:])),
	}}, nil
}
