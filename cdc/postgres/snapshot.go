package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// Chunk reads by one SELECT, and holds only the lock that any SELECT does.
func (r *reader) Chunk(ctx context.Context, chunk capture.Chunk, emit func(*capture.Table, *capture.Image) error) (next string, err error) {
	conn, err := r.beginSnapshot(ctx, "READ COMMITTED")
	if err != nil {
		return "", err
	}
	defer endSnapshot(ctx, conn)
	next, err = r.readChunk(ctx, conn.Conn(), chunk, emit)
	return next, snapshotError(err)
}

// beginSnapshot starts a transaction that sees all that the stream holds.
func (r *reader) beginSnapshot(ctx context.Context, isolation string) (*pgxpool.Conn, error) {
	if err := r.invisible.await(ctx, r.db); err != nil {
		return nil, err
	}
	conn, err := r.db.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	// The log waits for this transaction, so it must not queue behind a long ALTER TABLE.
	if _, err := conn.Exec(ctx, "BEGIN ISOLATION LEVEL "+isolation+"; SET LOCAL lock_timeout = '200ms'"); err != nil {
		conn.Release()
		return nil, err
	}
	return conn, nil
}

// endSnapshot frees the table at once. If rows are left unread or ROLLBACK fails, the pool does that by closing the connection.
func endSnapshot(ctx context.Context, conn *pgxpool.Conn) {
	if !conn.Conn().PgConn().IsBusy() {
		_, _ = conn.Exec(ctx, "ROLLBACK")
	}
	conn.Release()
}

func snapshotError(err error) error {
	if hasCode(err, lockNotAvailable) {
		return capture.ErrNotVisible
	}
	return withoutValues(err)
}

// checkReadable returns an error unless the table of a name still has one of these kinds of key. t is zero if it is gone.
func (t table) checkReadable(name cdc.TableName, kinds ...cdc.KeyKind) error {
	switch {
	case t.KeyKind == "":
		return cdc.Unfit(name, nothingToFix, "table %s, or its primary key or replica identity, was dropped", name)
	case !slices.Contains(kinds, t.KeyKind):
		return capture.ErrNotVisible // capture has yet to see that in the catalog
	}
	return nil
}

func (r *reader) readChunk(ctx context.Context, conn *pgx.Conn, chunk capture.Chunk, emit func(*capture.Table, *capture.Image) error) (string, error) {
	t, err := r.loadTable(ctx, conn, chunk.Table)
	if err != nil {
		return "", err
	}
	if err := t.checkReadable(chunk.Table, cdc.PrimaryKey, cdc.UniqueIndex); err != nil {
		return "", err
	}
	q, err := r.newKeyQuery(ctx, t)
	if err != nil {
		return "", err
	}
	if t.OperatorSchemas != "" { // otherwise a citext key, say, would be ordered as citext but compared as text
		if _, err := conn.Exec(ctx, "SET LOCAL search_path = pg_catalog, "+t.OperatorSchemas); err != nil {
			return "", err
		}
	}
	at := parseResumeKey(chunk.After, q.order())
	if at.Last == nil && chunk.Only == "" {
		result := r.query(ctx, conn, q.highestKey()).Read()
		if len(result.Rows) == 0 {
			return "", result.Err
		}
		at.Last = q.keyOf(result.Rows[0])
	}

	columns := r.captured(t)
	rows := r.query(ctx, conn, q.chunk(columns, chunk, at))
	if at.After, err = r.emitRows(ctx, q, columns, rows, chunk, emit); err != nil || at.After == nil || chunk.Only != "" {
		return "", err
	}
	return toJSON(at), nil
}

// query runs a statement whose parameters and results are in the database's own encoding; see charset.
// conn must be in a transaction. An error comes from reading the result.
func (r *reader) query(ctx context.Context, conn *pgx.Conn, s statement) *pgconn.ResultReader {
	sql := []byte(s.sql)
	if r.charset != nil { // the statement itself must then be in that encoding, for the names in it
		// If this fails it aborts the transaction, and so the statement below fails too.
		_ = conn.QueryRow(ctx, `SELECT convert($1, 'UTF8', $2::text), set_config('client_encoding', $2::text, true)`, sql, r.charset.name).Scan(&sql, nil)
	}
	return conn.PgConn().ExecParams(ctx, string(sql), s.args, s.argTypes, nil, nil)
}

// emitRows passes rows on as they arrive, so that memory does not depend on the chunk's size.
// It returns the key of the last one, or nil if the table has no more.
func (r *reader) emitRows(ctx context.Context, q keyQuery, columns []column, rows *pgconn.ResultReader,
	chunk capture.Chunk, emit func(*capture.Table, *capture.Image) error,
) (last rowKey, err error) {
	fields := rows.FieldDescriptions()
	if len(fields) == 0 {
		_, err := rows.Close() // the statement failed
		return nil, err
	}
	layoutColumns := make([]layoutColumn, len(columns))
	for i, c := range columns { // the result's types count, since the table may have been altered after it was loaded
		layoutColumns[i] = layoutColumn{name: c.Name, typeOID: fields[i].DataTypeOID, inKey: slices.Contains(q.table.Key, c.Name)}
	}
	l, err := r.newLayout(ctx, q.table.name(), layoutColumns)
	if err != nil {
		return nil, err
	}
	l.Describe = func(*cdc.Description) (cdc.Description, error) { return r.description(q.table), nil }

	var (
		image  capture.Image
		values = make([]value, len(columns))
	)
	for count := 1; rows.NextRow(); count++ {
		texts := rows.Values()
		for i := range values {
			values[i] = value{pglogrepl.TupleDataTypeText, texts[i]}
			if texts[i] == nil {
				values[i].kind = pglogrepl.TupleDataTypeNull
			}
		}
		if err := l.encode(ctx, &image, values, false); err != nil {
			return nil, err
		}
		if err := emit(l.Table, &image); err != nil {
			return nil, err
		}
		if count == chunk.Limit {
			last = q.keyOf(q.keyInChunk(columns, texts))
		} else if chunk.Full() {
			return q.keyOf(q.keyInChunk(columns, texts)), nil
		}
	}
	_, err = rows.Close()
	return last, err
}
