// Package mysqldb reads an application's MySQL tables so that a value is the
// same whether it comes from a query or from a change event.
package mysqldb

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"strings"
	"time"

	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// Connections is the most connections that a DB opens.
const Connections = 8

// DB is a pool of connections to one server.
type DB struct {
	*sql.DB
	// Zone is the zone of DATETIME columns.
	Zone     *time.Location
	database string
}

// Open prepares a pool without connecting. A nil zone means UTC.
func Open(url string, zone *time.Location) (*DB, error) {
	cfg, err := mysqlurl.Config(url)
	if err != nil {
		return nil, err
	}
	cfg.InterpolateParams = true // one round trip per statement
	cfg.ReadTimeout = 5 * time.Minute
	cfg.Params = map[string]string{
		// A statement that waits keeps the locks it has, and the application may need those.
		"innodb_lock_wait_timeout": "1",
	}
	pool, err := mysqlcatalog.Open(cfg)
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(Connections)
	pool.SetMaxIdleConns(Connections)
	pool.SetConnMaxIdleTime(3 * time.Minute)
	return &DB{DB: pool, Zone: cmp.Or(zone, time.UTC), database: cfg.DBName}, nil
}

// Row is one row of a result. It is valid only during the call that receives it.
type Row struct {
	values []sql.RawBytes
	zones  []*time.Location
}

// Text returns column i, and false for NULL.
func (r Row) Text(i int) (string, bool) { return string(r.values[i]), r.values[i] != nil }

// String returns column i, or "" for NULL.
func (r Row) String(i int) string { return string(r.values[i]) }

// Instant returns column i, which is a TIMESTAMP or a DATETIME.
func (r Row) Instant(i int) Instant {
	return parseInstant(time.DateTime, string(r.values[i]), r.zones[i])
}

// Each runs a query and visits its rows as they arrive.
func (db *DB) Each(ctx context.Context, query string, args []any, visit func(Row)) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return err
	}

	row := Row{values: make([]sql.RawBytes, len(types)), zones: make([]*time.Location, len(types))}
	targets := make([]any, len(types))
	for i, columnType := range types {
		targets[i], row.zones[i] = &row.values[i], db.Zone
		if columnType.DatabaseTypeName() == "TIMESTAMP" {
			row.zones[i] = time.UTC
		}
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		visit(row)
	}
	return rows.Err()
}

// List repeats a placeholder n times, for an IN list.
func List(placeholder string, n int) string {
	return strings.Repeat(placeholder+",", n-1) + placeholder
}

// Args turns values into a statement's arguments.
func Args[T any](values []T) []any {
	args := make([]any, len(values))
	for i, value := range values {
		args[i] = value
	}
	return args
}

// HasNumber reports whether err is the server's error with one of these numbers.
func HasNumber(err error, numbers ...uint16) bool {
	return mysqlcatalog.HasCode(err, numbers...)
}

// Instant is a point in time, in microseconds since 1970.
type Instant int64

// NoTime stands for NULL and for a zero date.
const NoTime Instant = math.MinInt64

// After reports whether both are real times and i is strictly the later.
func (i Instant) After(other Instant) bool { return other != NoTime && i > other }

// Time returns the instant in UTC.
func (i Instant) Time() time.Time { return time.UnixMicro(int64(i)).UTC() }

func (i Instant) String() string {
	if i == NoTime {
		return "NULL"
	}
	return i.Time().Format(time.RFC3339Nano)
}

func parseInstant(layout, text string, zone *time.Location) Instant {
	at, err := time.ParseInLocation(layout, text, zone)
	if err != nil {
		return NoTime
	}
	return Instant(at.UnixMicro())
}
