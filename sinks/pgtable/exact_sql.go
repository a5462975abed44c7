package pgtable

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// In these statements the table is t. The rows to write are n, whose column c3, say, has the values of field 3.

// statementKind names a statement whose SQL is the same for all rows of a Layout.
type statementKind int

const (
	insertStatement statementKind = iota
	upsertStatement
	deleteStatement
	rekeyStatement
)

func (l *Layout) cached(kind statementKind, build func() string) string {
	if l.statements[kind] == "" {
		l.statements[kind] = build()
	}
	return l.statements[kind]
}

// quoted returns the names that some fields have in the table, each after a prefix such as "t.".
func (l *Layout) quoted(prefix string, fields []int) (names []string) {
	for _, at := range fields {
		names = append(names, prefix+pgdb.Quote(l.fields[at].recorded.Name))
	}
	return names
}

// incoming returns the names that some fields have in n.
func incoming(fields []int) (names []string) {
	for _, at := range fields {
		names = append(names, fmt.Sprint("n.c", at))
	}
	return names
}

// assign returns "a = x, b = y" for UPDATE.
func assign(columns, values []string) string {
	pairs := make([]string, len(columns))
	for i := range columns {
		pairs[i] = columns[i] + " = " + values[i]
	}
	return list(pairs)
}

// lookUp returns the condition that some fields' indexed expressions have the given values.
//
// With a plain = on the first, the planner would read the whole index if the table was tiny when it was last analyzed,
// and keep that plan as it grows. With ANY on a later one, PostgreSQL before 17 would search by the first alone.
func (l *Layout) lookUp(fields []int, indexed, values []string) string {
	conditions := make([]string, len(fields))
	for i := range fields {
		conditions[i] = indexed[i] + " = " + values[i]
	}
	if _, isArray := l.fields[fields[0]].stored.element(); !isArray { // PostgreSQL has no arrays of arrays
		conditions[0] = indexed[0] + " = ANY(ARRAY[" + values[0] + "])"
	}
	return strings.Join(conditions, " AND ")
}

func (l *Layout) sameKey() string { return l.lookUp(l.key, l.quoted("t.", l.key), incoming(l.key)) }

// unpack returns the query for n, whose parameters come from arrays. more are further columns.
func (l *Layout) unpack(fields []int, more ...string) string {
	for i, at := range fields {
		more = append(more, fmt.Sprintf("%s AS c%d", unnest(i+1, l.fields[at].stored), at))
	}
	return "SELECT " + list(more)
}

// arrays returns the parameters of unpack: one array for each field.
func arrays(rows []Values, fields []int) []any {
	args := make([]any, len(fields))
	for i, at := range fields {
		args[i] = arrayOf(len(rows), func(n int) cell { return rows[n][at] })
	}
	return args
}

// fewestToCopy is the number of rows from which COPY repays its own round trips.
const fewestToCopy = 100

func (l *Layout) insert(rows []Values) Statement {
	if len(rows) >= fewestToCopy && !l.Table.RowSecurity { // PostgreSQL refuses COPY under row security
		return Statement{
			sql:   fmt.Sprintf("COPY %s (%s) FROM STDIN", l.Table.Quoted(), list(l.quoted("", l.written))),
			input: func() io.Reader { return &copyReader{rows: rows, fields: l.written} },
		}
	}
	return SQL(l.cached(insertStatement, func() string {
		return fmt.Sprintf("INSERT INTO %s (%s) %s", l.Table.Quoted(), list(l.quoted("", l.written)), l.unpack(l.written))
	}), arrays(rows, l.written)...)
}

// upsert does without ON CONFLICT for the reasons that Batch.Upsert gives. It looks again for a row
// that it has not updated, since a user's trigger may have skipped an update that changes nothing.
func (l *Layout) upsert(rows []Values) Statement {
	return SQL(l.cached(upsertStatement, func() string {
		names, values := l.quoted("", l.written), incoming(l.written)
		return fmt.Sprintf(`
			WITH n AS MATERIALIZED (SELECT *, row_number() OVER () AS i FROM (%[2]s) given),
			updated AS (UPDATE %[1]s t SET %[3]s FROM n WHERE %[4]s RETURNING n.i)
			INSERT INTO %[1]s (%[5]s) SELECT %[6]s FROM n
			WHERE i NOT IN (SELECT i FROM updated) AND NOT EXISTS (SELECT FROM %[1]s t WHERE %[4]s)`,
			l.Table.Quoted(), l.unpack(l.written), assign(names, values), l.sameKey(), list(names), list(values))
	}), arrays(rows, l.written)...)
}

// update sets some fields, which include the key's, in those of the rows that the table has.
func (l *Layout) update(rows []Values, fields []int) Statement {
	return SQL(fmt.Sprintf("UPDATE %s t SET %s FROM (%s) n WHERE %s",
		l.Table.Quoted(), assign(l.quoted("", fields), incoming(fields)), l.unpack(fields), l.sameKey()), arrays(rows, fields)...)
}

func (l *Layout) deleteKeys(keys []Values) Statement {
	return SQL(l.cached(deleteStatement, func() string {
		return fmt.Sprintf("DELETE FROM %s t USING (%s) n WHERE %s", l.Table.Quoted(), l.unpack(l.key), l.sameKey())
	}), arrays(keys, l.key)...)
}

// rekey gives the rows with the old keys the next ones, except where a row has that key already, as it may during a snapshot.
func (l *Layout) rekey(old, next []Values) Statement {
	return SQL(l.cached(rekeyStatement, func() string {
		var columns, values []string
		for i, at := range l.key {
			columns = append(columns, fmt.Sprintf("%s AS next%d", unnest(len(l.key)+i+1, l.fields[at].stored), at))
			values = append(values, fmt.Sprint("n.next", at))
		}
		return fmt.Sprintf("UPDATE %s t SET %s FROM (%s) n WHERE %s AND NOT EXISTS (SELECT FROM %[1]s other WHERE %[5]s)", l.Table.Quoted(),
			assign(l.quoted("", l.key), values), l.unpack(l.key, columns...), l.sameKey(), l.lookUp(l.key, l.quoted("other.", l.key), values))
	}), append(arrays(old, l.key), arrays(next, l.key)...)...)
}

// hashed returns the fields by whose hash a table without a key is indexed.
func (l *Layout) hashed() []int {
	return slices.DeleteFunc(slices.Clone(l.written), func(at int) bool {
		return !slices.Contains([]Type{Text, Bigint, Numeric, Double, Boolean, Date, Timestamp, TimestampTZ, UUID, Bytea}, l.fields[at].stored)
	})
}

func rowHash(values []string) string { return "hash_record(ROW(" + list(values) + "))" }

// sameValues compares rows by their bytes. Unlike =, that works on json, tells 1.0 from 1.00, and takes two NULLs for equal.
func sameValues(left, right []string) string {
	return fmt.Sprintf("ROW(%s)::record *= ROW(%s)::record", list(left), list(right))
}

// deleteEqual deletes from a table without a key as many of the rows that equal each given one as times says.
func (l *Layout) deleteEqual(rows []Values, times []int) Statement {
	return SQL(l.cached(deleteStatement, func() string {
		equal := sameValues(l.quoted("t.", l.written), incoming(l.written))
		if hashed := l.hashed(); len(hashed) > 0 {
			equal += " AND " + rowHash(l.quoted("t.", hashed)) + " = " + rowHash(incoming(hashed))
		}
		return fmt.Sprintf("DELETE FROM %s WHERE ctid = ANY(ARRAY(SELECT found.ctid FROM (%s) n, LATERAL (SELECT ctid FROM %[1]s t WHERE %[3]s LIMIT n.times) found))",
			l.Table.Quoted(), l.unpack(l.written, fmt.Sprintf("unnest($%d::int[]) AS times", len(l.written)+1)), equal)
	}), append(arrays(rows, l.written), times)...)
}

// copyReader writes rows in COPY's text format as they are asked for, so that the server works on the first while the last are still unwritten.
type copyReader struct {
	rows   []Values
	fields []int
	// buffer holds what has been written, and unread its end.
	buffer, unread []byte
}

func (r *copyReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if len(r.rows) == 0 {
			return 0, io.EOF
		}
		for r.buffer = r.buffer[:0]; len(r.rows) > 0 && len(r.buffer) < len(p)/2+1; r.rows = r.rows[1:] {
			r.buffer = appendCopyLine(r.buffer, r.rows[0], r.fields)
		}
		r.unread = r.buffer
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// copyEscapes holds, for each byte that has a meaning in COPY's text format, the letter that stands for it after a backslash.
var copyEscapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

func appendCopyLine(dst []byte, row Values, fields []int) []byte {
	for i, at := range fields {
		if i > 0 {
			dst = append(dst, '\t')
		}
		if !row[at].valid {
			dst = append(dst, `\N`...)
			continue
		}
		text, copied := row[at].text, 0
		for j := range len(text) {
			if escape := copyEscapes[text[j]]; escape != 0 {
				dst, copied = append(append(dst, text[copied:j]...), '\\', escape), j+1
			}
		}
		dst = append(dst, text[copied:]...)
	}
	return append(dst, '\n')
}
