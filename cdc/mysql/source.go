// Package mysql reads row changes from the binlog of MySQL or MariaDB, and snapshots of their tables.
//
// A dump delivers raw events, a scanner groups them into transactions, and the reader publishes
// each one that commits. Rows are decoded straight into JSON, by the layout that the log itself
// gives for their table, so that old rows keep the columns of their time.
//
// go-mysql provides the connection, GTIDs and table maps. Its row decoder is not used, since it allocates
// for every value, and leaves character sets, labels and the padding of BINARY to the caller.
package mysql

import (
	"context"
	"database/sql"
	"fmt"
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
	readTimeout time.Duration
}

// New checks a source's settings. It does not connect.
func New(settings *config.Source) (*Source, error) {
	connection, err := mysqlurl.Config(settings.URL)
	if err != nil {
		return nil, fmt.Errorf("sources.%s.url: %w", settings.Name, err)
	}
	for _, name := range cdc.TableNames(settings) {
		if name.Schema == "" {
			return nil, fmt.Errorf("sources.%s: table %s has no database; name one in the url, or write database.%[2]s", settings.Name, name.Name)
		}
	}
	connection.DBName = "" // every name is qualified, and the database may be dropped meanwhile
	connection.InterpolateParams = true
	connection.ReadTimeout = 2 * time.Minute
	connection.Params = map[string]string{"lock_wait_timeout": "2"}
	return &Source{settings: settings, connection: connection, bufferLimit: defaultBufferLimit, readTimeout: defaultReadTimeout}, nil
}

// connect returns a pool, which the caller must close.
func (s *Source) connect(ctx context.Context) (*sql.DB, server, error) {
	db, err := mysqlcatalog.Open(s.connection)
	if err != nil {
		return nil, server{}, err
	}
	db.SetConnMaxIdleTime(time.Minute) // before a firewall forgets it
	// The driver's own timeout covers only the dial, and a frozen server still accepts that.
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
	start, err := s.locate(ctx, db, srv, from)
	if err != nil {
		_ = db.Close()
		return nil, err
	}
	return &reader{
		source:    s,
		db:        db,
		server:    srv,
		tables:    newTableSet(cdc.TableNames(s.settings), srv.variables["lower_case_table_names"] != "0"),
		layouts:   newLayouts(s.settings, db, srv),
		from:      start.String(),
		resumed:   from.Tx,
		position:  start,
		chunkRows: map[cdc.TableName]int{},
	}, nil
}

// Verify returns a Gap if the server does not have the binlog from that point on.
func (s *Source) Verify(ctx context.Context, from capture.Resume) error {
	db, srv, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = s.locate(ctx, db, srv, from)
	return err
}

// locate finds where to start, and makes sure that the server can serve the log from there.
func (s *Source) locate(ctx context.Context, db *sql.DB, srv server, from capture.Resume) (logPosition, error) {
	if from.LogPosition == "" {
		start, err := srv.currentPosition(ctx, db)
		if err != nil {
			return nil, err
		}
		return start, s.tryDump(ctx, srv, start)
	}
	start, err := parseLogPosition(from.LogPosition, from.Tx)
	if err != nil {
		return nil, cdc.Gap("the stream's position cannot be used: %v", err)
	}
	if err := sameHistory(ctx, db, srv, start, from.Tx); err != nil {
		return nil, err
	}
	return start, s.tryDump(ctx, srv, start)
}

// probe asks for the log, since the server knows best whether it has it, and hangs up after the first file's header.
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
