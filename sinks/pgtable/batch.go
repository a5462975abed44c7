package pgtable

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
)

// Row is a whole row as events spell it. A column that it lacks becomes NULL.
type Row struct {
	Values cdc.Row
	// Extra holds further values, which win over those of the same name in Values.
	Extra cdc.Row
	// JSONNull names the columns that hold JSON's null, and not SQL's.
	JSONNull []string
	// Unchanged, for EncodeRow only, names the columns that Values lacks because they keep what they have.
	Unchanged []string
}

// ErrPostponed means that a row needs a change to its table that has not been made yet. Write the row again later.
var ErrPostponed = errors.New("the row waits for a change to its table")

// Batch is rows that are ready to be written. Its methods name rows by their places in the slice that Encode took.
type Batch struct {
	// Problems holds, for each row, nil or the reason why it must not be written: ErrPostponed or a cdc.Permanent error.
	Problems []error
	// Outdated says that some row has a column or a value that the Definition does not allow for.
	// Unless the Definition was read from the source after the rows were, read it again and encode them anew.
	Outdated bool

	layout *Layout
	// cells holds the rows one after the other, each with a cell for every field.
	cells []cell
}

// Encode prepares rows for the table as it is now.
func (l *Layout) Encode(rows []Row) *Batch {
	b := &Batch{Problems: make([]error, len(rows)), layout: l, cells: make([]cell, len(rows)*len(l.fields))}
	for i, row := range rows {
		cells := b.row(i)
		for _, values := range [...]cdc.Row{row.Values, row.Extra} {
			for name, value := range values.All() {
				at, known := l.bySource[name]
				if !known {
					b.Outdated = true
				} else if value.Type != gjson.Null || slices.Contains(row.JSONNull, name) {
					cells[at] = b.encode(i, &l.fields[at], value)
				}
			}
		}
	}
	return b
}

func (b *Batch) row(i int) []cell {
	width := len(b.layout.fields)
	return b.cells[i*width : (i+1)*width]
}

// encode converts one value of a row, and notes whatever is wrong with it.
func (b *Batch) encode(row int, f *field, value gjson.Result) cell {
	converted, fits := toCell(value, f.Type, f.stored)
	if fits && f.stored == f.Type {
		return converted
	}
	if _, ofItsType := toCell(value, f.Type, f.Type.unparsed()); !ofItsType {
		b.Outdated = true
	} else if element, _ := f.Type.element(); element.isJSON() && !fitsJSONB(value.Raw) {
		b.layout.writer.needsWider[f.Source] = true
	}
	switch {
	case fits:
	case b.layout.targetType(*f) != f.stored:
		b.Problems[row] = ErrPostponed
	default:
		b.Problems[row] = cdc.Permanent(fmt.Errorf(
			"column %q of table %s has the type %s, as in the source, but a row was captured with a value of another type; a snapshot reads the row again",
			f.Name, b.layout.Table.Name, f.stored))
	}
	return converted
}

// array returns one field's values in some rows, as an array literal.
func (b *Batch) array(field int, rows []int) string {
	return arrayOf(len(rows), func(n int) cell { return b.row(rows[n])[field] })
}

func arrayOf(length int, element func(n int) cell) string {
	literal := append(make([]byte, 0, 2+12*length), '{')
	for n := range length {
		if n > 0 {
			literal = append(literal, ',')
		}
		literal = appendElement(literal, element(n))
	}
	return string(append(literal, '}'))
}
