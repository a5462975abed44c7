package pgtable

import (
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/tidwall/gjson"
)

// Lookup finds the rows of an Exact table by the values of some columns, as a foreign key does.
type Lookup []LookupColumn

// LookupColumn is a column by its Source, and the way in which the source compares its text.
type LookupColumn struct {
	Source                     string
	IgnoreCase, IgnoreTrailing bool
}

// Sources returns the Source of each column.
func (k Lookup) Sources() (sources []string) {
	for _, column := range k {
		sources = append(sources, column.Source)
	}
	return sources
}

// compared returns the expressions to compare, given one for each column's value.
func (k Lookup) compared(values []string) []string {
	for i, column := range k {
		if column.IgnoreTrailing {
			values[i] = "rtrim(" + values[i] + "::text)"
		}
		if column.IgnoreCase {
			values[i] = "lower(" + values[i] + "::text)"
		}
	}
	return values
}

// Tuple holds a value for each column of a Lookup.
type Tuple []cell

// NullTuple returns a Tuple of NULLs.
func (k Lookup) NullTuple() Tuple { return make(Tuple, len(k)) }

// EncodeTuple prepares a value for each column of a Lookup. Its errors are those of EncodeRow.
func (l *Layout) EncodeTuple(lookup Lookup, values []gjson.Result) (tuple Tuple, err error) {
	tuple = lookup.NullTuple()
	for i, at := range l.indexesOf(lookup.Sources()) {
		if values[i].Type != gjson.Null && err == nil {
			tuple[i], err = l.exactCell(&l.fields[at], values[i])
		}
	}
	return tuple, err
}

// matching returns the query for n, the condition under which a row of t matches one of the tuples, and their parameters.
func (l *Layout) matching(lookup Lookup, tuples []Tuple) (n, condition string, args []any) {
	fields := l.indexesOf(lookup.Sources())
	for i := range fields {
		args = append(args, arrayOf(len(tuples), func(n int) cell { return tuples[n][i] }))
	}
	return l.unpack(fields), l.lookUp(fields, lookup.compared(l.quoted("t.", fields)), lookup.compared(incoming(fields))), args
}

// DeleteMatching deletes the rows that match one of the tuples.
func (l *Layout) DeleteMatching(lookup Lookup, tuples []Tuple) Statement {
	n, condition, args := l.matching(lookup, tuples)
	return SQL(fmt.Sprintf("DELETE FROM %s t USING (%s) n WHERE %s", l.Table.Quoted(), n, condition), args...)
}

// UpdateMatching gives other values in the lookup's columns to the rows that match one of the tuples.
func (l *Layout) UpdateMatching(lookup Lookup, tuples []Tuple, to Tuple) Statement {
	n, condition, args := l.matching(lookup, tuples)
	fields := l.indexesOf(lookup.Sources())
	var values []string
	for i, at := range fields {
		args = append(args, pgtype.Text{String: to[i].text, Valid: to[i].valid})
		values = append(values, fmt.Sprintf("$%d::text::%s", len(args), l.fields[at].stored))
	}
	set := assign(l.quoted("", fields), values)
	return SQL(fmt.Sprintf("UPDATE %s t SET %s FROM (%s) n WHERE %s", l.Table.Quoted(), set, n, condition), args...)
}

// SelectMatching appends to found some columns of each row that matches one of the tuples.
func (l *Layout) SelectMatching(lookup Lookup, tuples []Tuple, sources []string, found *[]Tuple) Statement {
	n, condition, args := l.matching(lookup, tuples)
	columns := l.quoted("t.", l.indexesOf(sources))
	for i := range columns {
		columns[i] += "::text"
	}
	sql := fmt.Sprintf("SELECT %s FROM (%s) n JOIN %s t ON %s", list(columns), n, l.Table.Quoted(), condition)
	return Statement{sql: sql, args: args, result: func(rows pgx.Rows) error {
		for rows.Next() {
			tuple := make(Tuple, len(columns))
			for i, text := range rows.RawValues() {
				tuple[i] = cell{text: string(text), valid: text != nil}
			}
			*found = append(*found, tuple)
		}
		return rows.Err()
	}}
}
