package postgres

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// reader implements capture.Reader.
type reader struct {
	*Source
	// settings has this reader's tables, where Source.settings may have patterns.
	settings *config.Source
	from     capture.Resume
	server   server
	db       *pgxpool.Pool
	log      *sender
	start    pglogrepl.LSN

	charset *charset
	types   *types
	// names gives the configured name of each table that the stream follows, by OID.
	names map[uint32]cdc.TableName
	// keys and partitioned describe the configured tables as they were when the reader was opened, by OID.
	keys        map[uint32]tableKey
	partitioned map[uint32]bool
	// invisible, pending and truncations are filled from the log, for Chunk and Inspect.
	invisible   invisibleTransactions
	pending     pendingChecks
	truncations truncations
	// xid is the transaction that is being decoded. Only Stream uses it.
	xid uint32
	// handedOver is the LSN up to which everything has been given to the Writer.
	handedOver atomic.Uint64

	// These belong to Inspect. renamesAsOf is the catalog's version when it last looked for renamed tables.
	renamesAsOf string
	notes       tableNotes
	flushedAt   time.Time
}

// newReader returns a reader that has a pool for queries, and nothing else yet.
func (s *Source) newReader(ctx context.Context, from capture.Resume) (*reader, error) {
	// All of a reader's connections go to the one host that answers now.
	first, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	hangUp(first.PgConn())
	settings := s.pool.Copy()
	settings.ConnConfig = first.Config()
	db, err := pgxpool.NewWithConfig(ctx, settings)
	if err != nil {
		return nil, err
	}
	return &reader{Source: s, settings: cmp.Or(from.Settings, s.settings), from: from, db: db, types: newTypes(db)}, nil
}

// Open implements capture.Source.
func (s *Source) Open(ctx context.Context, from capture.Resume) (capture.Reader, error) {
	r, err := s.newReader(ctx, from)
	if err != nil {
		return nil, err
	}
	if err := r.open(ctx); err != nil {
		r.Close()
		return nil, err
	}
	s.attachment.Set(r.server.Started)
	return r, nil
}

func (r *reader) open(ctx context.Context) (err error) {
	if r.server, err = loadServer(ctx, r.db); err != nil {
		return err
	}
	capture.SetFindings(ctx, inspectTopic, r.server.checkStandbys()...)
	r.charset = newCharset(r.server, r.db)
	afresh := r.from.LogPosition == ""
	if !afresh {
		if err := r.takeOverSlot(ctx, r.db, r.db.Config().ConnConfig, r.from); err != nil {
			return err
		}
	}
	// The connection comes before the publication and the slot, so that nothing is left on a server that refuses replication.
	if r.log, err = dialSender(ctx, r.db.Config().ConnConfig); err != nil {
		return err
	}
	// The publication comes before the slot, because decoding fails on WAL that is older than its publication.
	tables, err := r.publish(ctx)
	if err != nil {
		return err
	}
	if err := r.follow(tables); err != nil {
		return err
	}

	if afresh {
		r.start, err = r.createSlot(ctx, r.db, r.server)
	} else {
		r.start, err = resumeLSN(r.from)
	}
	if err != nil {
		return err
	}
	r.handedOver.Store(uint64(r.start))
	if err = r.invisible.addWriters(ctx, r.db, tables); err == nil {
		err = r.log.start(ctx, r.slot, r.publication, r.start)
	}
	if err != nil && afresh { // no stream knows of this slot, so it would only keep WAL
		err = errors.Join(err, r.withShortConn(context.WithoutCancel(ctx), r.dropSlot))
	}
	return err
}

// follow sets up what the reader knows of the tables, from the catalog and from what the stream has noted.
func (r *reader) follow(tables []table) error {
	r.notes = newTableNotes(r.from.Notes, tables)
	r.names, r.keys, r.partitioned = r.notes.namesByOID(tables), map[uint32]tableKey{}, map[uint32]bool{}
	for _, t := range tables {
		r.keys[t.OID], r.partitioned[t.OID] = tableKey{t.KeyKind, t.Key}, t.Partitioned
	}
	r.pending.setCovered(r.notes.coveredPartitions(tables))
	return r.pending.resume(r.from.PendingChecks, &r.invisible)
}

func (r *reader) LogPosition() string { return r.log.timelines.logPosition(r.start) }

func (r *reader) Close() {
	r.attachment.Set("")
	if r.log != nil {
		r.log.close()
	}
	r.db.Close()
}

func (r *reader) Stream(ctx context.Context, w *capture.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go r.log.keepAlive(ctx, false)
	if len(r.Source.settings.Patterns()) > 0 {
		go r.watchPatterns(ctx, w)
	}

	if err := r.recordBeginning(w); err != nil {
		return err
	}
	// A snapshot runs ahead of the log. So it may have read commits on the old primary that a promoted standby never got.
	if r.from.LogPosition != "" && r.log.timelines.writerOf(r.start) != r.log.timelines.current {
		if err := w.RestartSnapshots(ctx); err != nil {
			return err
		}
	}

	d := newDecoder(r, w)
	for {
		message, readUpTo, err := r.log.receive()
		switch {
		case err != nil:
			err = r.gapIfStuck(err, pglogrepl.LSN(r.handedOver.Load()))
		case message != nil:
			err = d.decode(ctx, message)
		case !d.inTx && uint64(readUpTo) > r.handedOver.Load():
			if err = w.Advance(r.log.timelines.logPosition(readUpTo)); err == nil {
				r.handedOver.Store(uint64(readUpTo))
			}
		}
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

func (r *reader) Release(logPosition string) {
	if lsn, err := parsePosition(logPosition); err == nil {
		r.log.confirm(lsn)
	}
}

func (r *reader) Barrier(ctx context.Context) error {
	target, err := r.flushLog(ctx)
	if err != nil {
		return err
	}
	for pause := time.Millisecond; r.handedOver.Load() < uint64(target); pause = min(2*pause, 50*time.Millisecond) {
		r.log.sendStatus(0, true) // the reply says how far the server has read
		if err := clock.Sleep(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// flushLog commits an empty message. That changes no table, but flushes every earlier commit, asynchronous ones too.
func (r *reader) flushLog(ctx context.Context) (lsn pglogrepl.LSN, err error) {
	err = r.db.QueryRow(ctx, `SELECT pg_logical_emit_message(true, 'tailrace', '')::text`).Scan(&lsn)
	return lsn, err
}
