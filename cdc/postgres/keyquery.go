package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// rowKey is a primary key as PostgreSQL prints it, by column name. See charset.packKey.
type rowKey map[string]string

// resumeKey says which rows a snapshot has left to read.
type resumeKey struct {
	// Order describes the key's columns. If they change, the other fields mean nothing and the snapshot starts over.
	Order string `json:"order"`
	After rowKey `json:"after"`
	// Last was the table's highest key when the snapshot began, and is where it ends.
	// The log has all rows beyond it, and reading on might never catch up with the inserts.
	Last rowKey `json:"last"`
}

func parseResumeKey(text, order string) (at resumeKey) {
	if json.Unmarshal([]byte(text), &at) != nil || at.Order != order {
		return resumeKey{Order: order}
	}
	return at
}

func toJSON[T rowKey | resumeKey](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// statement is SQL with parameters in text form.
type statement struct {
	sql      string
	args     [][]byte
	argTypes []uint32
}

// keyQuery builds the statements that walk through a table in the order of its primary key.
type keyQuery struct {
	table   table
	key     []keyColumn
	charset *charset
}

type keyColumn struct {
	column
	dataType
}

func (r *reader) newKeyQuery(ctx context.Context, t table) (keyQuery, error) {
	q := keyQuery{table: t, charset: r.charset}
	for _, name := range t.Key {
		c := t.Columns[slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name })]
		dataType, err := r.types.lookUp(ctx, c.TypeOID)
		if err != nil {
			return q, err
		}
		q.key = append(q.key, keyColumn{c, dataType})
	}
	return q, nil
}

// order describes the key's columns, for resumeKey.Order.
func (q keyQuery) order() (order string) {
	for _, c := range q.key {
		order += fmt.Sprintf("%q %s;", c.Name, c.Stamp)
	}
	if q.charset != nil {
		order += q.charset.name
	}
	return order
}

// compared is the expression by which the column is compared with a parameter of its base type. PostgreSQL finds no operator
// for a domain over an enum or a composite. CASE gives the base type without naming it, which would need USAGE on its schema,
// and the planner still uses the index.
func (c keyColumn) compared() string {
	if c.base != c.TypeOID {
		return "CASE WHEN true THEN " + pgdb.Quote(c.Name) + " END"
	}
	return pgdb.Quote(c.Name)
}

// remembered is the expression whose text goes into a resume key. The name that a regclass
// prints cannot be read back once its table is dropped or renamed, but the OID always can.
func (c keyColumn) remembered() string {
	if c.alias {
		return pgdb.Quote(c.Name) + "::oid"
	}
	return pgdb.Quote(c.Name)
}

// from names the table. A table that merely inherits from it is left out, as the log gives its rows under its own name.
func (t table) from() string {
	if t.Partitioned {
		return quote(t.name())
	}
	return "ONLY " + quote(t.name())
}

func (q keyQuery) list(each func(keyColumn) string) string {
	items := make([]string, len(q.key))
	for i, c := range q.key {
		items[i] = each(c)
	}
	return strings.Join(items, ", ")
}

// highestKey gives one row for keyOf, or none if the table is empty.
func (q keyQuery) highestKey() statement {
	descending := func(c keyColumn) string { return "t." + pgdb.Quote(c.Name) + " DESC" }
	return statement{sql: fmt.Sprintf("SELECT %s FROM %s t ORDER BY %s LIMIT 1", q.list(keyColumn.remembered), q.table.from(), q.list(descending))}
}

// chunk gives the columns, followed by the OID of each key column that is an alias.
//
// The upper bound stands outside the LIMIT. Given both bounds and no statistics, the planner expects few rows, and sorts all that are left.
func (q keyQuery) chunk(columns []column, chunk capture.Chunk, at resumeKey) (s statement) {
	var only rowKey
	_ = json.Unmarshal([]byte(chunk.Only), &only) // it is empty for an ordinary chunk
	selected := []string{"*"}
	for _, c := range q.key {
		if c.alias {
			selected = append(selected, c.remembered())
		}
	}
	ascending := q.list(func(c keyColumn) string { return "t." + pgdb.Quote(c.Name) })
	rows := fmt.Sprintf("SELECT %s FROM %s t WHERE %s AND %s ORDER BY %s LIMIT %d",
		quoteList(columnNames(columns)), q.table.from(), q.compare(&s, ">", at.After), q.compare(&s, "=", only), ascending, chunk.Limit)
	upTo := q.compare(&s, "<=", at.Last)
	s.sql = fmt.Sprintf("SELECT %s FROM (%s) t WHERE %s ORDER BY %s", strings.Join(selected, ", "), rows, upTo, ascending)
	return s
}

// compare returns a condition on the key, and adds its parameters to s.
// The condition is always true if the value is nil, or is from a time when the key had other columns.
func (q keyQuery) compare(s *statement, operator string, value rowKey) string {
	if !slices.Equal(slices.Sorted(maps.Keys(value)), slices.Sorted(slices.Values(q.table.Key))) {
		return "true"
	}
	parameters := q.list(func(c keyColumn) string {
		s.args, s.argTypes = append(s.args, q.charset.unpackKey(value[c.Name])), append(s.argTypes, c.base)
		return fmt.Sprintf("$%d", len(s.args))
	})
	return fmt.Sprintf("(%s) %s (%s)", q.list(keyColumn.compared), operator, parameters)
}

// keyInChunk picks the values for keyOf out of a row of chunk.
func (q keyQuery) keyInChunk(columns []column, row [][]byte) (values [][]byte) {
	oids := row[len(columns):]
	for _, key := range q.key {
		if key.alias {
			values, oids = append(values, oids[0]), oids[1:]
		} else {
			values = append(values, row[slices.IndexFunc(columns, func(c column) bool { return c.Name == key.Name })])
		}
	}
	return values
}

// keyOf takes a value for each column of the key, in the key's order.
func (q keyQuery) keyOf(values [][]byte) rowKey {
	key := rowKey{}
	for i, c := range q.key {
		key[c.Name] = q.charset.packKey(values[i])
	}
	return key
}

func quoteList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = pgdb.Quote(name)
	}
	return strings.Join(quoted, ", ")
}
