// Package mysqldb gives processors and sinks their connections to an application's MySQL tables, such as the
// crawl console's and analyzer's. A value is the same whether it comes from a query or from a change event.
//
// errors.go sorts the server's errors by cause, and so decides which are retried
// and which make a dead letter. Capture does not use this package: see cdc/mysql.
package mysqldb

import (
	"cmp"
	"context"
	"database/sql"
	"strconv"
	"strings"
	"time"

	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// Connections is the most connections that a DB opens.
const Connections = 12

// DB is a pool of connections to one server.
type DB struct {
	*sql.DB
	zones    Zones
	database string
}

// Open prepares a pool without connecting.
func Open(url string, zones Zones) (*DB, error) {
	cfg, err := mysqlurl.Config(url)
	if err != nil {
		return nil, err
	}
	cfg.InterpolateParams = true // one round trip per statement
	cfg.ReadTimeout = 5 * time.Minute
	cfg.Params = map[string]string{
		// A statement that waits keeps the locks it has, and the application may need those.
		"innodb_lock_wait_timeout": "1",
		"lock_wait_timeout":        "1",
		// Unlike capture's, these sessions write, and read tables' update times. MySQL runs the first comment, and MariaDB the second.
		"foreign_key_checks": "1 /*!80000 , transaction_read_only = 0, information_schema_stats_expiry = 0 */ /*M! , tx_read_only = 0 */",
	}
	pool, err := mysqlcatalog.Open(cfg)
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(Connections)
	pool.SetMaxIdleConns(Connections)
	pool.SetConnMaxIdleTime(3 * time.Minute)
	zones = Zones{Datetime: cmp.Or(zones.Datetime, time.UTC), Timestamp: cmp.Or(zones.Timestamp, time.UTC)}
	return &DB{DB: pool, zones: zones, database: cfg.DBName}, nil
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

// Uint returns column i, which is an integer, or 0 for NULL.
func (r Row) Uint(i int) uint64 {
	number, _ := strconv.ParseUint(r.String(i), 10, 64)
	return number
}

// Instant returns column i, which is a TIMESTAMP or a DATETIME.
func (r Row) Instant(i int) Instant {
	return parseInstant(time.DateTime, string(r.values[i]), r.zones[i])
}

// Each runs a query and visits its rows as they arrive. Its errors never quote the arguments or a row.
func (db *DB) Each(ctx context.Context, query string, args []any, visit func(Row)) error {
	err := db.each(ctx, query, args, visit)
	if len(args) > 0 && !IsAccessError(err) {
		return Redact(err)
	}
	return err
}

func (db *DB) each(ctx context.Context, query string, args []any, visit func(Row)) error {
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
		targets[i], row.zones[i] = &row.values[i], db.zones.Datetime
		if columnType.DatabaseTypeName() == "TIMESTAMP" {
			row.zones[i] = db.zones.Timestamp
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
