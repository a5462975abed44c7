package testkit

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// DB is a database that belongs to one test. In queries, write $1 for PostgreSQL and ? for MySQL.
type DB struct {
	Name   string
	URL    string
	SQL    *sql.DB
	Server *devdb.Server

	t testing.TB
}

var (
	sharedPostgres = sharedServer(devdb.Postgres)
	sharedMySQL    = sharedServer(devdb.MySQL)
	databaseCount  atomic.Int64
)

func sharedServer(engine devdb.Engine) func() (*devdb.Server, error) {
	return sync.OnceValues(func() (*devdb.Server, error) {
		server, err := devdb.Start(context.Background(), engine, devdb.Options{NoSync: true})
		if err == nil {
			afterAllTests(server.Close)
		}
		return server, err
	})
}

// Postgres returns a new database, set up by the statements, on the server that the package's tests
// share. The database and its replication slots are dropped after the test.
func Postgres(t testing.TB, statements ...string) *DB {
	t.Helper()
	server, err := sharedPostgres()
	require.NoError(t, err)
	db := NewDB(t, server, statements...)
	t.Cleanup(db.dropFromPostgres)
	return db
}

// MySQL returns a new database, set up by the statements, on the MySQL or MariaDB server that the
// package's tests share. Its binlog therefore carries other tests' changes too.
func MySQL(t testing.TB, statements ...string) *DB {
	t.Helper()
	server, err := sharedMySQL()
	require.NoError(t, err)
	return NewDB(t, server, statements...)
}

// PrivateServer starts a server that the test may kill, freeze or reconfigure. Flags have the form
// --name=value. NewDB makes databases on it.
func PrivateServer(t testing.TB, engine devdb.Engine, flags ...string) *devdb.Server {
	t.Helper()
	server, err := devdb.Start(t.Context(), engine, devdb.Options{NoSync: true, Flags: flags})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	showLogOnFailure(t, string(engine), server.LogPath())
	return server
}

// NewDB creates a database on the server and runs the statements in it.
func NewDB(t testing.TB, server *devdb.Server, statements ...string) *DB {
	t.Helper()
	return NamedDB(t, server, fmt.Sprintf("test%d", databaseCount.Add(1)), statements...)
}

// NamedDB is NewDB with a name that the test chooses, which is safe only on a private server.
func NamedDB(t testing.TB, server *devdb.Server, name string, statements ...string) *DB {
	t.Helper()
	require.NoError(t, server.Exec(t.Context(), "", "CREATE DATABASE "+name))
	db := openDB(t, server, name)
	for _, statement := range statements {
		db.Exec(statement)
	}
	return db
}

func openDB(t testing.TB, server *devdb.Server, name string) *DB {
	t.Helper()
	pool, err := server.Open(name)
	require.NoError(t, err)
	t.Cleanup(func() { pool.Close() })
	return &DB{Name: name, URL: server.URL(name), SQL: pool, Server: server, t: t}
}

// Standby starts a standby of the database's PostgreSQL server, which must be private, and returns the
// same database on the standby. See devdb.Server.StartStandby for the flags.
func (db *DB) Standby(flags ...string) *DB {
	db.t.Helper()
	server, err := db.Server.StartStandby(db.t.Context(), flags...)
	require.NoError(db.t, err)
	db.t.Cleanup(server.Close)
	showLogOnFailure(db.t, "the standby", server.LogPath())
	return openDB(db.t, server, db.Name)
}

// dropFromPostgres drops the database and with it its replication slots, because the shared server has
// a limited number. PostgreSQL refuses while a slot is in use, so this disconnects the slots' readers first.
func (db *DB) dropFromPostgres() {
	ctx := context.Background()
	Eventually(db.t, "the database "+db.Name+" can be dropped", func() bool {
		_ = db.Server.Exec(ctx, "", "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = '"+db.Name+"'")
		return db.Server.Exec(ctx, "", "DROP DATABASE IF EXISTS "+db.Name+" WITH (FORCE)") == nil
	})
}

// Exec runs a statement. Without args, query may hold several, separated by semicolons.
func (db *DB) Exec(query string, args ...any) {
	db.t.Helper()
	db.discardBrokenConnections()
	_, err := db.SQL.Exec(query, args...)
	require.NoError(db.t, err, "%.300s", query)
}

// Rows returns a query's result as text, with "NULL" for null.
func (db *DB) Rows(query string, args ...any) [][]string {
	db.t.Helper()
	db.discardBrokenConnections()
	rows, err := db.SQL.Query(query, args...)
	require.NoError(db.t, err, "%.300s", query)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(db.t, err)

	cells := make([]sql.NullString, len(columns))
	targets := make([]any, len(columns))
	for i := range cells {
		targets[i] = &cells[i]
	}
	var result [][]string
	for rows.Next() {
		require.NoError(db.t, rows.Scan(targets...))
		row := make([]string, len(cells))
		for i, cell := range cells {
			row[i] = cell.String
			if !cell.Valid {
				row[i] = "NULL"
			}
		}
		result = append(result, row)
	}
	require.NoError(db.t, rows.Err(), "%.300s", query)
	return result
}

// Strings returns the first column of a query's result.
func (db *DB) Strings(query string, args ...any) []string {
	db.t.Helper()
	var column []string
	for _, row := range db.Rows(query, args...) {
		column = append(column, row[0])
	}
	return column
}

// String returns the value of a query that gives one row.
func (db *DB) String(query string, args ...any) string {
	db.t.Helper()
	column := db.Strings(query, args...)
	require.Len(db.t, column, 1, "rows of %.300s", query)
	return column[0]
}

// Int returns the value of a query that gives one integer.
func (db *DB) Int(query string, args ...any) int {
	db.t.Helper()
	n, err := strconv.Atoi(db.String(query, args...))
	require.NoError(db.t, err, "%.300s", query)
	return n
}

// discardBrokenConnections pings until a connection answers. Each failed ping removes from the pool
// a connection that was broken by a restart of the server.
func (db *DB) discardBrokenConnections() {
	for range db.SQL.Stats().Idle {
		if db.SQL.Ping() == nil {
			return
		}
	}
}
