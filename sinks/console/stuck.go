package console

import (
	"context"
	"fmt"
	"time"

	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// timelessSQL is the condition for records whose time is NULL or a zero date.
func (t *Table) timelessSQL() string {
	return "(COALESCE(" + t.UpdatedAt.Of("r") + " + 0, 0) = 0)"
}

// stuckSQL is the condition for Crawling records that were queued by a time, or have no time and so can never be verified.
func (t *Table) stuckSQL(queuedBy mysqldb.Instant) (string, []any) {
	where := fmt.Sprintf("%s AND (%s <= ? OR %s)", t.crawlingSQL(), t.UpdatedAt.Of("r"), t.timelessSQL())
	return where, []any{t.UpdatedAt.WallClock(queuedBy).Format(time.DateTime + ".000000")}
}

// Stuck returns the Crawling records that were queued by a time, oldest first, and after them those that have no time.
// It also says how many there are in all. With a limit above zero, it returns at most that many.
func (t *Table) Stuck(ctx context.Context, queuedBy mysqldb.Instant, limit int) (records []Record, total int, err error) {
	where, args := t.stuckSQL(queuedBy)
	order := fmt.Sprintf(" ORDER BY %s, %s, %s", t.timelessSQL(), t.UpdatedAt.Of("r"), t.ID.Of("r"))
	if limit > 0 {
		order += fmt.Sprintf(" LIMIT %d", limit)
	}
	err = t.each(ctx, where+order, args, func(record Record, _ string, _ bool) { records = append(records, record) })
	if err != nil || limit <= 0 || len(records) < limit {
		return records, len(records), err
	}
	count := fmt.Sprintf("SELECT COUNT(*) FROM %s r WHERE %s", t.SQL(), where)
	if err := t.console.source.Each(ctx, count, args, func(row mysqldb.Row) { total = int(row.Uint(0)) }); err != nil {
		return nil, 0, fmt.Errorf("read %s: %w", t, err)
	}
	return records, total, nil
}

// FirstQueued returns when the oldest Crawling record was queued, or NoTime.
func (t *Table) FirstQueued(ctx context.Context) (mysqldb.Instant, error) {
	first := mysqldb.NoTime
	query := fmt.Sprintf("SELECT %s FROM %s r WHERE %s AND NOT %s ORDER BY 1 LIMIT 1", t.UpdatedAt.Of("r"), t.SQL(), t.crawlingSQL(), t.timelessSQL())
	if err := t.console.source.Each(ctx, query, nil, func(row mysqldb.Row) { first = row.Instant(0) }); err != nil {
		return first, fmt.Errorf("read %s: %w", t, err)
	}
	return first, nil
}

// AsCrawling describes a record that is known to be Crawling, or to have been.
func (t *Table) AsCrawling(record Record) Stored {
	return Stored{Record: record, Crawling: true, Status: t.statusName(t.crawling)}
}
