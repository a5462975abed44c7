package postgres

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// consistentRead is a REPEATABLE READ transaction. It implements capture.ConsistentRead.
type consistentRead struct {
	r     *reader
	conn  *pgxpool.Conn
	table table
	sees  visibility
}

// BeginRead implements capture.Reader. Until it is closed, the read holds the lock that any SELECT does.
func (r *reader) BeginRead(ctx context.Context, name cdc.TableName) (capture.ConsistentRead, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := r.beginSnapshot(ctx, "REPEATABLE READ")
	if err != nil {
		return nil, err
	}
	read := &consistentRead{r: r, conn: conn}
	if err := read.prepare(ctx, name); err != nil {
		read.Close()
		return nil, snapshotError(err)
	}
	return read, nil
}

func (c *consistentRead) prepare(ctx context.Context, name cdc.TableName) (err error) {
	if c.sees, err = loadVisibility(ctx, c.conn); err != nil {
		return err
	}
	if c.table, err = c.r.loadTable(ctx, c.conn, name); err != nil {
		return err
	}
	if err := c.table.checkReadable(name, cdc.WholeRow); err != nil {
		return err
	}
	if _, err := c.conn.Exec(ctx, "SELECT FROM "+c.table.from()+" LIMIT 0"); err != nil {
		return err
	}
	// If the table was rewritten between the transaction's start and the lock that it has now, it would seem empty.
	now, err := c.r.loadTable(ctx, c.r.db, name)
	sameFile := func(a, b member) bool { return a.OID == b.OID && a.File == b.File }
	if err == nil && (!slices.EqualFunc(now.Members, c.table.Members, sameFile) || !reflect.DeepEqual(now.Columns, c.table.Columns)) {
		return capture.ErrNotVisible
	}
	return err
}

func (c *consistentRead) Includes() bool { return c.sees.includes(c.r.xid) }

func (c *consistentRead) Read(ctx context.Context, emit func(*capture.Table, *capture.Image) error) error {
	columns := c.r.captured(c.table)
	rows := c.r.query(ctx, c.conn.Conn(), statement{sql: fmt.Sprintf("SELECT %s FROM %s", quoteList(columnNames(columns)), c.table.from())})
	_, err := c.r.emitRows(ctx, keyQuery{table: c.table}, columns, rows, capture.Chunk{}, emit)
	return withoutValues(err)
}

func (c *consistentRead) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	endSnapshot(ctx, c.conn)
}
