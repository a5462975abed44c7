package cdc

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tailrace/tailrace/config"
)

// TableName is a table with its PostgreSQL schema or MySQL database.
type TableName struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

func (n TableName) String() string { return n.Schema + "." + n.Name }

// TableNames returns the names of a source's configured tables.
func TableNames(source *config.Source) []TableName {
	names := make([]TableName, len(source.Tables))
	for i, table := range source.Tables {
		names[i] = TableName{cmp.Or(table.Schema, source.DefaultSchema()), table.Name}
	}
	return names
}

// FindTable resolves a name as a user types it: name or schema.name.
func FindTable(source *config.Source, typed string) (TableName, error) {
	names := TableNames(source)
	found := slices.DeleteFunc(slices.Clone(names), func(name TableName) bool {
		return typed != name.Name && typed != name.String()
	})
	switch len(found) {
	case 0:
		return TableName{}, fmt.Errorf("source %s captures no table %q; it has %v", source.Name, typed, names)
	case 1:
		return found[0], nil
	}
	return TableName{}, fmt.Errorf("%q could be any of %v; give the schema too", typed, found)
}

// Subject returns the subject of a table's events.
func Subject(source string, table TableName) string {
	return "cdc." + source + "." + subjectToken(table.Schema) + "." + subjectToken(table.Name)
}

// subjectToken percent-encodes what NATS would read as a separator or wildcard.
func subjectToken(name string) string {
	var token strings.Builder
	for _, r := range name {
		if !strings.ContainsRune(".*>%", r) && !unicode.IsSpace(r) && !unicode.IsControl(r) {
			token.WriteRune(r)
			continue
		}
		for _, b := range []byte(string(r)) {
			fmt.Fprintf(&token, "%%%02X", b)
		}
	}
	return token.String()
}

// Table is a table's layout at some point in the log, with the JSON that never varies made ready.
type Table struct {
	Name    TableName
	subject string
	origin  []byte   // from "source" up to the position's value
	labels  [][]byte // per column: "name":
	wanted  []bool
	columns []int // the wanted ones
	key     []int

	names []string
	// lacksExcluded warns that an excluded column may be here under another name.
	lacksExcluded bool
}

// NewTable lays out a configured table. key holds the indexes of the primary key's columns.
func NewTable(source *config.Source, name TableName, columns []string, key []int) (*Table, error) {
	settings, ok := source.Table(name.Schema, name.Name)
	if !ok {
		return nil, fmt.Errorf("table %s is not configured", name)
	}
	if len(key) == 0 {
		return nil, Gap("table %s had no primary key at this point in the log", name)
	}
	t := &Table{Name: name, subject: Subject(source.Name, name), origin: origin(source.Name, name)}
	t.names = columns
	t.lacksExcluded = slices.ContainsFunc(settings.Exclude, func(excluded string) bool {
		return !slices.ContainsFunc(columns, func(column string) bool { return strings.EqualFold(column, excluded) })
	})
	t.key = slices.Sorted(slices.Values(key)) // the log and the catalog may list them differently
	for i, column := range columns {
		wanted := settings.Wants(column)
		if wanted {
			t.columns = append(t.columns, i)
		} else if slices.Contains(key, i) {
			return nil, fmt.Errorf("column %s of %s is part of the primary key but is not captured; change include or exclude", column, name)
		}
		t.wanted = append(t.wanted, wanted)
		t.labels = append(t.labels, append(AppendString(nil, column), ':'))
	}
	return t, nil
}

func origin(source string, name TableName) []byte {
	text := AppendString([]byte(`,"source":{"name":`), source)
	text = AppendString(append(text, `,"schema":`...), name.Schema)
	text = AppendString(append(text, `,"table":`...), name.Name)
	return append(text, `,"position":"`...)
}

// Wants reports whether column i is captured. A reader may skip the others' values.
func (t *Table) Wants(i int) bool { return t.wanted[i] }

// Image is a row's JSON values, one for each of its Table's columns.
// A reader appends a value to Buf and calls Next. Appending nothing
// says that the log does not carry the value, which is not the same as null.
type Image struct {
	Buf  []byte
	ends []int
}

// Reset empties the image and keeps its memory.
func (m *Image) Reset() { m.Buf, m.ends = m.Buf[:0], m.ends[:0] }

// Next ends the current column's value.
func (m *Image) Next() { m.ends = append(m.ends, len(m.Buf)) }

// value returns column i, or nothing if it is not carried. A nil image carries none.
func (m *Image) value(i int) []byte {
	switch {
	case m == nil || i >= len(m.ends):
		return nil
	case i == 0:
		return m.Buf[:m.ends[0]]
	}
	return m.Buf[m.ends[i-1]:m.ends[i]]
}

// valueOr falls back on the row's older image for a value that did not change.
func (m *Image) valueOr(older *Image, i int) []byte {
	if value := m.value(i); len(value) > 0 {
		return value
	}
	return older.value(i)
}

// appendObject writes the given columns of a row, leaving out values that neither image carries.
func (t *Table) appendObject(dst []byte, columns []int, row, older *Image) []byte {
	if row == nil {
		return append(dst, "null"...)
	}
	dst = append(dst, '{')
	empty := len(dst)
	for _, i := range columns {
		if value := row.valueOr(older, i); len(value) > 0 {
			if len(dst) > empty {
				dst = append(dst, ',')
			}
			dst = append(append(dst, t.labels[i]...), value...)
		}
	}
	return append(dst, '}')
}

// appendUnchanged names the columns that appendObject left out, if any.
func (t *Table) appendUnchanged(dst []byte, row, older *Image) []byte {
	separator := `,"unchanged":[`
	for _, i := range t.columns {
		if len(row.valueOr(older, i)) == 0 {
			dst = append(append(dst, separator...), t.labels[i][:len(t.labels[i])-1]...)
			separator = ","
		}
	}
	if separator == "," {
		dst = append(dst, ']')
	}
	return dst
}

// KeyChanged reports whether an update gave the row another primary key.
func (t *Table) KeyChanged(before, after *Image) bool {
	return before != nil && slices.ContainsFunc(t.key, func(i int) bool {
		return !bytes.Equal(before.value(i), after.valueOr(before, i))
	})
}

// Complete reports whether the two images of an update carry every captured column between them.
func (t *Table) Complete(before, after *Image) bool {
	return !slices.ContainsFunc(t.columns, func(i int) bool { return len(after.valueOr(before, i)) == 0 })
}
