package mysql

import (
	"cmp"
	"context"
	"database/sql"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
)

// tableReader implements capture.TableReader.
type tableReader struct {
	// reader does not read the log.
	reader *reader
	table  catalogTable
}

// OpenTables implements capture.Source.
func (s *Source) OpenTables(ctx context.Context, settings *config.Source) (capture.TableReader, error) {
	db, srv, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	return &tableReader{reader: &reader{source: s, settings: cmp.Or(settings, s.settings), db: db, server: srv}}, nil
}

func (t *tableReader) Describe(ctx context.Context, name cdc.TableName) (_ *cdc.Description, err error) {
	r := t.reader
	if t.table, err = describe(ctx, r.db, name); err != nil || len(t.table.columns) == 0 {
		return nil, err
	}
	return capture.Completed(r.server.description(t.table, wanted(r.settings, name)), r.settings, name), nil
}

func (t *tableReader) Read(ctx context.Context, condition string, visit capture.RowVisitor) error {
	const mostRows = 20_000
	for chunk := (capture.Chunk{Table: t.table.name, Limit: mostRows}); ; {
		rows := newChunkRows(chunkBytes)
		if rows.filter = condition; len(t.table.Key) == 0 {
			chunk.Limit, rows.maxBytes = allRows, allRows
		}
		err := rows.relay(ctx, visit.Emit, func(ctx context.Context) error {
			return t.reader.withConn(ctx, func(conn *sql.Conn) error {
				defer restore(ctx, conn, "ROLLBACK")
				if _, err := conn.ExecContext(ctx, beginSnapshot); err != nil {
					return err
				}
				return t.reader.readChunk(ctx, conn, chunk, rows)
			})
		})
		if err != nil || rows.next == "" {
			return withoutRowData(chunk.Table, err)
		}
		chunk.After, chunk.Limit = rows.next, min(max(chunkBytes/2*rows.count/rows.bytes, 1), mostRows)
	}
}

func (t *tableReader) AwaitVisible(ctx context.Context, tx capture.Transaction) error {
	return t.reader.withConn(ctx, func(conn *sql.Conn) error {
		if _, err := gomysql.ParseMysqlGTIDSet(tx.ID); err == nil {
			return awaitExecuted(ctx, conn, tx.ID)
		}
		defer restore(ctx, conn, "ROLLBACK")
		return t.reader.beginVisible(ctx, conn)
	})
}

func (t *tableReader) Close() { _ = t.reader.db.Close() }
