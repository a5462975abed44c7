package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	sqldriver "github.com/go-sql-driver/mysql"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

const (
	// chunkBytes is the most JSON in a chunk, give or take a row. The number of rows is chosen to come to half of it.
	chunkBytes = 8 << 20
	// batchBytes is how much of a chunk is passed on at a time.
	batchBytes = 32 << 10
	// firstChunkRows is the most rows in a table's first chunk, when their size is not yet known.
	firstChunkRows = 256
	// allRows is the limit of the one chunk in which a table without a key is read.
	allRows = math.MaxInt
)

// Chunk runs the query and emit in two goroutines, with a buffer between them that holds the whole chunk.
// So the query never waits for emit, which blocks while the stream is full. If it did, its transaction
// would stay open, an ALTER TABLE would wait for that, and the application's writes would wait for the ALTER.
func (r *reader) Chunk(ctx context.Context, chunk capture.Chunk, emit func(*capture.Table, *capture.Image) error) (string, error) {
	chunk.Limit = min(chunk.Limit, cmp.Or(r.chunkRows[chunk.Table], firstChunkRows))
	rows := newChunkRows(min(cmp.Or(chunk.MaxBytes, chunkBytes), chunkBytes))
	err := rows.relay(ctx, emit, func(ctx context.Context) error {
		return r.withConn(ctx, func(conn *sql.Conn) error {
			defer restore(ctx, conn, "ROLLBACK")
			if err := r.beginVisible(ctx, conn); err != nil {
				return err
			}
			return r.readChunk(ctx, conn, chunk, rows)
		})
	})
	if isBeingAltered(err) && rows.count == 0 { // the log must not wait for that, so the chunk is tried again later
		return "", capture.ErrNotVisible
	}
	if rows.count > 0 {
		r.chunkRows[chunk.Table] = max(rows.maxBytes/2*rows.count/rows.bytes, 1)
	}
	return rows.next, withoutRowData(chunk.Table, err)
}

// isBeingAltered reports whether a query failed because its table is being altered, or just has been.
func isBeingAltered(err error) bool {
	return mysqlcatalog.HasCode(err, gomysql.ER_LOCK_WAIT_TIMEOUT, gomysql.ER_LOCK_DEADLOCK, gomysql.ER_TABLE_DEF_CHANGED)
}

// withoutRowData replaces the server's text for a failed chunk, which can quote a key or a value.
func withoutRowData(table cdc.TableName, err error) error {
	refusal, ok := errors.AsType[*sqldriver.MySQLError](err)
	switch {
	case !ok || !isTableTrouble(err):
		return err
	case mysqlcatalog.IsDenied(err):
		return cdc.Unfit(table, "GRANT SELECT ON "+quoteTable(table)+" to the source's user", "the user may not read table %s", table)
	case refusal.Number == gomysql.ER_OUT_OF_SORTMEMORY:
		return cdc.Unfit(table, "raise the server's sort_buffer_size to several times the table's largest row, and restart tailrace",
			"the server ran out of memory sorting table %s by its key", table)
	}
	return cdc.Unfit(table, "read the whole table with SELECT * to see the server's message, and put right what it names",
		"the server answered a query of table %s with error %d", table, refusal.Number)
}

func (r *reader) readChunk(ctx context.Context, conn *sql.Conn, chunk capture.Chunk, rows *chunkRows) error {
	// Once the transaction has used the table, its definition cannot change until the transaction ends.
	_, err := conn.ExecContext(ctx, "SELECT 1 FROM "+quoteTable(chunk.Table)+" LIMIT 0")
	if mysqlcatalog.IsMissing(err) {
		return nil // the log has the DROP or RENAME, and capture acts on that
	}
	if err != nil {
		return err
	}
	declared, err := describeAgain(ctx, conn, chunk.Table, r.source.cache.earlier(chunk.Table))
	if err != nil {
		return err
	}
	for _, finding := range r.server.checkTable(declared, wanted(r.settings, chunk.Table)) {
		if !finding.Warning {
			return &cdc.TableError{Finding: finding}
		}
	}
	if whole := chunk.Limit == allRows; whole != (len(declared.Key) == 0) {
		return capture.ErrNotVisible // the table has lost or got a key, and capture has yet to see that in the catalog
	}
	if slices.ContainsFunc(declared.zoneDependentColumns(), wanted(r.settings, chunk.Table)) {
		// The log has these columns as the writing session computed them, which most likely was in the server's default zone.
		defer restore(ctx, conn, "SET time_zone = '+00:00'")
		if _, err := conn.ExecContext(ctx, "SET time_zone = @@GLOBAL.time_zone"); err != nil {
			return err
		}
		for i, column := range declared.columns {
			declared.columns[i].inServerZone = column.kind == kindTimestamp
		}
	}
	if err := rows.plan(r.settings, declared); err != nil {
		return err
	}
	description := r.server.description(declared, func(string) bool { return true })
	rows.table.Describe = func(*cdc.Description) (cdc.Description, error) { return description, nil }
	query := fmt.Sprintf("SELECT %s FROM %s", strings.Join(rows.selected, ", "), quoteTable(chunk.Table))
	if chunk.Limit != allRows {
		condition, err := rows.keys.resume(ctx, conn, chunk.After)
		if err != nil {
			return err
		}
		query += fmt.Sprintf(" WHERE %s AND %s ORDER BY %s LIMIT %d", condition, cmp.Or(rows.filter, "TRUE"), rows.keys.order(), chunk.Limit)
	}
	queryCtx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	result, err := conn.QueryContext(queryCtx, query)
	if err != nil {
		return err
	}
	defer result.Close()
	err = rows.read(result, chunk.Limit)
	if rows.next != "" && rows.count < chunk.Limit {
		hangUp() // the rows were larger than expected, and Close would fetch all the rest while the table stays in use
	}
	return err
}

// restore runs a statement that makes a connection fit for the pool again. If that fails, it has the pool discard the connection.
func restore(ctx context.Context, conn *sql.Conn, statement string) {
	if _, err := conn.ExecContext(ctx, statement); err != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}

// chunkRows is a chunk's query and its result as JSON.
type chunkRows struct {
	columns []catalogColumn
	keys    keyset
	table   *capture.Table
	// selected holds the query's expressions: the wanted columns, then any further ones for the key. keyAt says which are the key's.
	selected []string
	keyAt    []int

	// filter, if set, is a further condition on the rows of a table with a key.
	filter string
	// maxBytes is the JSON at which the chunk ends early.
	maxBytes     int
	count, bytes int
	filling      batch
	batches      chan batch
	// abandoned is closed if nobody takes the batches any more.
	abandoned <-chan struct{}
	// next is the resume key of the last row, or empty if the table has ended.
	next string
}

func newChunkRows(maxBytes int) *chunkRows {
	return &chunkRows{maxBytes: maxBytes, batches: make(chan batch, chunkBytes/batchBytes+1)}
}

// relay runs a query that fills c in one goroutine, and emits its rows in another.
func (c *chunkRows) relay(parent context.Context, emit func(*capture.Table, *capture.Image) error, query func(context.Context) error) error {
	tasks, ctx := errgroup.WithContext(parent)
	c.abandoned = ctx.Done()
	tasks.Go(func() error {
		defer close(c.batches)
		return query(ctx)
	})
	tasks.Go(func() error {
		for b := range c.batches {
			if err := b.emit(emit); err != nil {
				return err
			}
		}
		return nil
	})
	return cmp.Or(tasks.Wait(), parent.Err())
}

func (c *chunkRows) plan(source *config.Source, declared catalogTable) (err error) {
	c.columns, c.keys = declared.columns, newKeyset(declared)
	var names []string
	var key []int
	for _, column := range declared.columns {
		names = append(names, column.Name)
	}
	for _, part := range declared.Key {
		key = append(key, part.Column)
	}
	if c.table, err = capture.NewTable(source, declared.name, names, key); err != nil {
		return err
	}
	for i, column := range declared.columns {
		if c.table.Wants(i) {
			c.selected = append(c.selected, column.expression())
		}
	}
	for _, column := range c.keys.columns {
		expression := column.selected()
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
		if c.count < limit && c.bytes < c.maxBytes {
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
		*b = batch{table: c.table, width: len(c.columns), values: make([]byte, 0, batchBytes+batchBytes/8), ends: make([]int, 0, len(b.ends))}
	}
	start := len(b.values)
	for i := range c.columns {
		if c.table.Wants(i) {
			if b.values, err = c.columns[i].appendSelected(b.values, fields[0]); err != nil {
				return fmt.Errorf("column %s: %w", c.columns[i].Name, err)
			}
			if c.columns[i].kind.isJSON() && fields[0] != nil {
				b.documents = append(b.documents, len(b.ends))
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
		select {
		case c.batches <- c.filling:
		case <-c.abandoned:
		}
		c.filling.values = nil
	}
}

// batch holds the JSON values of some rows, one after another. ends has the offset at which each ends, width of them for each row.
type batch struct {
	table  *capture.Table
	width  int
	values []byte
	ends   []int
	// documents holds the indexes into ends of the values of JSON columns that are not SQL's NULL.
	documents []int
}

func (b batch) emit(emit func(*capture.Table, *capture.Image) error) error {
	var image capture.Image
	start, index := 0, 0
	for row := range slices.Chunk(b.ends, b.width) {
		image.Reset()
		for _, end := range row {
			image.Buf, start = append(image.Buf, b.values[start:end]...), end
			if len(b.documents) > 0 && b.documents[0] == index {
				b.documents = b.documents[1:]
				image.NotSQLNull()
			}
			image.Next()
			index++
		}
		if err := emit(b.table, &image); err != nil {
			return err
		}
	}
	return nil
}
