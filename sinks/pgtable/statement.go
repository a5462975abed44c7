package pgtable

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Statement is a change to rows, for Run or Send. It can be run any number of times.
type Statement struct {
	sql  string
	args []any
	// result, if set, reads what the statement returns.
	result func(pgx.Rows) error
	// input is set for COPY, and returns the rows in its text format.
	input func() io.Reader
}

// SQL makes a Statement of the caller's own.
func SQL(sql string, args ...any) Statement { return Statement{sql: sql, args: args} }

// Require fails with the given error, and so keeps the statements after it from running, unless a query
// returns a row. The query may also be an UPDATE with RETURNING.
func Require(otherwise error, query string, args ...any) Statement {
	const divisionByZero = "22012" // plain SQL has no other way to raise an error
	return Statement{sql: `WITH found AS (` + query + `) SELECT 1 / count(*) FROM found`, args: args, result: func(rows pgx.Rows) error {
		rows.Close()
		if refusal, ok := errors.AsType[*pgconn.PgError](rows.Err()); ok && refusal.Code == divisionByZero {
			return otherwise
		}
		return rows.Err()
	}}
}

// Run is Send, but also has deferred constraints checked at the end, so that the commit is
// not refused later. A row that the server silently skips counts as refused.
func Run(ctx context.Context, tx pgx.Tx, statements ...Statement) error {
	return Send(ctx, tx.Conn(), slices.Concat([]Statement{DeferConstraints}, statements, []Statement{CheckConstraints})...)
}

// The statements between these two may break a user's deferrable constraint for a while.
var (
	DeferConstraints = SQL(`SET CONSTRAINTS ALL DEFERRED`)
	CheckConstraints = SQL(`SET CONSTRAINTS ALL IMMEDIATE`)
)

// Send executes statements until one fails. That takes one round trip, and two more for each COPY. The error has been through pgdb.Redact.
func Send(ctx context.Context, conn *pgx.Conn, statements ...Statement) error {
	for len(statements) > 0 {
		var err error
		count := slices.IndexFunc(statements, func(s Statement) bool { return s.input != nil })
		switch count {
		case 0:
			count = 1
			_, err = conn.PgConn().CopyFrom(ctx, statements[0].input(), statements[0].sql)
		case -1:
			count = len(statements)
			fallthrough
		default:
			err = sendBatch(ctx, conn, statements[:count])
		}
		if err != nil {
			return pgdb.Redact(err)
		}
		statements = statements[count:]
	}
	return nil
}

func sendBatch(ctx context.Context, conn *pgx.Conn, statements []Statement) error {
	var batch pgx.Batch
	for _, s := range statements {
		// pgx would forget, after each refusal, statements that it had prepared by itself. Planning them anew costs more than running them.
		if _, err := conn.Prepare(ctx, s.sql, s.sql); err != nil {
			return err
		}
		if queued := batch.Queue(s.sql, s.args...); s.result != nil {
			queued.Query(s.result)
		}
	}
	return conn.SendBatch(ctx, &batch).Close()
}

// Savepoint lets a transaction go on after the server has refused some statements.
type Savepoint struct{ tx pgx.Tx }

// NewSavepoint sets a savepoint, which lasts until the transaction ends.
func NewSavepoint(ctx context.Context, tx pgx.Tx) (Savepoint, error) {
	_, err := tx.Exec(ctx, `SAVEPOINT attempt`)
	return Savepoint{tx}, err
}

// Try is Run, but after a cdc.Permanent error all that was done since the savepoint is undone, and the transaction is usable.
func (s Savepoint) Try(ctx context.Context, statements ...Statement) error {
	err := Run(ctx, s.tx, statements...)
	if cdc.IsPermanent(err) {
		if _, err := s.tx.Exec(ctx, `ROLLBACK TO attempt`); err != nil {
			return err
		}
	}
	return err
}

// Isolate writes every item that the server takes, and calls refused for each of the others. It tries one item,
// then twice as many each time until there is a refusal, and then one again. So it needs about one
// attempt for each item if all are refused, and a few dozen if one in thousands is.
func (s Savepoint) Isolate(ctx context.Context, items []int, statements func([]int) []Statement, refused func(item int, cause error)) error {
	try := func(items []int) error {
		err := s.Try(ctx, statements(items)...)
		if err == nil {
			_, err = s.tx.Exec(ctx, `RELEASE attempt; SAVEPOINT attempt`)
		}
		return err
	}
	for size := 1; len(items) > 0; {
		some := items[:min(size, len(items))]
		items, size = items[len(some):], 2*size
		err := consume.Bisect(some, try, func(item int, cause error) error {
			size = 1
			refused(item, cause)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
