package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/pgdb"
)

// cursor is a primary key as PostgreSQL prints it, by column name.
type cursor map[string]string

func (c cursor) String() string {
	text, _ := json.Marshal(c)
	return string(text)
}

// keyValues returns a cursor's values in the key's order, or nil if it is empty or belongs to an earlier key.
func keyValues(text string, key []string) (values [][]byte) {
	var c cursor
	if json.Unmarshal([]byte(text), &c) != nil || len(c) != len(key) {
		return nil
	}
	for _, column := range key {
		value, ok := c[column]
		if !ok {
			return nil
		}
		values = append(values, []byte(value))
	}
	return values
}

// Chunk reads by one statement, which holds no lock beyond what any SELECT does, and only briefly.
func (r *reader) Chunk(ctx context.Context, chunk cdc.Chunk, emit func(*cdc.Table, *cdc.Image) error) (next string, err error) {
	if err := r.unsettled.await(ctx, r.db); err != nil {
		return "", err
	}
	err = pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) error {
		// The log waits for this chunk, so it must not queue behind a long ALTER TABLE.
		if _, err := tx.Exec(ctx, "SET LOCAL lock_timeout = '200ms'"); err != nil {
			return err
		}
		next, err = r.readChunk(ctx, tx, chunk, emit)
		return err
	})
	if hasCode(err, lockNotAvailable) {
		return "", cdc.ErrNotVisible
	}
	return next, err
}

func (r *reader) readChunk(ctx context.Context, tx pgx.Tx, chunk cdc.Chunk, emit func(*cdc.Table, *cdc.Image) error) (string, error) {
	tables, err := loadTables(ctx, tx, r.publication, []cdc.TableName{chunk.Table})
	if err != nil {
		return "", err
	}
	if len(tables) == 0 || len(tables[0].Key) == 0 {
		return "", cdc.Gap("table %s, or its primary key, was dropped", chunk.Table)
	}
	t := tables[0]
	var columns []string
	for _, column := range r.captured(t) {
		columns = append(columns, column.Name)
	}

	if t.Operators != "" { // otherwise a citext key, say, would be ordered as citext but compared as text
		if _, err := tx.Exec(ctx, "SET LOCAL search_path = pg_catalog, "+t.Operators); err != nil {
			return "", err
		}
	}
	sql, args := chunkQuery(t, columns, chunk)
	result := tx.Conn().PgConn().ExecParams(ctx, sql, args, nil, nil, nil)
	last, rows, err := r.emitRows(ctx, t, result, emit)
	if _, failure := result.Close(); failure != nil && err == nil {
		err = failure
	}
	if err != nil || rows < chunk.Limit {
		return "", err
	}
	return last.String(), nil
}

func chunkQuery(t table, columns []string, chunk cdc.Chunk) (sql string, args [][]byte) {
	from, key, where := quote(t.name()), quoteList(t.Key), ""
	if !t.Partitioned {
		from = "ONLY " + from // a table that merely inherits from this one is logged under its own name
	}
	comparison := ">"
	if args = keyValues(chunk.After, t.Key); chunk.Only != "" {
		comparison, args = "=", keyValues(chunk.Only, t.Key)
	}
	if args != nil {
		parameters := make([]string, len(args))
		for i := range args {
			parameters[i] = fmt.Sprintf("$%d", i+1)
		}
		where = fmt.Sprintf("WHERE (%s) %s (%s)", key, comparison, strings.Join(parameters, ", "))
	}
	return fmt.Sprintf("SELECT %s FROM %s %s ORDER BY %s LIMIT %d", quoteList(columns), from, where, key, chunk.Limit), args
}

func quoteList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = pgdb.Quote(name)
	}
	return strings.Join(quoted, ", ")
}

// emitRows passes rows on as they arrive, so that memory does not depend on the chunk's size.
func (r *reader) emitRows(ctx context.Context, t table, result *pgconn.ResultReader, emit func(*cdc.Table, *cdc.Image) error) (last cursor, rows int, err error) {
	fields := result.FieldDescriptions()
	if len(fields) == 0 {
		return nil, 0, nil // the statement failed, and closing it says why
	}
	rel := &relation{}
	for _, field := range fields {
		if err := r.addColumn(ctx, rel, field.Name, field.DataTypeOID, slices.Contains(t.Key, field.Name)); err != nil {
			return nil, 0, err
		}
	}
	if rel.Table, err = cdc.NewTable(r.settings, t.name(), rel.columns, rel.key); err != nil {
		return nil, 0, err
	}

	var (
		image  cdc.Image
		values = make([]value, len(fields))
		key    = make([][]byte, len(rel.key))
	)
	for ; result.NextRow(); rows++ {
		for i, text := range result.Values() {
			values[i] = value{pglogrepl.TupleDataTypeText, text}
			if text == nil {
				values[i].kind = pglogrepl.TupleDataTypeNull
			}
		}
		for i, column := range rel.key {
			key[i] = append(key[i][:0], values[column].text...)
		}
		if err := emit(rel.Table, rel.encode(&image, values, false)); err != nil {
			return nil, 0, err
		}
	}
	last = cursor{}
	for i, column := range rel.key {
		last[rel.columns[column]] = string(key[i])
	}
	return last, rows, nil
}
