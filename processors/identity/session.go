package identity

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// session is a transaction whose statements are queued, and go to the server together.
type session struct {
	pgx.Batch
	tx pgx.Tx
	// steps are to run before the statements in Batch.
	steps []func(context.Context) error
}

// flush runs the queued statements in order, with their callbacks. Without a COPY, that takes one round trip.
func (q *session) flush(ctx context.Context) error {
	q.endBatch()
	steps := q.steps
	q.steps = nil
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (q *session) endBatch() {
	if batch := q.Batch; batch.Len() > 0 {
		q.steps = append(q.steps, func(ctx context.Context) error { return q.tx.SendBatch(ctx, &batch).Close() })
		q.Batch = pgx.Batch{}
	}
}

// copyFrom is the number of rows from which COPY, which logs a page of them at a time, repays its round trips.
const copyFrom = 40

// insert queues new rows, which must stay as they are until the next flush. values gives a row's
// columns, in the order in which they are listed.
func insert[T any](q *session, table, columns string, rows []T, values func(*T) []any) {
	names := strings.Split(columns, ", ")
	if len(rows) >= copyFrom {
		q.endBatch()
		q.steps = append(q.steps, func(ctx context.Context) error {
			source := pgx.CopyFromSlice(len(rows), func(i int) ([]any, error) { return values(&rows[i]), nil })
			_, err := q.tx.CopyFrom(ctx, pgx.Identifier{table}, names, source)
			return err
		})
		return
	}
	for i := range names {
		names[i] = fmt.Sprint("$", i+1)
	}
	statement := `INSERT INTO ` + table + ` (` + columns + `) VALUES (` + strings.Join(names, ", ") + `)`
	for i := range rows {
		q.Queue(statement, values(&rows[i])...)
	}
}
