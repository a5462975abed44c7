package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// queryTimeout bounds the small queries, so that a silent server is noticed.
	queryTimeout = 10 * time.Second
	// nextHostAfter is how long each of several hosts gets to answer, unless the URL has a connect_timeout.
	nextHostAfter = 5 * time.Second
	// poolSize is the most connections that a reader keeps for queries.
	poolSize = 3
)

// sessionSettings override the defaults of the server, the database and the role in every session of ours.
//
// lc_monetary is left alone on purpose: it decides where the decimal point of a stored money value is.
var sessionSettings = map[string]string{
	"application_name": "tailrace",

	// A value must print the same in the log and in a snapshot, and a printed key must be read back as the same key.
	"client_encoding":             "UTF8",
	"DateStyle":                   "ISO, MDY",
	"TimeZone":                    "UTC",
	"IntervalStyle":               "postgres",
	"bytea_output":                "hex",
	"extra_float_digits":          "3",
	"search_path":                 "pg_catalog",
	"quote_all_identifiers":       "off",
	"standard_conforming_strings": "on",
	"array_nulls":                 "on",

	"row_security":                  "off",   // fail rather than snapshot only some rows
	"synchronous_commit":            "local", // a barrier must be flushed, and must not wait for standbys
	"default_transaction_isolation": "read committed",
	"default_transaction_read_only": "off",
	"enable_indexscan":              "on", // without it, each chunk would sort the whole table
	"jit":                           "off",
	"client_min_messages":           "warning",

	"statement_timeout":                   "0",
	"lock_timeout":                        "0",
	"idle_in_transaction_session_timeout": "1min", // frees the table's lock if this process freezes during a chunk
	// Long enough for a busy reader, which reports every second, and short enough to free a dead reader's slot.
	"wal_sender_timeout": "20s",
}

// configure adds our session settings and time-outs to a parsed URL.
func configure(pool *pgxpool.Config) {
	pool.MaxConns = poolSize
	conn := pool.ConnConfig
	if len(hostsOf(conn)) > 1 {
		conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, nextHostAfter)
		if conn.ValidateConnect == nil { // as if the URL had target_session_attrs=primary
			conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
		}
	}
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, queryTimeout)
	// As start-up parameters, the settings hold from the first statement. Proxies may drop those, so they are also SET.
	maps.Copy(conn.RuntimeParams, sessionSettings)
	conn.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		return conn.Exec(ctx, setStatements()).Close()
	}
}

func setStatements() string {
	var sql strings.Builder
	for name, value := range sessionSettings {
		fmt.Fprintf(&sql, "SET %s = '%s'; ", name, value)
	}
	// Older servers lack these two settings, and would refuse a SET.
	return sql.String() + `SELECT set_config(name, '0', false) FROM unnest('{idle_session_timeout, transaction_timeout}'::text[]) name
	                        WHERE current_setting(name, true) <> '0'`
}

// host holds the ways to reach one host of the URL, in order. With sslmode=prefer there are two: with TLS and without.
type host []*pgconn.FallbackConfig

func hostsOf(conn *pgx.ConnConfig) (hosts []host) {
	first := &pgconn.FallbackConfig{Host: conn.Host, Port: conn.Port, TLSConfig: conn.TLSConfig}
	for _, way := range append([]*pgconn.FallbackConfig{first}, conn.Fallbacks...) {
		if i := slices.IndexFunc(hosts, func(h host) bool { return h[0].Host == way.Host && h[0].Port == way.Port }); i >= 0 {
			hosts[i] = append(hosts[i], way)
		} else {
			hosts = append(hosts, host{way})
		}
	}
	return hosts
}

// connect tries the URL's hosts in turn. It begins with the one that answered last, so a silent
// host costs one time-out rather than one for each connection. The connection's Config names only the host that answered.
func (s *Source) connect(ctx context.Context) (*pgx.Conn, error) {
	hosts := hostsOf(s.pool.ConnConfig)
	first := int(s.lastHost.Load())
	var failures []error
	for n := range hosts {
		i := (first + n) % len(hosts)
		settings, ways := s.pool.ConnConfig.Copy(), hosts[i]
		settings.Host, settings.Port, settings.TLSConfig, settings.Fallbacks = ways[0].Host, ways[0].Port, ways[0].TLSConfig, ways[1:]
		conn, err := pgx.ConnectConfig(ctx, settings)
		if err == nil {
			s.lastHost.Store(int32(i))
			return conn, nil
		}
		failures = append(failures, err)
	}
	// The hosts are listed in the URL's order each time, so that the same outage is logged only once.
	return nil, errors.Join(slices.Concat(failures[len(hosts)-first:], failures[:len(hosts)-first])...)
}

// querier is a connection or a pool.
type querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// withShortConn runs a few small queries on a connection of their own.
func (s *Source) withShortConn(ctx context.Context, do func(context.Context, querier) error) error {
	return s.withConn(ctx, func(ctx context.Context, conn *pgx.Conn) error { return do(ctx, conn) })
}

func (s *Source) withConn(ctx context.Context, do func(context.Context, *pgx.Conn) error) error {
	conn, err := s.connect(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	defer hangUp(conn.PgConn())
	return do(ctx, conn)
}

// hangUp closes a connection, and gives the server a second to end the session. Until it has, the
// session counts against max_wal_senders or the role's connection limit, and could make our next connection fail.
func hangUp(conn *pgconn.PgConn) {
	if conn.IsClosed() {
		return
	}
	socket := conn.Conn()
	_ = socket.SetDeadline(time.Now().Add(time.Second))
	goodbye, _ := (&pgproto3.Terminate{}).Encode(nil)
	_, _ = socket.Write(goodbye)
	_, _ = io.Copy(io.Discard, socket)
	_ = socket.Close()
}
