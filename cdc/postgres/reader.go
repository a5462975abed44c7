package postgres

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// reader implements capture.Reader.
type reader struct {
	*Source
	server  server
	db      *pgxpool.Pool
	conn    *pgconn.PgConn
	history history
	start   pglogrepl.LSN
	// tables are the captured ones as they were at the start, by OID.
	tables    map[uint32]table
	types     *types
	unsettled unsettled
	// notes holds each table's membership and partitions as last seen, and noted what the stream has of that.
	notes, noted map[cdc.TableName]string
	// truncated holds the transaction in which the log last emptied each table.
	truncated sync.Map
	// written holds a sighting for each partition that the log has named since the last look at the catalog,
	// and whether the stream has it as a lead. followed holds the leads that the next note is to remove.
	written  sync.Map
	followed []string
	// digested holds the partitions that the stream's notes cover, so that their going shows without a lead.
	digested atomic.Pointer[map[uint32]bool]

	// received is how far the server has sent, and passed how far all has been handed to the Writer.
	received, passed atomic.Uint64
	// sending guards writes to the replication connection, which pgconn does not do while it is being read.
	sending sync.Mutex
	nudged  time.Time
}

// Open implements capture.Source.
func (s *Source) Open(ctx context.Context, from capture.Resume) (capture.Reader, error) {
	db, err := pgxpool.NewWithConfig(ctx, s.pool.Copy())
	if err != nil {
		return nil, err
	}
	r := &reader{Source: s, db: db, tables: map[uint32]table{}, types: newTypes(db), notes: map[cdc.TableName]string{}, noted: from.Notes}
	if err := r.prepare(ctx, from); err != nil {
		r.Close()
		return nil, err
	}
	if err := r.startReplication(ctx); err != nil {
		r.Close()
		return nil, fmt.Errorf("start replication: %w", err)
	}
	return r, nil
}

// prepare readies the publication, then the slot: decoding fails on WAL that is older than its publication.
func (r *reader) prepare(ctx context.Context, from capture.Resume) (err error) {
	if r.server, err = loadServer(ctx, r.db); err != nil {
		return err
	}
	tables, err := loadTables(ctx, r.db, r.publication, cdc.TableNames(r.settings))
	if err != nil {
		return err
	}
	if err := r.publish(ctx, r.db, r.server, tables); err != nil {
		return err
	}
	if tables, err = loadTables(ctx, r.db, r.publication, cdc.TableNames(r.settings)); err != nil {
		return err
	}
	for _, table := range tables {
		r.tables[table.OID] = table
		r.notes[table.name()] = cmp.Or(from.Notes[table.name()], table.Membership)
	}
	r.digested.Store(digestedPartitions(tables, from.Notes))
	if err := r.resumeSightings(from.PendingChecks); err != nil {
		return err
	}

	if from.LogPosition == "" {
		r.start, err = r.createSlot(ctx, r.db, r.server)
	} else if r.start, err = parsePosition(cmp.Or(from.Tx, from.LogPosition)); err == nil {
		// The server skips only transactions that committed before the start, so Tx comes again whole.
		err = r.freeSlot(ctx, r.db)
	}
	if err != nil {
		return err
	}
	return r.unsettled.addWriters(ctx, r.db, tables)
}

func (r *reader) startReplication(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if r.conn, err = r.connectForReplication(ctx); err != nil {
		return err
	}
	if r.history, _, err = loadHistory(ctx, r.conn); err != nil {
		return err
	}
	r.passed.Store(uint64(r.start))
	return pglogrepl.StartReplication(ctx, r.conn, r.slot, r.start, pglogrepl.StartReplicationOptions{
		Mode:       pglogrepl.LogicalReplication,
		PluginArgs: []string{"proto_version '1'", "publication_names '" + r.publication + "'"},
	})
}

func (r *reader) LogPosition() string { return r.history.checkpoint(r.start) }

func (r *reader) Close() {
	if r.conn != nil {
		_ = r.conn.Conn().Close()
	}
	r.db.Close()
}

func (r *reader) Stream(ctx context.Context, w *capture.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go r.keepReporting(ctx)

	d := &decoder{reader: r, w: w, relations: map[uint32]*relation{}}
	for {
		// A context that can end would cost an allocation for each message; keepReporting closes the connection instead.
		message, err := r.conn.ReceiveMessage(context.Background())
		switch message := message.(type) {
		case *pgproto3.CopyData:
			err = r.receive(ctx, d, message.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server ended replication")
		}
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

func (r *reader) receive(ctx context.Context, d *decoder, data []byte) error {
	switch {
	case len(data) == 0:
		return errTruncated
	case data[0] == pglogrepl.XLogDataByteID:
		record, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		return d.decode(ctx, record.WALData)
	case data[0] != pglogrepl.PrimaryKeepaliveMessageByteID:
		return nil
	}

	keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
	if err != nil {
		return err
	}
	end := keepalive.ServerWALEnd
	r.received.Store(uint64(end))
	if keepalive.ReplyRequested {
		r.report(0, false)
	}
	if d.inTx || uint64(end) <= r.passed.Load() {
		return nil
	}
	if err := d.w.Advance(r.history.checkpoint(end)); err != nil {
		return err
	}
	r.passed.Store(uint64(end))
	return nil
}

// keepReporting keeps the server from timing out while Stream is held up, and ends Stream with ctx.
func (r *reader) keepReporting(ctx context.Context) {
	context.AfterFunc(ctx, func() { _ = r.conn.Conn().Close() })
	for clock.Sleep(ctx, time.Second) == nil {
		r.report(0, false)
	}
}

// report sends a status message. With flushed zero it confirms nothing, and also lets the server
// shut down without waiting for a confirmation; pglogrepl cannot send that. If sending fails, so does Stream.
func (r *reader) report(flushed pglogrepl.LSN, ask bool) {
	status := make([]byte, 34)
	status[0] = pglogrepl.StandbyStatusUpdateByteID
	binary.BigEndian.PutUint64(status[1:], r.received.Load())
	binary.BigEndian.PutUint64(status[9:], uint64(flushed))
	binary.BigEndian.PutUint64(status[25:], uint64(time.Since(postgresEpoch).Microseconds()))
	if ask {
		status[33] = 1
	}
	frame, _ := (&pgproto3.CopyData{Data: status}).Encode(nil)
	r.sending.Lock()
	defer r.sending.Unlock()
	_, _ = r.conn.Conn().Write(frame)
}

var postgresEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func (r *reader) Release(checkpoint string) {
	if lsn, err := parsePosition(checkpoint); err == nil {
		r.report(lsn, false)
		r.report(0, false)
	}
}

func (r *reader) Barrier(ctx context.Context) error {
	target, err := r.touchLog(ctx)
	if err != nil {
		return err
	}
	for pause := time.Millisecond; r.passed.Load() < uint64(target); pause = min(2*pause, 50*time.Millisecond) {
		r.report(0, true) // the reply says how far the server has come
		if err := clock.Sleep(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// touchLog commits an empty message, which changes no table but flushes every earlier commit, asynchronous ones too.
func (r *reader) touchLog(ctx context.Context) (lsn pglogrepl.LSN, err error) {
	err = r.db.QueryRow(ctx, `SELECT pg_logical_emit_message(true, 'tailrace', '')::text`).Scan(&lsn)
	return lsn, err
}
