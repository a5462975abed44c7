package pgtable

import (
	"fmt"
	"slices"
)

// Convert prepares one row as a write to the table would, whether or not the table is Exact.
func (l *Layout) Convert(row Row) (Values, error) {
	if l.exact() {
		return l.EncodeRow(row)
	}
	b := l.Encode([]Row{row})
	if b.Outdated {
		return nil, ErrPostponed
	}
	return b.row(0), b.Problems[0]
}

// KeyValues returns Values that hold just a key. texts has each of its columns as PostgreSQL prints it.
func (l *Layout) KeyValues(texts []string) Values {
	values := make(Values, len(l.fields))
	for i, at := range l.key {
		values[at] = cellOf(texts[i])
	}
	return values
}

// Sources returns the names of the source's present columns.
func (l *Layout) Sources() (sources []string) {
	for _, column := range l.writer.definition.Columns {
		sources = append(sources, column.Source)
	}
	return sources
}

// Stored returns the name and the type that a source's column has in the table. Both are empty if the table lacks it.
func (l *Layout) Stored(source string) (name string, kind Type) {
	f := l.fields[l.bySource[source]]
	return f.recorded.Name, f.stored
}

// Misfit says why the table cannot hold the source's rows as they are, or is "".
func (l *Layout) Misfit() string {
	if !l.Table.Exists {
		return "the table is missing"
	}
	for _, f := range l.fields[:len(l.writer.definition.Columns)] {
		switch {
		case f.stored == "":
			return fmt.Sprintf("column %q is missing", f.Name)
		case l.exact() && !slices.Contains([]Type{f.Type, f.Type.wider()}, f.stored):
			return fmt.Sprintf("column %q has the type %s, and should have %s", f.Name, f.stored, f.Type)
		}
	}
	return ""
}

// AsQuery returns a query that yields some columns of rows just as the table would, had they been written to it.
func (l *Layout) AsQuery(rows []Values, sources []string) (sql string, args []any) {
	fields := l.indexesOf(sources)
	columns := l.quoted("", fields)
	for i, at := range fields {
		columns[i] = unnest(i+1, l.fields[at].stored) + " AS " + columns[i]
	}
	return "SELECT " + list(columns), arrays(rows, fields)
}

// Size is about the memory that a row takes.
func (v Values) Size() (bytes int) {
	for _, c := range v {
		bytes += len(c.text) + 24
	}
	return bytes
}

// IsArray reports whether t is the type of an array.
func (t Type) IsArray() bool {
	_, isArray := t.element()
	return isArray
}
