package pgtable

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/tidwall/gjson"
)

// Lookup finds the rows of an Exact table by the values of some columns, as a foreign key does.
type Lookup []LookupColumn

// LookupColumn is a column by its Source, and the way in which the source compares its text.
type LookupColumn struct {
	Source string
	// IgnoreCase concerns only the letters of ASCII.
	IgnoreCase, IgnoreTrailing bool
	Doubt                      Doubt
}

// Doubt says when the source may take two texts for equal that a Lookup tells apart, as it may "cafe" and "café".
type Doubt int

// The degrees of doubt.
const (
	NoDoubt Doubt = iota
	// DoubtUnlessASCII: the two agree on texts that consist of printable ASCII.
	DoubtUnlessASCII
	DoubtAlways
)

// notASCII matches a character other than printable ASCII, both in Go and in PostgreSQL.
var notASCII = regexp.MustCompile(`[^ -~]`)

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
			values[i] = "lower(" + values[i] + `::text COLLATE "C")`
		}
	}
	return values
}

// Tuple holds a value for each column of a Lookup.
type Tuple []cell

// NullTuple returns a Tuple of NULLs.
func (k Lookup) NullTuple() Tuple { return make(Tuple, len(k)) }

// Doubts reports whether the source may match one of the tuples with rows that the Lookup would not find, whatever the table holds.
func (k Lookup) Doubts(tuples []Tuple) bool {
	for i, column := range k {
		unusual := func(tuple Tuple) bool { return notASCII.MatchString(tuple[i].text) }
		if column.Doubt == DoubtAlways || column.Doubt == DoubtUnlessASCII && slices.ContainsFunc(tuples, unusual) {
			return true
		}
	}
	return false
}

// doubtful returns the condition for a row that the source may match with a tuple although the Lookup does not, or "" if there can be none.
func (k Lookup) doubtful(columns []string) string {
	var conditions []string
	for i, column := range k {
		if column.Doubt == DoubtUnlessASCII {
			conditions = append(conditions, fmt.Sprintf("%s::text ~ '%s'", columns[i], notASCII))
		}
	}
	return strings.Join(conditions, " OR ")
}

// FindDoubtful returns the statement, if one is needed, that calls found if the table has a row which
// the source may match with a tuple although the Lookup does not. Such rows have an index of their own.
func (l *Layout) FindDoubtful(lookup Lookup, found func()) []Statement {
	columns := l.quoted("", l.indexesOf(lookup.Sources()))
	condition := lookup.doubtful(columns)
	if condition == "" {
		return nil
	}
	sql := fmt.Sprintf("SELECT FROM %s WHERE %s ORDER BY %s LIMIT 1", l.Table.Quoted(), condition, columns[0]) // the order makes PostgreSQL use the index
	return []Statement{{sql: sql, result: func(rows pgx.Rows) error {
		for rows.Next() {
			found()
		}
		return rows.Err()
	}}}
}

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
