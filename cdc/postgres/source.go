// Package postgres reads PostgreSQL 14 and later by logical replication, with the built-in pgoutput plugin.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// queryTimeout bounds the small queries, so that a silent server is noticed.
const queryTimeout = 10 * time.Second

// sessionSettings make values print the same for the snapshot and the log, whatever the server's defaults.
var sessionSettings = map[string]string{
	"application_name":   "tailrace",
	"client_encoding":    "UTF8",
	"DateStyle":          "ISO",
	"TimeZone":           "UTC",
	"IntervalStyle":      "postgres",
	"bytea_output":       "hex",
	"extra_float_digits": "3",
	"search_path":        "pg_catalog",
	"row_security":       "off",   // fail rather than snapshot only some rows
	"synchronous_commit": "local", // a barrier must be flushed, and must not wait for standbys
	"statement_timeout":  "0",
	"jit":                "off",
	// Long enough for a busy reader, which reports every second; short enough to free a dead one's slot.
	"wal_sender_timeout": "20s",
}

// Source is a PostgreSQL database. It implements capture.Source.
type Source struct {
	settings    *config.Source
	pool        *pgxpool.Config
	slot        string
	publication string
}

// New parses the source's URL. It does not connect.
func New(settings *config.Source) (*Source, error) {
	pool, err := pgxpool.ParseConfig(settings.URL)
	if err != nil {
		// The library's text repeats the URL, and cannot find the password in one that is malformed.
		return nil, fmt.Errorf("sources.%s.url is not valid, or names a certificate that cannot be read; "+
			"write it as postgres://user:password@host:5432/database, with any of %% / : ? # @ in the password percent-encoded", settings.Name)
	}
	pool.MaxConns = 3
	conn := pool.ConnConfig
	maps.Copy(conn.RuntimeParams, sessionSettings)
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = queryTimeout
	}
	return &Source{
		settings: settings, pool: pool,
		// Slots are shared by all of a server's databases; publications are not.
		slot:        objectName(qualifiedName(settings) + "_" + conn.Database),
		publication: objectName(qualifiedName(settings)),
	}, nil
}

var notInSlotName = regexp.MustCompile(`[^a-z0-9_]`)

// objectName returns a name that needs no quoting. Where it has to change one, a hash keeps it distinct.
func objectName(name string) string {
	const longest = 63 - len("tailrace_")
	plain := notInSlotName.ReplaceAllString(strings.ToLower(name), "_")
	if plain != name || len(plain) > longest {
		plain = fmt.Sprintf("%.*s_%08x", longest-9, plain, uint32(xxhash.Sum64String(name)))
	}
	return "tailrace_" + plain
}

// querier is a connection or a pool.
type querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// briefly runs a few small queries on a connection of their own.
func (s *Source) briefly(ctx context.Context, do func(context.Context, querier) error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, s.pool.ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return do(ctx, conn)
}

func (s *Source) connectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	settings := s.pool.ConnConfig.Config.Copy()
	settings.RuntimeParams["replication"] = "database"
	settings.BuildFrontend = pacedFrontend
	return pgconn.ConnectConfig(ctx, settings)
}

// Describe implements capture.Source.
func (s *Source) Describe(ctx context.Context) (infos []cdc.TableInfo, err error) {
	err = s.briefly(ctx, func(ctx context.Context, db querier) error {
		tables, err := loadTables(ctx, db, s.publication, cdc.TableNames(s.settings))
		infos = describe(tables)
		return err
	})
	return infos, err
}

// Teardown implements capture.Source. It leaves a publication that another role made.
func (s *Source) Teardown(ctx context.Context) error {
	return s.briefly(ctx, func(ctx context.Context, db querier) error {
		if err := s.dropSlot(ctx, db); err != nil {
			return err
		}
		_, err := db.Exec(ctx, "DROP PUBLICATION IF EXISTS "+s.publication)
		if hasCode(err, insufficientPrivilege) {
			return nil
		}
		return err
	})
}

// SQLSTATE codes.
const (
	insufficientPrivilege = "42501"
	lockNotAvailable      = "55P03"
)

func hasCode(err error, code string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == code
}

func quote(name cdc.TableName) string { return pgx.Identifier{name.Schema, name.Name}.Sanitize() }
