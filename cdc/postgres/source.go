// Package postgres reads PostgreSQL 14 and later by logical replication, with the built-in pgoutput plugin.
//
// Source checks a server (check.go, server.go) and opens a reader on it (reader.go), once it has proved that the log
// continues the stream (continuity.go). The reader has three jobs. It decodes the log (decode.go, relation.go), reads chunks
// of snapshots (snapshot.go), and watches the catalog for changes that the log does not carry (inspect.go, define.go).
//
// values.go turns each type's text into JSON, and a type that it does not list becomes a string. To
// support a new type, add it to scalarEncoder there, and give it a column type in sinks/pgtable/types.go.
package postgres

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
)

// Source is a PostgreSQL database. It implements capture.Source.
type Source struct {
	settings    *config.Source
	pool        *pgxpool.Config
	slot        string
	publication string
	*recent
}

// recent is what a Source remembers from one connection to the next.
type recent struct {
	// lastHost is the index, among the URL's hosts, of the one that answered last.
	lastHost atomic.Int32
	// proven is the end of the stream that Verify has just found the log to continue, or nil.
	proven      atomic.Pointer[capture.Resume]
	lastFailure atomic.Pointer[decodingFailure]
	lastCatalog atomic.Pointer[catalog]
	attachment  capture.Attachment
}

// New parses the source's URL. It does not connect.
func New(settings *config.Source) (*Source, error) {
	pool, err := pgxpool.ParseConfig(settings.URL)
	if err != nil {
		// The library's text repeats the URL, and cannot find the password in one that is malformed.
		return nil, fmt.Errorf("sources.%s.url is not valid, or names a certificate that cannot be read; "+
			"write it as postgres://user:password@host:5432/database, with any of %% / : ? # @ in the password percent-encoded", settings.Name)
	}
	configure(pool)
	conn := pool.ConnConfig
	return &Source{
		settings: settings, pool: pool, recent: &recent{},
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

// Describe implements capture.Source.
func (s *Source) Describe(ctx context.Context) (infos []cdc.TableInfo, err error) {
	err = s.withShortConn(ctx, func(ctx context.Context, db querier) error {
		now, err := s.readCatalog(ctx, db) // the estimates of rows change without the catalog's version
		infos = describe(now.tables)
		return err
	})
	return infos, err
}

// Teardown implements capture.Source. It leaves a publication that another role made.
func (s *Source) Teardown(ctx context.Context) error {
	return s.withShortConn(ctx, func(ctx context.Context, db querier) error {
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

func quote(name cdc.TableName) string { return pgx.Identifier{name.Schema, name.Name}.Sanitize() }
