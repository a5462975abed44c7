package pgtable

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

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
	return Statement{sql: sql, args: args, result: l.failIfSkipped}
}

// Insert adds rows that the table is known to lack, which is several times faster than Upsert. A row that is there already is refused.
func (b *Batch) Insert(rows []int) Statement {
	values := make([]Values, len(rows))
	for n, i := range rows {
		values[n] = b.row(i)
	}
	return b.layout.insert(values)
}

func list(items []string) string { return strings.Join(items, ", ") }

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
	condition, args := b.Others(values, keep)
	return b.layout.DeleteWhere(condition, args...)
}

// Others returns the condition of DeleteOthers, in which the table is called t.
func (b *Batch) Others(values []string, keep []int) (condition string, args []any) {
	l := b.layout
	condition, first := l.KeyStartsWith(values)
	args = []any{first}
	var key, kept []string
	for _, source := range l.Key() {
		at := l.bySource[source]
		args = append(args, b.array(at, keep))
		key, kept = append(key, "t."+l.Column(source)), append(kept, unnest(len(args), l.fields[at].stored))
	}
	return fmt.Sprintf("%s AND (%s) NOT IN (SELECT %s)", condition, strings.Join(key, ", "), strings.Join(kept, ", ")), args
}

// Delete deletes the rows whose key starts with one of the given values.
func (l *Layout) Delete(values []string) Statement {
	condition, first := l.KeyStartsWith(values)
	return l.DeleteWhere(condition, first)
}

// KeyStartsWith returns a condition on table t, and its argument $1. It leaves out values that the column cannot hold, since no row has them.
func (l *Layout) KeyStartsWith(values []string) (condition string, arg []string) {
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
	return Statement{sql: fmt.Sprintf(`WITH done AS (%s RETURNING 1) SELECT (SELECT count(*) FROM %s t WHERE %s) - (SELECT count(*) FROM done)`,
		sql, l.Table.Quoted(), condition), args: args, result: l.failIfSkipped}
}

// failIfSkipped reads the result of a statement that counts the rows which it should have changed and did not.
func (l *Layout) failIfSkipped(rows pgx.Rows) error {
	skipped, err := pgx.CollectOneRow(rows, pgx.RowTo[int64])
	if err != nil || skipped <= 0 {
		return err
	}
	return cdc.Permanent(fmt.Errorf("a trigger or a row security policy on table %s had PostgreSQL skip a change to a row", l.Table.Name))
}
