package identity

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// storeTx is a transaction on the store. Its statements are queued, and go to the server together at the next flush.
type storeTx struct {
	pgx.Batch
	conn *pgx.Conn
	// steps are to run before the statements in Batch.
	steps []func(context.Context) error
	// sending keeps flush and keepAlive from using the connection at once.
	sending sync.Mutex
	// ahead runs the statements of a flushAhead.
	ahead errgroup.Group
}

// transact runs work in a transaction. Its BEGIN travels with the first flush and its COMMIT with the last, which
// saves two round trips. So a callback of the last flush runs too late to prevent the commit.
func transact(ctx context.Context, db *pgdb.DB, begin string, work func(*storeTx) error) error {
	return db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		tx := &storeTx{conn: conn.Conn()}
		defer tx.rollBackIfOpen(ctx)
		tx.Queue(begin)
		if err := work(tx); err != nil {
			return err
		}
		tx.Queue(`COMMIT`).Exec(func(done pgconn.CommandTag) error {
			if done.String() != "COMMIT" {
				return pgx.ErrTxCommitRollback
			}
			return nil
		})
		return tx.flush(ctx)
	})
}

func (tx *storeTx) rollBackIfOpen(ctx context.Context) {
	_ = tx.ahead.Wait() // it has the connection
	if tx.conn.PgConn().TxStatus() != 'I' {
		_, _ = tx.conn.Exec(ctx, `ROLLBACK`) // if this fails, the pool closes the connection
	}
}

// flush runs the queued statements in order, with their callbacks. Without a COPY, that takes one round trip.
func (tx *storeTx) flush(ctx context.Context) error {
	if err := tx.ahead.Wait(); err != nil {
		return err
	}
	return tx.send(ctx, tx.takeSteps())
}

// flushAhead starts a flush, and lets the caller go on while the server works. The
// next call of it or of flush waits for that. Until then, leave alone what its callbacks fill.
func (tx *storeTx) flushAhead(ctx context.Context) error {
	if err := tx.ahead.Wait(); err != nil {
		return err
	}
	steps := tx.takeSteps()
	tx.ahead.Go(func() error { return tx.send(ctx, steps) })
	return nil
}

func (tx *storeTx) takeSteps() (steps []func(context.Context) error) {
	tx.endBatch()
	steps, tx.steps = tx.steps, nil
	return steps
}

func (tx *storeTx) send(ctx context.Context, steps []func(context.Context) error) error {
	tx.sending.Lock()
	defer tx.sending.Unlock()
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// keepAlive lets the transaction compute for longer than pgdb.IdleLimit, until stop is called. A process that freezes still loses its locks.
func (tx *storeTx) keepAlive(ctx context.Context) (stop func()) {
	var pinging sync.WaitGroup
	until, cancel := context.WithCancel(ctx)
	pinging.Go(func() {
		for clock.Sleep(until, pgdb.IdleLimit/5) == nil {
			tx.sending.Lock()
			_ = tx.conn.Ping(ctx) // the next flush meets the same error
			tx.sending.Unlock()
		}
	})
	return func() { cancel(); pinging.Wait() }
}

// queueStep queues work that needs the connection to itself.
func (tx *storeTx) queueStep(step func(context.Context) error) {
	tx.endBatch()
	tx.steps = append(tx.steps, step)
}

func (tx *storeTx) endBatch() {
	if batch := tx.Batch; batch.Len() > 0 {
		tx.steps = append(tx.steps, func(ctx context.Context) error { return tx.conn.SendBatch(ctx, &batch).Close() })
		tx.Batch = pgx.Batch{}
	}
}

// copyFrom is the number of rows from which COPY, which logs a page of them at a time, is faster than INSERT despite its extra round trips.
const copyFrom = 40

// mostCopied keeps each COPY well under pgdb.IdleLimit, after which other copies would take its process for frozen.
const mostCopied = 50_000

// insert queues new rows, which must stay as they are until the next flush. values gives a row's
// columns, in the order in which they are listed.
func insert[T any](tx *storeTx, table, columns string, rows []T, values func(*T) []any) {
	names := strings.Split(columns, ", ")
	if len(rows) >= copyFrom {
		for rows := range slices.Chunk(rows, mostCopied) {
			tx.queueStep(func(ctx context.Context) error {
				source := pgx.CopyFromSlice(len(rows), func(i int) ([]any, error) { return values(&rows[i]), nil })
				_, err := tx.conn.CopyFrom(ctx, pgx.Identifier{table}, names, source)
				return err
			})
		}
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
