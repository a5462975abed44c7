// Package mysql reads row changes from the binlog of MySQL or MariaDB, and snapshots of their tables.
//
// A change takes this way:
//
//   - A dump (dump.go) is one request for the binlog. It delivers raw events (events.go).
//   - The scanner (scanner.go) groups them into transactions. It keeps the rows events of captured
//     tables, and parses statements such as TRUNCATE for their effects (statement.go).
//   - The reader (reader.go) hands each transaction that commits to capture's Writer.
//   - Rows are decoded straight into JSON (rows.go, value.go) by the layout that the log itself gives
//     for their table (layout.go), so that old rows keep the columns of their time.
//
// Before reading on, continuity.go proves that the log continues the stream. Snapshots begin in
// snapshot.go, and the rules of `tailrace check` in check.go.
//
// go-mysql provides the connection, GTIDs and table maps. Its row decoder is not used, since it allocates
// for every value, and leaves character sets, labels and the padding of BINARY to the caller.
package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"
	driver "github.com/go-sql-driver/mysql"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// defaultBufferLimit is the most bytes of a transaction that are kept in memory until it ends.
const defaultBufferLimit = 16 << 20

// Source is a MySQL or MariaDB server. It implements capture.Source.
type Source struct {
	settings    *config.Source
	connection  *driver.Config
	bufferLimit int
	// readTimeout is how long the server may send nothing, not even a heartbeat.
	readTimeout time.Duration
	attachment  capture.Attachment
	cache       tableCache
	// grantNeeded is the gap at which the last reader stopped, if a GRANT can end it.
	grantNeeded atomic.Pointer[grantNeededError]
	// lastDamage is the last event that arrived with a wrong checksum.
	lastDamage atomic.Pointer[checksumError]
}

// New checks a source's settings. It does not connect.
func New(settings *config.Source) (*Source, error) {
	connection, err := mysqlurl.Config(settings.URL)
	if err != nil {
		return nil, fmt.Errorf("sources.%s.url: %w", settings.Name, err)
	}
	for _, entry := range slices.Concat(settings.Tables, settings.Except) {
		if entry.Schema == "" && settings.DefaultSchema() == "" {
			return nil, fmt.Errorf("sources.%s: table %s has no database; name one in the url, or write database.%[2]s", settings.Name, entry.Name)
		}
	}
	connection.DBName = "" // every name is qualified, and the database may be dropped meanwhile
	connection.InterpolateParams = true
	connection.ReadTimeout = 2 * time.Minute
	connection.Params = map[string]string{
		"lock_wait_timeout": "2",
		// When the server sorts a chunk, it must compare all of the key. A collation can turn the 3072 bytes of the longest into 36 KiB.
		"max_sort_length":  "65536",
		"sort_buffer_size": "CAST(GREATEST(@@GLOBAL.sort_buffer_size, 16 << 20) AS UNSIGNED)",
	}
	return &Source{settings: settings, connection: connection, bufferLimit: defaultBufferLimit, readTimeout: defaultReadTimeout}, nil
}

// wanted returns a function that reports whether the config captures a column of the table.
func wanted(source *config.Source, table cdc.TableName) func(column string) bool {
	settings, _ := source.Table(table.Schema, table.Name)
	return settings.Wants
}

// connect returns a pool, which the caller must close.
func (s *Source) connect(ctx context.Context) (*sql.DB, server, error) {
	db, err := mysqlcatalog.Open(s.connection)
	if err != nil {
		return nil, server{}, err
	}
	db.SetConnMaxIdleTime(time.Minute) // firewalls drop idle connections without a word
	// The driver's own time-out covers only the dial, which succeeds even if the server is frozen.
	ctx, cancel := context.WithTimeout(ctx, s.readTimeout)
	defer cancel()
	srv, err := inspectServer(ctx, db)
	if err != nil {
		_ = db.Close()
		return nil, server{}, err
	}
	return db, srv, nil
}

// Teardown does nothing, since nothing is ever made on the server.
func (s *Source) Teardown(context.Context) error { return nil }

// Open prepares to read the binlog.
func (s *Source) Open(ctx context.Context, from capture.Resume) (capture.Reader, error) {
	db, srv, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	start, err := s.startingState(ctx, db, srv, from)
	if err != nil {
		_ = db.Close()
		return nil, err
	}
	s.attachment.Set(srv.instance())
	s.grantNeeded.Store(nil)
	if from.LogPosition == "" { // the log before this point is not read, and may have changed any table
		s.cache.doubtAll()
	}
	settings := cmp.Or(from.Settings, s.settings)
	return &reader{
		source:      s,
		settings:    settings,
		db:          db,
		server:      srv,
		tables:      newTableSet(cdc.TableNames(settings), srv.foldsCase()),
		layouts:     newLayouts(settings, db, srv),
		binlogOwner: srv.binlogOwner(),
		from:        start.String(),
		resumed:     from.Tx,
		resets:      resetWatch{last: progress{start.anchor.end, start.String()}},
		state:       start,
		chunkRows:   map[cdc.TableName]int{},
	}, nil
}

// Verify returns a gap unless the server's binlog continues the stream from that point.
func (s *Source) Verify(ctx context.Context, from capture.Resume) error {
	db, srv, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = s.startingState(ctx, db, srv, from)
	return err
}

// startingState finds where a reader starts, and makes sure that the server can send the log from there.
func (s *Source) startingState(ctx context.Context, db *sql.DB, srv server, from capture.Resume) (readerState, error) {
	if from.LogPosition == "" {
		start, err := s.currentState(ctx, db, srv)
		if cdc.IsGap(err) { // nothing has been read, so nothing is lost and a snapshot would not help
			err = fmt.Errorf("start reading the binlog: %s", err.Error())
		}
		return start, err
	}
	start, err := parseReaderState(from.LogPosition, from.Tx)
	if err != nil {
		return start, cdc.Gap("the stream's position cannot be used: %v", err)
	}
	if err := s.checkGranted(ctx, db); err != nil {
		return start, err
	}
	return start, continuity{source: s, db: db, server: srv, from: from, start: start}.prove(ctx)
}

// currentState returns the state of a reader that starts now.
func (s *Source) currentState(ctx context.Context, db *sql.DB, srv server) (start readerState, err error) {
	if start.position, err = srv.currentPosition(ctx, db); err != nil {
		return start, err
	}
	if err := s.tryDump(ctx, srv, start.position); err != nil {
		return start, err
	}
	end, err := srv.logEnd(ctx, db)
	if err == nil {
		start.anchor, err = s.fetchAnchor(ctx, srv, end.coordinates, 0)
	}
	return start, err
}

// tryDump asks for the log from a position, since the server knows best whether it has it. It hangs up after the first file's header.
func (s *Source) tryDump(ctx context.Context, srv server, from logPosition) error {
	start, at := from.start()
	d := dump{source: s, server: srv, start: start}
	d.handle = func(event *replication.BinlogEvent) error {
		if event.Header.EventType != replication.FORMAT_DESCRIPTION_EVENT {
			return nil
		}
		if err := from.advance(at, event.Header.Timestamp); err != nil {
			return err
		}
		return errStopDump
	}
	return d.run(ctx)
}
