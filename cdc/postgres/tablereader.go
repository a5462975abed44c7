package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
)

// tableReader implements capture.TableReader.
type tableReader struct {
	// reader has no connection to the log.
	reader *reader
	conn   *pgx.Conn
	table  table
}

// OpenTables implements capture.Source.
func (s *Source) OpenTables(ctx context.Context, settings *config.Source) (capture.TableReader, error) {
	r, err := s.newReader(ctx, capture.Resume{Settings: settings})
	if err != nil {
		return nil, err
	}
	t := &tableReader{reader: r}
	if err := t.open(ctx); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *tableReader) open(ctx context.Context) (err error) {
	r := t.reader
	if r.server, err = loadServer(ctx, r.db); err != nil {
		return err
	}
	r.charset = newCharset(r.server, r.db)
	if t.conn, err = pgx.ConnectConfig(ctx, r.db.Config().ConnConfig); err != nil {
		return err
	}
	// Each query is for a small part of a table, even where statistics that are out of date say otherwise.
	_, err = t.conn.Exec(ctx, `SET enable_seqscan = off; SET enable_bitmapscan = off; SET max_parallel_workers_per_gather = 0; SET lock_timeout = '10s'`)
	return err
}

// Conn lets the caller have the server hash rows. The connection prints values as events spell them.
func (t *tableReader) Conn() *pgx.Conn { return t.conn }

func (t *tableReader) Describe(ctx context.Context, name cdc.TableName) (_ *cdc.Description, err error) {
	if t.table, err = t.reader.loadTable(ctx, t.conn, name); err != nil || t.table.OID == 0 {
		return nil, err
	}
	return capture.Completed(t.reader.description(t.table), t.reader.settings, name), nil
}

func (t *tableReader) Read(ctx context.Context, condition string, visit capture.RowVisitor) error {
	r, columns := t.reader, t.reader.captured(t.table)
	return withoutValues(pgx.BeginFunc(ctx, t.conn, func(pgx.Tx) error {
		rows := r.query(ctx, t.conn, statement{sql: fmt.Sprintf("SELECT %s FROM %s t WHERE %s", quoteList(columnNames(columns)), t.table.from(), condition)})
		defer rows.Close() // for a visit that fails
		_, err := r.emitRows(ctx, keyQuery{table: t.table}, columns, rows, capture.Chunk{}, visit.Emit)
		return err
	}))
}

// AwaitVisible finds the transaction among those that are running by the low bits of its id, which its fingerprint has: see transactionOf.
func (t *tableReader) AwaitVisible(ctx context.Context, tx capture.Transaction) error {
	var running bool
	err := t.conn.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock'
		                  AND transactionid::text::bigint::bit(22) = ('x' || $1)::bit(22))`, tx.Fingerprint).Scan(&running)
	if running {
		return capture.ErrNotVisible
	}
	return err
}

func (t *tableReader) Close() {
	if t.conn != nil {
		hangUp(t.conn.PgConn())
	}
	t.reader.db.Close()
}
