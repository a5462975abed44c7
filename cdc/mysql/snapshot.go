package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

const (
	// chunkBytes is the JSON at which a chunk ends early. Later chunks aim at half of it.
	chunkBytes = 8 << 20
	// batchBytes is how much of a chunk is passed on at a time.
	batchBytes = 32 << 10
	// firstChunkRows are read while the size of a table's rows is unknown.
	firstChunkRows = 256
)

// Chunk queries and emits side by side, but the query never waits for emit: there is room for the whole
// chunk between them. Were its transaction open while a full stream held emit back,
// an ALTER TABLE could queue behind it, and all the application's writes behind that.
func (r *reader) Chunk(ctx context.Context, chunk capture.Chunk, emit func(*capture.Table, *capture.Image) error) (string, error) {
	chunk.Limit = min(chunk.Limit, cmp.Or(r.chunkRows[chunk.Table], firstChunkRows))
	rows := chunkRows{batches: make(chan batch, chunkBytes/batchBytes+1)}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		defer close(rows.batches)
		return r.withConn(ctx, func(conn *sql.Conn) error {
			defer conn.ExecContext(ctx, "ROLLBACK") //nolint:errcheck // it fails only with the connection or the reader
			if err := r.beginVisible(ctx, conn); err != nil {
				return err
			}
			return r.readChunk(ctx, conn, chunk, &rows)
		})
	})
	tasks.Go(func() error {
		for b := range rows.batches {
			if err := b.emit(emit); err != nil {
				return err
			}
		}
		return nil
	})
	err := tasks.Wait()
	if mysqlcatalog.HasCode(err, gomysql.ER_LOCK_WAIT_TIMEOUT) && rows.count == 0 { // behind an ALTER TABLE, which the log must not wait for
		return "", capture.ErrNotVisible
	}
	if rows.count > 0 {
		r.chunkRows[chunk.Table] = max(chunkBytes/2*rows.count/rows.bytes, 1)
	}
	return rows.next, err
}

func (r *reader) readChunk(ctx context.Context, conn *sql.Conn, chunk capture.Chunk, rows *chunkRows) error {
	// From its first use, a transaction keeps the table's definition from changing.
	_, err := conn.ExecContext(ctx, "SELECT 1 FROM "+quoteTable(chunk.Table)+" LIMIT 0")
	if mysqlcatalog.IsMissing(err) {
		return nil // the log will say what became of it
	}
	if err != nil {
		return err
	}
	declared, err := describe(ctx, conn, chunk.Table)
	if err != nil {
		return err
	}
	if err := rows.plan(r.source, declared); err != nil {
		return err
	}
	condition, err := rows.keys.resume(ctx, conn, chunk.After)
	if err != nil {
		return err
	}
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT %d",
		strings.Join(rows.selected, ", "), quoteTable(chunk.Table), condition, rows.keys.order(), chunk.Limit)
	result, err := conn.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer result.Close()
	return rows.read(result, chunk.Limit)
}

// expression selects a column without the rounding and padding that the server applies for display.
func (c catalogColumn) expression() string {
	name := mysqlurl.Quote(c.Name)
	switch {
	case c.kind == kindFloat || c.kind == kindDouble:
		return name + " * 1e0"
	case c.kind == kindBit, c.kind == kindYear, strings.HasSuffix(c.FullType, " zerofill"):
		return name + " + 0"
	case c.Charset == "binary": // an ENUM or SET
		return "CONVERT(" + name + " USING utf8mb4)"
	}
	return name
}

// chunkRows is a chunk's query and its result as JSON.
type chunkRows struct {
	keys  keyset
	table *capture.Table
	// selected are the wanted columns, then any further expressions for the key.
	selected []string
	keyAt    []int

	count, bytes int
	filling      batch
	batches      chan batch
	// next is the cursor after the last row, unless the table has ended.
	next string
}

func (c *chunkRows) plan(source *Source, declared catalogTable) (err error) {
	c.keys = keyset{catalogTable: declared}
	var names []string
	var key []int
	for _, column := range declared.columns {
		names = append(names, column.Name)
	}
	for _, part := range declared.Key {
		key = append(key, part.Column)
	}
	if c.table, err = capture.NewTable(source.settings, declared.name, names, key); err != nil {
		return err
	}
	for i, column := range declared.columns {
		if c.table.Wants(i) {
			c.selected = append(c.selected, column.expression())
		}
	}
	for _, i := range key {
		expression := declared.columns[i].keyExpression()
		if !slices.Contains(c.selected, expression) {
			c.selected = append(c.selected, expression)
		}
		c.keyAt = append(c.keyAt, slices.Index(c.selected, expression))
	}
	return nil
}

func (c *chunkRows) read(result *sql.Rows, limit int) (err error) {
	defer c.flush()
	fields := make([]sql.RawBytes, len(c.selected))
	dest := make([]any, len(fields))
	for i := range fields {
		dest[i] = &fields[i]
	}
	for result.Next() {
		if err := result.Scan(dest...); err != nil {
			return err
		}
		if err := c.add(fields); err != nil {
			c.filling = batch{} // its last row is incomplete
			return err
		}
		if c.count < limit && c.bytes < chunkBytes {
			continue
		}
		key := make([][]byte, len(c.keyAt))
		for i, at := range c.keyAt {
			key[i] = fields[at]
		}
		c.next, err = c.keys.resumeKeyAt(key)
		return err
	}
	return result.Err()
}

func (c *chunkRows) add(fields []sql.RawBytes) (err error) {
	b := &c.filling
	if b.values == nil {
		*b = batch{table: c.table, width: len(c.keys.columns), values: make([]byte, 0, batchBytes+batchBytes/8), ends: make([]int, 0, len(b.ends))}
	}
	start := len(b.values)
	for i := range c.keys.columns {
		if c.table.Wants(i) {
			if b.values, err = appendSelected(b.values, c.keys.columns[i].kind, fields[0]); err != nil {
				return fmt.Errorf("column %s: %w", c.keys.columns[i].Name, err)
			}
			fields = fields[1:]
		}
		b.ends = append(b.ends, len(b.values))
	}
	c.count, c.bytes = c.count+1, c.bytes+len(b.values)-start
	if len(b.values) >= batchBytes {
		c.flush()
	}
	return nil
}

func (c *chunkRows) flush() {
	if c.filling.values != nil {
		c.batches <- c.filling
		c.filling.values = nil
	}
}

// batch holds the values of some rows of width columns, and where each ends.
type batch struct {
	table  *capture.Table
	width  int
	values []byte
	ends   []int
}

func (b batch) emit(emit func(*capture.Table, *capture.Image) error) error {
	var image capture.Image
	start := 0
	for row := range slices.Chunk(b.ends, b.width) {
		image.Reset()
		for _, end := range row {
			image.Buf, start = append(image.Buf, b.values[start:end]...), end
			image.Next()
		}
		if err := emit(b.table, &image); err != nil {
			return err
		}
	}
	return nil
}

// appendSelected turns what expression selected into the JSON that the binlog gives for the same value.
func appendSelected(dst []byte, k kind, text []byte) ([]byte, error) {
	if text == nil {
		return append(dst, "null"...), nil
	}
	switch k {
	case kindSigned, kindUnsigned, kindBit, kindYear:
		return append(dst, text...), nil
	case kindFloat, kindDouble:
		f, err := strconv.ParseFloat(string(text), 64)
		if err != nil {
			return nil, errMalformed
		}
		if k == kindFloat {
			return appendFloat(dst, f, 32), nil
		}
		return appendFloat(dst, f, 64), nil
	case kindDate, kindTime, kindDatetime, kindTimestamp:
		return appendTemporalJSON(dst, k, text), nil
	case kindDocument:
		return cdc.AppendDocument(dst, text), nil
	case kindDocumentText:
		return appendDocumentText(dst, text), nil
	case kindBinary:
		return cdc.AppendBinary(dst, text), nil
	case kindDecimal, kindText, kindEnum, kindSet, kindUUID, kindInet:
	}
	return cdc.AppendString(dst, text), nil
}
