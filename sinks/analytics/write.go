package analytics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// write is one call of Sink.Write, which may take several transactions.
type write struct {
	sink *Sink
	read func() (Changes, error)
	// startedOverAt is the number of the last page that caused errStartOver.
	startedOverAt int
	// resendAll is the Changes.ResendAll that errLost asks for.
	resendAll func() error

	// The rest is about the latest transaction. altered says that it changed the tables instead of writing rows.
	tables  map[string]pgtable.Table
	altered bool
	result  Result
}

// errStartOver undoes the pages written so far, because a later one needs a table to be altered first.
var errStartOver = errors.New("a table must be altered first")

// errLost ends the transaction so that Changes.ResendAll can be called, which may take longer than a transaction may idle.
var errLost = errors.New("a table or a column is missing")

const lockOutOtherCopies = `SELECT pg_advisory_xact_lock(hashtextextended('tailrace analytics ' || current_schema(), 0))`

func (w *write) run(ctx context.Context, tx pgx.Tx) error {
	w.tables, w.altered = map[string]pgtable.Table{}, false
	w.result = Result{Orders: map[string]error{}, Customers: map[int64]error{}}
	var (
		batch  pgx.Batch
		locked bool
	)
	batch.Queue(lockOutOtherCopies).QueryRow(func(row pgx.Row) error {
		err := row.Scan(nil)
		locked = err == nil
		return err
	})
	pgtable.QueueRead(&batch, tableNames[:], w.tables)
	err := tx.SendBatch(ctx, &batch).Close()
	if !locked {
		return err // waiting for another copy is routine, and pgdb.DB.Write goes on with it
	}
	if err == nil {
		err = w.writePages(ctx, tx)
	}
	return pgdb.Redact(err)
}

func (w *write) writePages(ctx context.Context, tx pgx.Tx) error {
	if err := cdc.Refusal(foreignTables(w.tables)); err != nil {
		return err
	}
	// Each page but the last is written while the next is read and encoded.
	var writing errgroup.Group
	defer writing.Wait() //nolint:errcheck // only after another error; the rollback needs the connection
	var droppedIndexes []string
	for number, read := 0, w.read; ; number++ {
		changes, err := read()
		if err != nil {
			return err
		}
		p, err := w.sink.encode(ctx, w.tables, changes, writing.Wait)
		if err := cmp.Or(writing.Wait(), err); err != nil {
			return err
		}
		if number == 0 {
			if err := w.prepareTables(ctx, tx, p); err != nil || w.altered {
				return notAboutRows(err)
			}
			if droppedIndexes, err = p.dropIndexes(ctx, tx); err != nil {
				return notAboutRows(err)
			}
		} else if number > w.startedOverAt && p.postponesRows() {
			w.startedOverAt = number
			return errStartOver
		}
		write := func() error {
			return w.sink.keeper.around(ctx, tx, p, func() error { return p.write(ctx, tx, w.result) })
		}
		if read = changes.Next; read == nil {
			if err := write(); err != nil || len(droppedIndexes) == 0 {
				return err
			}
			_, err = tx.Exec(ctx, strings.Join(droppedIndexes, "; "))
			return err
		}
		writing.Go(write)
	}
}

// notAboutRows keeps an error from making dead letters, as it otherwise would if, say, an event trigger refused CREATE TABLE.
func notAboutRows(err error) error {
	if err = pgdb.Redact(err); cdc.IsPermanent(err) {
		return errors.New("prepare the tables: " + err.Error())
	}
	return err
}

// prepareTables ties the tables to the store, and creates all that are missing or else alters one.
// Going on to another would keep the first locked against readers while waiting for the second.
func (w *write) prepareTables(ctx context.Context, tx pgx.Tx, p *page) error {
	customers, issuer := w.tables[customersTable], p.changes.Issuer
	strangers, err := checkIssuer(ctx, tx, customers, func() (Issuer, error) { return issuer, nil })
	if err := errors.Join(err, cdc.Refusal(strangers)); err != nil {
		return err
	}
	if !slices.ContainsFunc(tableNames[:], func(name string) bool { return p.layouts[name].Lost() }) {
		w.sink.resent = false
	} else if w.resendAll = p.changes.ResendAll; w.resendAll != nil && !w.sink.resent {
		return errLost
	}
	p.layouts[customersTable].Note = issuer.note()

	for _, name := range tableNames {
		if !w.tables[name].Exists {
			if w.altered, _, err = p.layouts[name].Alter(ctx, tx); err != nil {
				return err
			}
		}
	}
	for _, name := range tableNames {
		if w.altered {
			return nil
		}
		var findings []cdc.Finding
		if w.altered, findings, err = p.layouts[name].Alter(ctx, tx); err != nil {
			return err
		}
		if name == customersTable && !w.altered && customers.Note() != issuer.note() {
			last := findings[len(findings)-1]
			return fmt.Errorf("the store's id must first be put in the comment on customers, but %s. Fix: %s", last.Problem, last.Fix)
		}
		w.result.Findings = append(w.result.Findings, findings...)
	}
	return nil
}
