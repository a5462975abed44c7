package pgtable

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Statement is a change to rows, for Run.
type Statement struct {
	sql  string
	args []any
	// countsSkipped names the table, if the statement returns the number of its rows that it should have changed and did not.
	countsSkipped string
}

// Upsert inserts the rows that the table lacks and updates those that differ. It sets only tailrace's columns.
//
// INSERT ... ON CONFLICT would not do: for every row that exists already it would also
// fire insert triggers, use up sequence numbers, and trip over a user's NOT NULL column.
func (b *Batch) Upsert(rows []int) Statement {
	l := b.layout
	var (
		args                                    []any
		unpack, names, incoming, set, old, next []string
		sameKey                                 []string
		firstKey                                string
	)
	for at, f := range l.fields {
		if f.stored == "" {
			continue
		}
		args = append(args, b.array(at, rows))
		name, value := pgdb.Quote(f.recorded.Name), fmt.Sprintf("n.c%d", at)
		unpack = append(unpack, fmt.Sprintf("%s AS c%d", unnest(len(args), f.stored), at))
		names, incoming = append(names, name), append(incoming, value)
		switch slices.Index(l.Key(), f.Source) {
		case 0:
			sameKey, firstKey = append(sameKey, "t."+name+" = "+value), value
		case -1:
			set, old, next = append(set, name+" = "+value), append(old, "t."+name), append(next, value)
		default: // the arrays keep the planner from reading all of an index on this column
			sameKey = append(sameKey, "ARRAY[t."+name+"] = ARRAY["+value+"]")
		}
	}
	list := func(items []string) string { return strings.Join(items, ", ") }
	// *<> compares bytes. Unlike <> it works on json, and tells 1.0 from 1.00.
	sql := fmt.Sprintf(`
		WITH incoming AS MATERIALIZED (SELECT %[2]s),
		changed AS MATERIALIZED (
			SELECT n.*, t.%[3]s IS NULL AS missing
			FROM incoming n LEFT JOIN %[1]s t ON t.%[3]s = ANY(ARRAY(SELECT %[4]s FROM incoming n)) AND %[5]s
			WHERE t.%[3]s IS NULL OR ROW(%[6]s)::record *<> ROW(%[7]s)::record),
		updated AS (
			UPDATE %[1]s t SET %[8]s FROM changed n
			WHERE t.%[3]s = ANY(ARRAY(SELECT %[4]s FROM changed n WHERE NOT missing)) AND NOT n.missing AND %[5]s RETURNING 1),
		inserted AS (INSERT INTO %[1]s (%[9]s) SELECT %[10]s FROM changed n WHERE missing RETURNING 1)
		SELECT (SELECT count(*) FROM changed) - (SELECT count(*) FROM updated) - (SELECT count(*) FROM inserted)`,
		l.Table.Quoted(), list(unpack), l.Column(l.Key()[0]), firstKey, strings.Join(sameKey, " AND "),
		list(old), list(next), list(set), list(names), list(incoming))
	return Statement{sql, args, l.Table.Name}
}

// unnest returns the expression that yields the values in a parameter that Batch.array made.
func unnest(parameter int, kind Type) string {
	if kind.isOurs() && !strings.HasSuffix(string(kind), "[]") {
		return fmt.Sprintf("unnest($%d::%s[])", parameter, kind)
	}
	return fmt.Sprintf("unnest($%d::text[])::%s", parameter, kind) // PostgreSQL has no arrays of arrays
}

// DeleteOthers deletes the rows whose key starts with one of the given values, except those that
// have the key of one of the batch's rows in keep. With Upsert it replaces, say, all lines of some invoices.
func (b *Batch) DeleteOthers(values []string, keep []int) Statement {
	l := b.layout
	condition, first := l.keyStartsWith(values)
	args := []any{first}
	var key, kept []string
	for _, source := range l.Key() {
		at := l.bySource[source]
		args = append(args, b.array(at, keep))
		key, kept = append(key, "t."+l.Column(source)), append(kept, unnest(len(args), l.fields[at].stored))
	}
	return l.DeleteWhere(fmt.Sprintf("%s AND (%s) NOT IN (SELECT %s)", condition, strings.Join(key, ", "), strings.Join(kept, ", ")), args...)
}

// Delete deletes the rows whose key starts with one of the given values.
func (l *Layout) Delete(values []string) Statement {
	condition, first := l.keyStartsWith(values)
	return l.DeleteWhere(condition, first)
}

// keyStartsWith returns a condition and its argument $1. It leaves out values that the column cannot hold, since no row has them.
func (l *Layout) keyStartsWith(values []string) (condition string, arg []string) {
	f := l.fields[l.bySource[l.Key()[0]]]
	possible := slices.DeleteFunc(slices.Clone(values), func(value string) bool { return !f.stored.holds(value) })
	return fmt.Sprintf("t.%s = ANY($1::text[]::%s[])", l.Column(f.Source), f.stored), possible
}

// DeleteWhere deletes the rows that meet a condition, in which the table is called t.
func (l *Layout) DeleteWhere(condition string, args ...any) Statement {
	return l.change(`DELETE FROM `+l.Table.Quoted()+` t WHERE `+condition, condition, args)
}

// UpdateWhere runs UPDATE t SET set WHERE condition.
func (l *Layout) UpdateWhere(set, condition string, args ...any) Statement {
	return l.change(`UPDATE `+l.Table.Quoted()+` t SET `+set+` WHERE `+condition, condition, args)
}

// change counts skipped rows only if something could skip one, since that takes a second search.
func (l *Layout) change(sql, condition string, args []any) Statement {
	if !l.Table.RowSecurity && !l.Table.BeforeTriggers {
		return SQL(sql, args...)
	}
	return Statement{fmt.Sprintf(`WITH done AS (%s RETURNING 1) SELECT (SELECT count(*) FROM %s t WHERE %s) - (SELECT count(*) FROM done)`,
		sql, l.Table.Quoted(), condition), args, l.Table.Name}
}

// SQL makes a Statement of the caller's own.
func SQL(sql string, args ...any) Statement { return Statement{sql: sql, args: args} }

// Run executes statements in one round trip, and then has deferred constraints checked, so that the commit is not
// refused later. A row that the server silently skips counts as refused. The error has been through pgdb.Redact.
func Run(ctx context.Context, tx pgx.Tx, statements ...Statement) error {
	var batch pgx.Batch
	for _, s := range slices.Concat([]Statement{SQL(`SET CONSTRAINTS ALL DEFERRED`)}, statements, []Statement{SQL(`SET CONSTRAINTS ALL IMMEDIATE`)}) {
		// pgx would forget, after each refusal, statements that it had prepared by itself. Planning them anew costs more than running them.
		if _, err := tx.Prepare(ctx, s.sql, s.sql); err != nil {
			return pgdb.Redact(err)
		}
		if queued := batch.Queue(s.sql, s.args...); s.countsSkipped != "" {
			queued.QueryRow(s.failIfSkipped)
		}
	}
	return pgdb.Redact(tx.SendBatch(ctx, &batch).Close())
}

func (s Statement) failIfSkipped(row pgx.Row) error {
	var skipped int64
	if err := row.Scan(&skipped); err != nil || skipped <= 0 {
		return err
	}
	return cdc.Permanent(fmt.Errorf("a trigger or a row security policy on table %s had PostgreSQL skip a change to a row", s.countsSkipped))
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
