package identity

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// storeTx is a transaction on the store. Its statements are queued, and go to the server together at the next flush.
type storeTx struct {
	pgx.Batch
	conn pgx.Tx
	// steps are to run before the statements in Batch.
	steps []func(context.Context) error
}

// flush runs the queued statements in order, with their callbacks. Without a COPY, that takes one round trip.
func (tx *storeTx) flush(ctx context.Context) error {
	tx.endBatch()
	steps := tx.steps
	tx.steps = nil
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (tx *storeTx) endBatch() {
	if batch := tx.Batch; batch.Len() > 0 {
		tx.steps = append(tx.steps, func(ctx context.Context) error { return tx.conn.SendBatch(ctx, &batch).Close() })
		tx.Batch = pgx.Batch{}
	}
}

// copyFrom is the number of rows from which COPY, which logs a page of them at a time, is faster than INSERT despite its extra round trips.
const copyFrom = 40

// insert queues new rows, which must stay as they are until the next flush. values gives a row's
// columns, in the order in which they are listed.
func insert[T any](tx *storeTx, table, columns string, rows []T, values func(*T) []any) {
	names := strings.Split(columns, ", ")
	if len(rows) >= copyFrom {
		tx.endBatch()
		tx.steps = append(tx.steps, func(ctx context.Context) error {
			source := pgx.CopyFromSlice(len(rows), func(i int) ([]any, error) { return values(&rows[i]), nil })
			_, err := tx.conn.CopyFrom(ctx, pgx.Identifier{table}, names, source)
			return err
		})
		return
	}
	for i := range names {
		names[i] = fmt.Sprint("$", i+1)
	}
	statement := `INSERT INTO ` + table + ` (` + columns + `) VALUES (` + strings.Join(names, ", ") + `)`
	for i := range rows {
		tx.Queue(statement, values(&rows[i])...)
	}
}
