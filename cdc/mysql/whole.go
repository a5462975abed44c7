package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

// consistentRead is a transaction with a consistent snapshot. It implements capture.ConsistentRead.
type consistentRead struct {
	r     *reader
	conn  *sql.Conn
	table cdc.TableName
	// at is the point in the log that the transaction sees.
	at coordinates
}

// BeginRead implements capture.Reader. Until it is closed, the read keeps an ALTER TABLE waiting, as any SELECT does.
func (r *reader) BeginRead(ctx context.Context, name cdc.TableName) (capture.ConsistentRead, error) {
	conn, err := r.ownConn(ctx)
	if err != nil {
		return nil, err
	}
	read := &consistentRead{r: r, conn: conn, table: name}
	if err := read.begin(ctx); err != nil {
		read.Close()
		if isBeingAltered(err) || mysqlcatalog.IsMissing(err) { // the log has the statement, and capture acts on that
			return nil, capture.ErrNotVisible
		}
		return nil, withoutRowData(name, err)
	}
	return read, nil
}

func (c *consistentRead) begin(ctx context.Context) error {
	declared, err := describe(ctx, c.conn, c.table)
	switch {
	case err != nil:
	case len(declared.Key) > 0:
		return capture.ErrNotVisible // capture has yet to see that in the catalog
	case c.r.server.mariaDB:
		c.at, err = c.r.server.beginVisibleMariaDB(ctx, c.conn)
	default:
		c.at, err = c.beginInPause(ctx, c.r.server.cascades(declared) != nil)
	}
	if err != nil {
		return err
	}
	// Reading a row shows whether the table was rebuilt since the snapshot, and keeps that from happening later.
	_, err = c.conn.ExecContext(ctx, "SELECT 1 FROM "+quoteTable(c.table)+" LIMIT 1")
	return err
}

// beginInPause finds a snapshot's point in the log on MySQL, which does not tell it.
// It tries again without a break, since a pause is likeliest just after the commits that a try has waited for.
func (c *consistentRead) beginInPause(ctx context.Context, cascades bool) (coordinates, error) {
	const patience = 2 * time.Second // for a commit that waits for a replica
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for started := time.Now(); time.Since(started) < visibilityTimeout; {
		switch at, paused, err := c.tryBegin(ctx, cascades); {
		case ctx.Err() != nil:
			return at, capture.ErrNotVisible
		case paused || err != nil:
			return at, err
		}
	}
	return coordinates{}, capture.ErrNoPause
}

// tryBegin starts a snapshot. That sees all that was visible before it began, and nothing that was
// logged afterwards. If nothing in between concerns the table, any point in between is right.
func (c *consistentRead) tryBegin(ctx context.Context, cascades bool) (at coordinates, paused bool, err error) {
	before, err := c.r.server.logEnd(ctx, c.conn)
	if err != nil {
		return at, false, err
	}
	if err := (&Barrier{server: c.r.server}).awaitMySQL(ctx, c.conn); err != nil {
		return at, false, err
	}
	if _, err := c.conn.ExecContext(ctx, beginSnapshot); err != nil {
		return at, false, err
	}
	after, err := c.r.server.logEnd(ctx, c.conn)
	if paused = after.coordinates == before.coordinates; !paused && err == nil {
		paused, err = c.untouchedBetween(ctx, before.coordinates, after.coordinates, cascades)
	}
	return before.coordinates, paused, err
}

// untouchedBetween reports whether a stretch of the log surely leaves the table alone. With cascades, a change of any table may not.
func (c *consistentRead) untouchedBetween(ctx context.Context, from, to coordinates, cascades bool) (bool, error) {
	const most = 500
	var (
		start           uint64
		eventType, info sql.RawBytes
		events          int
		touched, past   bool
	)
	skipped, mapped := new(sql.RawBytes), strings.ToLower("("+c.table.String()+")")
	query := fmt.Sprint("SHOW BINLOG EVENTS IN ? FROM ? LIMIT ", most)
	err := mysqlcatalog.EachRow(ctx, c.conn, query, []any{from.file, from.offset}, []any{skipped, &start, &eventType, skipped, skipped, &info}, func() {
		// The events inside a compressed transaction do not show their own place, so only a transaction's first event can tell.
		if past = past || start >= to.offset && strings.Contains(strings.ToLower(string(eventType)), "gtid"); past {
			return
		}
		switch events++; string(eventType) {
		case "Table_map":
			touched = touched || cascades || strings.Contains(strings.ToLower(string(info)), mapped)
		case "Query": // such as TRUNCATE, or the XA COMMIT of rows that were logged earlier
			touched = touched || string(info) != "BEGIN"
		}
	})
	return from.file == to.file && events < most && !touched, err
}

func (c *consistentRead) Includes() bool { return c.r.latestStart.before(c.at) }

func (c *consistentRead) Read(ctx context.Context, emit func(*capture.Table, *capture.Image) error) error {
	rows := newChunkRows(math.MaxInt)
	return withoutRowData(c.table, rows.relay(ctx, emit, func(ctx context.Context) error {
		return c.r.readChunk(ctx, c.conn, capture.Chunk{Table: c.table, Limit: allRows}, rows)
	}))
}

func (c *consistentRead) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), c.r.source.readTimeout)
	defer cancel()
	restore(ctx, c.conn, "ROLLBACK")
	_ = c.conn.Close()
}
