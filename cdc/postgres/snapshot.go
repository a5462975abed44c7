package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// rowKey is a primary key as PostgreSQL prints it, by column name.
type rowKey map[string]string

// cursor says which rows a snapshot has left to read.
type cursor struct {
	// Order describes the key's columns. If they change, the rest means nothing and the snapshot starts over.
	Order string `json:"order"`
	After rowKey `json:"after"`
	// Last was the highest key when the snapshot began. The log has
	// all rows beyond it, and chasing them might never end.
	Last rowKey `json:"last"`
}

func toJSON[T rowKey | cursor](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func (t table) order() (order string) {
	for _, name := range t.Key {
		c := t.Columns[slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name })]
		order += fmt.Sprintf("%q %s;", name, c.Stamp)
	}
	return order
}

// Chunk reads by one statement, which holds no lock beyond what any SELECT does, and only briefly.
func (r *reader) Chunk(ctx context.Context, chunk capture.Chunk, emit func(*capture.Table, *capture.Image) error) (next string, err error) {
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
		return "", capture.ErrNotVisible
	}
	return next, err
}

func (r *reader) readChunk(ctx context.Context, tx pgx.Tx, chunk capture.Chunk, emit func(*capture.Table, *capture.Image) error) (string, error) {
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
	var at cursor
	if json.Unmarshal([]byte(chunk.After), &at) != nil || at.Order != t.order() {
		at = cursor{Order: t.order()}
	}
	q := chunkQuery{table: t}
	sql := q.build(columns, chunk, at)
	result := tx.Conn().PgConn().ExecParams(ctx, sql, q.args, nil, nil, nil)
	var rows int
	at.After, rows, err = r.emitRows(ctx, t, result, emit)
	if _, failure := result.Close(); failure != nil && err == nil {
		err = failure
	}
	if err != nil || rows < chunk.Limit || chunk.Only != "" {
		return "", err
	}
	if at.Last == nil {
		at.Last, err = highestKey(ctx, tx, t)
	}
	return toJSON(at), err
}

// rows names the table for a query. One that merely inherits from it is logged under its own name.
func (t table) rows() string {
	if t.Partitioned {
		return quote(t.name())
	}
	return "ONLY " + quote(t.name())
}

// highestKey returns nil for an empty table.
func highestKey(ctx context.Context, tx pgx.Tx, t table) (rowKey, error) {
	var descending []string
	for _, name := range t.Key {
		descending = append(descending, pgdb.Quote(name)+" DESC")
	}
	sql := fmt.Sprintf("SELECT %s FROM %s ORDER BY %s LIMIT 1", quoteList(t.Key), t.rows(), strings.Join(descending, ", "))
	result := tx.Conn().PgConn().ExecParams(ctx, sql, nil, nil, nil, nil).Read()
	if len(result.Rows) == 0 {
		return nil, result.Err
	}
	key := rowKey{}
	for i, name := range t.Key {
		key[name] = string(result.Rows[0][i])
	}
	return key, result.Err
}

type chunkQuery struct {
	table
	args [][]byte
}

// build puts the upper bound outside the LIMIT. Given both bounds and
// no statistics, the planner expects few rows, and sorts all that are left.
func (q *chunkQuery) build(columns []string, chunk capture.Chunk, at cursor) string {
	var only rowKey
	_ = json.Unmarshal([]byte(chunk.Only), &only) // mostly empty
	return fmt.Sprintf("SELECT * FROM (SELECT %s FROM %s WHERE %s AND %s ORDER BY %[5]s LIMIT %d) chunk WHERE %s ORDER BY %[5]s",
		quoteList(columns), q.rows(), q.compare(">", at.After), q.compare("=", only), quoteList(q.Key), chunk.Limit, q.compare("<=", at.Last))
}

// compare returns a condition on the table's key. It is always true if the value is nil, or of an earlier key.
func (q *chunkQuery) compare(operator string, value rowKey) string {
	if !slices.Equal(slices.Sorted(maps.Keys(value)), slices.Sorted(slices.Values(q.Key))) {
		return "true"
	}
	var parameters []string
	for _, name := range q.Key {
		q.args = append(q.args, []byte(value[name]))
		parameters = append(parameters, fmt.Sprintf("$%d", len(q.args)))
	}
	return fmt.Sprintf("(%s) %s (%s)", quoteList(q.Key), operator, strings.Join(parameters, ", "))
}

func quoteList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = pgdb.Quote(name)
	}
	return strings.Join(quoted, ", ")
}

// emitRows passes rows on as they arrive, so that memory does not depend on the chunk's size.
func (r *reader) emitRows(ctx context.Context, t table, result *pgconn.ResultReader, emit func(*capture.Table, *capture.Image) error) (last rowKey, rows int, err error) {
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
	if rel.Table, err = capture.NewTable(r.settings, t.name(), rel.columns, rel.key); err != nil {
		return nil, 0, err
	}

	var (
		image  capture.Image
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
	last = rowKey{}
	for i, column := range rel.key {
		last[rel.columns[column]] = string(key[i])
	}
	return last, rows, nil
}
