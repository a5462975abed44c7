package capture

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// Table is a table's layout at some point in the log, with the JSON that never varies made ready.
type Table struct {
	Name    cdc.TableName
	subject string   // set by the Writer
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
func NewTable(source *config.Source, name cdc.TableName, columns []string, key []int) (*Table, error) {
	settings, ok := source.Table(name.Schema, name.Name)
	if !ok {
		return nil, fmt.Errorf("table %s is not configured", name)
	}
	if len(key) == 0 {
		return nil, cdc.Gap("table %s had no primary key at this point in the log", name)
	}
	t := &Table{Name: name, origin: origin(source.Name, name)}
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
		t.labels = append(t.labels, append(cdc.AppendString(nil, column), ':'))
	}
	return t, nil
}

func origin(source string, name cdc.TableName) []byte {
	text := cdc.AppendString([]byte(`,"source":{"name":`), source)
	text = cdc.AppendString(append(text, `,"schema":`...), name.Schema)
	text = cdc.AppendString(append(text, `,"table":`...), name.Name)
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

// vet keeps a renamed column from slipping past its exclusion. If the catalog lacks the excluded column too,
// capture waits for the config to be put right. Otherwise the layout is an old one, and of its
// columns only those that the table has today are published.
func (c *capture) vet(ctx context.Context, t *Table) error {
	unknown := func(i int) bool { return !slices.Contains(t.key, i) && !slices.Contains(c.columns[t.Name], t.names[i]) }
	if slices.ContainsFunc(t.columns, unknown) {
		tables, err := c.source.Describe(ctx)
		if err != nil {
			return err
		}
		if err := cdc.Refusal(cdc.CheckTables(c.settings, tables)); err != nil {
			return err
		}
		c.columns = map[cdc.TableName][]string{}
		for _, table := range tables {
			for _, column := range table.Columns {
				c.columns[table.Name] = append(c.columns[table.Name], column.Name)
			}
		}
	}
	t.columns, t.lacksExcluded = slices.DeleteFunc(t.columns, unknown), false
	return nil
}
