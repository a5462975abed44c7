// Package pgdb connects to the PostgreSQL databases that tailrace writes: the customer store and analytics.
// errors.go sorts the server's errors by cause, and so decides which are retried and which make a dead letter.
package pgdb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
)

// sessionSettings make query plans independent of statistics, which are far behind while tables grow
// from empty. Every batch statement reaches each table by `indexed_column = ANY($n)` and joins what
// it finds by hashing, so its cost follows the size of the batch and never that of the table.
//
// backend_flush_after has the kernel write a load's pages as they come. Otherwise it writes
// them all half a minute later, and every commit on the server waits for that.
//
// The two time-outs keep a copy of tailrace that has frozen from holding its locks for ever: see evictStalled.
//
// The last line overrides two defaults that are common on a reporting database. A statement time-out would fail a
// large batch for ever. And with asynchronous commits, a crash of the server would lose rows that count as written.
const sessionSettings = `
	SET plan_cache_mode = force_generic_plan; SET jit = off; SET max_parallel_workers_per_gather = 0;
	SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_nestloop = off; SET enable_mergejoin = off;
	SET work_mem = '32MB'; SET backend_flush_after = '2MB'; SET default_transaction_isolation = 'read committed'; SET timezone = 'UTC';
	SET application_name = 'tailrace identity';
	SET lock_timeout = ` + lockTimeout + `; SET idle_in_transaction_session_timeout = '15s';
	SET statement_timeout = 0; SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'`

const lockTimeout = `'5s'`

// IdleLimit is how long a transaction may wait for its next statement, as sessionSettings have it.
const IdleLimit = 15 * time.Second

// evictStalled ends what idle_in_transaction_session_timeout cannot: a session of ours whose
// client froze halfway through sending a statement or reading a result.
const evictStalled = `
	SELECT pg_terminate_backend(pid) FROM pg_stat_activity
	WHERE application_name = 'tailrace identity' AND datname = current_database() AND usename = current_user
	  AND xact_start IS NOT NULL AND wait_event_type = 'Client'
	  AND state_change < now() - current_setting('idle_in_transaction_session_timeout')::interval`

// DB is a pool of connections.
type DB struct {
	*pgxpool.Pool
}

// Open prepares a pool without connecting yet. A schema, if given, replaces the URL's search path.
func Open(url, schema string) (*DB, error) {
	settings, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's error quotes the URL, and cannot always tell which part is the password.
		return nil, errors.New("the URL must look like postgres://user:password@host:5432/database, with special characters percent-encoded")
	}
	settings.MaxConns = max(settings.MaxConns, 8) // one for each stage, and some for the dashboard
	settings.ConnConfig.ConnectTimeout = cmp.Or(settings.ConnConfig.ConnectTimeout, 10*time.Second)
	setup := sessionSettings
	if schema != "" {
		setup += "; SET search_path = " + Quote(schema)
	}
	settings.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, setup)
		return err
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), settings)
	return &DB{pool}, err
}

// Quote makes a name safe to paste into a statement.
func Quote(name string) string { return pgx.Identifier{name}.Sanitize() }

var literalEscapes = strings.NewReplacer(`\`, `\\`, `'`, `''`)

// Literal quotes a text for a place in a statement that takes no parameter.
func Literal(text string) string { return "E'" + literalEscapes.Replace(text) + "'" }

// Write runs work in a transaction, through RetryOnLocks.
func (db *DB) Write(ctx context.Context, work func(pgx.Tx) error) error {
	return db.RetryOnLocks(ctx, func() error { return pgx.BeginFunc(ctx, db, work) })
}

// RetryOnLocks runs a transaction, and again from the start whenever it waited
// too long for a lock or met a deadlock. Its error has been through Redact.
func (db *DB) RetryOnLocks(ctx context.Context, transaction func() error) error {
	for attempt := 1; ; attempt++ {
		err := transaction()
		// If the transaction has redacted an error about a lock, it wants to report that error itself.
		if _, fromServer := statementError(err); !fromServer || CauseOf(err) != AboutLock {
			return Redact(err)
		}
		if attempt == 2 { // a single deadlock between copies is routine
			zerolog.Ctx(ctx).Warn().Err(Redact(err)).Msg("waiting for a lock that another PostgreSQL session holds")
		}
		if _, err := db.Exec(ctx, evictStalled); err != nil {
			return Redact(err)
		}
	}
}

// Read runs work on one consistent view of the database. Its error has been through Redact.
func (db *DB) Read(ctx context.Context, work func(pgx.Tx) error) error {
	return Redact(pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, work))
}

// Each scans every row of a queued query into fields and then calls visit.
func Each(query *pgx.QueuedQuery, fields []any, visit func() error) {
	query.Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, fields, visit)
		return err
	})
}

// Scan reads the one row of a queued query into fields.
func Scan(query *pgx.QueuedQuery, fields ...any) {
	query.QueryRow(func(row pgx.Row) error { return row.Scan(fields...) })
}

// CheckSchema reports what keeps the user from creating tables in the current schema. setting names the URL's config key.
func (db *DB) CheckSchema(ctx context.Context, setting string) ([]cdc.Finding, error) {
	var (
		database, schema, user string
		allowed, readOnly      bool
	)
	err := db.QueryRow(ctx, `
		SELECT current_database(), coalesce(current_schema(), ''), current_user, coalesce(has_schema_privilege(current_schema(), 'CREATE'), false),
		       current_setting('transaction_read_only')::boolean`).Scan(&database, &schema, &user, &allowed, &readOnly)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", setting, err)
	case readOnly:
		return []cdc.Finding{{Problem: setting + " is read-only", Fix: "point it at the primary server"}}, nil
	case schema == "":
		return []cdc.Finding{{
			Problem: fmt.Sprintf("%s has no current schema: none on its search path exists and may be used by %s", setting, user),
			Fix:     OtherSchema(setting),
		}}, nil
	case !allowed:
		return []cdc.Finding{SchemaDenied(setting, user, database, schema)}, nil
	}
	return nil, nil
}

// SchemaDenied is the finding for a user who may not create tables in a schema.
// It names the database, because the same GRANT succeeds in any other and does not help.
func SchemaDenied(setting, user, database, schema string) cdc.Finding {
	return cdc.Finding{
		Problem: fmt.Sprintf("user %s of %s may not create tables in schema %s", user, setting, schema),
		Fix:     fmt.Sprintf("GRANT USAGE, CREATE ON SCHEMA %s TO %s; -- in database %q", Quote(schema), Quote(user), database),
	}
}

// CreateSchema creates a schema unless it exists. CREATE SCHEMA IF NOT EXISTS would need the privilege to create one even then.
func CreateSchema(ctx context.Context, conn *pgx.Conn, name string) error {
	var exists bool
	err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)`, name).Scan(&exists)
	if err == nil && !exists {
		_, err = conn.Exec(ctx, `CREATE SCHEMA `+Quote(name))
	}
	return err
}

// OtherSchema says how to give tailrace a schema of its own.
func OtherSchema(setting string) string {
	return "run CREATE SCHEMA tailrace; as that user, and add ?search_path=tailrace to the URL in " + setting
}
