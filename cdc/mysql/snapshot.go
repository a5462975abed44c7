package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/mysqlurl"
)

const (
	// chunkBytes is the JSON at which a chunk ends early. Later chunks aim at half of it.
	chunkBytes = 8 << 20
	// firstChunkRows are read while the size of a table's rows is unknown.
	firstChunkRows = 256
)

// Chunk reads its rows into memory and ends the transaction before it emits any. Were it open while
// a full stream held emit back, an ALTER TABLE could queue behind it, and all writes behind that.
func (r *reader) Chunk(ctx context.Context, chunk cdc.Chunk, emit func(*cdc.Table, *cdc.Image) error) (string, error) {
	if known, ok := r.chunkRows[chunk.Table]; ok {
		chunk.Limit = min(chunk.Limit, known)
	} else {
		chunk.Limit = min(chunk.Limit, firstChunkRows)
	}
	var rows chunkRows
	err := r.withConn(ctx, func(conn *sql.Conn) error {
		defer conn.ExecContext(ctx, "ROLLBACK") //nolint:errcheck // it fails only with the connection or the reader
		if err := r.beginVisible(ctx, conn); err != nil {
			return err
		}
		return r.readChunk(ctx, conn, chunk, &rows)
	})
	if refusedWith(err, gomysql.ER_LOCK_WAIT_TIMEOUT) { // behind an ALTER TABLE, which the log must not wait for
		return "", cdc.ErrNotVisible
	}
	if err != nil {
		return "", err
	}
	if rows.count > 0 {
		r.chunkRows[chunk.Table] = max(chunkBytes/2*rows.count/len(rows.values), 1)
	}
	return rows.next, rows.emit(emit)
}

func (r *reader) readChunk(ctx context.Context, conn *sql.Conn, chunk cdc.Chunk, rows *chunkRows) error {
	// From its first use, a transaction keeps the table's definition from changing.
	_, err := conn.ExecContext(ctx, "SELECT 1 FROM "+quoteTable(chunk.Table)+" LIMIT 0")
	if refusedWith(err, gomysql.ER_NO_SUCH_TABLE, gomysql.ER_BAD_DB_ERROR) {
		return nil // the log will say what became of it
	}
	if err != nil {
		return err
	}
	declared, err := describe(ctx, conn, r.server, chunk.Table)
	if err != nil {
		return err
	}
	if err := rows.plan(r.source, declared); err != nil {
		return err
	}
	condition, err := rows.keys.after(chunk.After)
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
func (c declaredColumn) expression() string {
	name := mysqlurl.Quote(c.name)
	switch {
	case c.kind == kindFloat || c.kind == kindDouble:
		return name + " * 1e0"
	case c.kind == kindBit, c.kind == kindYear, strings.HasSuffix(c.fullType, " zerofill"):
		return name + " + 0"
	case c.charset == "binary": // an ENUM or SET
		return "CONVERT(" + name + " USING utf8mb4)"
	}
	return name
}

// chunkRows is a chunk's query and its result as JSON.
type chunkRows struct {
	keys  keyset
	table *cdc.Table
	// selected are the wanted columns, then any further expressions for the key.
	selected []string
	keyAt    []int

	count int
	// values holds every column of every row, and ends their limits.
	values []byte
	ends   []int
	next   string
}

func (c *chunkRows) plan(source *Source, declared declaredTable) (err error) {
	c.keys = keyset{declared}
	var names []string
	var key []int
	for _, column := range declared.columns {
		names = append(names, column.name)
	}
	for _, part := range declared.key {
		key = append(key, part.column)
	}
	if c.table, err = cdc.NewTable(source.settings, declared.name, names, key); err != nil {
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
			return err
		}
		if c.count < limit && len(c.values) < chunkBytes {
			continue
		}
		key := make([][]byte, len(c.keyAt))
		for i, at := range c.keyAt {
			key[i] = fields[at]
		}
		c.next, err = c.keys.cursorAt(key)
		return err
	}
	return result.Err()
}

func (c *chunkRows) add(fields []sql.RawBytes) (err error) {
	for i := range c.keys.columns {
		if c.table.Wants(i) {
			if c.values, err = appendSelected(c.values, c.keys.columns[i].kind, fields[0]); err != nil {
				return fmt.Errorf("column %s: %w", c.keys.columns[i].name, err)
			}
			fields = fields[1:]
		}
		c.ends = append(c.ends, len(c.values))
	}
	c.count++
	return nil
}

func (c *chunkRows) emit(emit func(*cdc.Table, *cdc.Image) error) error {
	if c.count == 0 {
		return nil
	}
	var image cdc.Image
	start := 0
	for row := range slices.Chunk(c.ends, len(c.keys.columns)) {
		image.Reset()
		for _, end := range row {
			image.Buf, start = append(image.Buf, c.values[start:end]...), end
			image.Next()
		}
		if err := emit(c.table, &image); err != nil {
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
