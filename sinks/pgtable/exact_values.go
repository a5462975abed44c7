package pgtable

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
)

// Values is a row that is ready to be written, through the Layout that made it or through that one's Twin.
type Values []cell

// EncodeRow prepares a row of an Exact table, or just its key. The error is ErrPostponed if Alter must run first, or else cdc.Permanent.
func (l *Layout) EncodeRow(row Row) (Values, error) {
	values, at := make(Values, len(l.fields)), -1
	for name, value := range row.Values.All() {
		if at++; at >= len(l.fields) || l.fields[at].Source != name { // in a whole row, the next field is the right one
			var known bool
			if at, known = l.bySource[name]; !known {
				return nil, cdc.Permanent(fmt.Errorf("a row of table %s has a column %q that the table's description lacks", l.Table.Name, name))
			}
		}
		if value.Type == gjson.Null && !slices.Contains(row.JSONNull, name) {
			continue
		}
		var err error
		if values[at], err = l.exactCell(&l.fields[at], value); err != nil {
			return nil, err
		}
	}
	for _, name := range row.Unchanged {
		if at, known := l.bySource[name]; known {
			values[at].unchanged = true
		}
	}
	return values, nil
}

// exactCell converts a value that is not SQL's NULL, and notes if the column needs a wider type for it.
func (l *Layout) exactCell(f *field, value gjson.Result) (cell, error) {
	converted, fits := toExactCell(value, f.Type, f.stored)
	if fits {
		return converted, nil
	}
	if _, fits := toExactCell(value, f.Type, f.Type); !fits {
		l.writer.needsWider[f.Source] = true
	}
	if l.targetType(*f) != f.stored {
		return cell{}, ErrPostponed
	}
	return cell{}, cdc.Permanent(fmt.Errorf("column %q of table %s has the type %s, and a row was captured with a value of another type", f.Name, l.Table.Name, f.stored))
}

// PostgreSQL has no zero date and no NUL in text. An Exact table holds these in their place, so that different values stay different.
const (
	zeroDateCell = "-infinity"
	nulSymbol    = "␀"
)

// zeroDates holds MySQL's zero for each type of date.
var zeroDates = map[Type]string{Date: "0000-00-00", Timestamp: "0000-00-00 00:00:00", TimestampTZ: "0000-00-00 00:00:00"}

// toExactCell is toCell for a value that is known to have the type from, and so need not be examined if its column has that type too.
func toExactCell(value gjson.Result, from, to Type) (cell, bool) {
	switch {
	case from == Date || from == Timestamp || from == TimestampTZ:
		return toDateCell(value, from, to)
	case from == Text && to == Text && value.Type == gjson.String:
		return cellOf(strings.ReplaceAll(value.Str, "\x00", nulSymbol)), true
	case from != to || from.isJSON() || from == Bytea || value.Type == gjson.JSON:
		return toCell(value, from, to)
	case value.Type == gjson.String:
		return cellOf(value.Str), true
	}
	return cellOf(value.Raw), true
}

func toDateCell(value gjson.Result, from, to Type) (cell, bool) {
	text := value.Str
	impossible := isImpossibleDate(text)
	isZero := impossible && strings.Trim(text, "0-: .") == ""
	switch {
	case isZero && to == Text:
		return cellOf(zeroDates[from]), true
	case isZero:
		return cellOf(zeroDateCell), to == from
	case to == Text: // spelled as convertStatement spells the column's older values
		return cellOf(strings.Replace(text, "T", " ", 1)), true
	}
	return cellOf(text), !impossible && (to == from || to.holds(text))
}

// Identity returns a text that is equal for the Values of one row: its key, or all of it in a table without one.
func (l *Layout) Identity(values Values) string {
	switch len(l.key) {
	case 0:
		return string(appendCopyLine(nil, values, l.written))
	case 1:
		return values[l.key[0]].text
	}
	return string(appendCopyLine(make([]byte, 0, 32), values, l.key))
}

// Get returns the value of one of the source's columns as PostgreSQL parses it. ok is false for NULL.
func (l *Layout) Get(values Values, source string) (text string, ok bool) {
	value := values[l.bySource[source]]
	return value.text, value.valid
}

func (v Values) isPartial() bool {
	return slices.ContainsFunc(v, func(c cell) bool { return c.unchanged })
}

// over returns the row with its unchanged values taken from an earlier version.
func (v Values) over(earlier Values) Values {
	merged := slices.Clone(v)
	for at := range merged {
		if merged[at].unchanged {
			merged[at] = earlier[at]
		}
	}
	return merged
}
