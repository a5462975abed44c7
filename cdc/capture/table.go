package capture

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// Table is a table's layout at some point in the log, with the JSON that never varies made ready.
// It belongs to the first Writer that it is given to.
type Table struct {
	Name cdc.TableName
	// Describe is called with the transaction lock, before the first event with this layout and whenever another layout has come between.
	Describe Describer

	// These three have an entry for each column. A label is a name as a JSON key: "name":
	names  []string
	labels [][]byte
	wanted []bool
	// columns and key are the indexes of the captured columns, and of the key's.
	columns, key []int
	// sourceJSON is the event's text from "source" up to the value of its position.
	sourceJSON []byte
	// lacksExcluded warns that an excluded column may be here under another name.
	lacksExcluded bool

	// The Writer fills these in at the table's first event.
	subject     string
	state       *tableState
	description *cdc.Description
}

// NewTable lays out a configured table. key holds the indexes of the key's columns, if it has one.
// If the table cannot be captured with this layout, the error is a cdc.TableError.
func NewTable(source *config.Source, name cdc.TableName, columns []string, key []int) (*Table, error) {
	settings, ok := source.Table(name.Schema, name.Name)
	if !ok {
		return nil, fmt.Errorf("table %s is not configured", name)
	}
	if len(key) == 0 && settings.NeedsKey {
		return nil, cdc.Unfit(name, fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY (...); -- unless it has one again", name),
			"table %s had no primary key when it was changed", name)
	}
	t := &Table{Name: name, names: columns, sourceJSON: sourceJSON(source.Name, name)}
	t.lacksExcluded = slices.ContainsFunc(settings.Exclude, func(excluded string) bool {
		return !slices.ContainsFunc(columns, func(column string) bool { return strings.EqualFold(column, excluded) })
	})
	t.key = slices.Sorted(slices.Values(key)) // the log and the catalog may list them differently
	for i, column := range columns {
		wanted := settings.Wants(column)
		if wanted {
			t.columns = append(t.columns, i)
		} else if slices.Contains(key, i) {
			return nil, &cdc.TableError{Finding: cdc.KeyNotCaptured(name, column)}
		}
		t.wanted = append(t.wanted, wanted)
		t.labels = append(t.labels, append(cdc.AppendString(nil, column), ':'))
	}
	return t, nil
}

func sourceJSON(source string, name cdc.TableName) []byte {
	text := cdc.AppendString([]byte(`,"source":{"name":`), source)
	text = cdc.AppendString(append(text, `,"schema":`...), name.Schema)
	text = cdc.AppendString(append(text, `,"table":`...), name.Name)
	return append(text, `,"position":"`...)
}

func (t *Table) keyless() bool { return len(t.key) == 0 }

func (t *Table) namesOf(columns []int) (names []string) {
	for _, i := range columns {
		names = append(names, t.names[i])
	}
	return names
}

// Wants reports whether column i is captured. A reader may skip the others' values.
func (t *Table) Wants(i int) bool { return t.wanted[i] }

// CheckSize returns a cdc.TableError if a change whose captured values take this many bytes is too large to be
// an event. The Writer refuses such a change too, but a reader that asks first saves the memory for encoding it.
func (t *Table) CheckSize(bytes int) error { return t.checkSize(bytes, cdc.MaxEventBytes) }

func (t *Table) checkSize(bytes, limit int) error {
	if bytes <= limit {
		return nil
	}
	return cdc.Unfit(t.Name, "exclude the large column in the config, or make the row smaller",
		"a row of %s takes at least %s as JSON, and the limit is %s (128 MiB, or half of nats.max_bytes)",
		t.Name, humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(limit)))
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
	if t.Complete(older, row) {
		return dst
	}
	return t.appendNames(dst, `,"unchanged":[`, func(i int) bool { return len(row.valueOr(older, i)) == 0 })
}

// appendJSONNulls names the columns that hold JSON's null, if any.
func (t *Table) appendJSONNulls(dst []byte, opening string, row, older *Image) []byte {
	if !row.hasJSONNulls() && !older.hasJSONNulls() {
		return dst
	}
	return t.appendNames(dst, opening, func(i int) bool { return row.isJSONNull(older, i) })
}

// appendNames writes opening, the names of the captured columns that are listed, and a closing bracket.
// It writes nothing if no column is listed.
func (t *Table) appendNames(dst []byte, opening string, listed func(column int) bool) []byte {
	separator := opening
	for _, i := range t.columns {
		if listed(i) {
			dst = append(append(dst, separator...), t.labels[i][:len(t.labels[i])-1]...)
			separator = ","
		}
	}
	if separator != opening {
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
	for _, i := range t.columns {
		if len(after.valueOr(before, i)) == 0 {
			return false
		}
	}
	return true
}
