package pgtable

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Writer remembers, from one transaction to the next, what is known of one table's
// source and what was in the way of altering the table. It is not safe for concurrent use.
type Writer struct {
	definition Definition
	// needsWider holds the Source of each column in which a value was seen that only Type.wider holds.
	needsWider map[string]bool

	// lockHolders are the transactions that outlasted the latest wait for the table's lock.
	// lockFailures counts the waits in a row that failed.
	lockHolders  []Session
	lockFailures int
	// failedWith maps an ALTER TABLE that failed to the objects that then depended on its column.
	failedWith map[string][]string
}

// Define gives the writer the source's present columns.
func (w *Writer) Define(definition Definition) {
	if !slices.Equal(definition.Columns, w.definition.Columns) {
		w.needsWider, w.failedWith = map[string]bool{}, map[string][]string{}
	}
	w.definition = definition
}

// Layout pairs the source's columns with the table's. It is valid until the transaction ends or the table is altered.
type Layout struct {
	Table Table
	// Note is text of one line that Alter keeps in the table's comment.
	Note string
	// Erased is set by Alter if it emptied a column of an Exact table, because the values did not convert to its new type.
	Erased bool

	writer *Writer
	// fields are tailrace's columns: those that the source has, and those that it once had.
	fields   []field
	bySource map[string]int
	// written holds the indexes of the fields that a row fills, and key those of the key's fields.
	written, key []int
	// statements caches the SQL that Changes has made.
	statements map[statementKind]string
}

// field is a column that is, or will be, tailrace's. Its Name is the one that it should have now.
type field struct {
	Column
	// recorded is the column's entry in the table's comment, and stored its type in the catalog.
	// Both are zero if it has yet to be added.
	recorded Column
	stored   Type
	// displacedBy is the user's column that has the name which this one should have had.
	displacedBy string
	// gone is set in an Exact table for a column that the source no longer has.
	gone bool
}

// Layout works out how the table can hold the source's rows.
func (w *Writer) Layout(table Table) *Layout {
	l := &Layout{Table: table, Note: table.Note(), writer: w, bySource: map[string]int{}, statements: map[statementKind]string{}}
	add := func(column Column) {
		l.bySource[column.Source], l.fields = len(l.fields), append(l.fields, field{Column: column})
	}
	for _, column := range w.definition.Columns {
		add(column)
	}
	for _, recorded := range ownColumns(table, w.definition) {
		if _, inSource := l.bySource[recorded.Source]; !inSource {
			add(recorded)
			l.fields[len(l.fields)-1].gone = w.definition.Exact
		}
		stored, _ := table.column(recorded.Name)
		f := &l.fields[l.bySource[recorded.Source]]
		f.recorded, f.stored = recorded, stored.Type
	}
	l.assignNames()
	for at, f := range l.fields {
		if f.stored != "" && !f.gone {
			l.written = append(l.written, at)
		}
	}
	l.key = l.indexesOf(l.Key())
	return l
}

// indexesOf returns the places in fields of some of the source's columns.
func (l *Layout) indexesOf(sources []string) (indexes []int) {
	for _, source := range sources {
		indexes = append(indexes, l.bySource[source])
	}
	return indexes
}

// ownColumns returns the table's columns that are tailrace's.
func ownColumns(table Table, definition Definition) []Column {
	recorded, ok := table.Recorded()
	if !ok {
		return recognize(table, definition)
	}
	if definition.Exact {
		return followRenames(recorded.Columns, definition.Columns)
	}
	// The primary key stays on its columns, even if the source's key has been renamed or replaced.
	columns := recorded.Columns
	if len(recorded.Key) == len(definition.Key) && !slices.Equal(recorded.Key, definition.Key) {
		columns = slices.DeleteFunc(columns, func(c Column) bool {
			return slices.Contains(definition.Key, c.Source) && !slices.Contains(recorded.Key, c.Source)
		})
		for i, column := range columns {
			if at := slices.Index(recorded.Key, column.Source); at >= 0 {
				columns[i].Source = definition.Key[at]
			}
		}
	}
	return columns
}

// recognize finds tailrace's columns in a table whose comment does not list them. They
// are named as the source's, have one of tailrace's types, and get no value from the server.
func recognize(table Table, definition Definition) (own []Column) {
	for _, column := range definition.Columns {
		column.Name = clip(column.Name)
		stored, exists := table.column(column.Name)
		plain := stored.Type.isOurs() && stored.Default == "" && !stored.Computed
		taken := slices.ContainsFunc(own, func(c Column) bool { return c.Name == column.Name })
		if exists && !taken && (plain || definition.Exact || slices.Contains(definition.Key, column.Source)) {
			own = append(own, column)
		}
	}
	return own
}

// MaxNameBytes is the length at which PostgreSQL cuts a name off. MySQL's may be three times as long.
const MaxNameBytes = 63

func clip(name string) string {
	return strings.ToValidUTF8(name[:min(len(name), MaxNameBytes)], "")
}

// assignNames gives each field the name that it asks for if that is free. Otherwise
// a field keeps the name that it has, and a new one becomes source_NAME, source2_NAME and so on.
func (l *Layout) assignNames() {
	taken := map[string]bool{"tableoid": true, "xmin": true, "cmin": true, "xmax": true, "cmax": true, "ctid": true}
	for _, column := range l.Table.Columns {
		taken[column.Name] = true
	}
	var displaced []*field
	for i := range l.fields {
		f := &l.fields[i]
		if f.Name = clip(f.Name); taken[f.Name] && f.Name != f.recorded.Name {
			displaced = append(displaced, f)
		}
		taken[f.Name] = true
	}
	for _, f := range displaced {
		wanted := f.Name
		if slices.ContainsFunc(l.UserColumns(), func(c StoredColumn) bool { return c.Name == wanted }) {
			f.displacedBy = wanted
		}
		if f.Name = f.recorded.Name; f.Name == "" {
			f.Name = clip("source_" + wanted)
			for n := 2; taken[f.Name]; n++ {
				f.Name = clip(fmt.Sprintf("source%d_%s", n, wanted))
			}
			taken[f.Name] = true
		}
	}
}

// targetType is the type that a field's column should have.
func (l *Layout) targetType(f field) Type {
	sourceUnchanged := f.recorded.Type == f.Type
	_, isArray := f.Type.element()
	switch {
	case l.exact() && (l.writer.needsWider[f.Source] || sourceUnchanged && f.stored == f.Type.wider()):
		return f.Type.wider()
	case l.exact():
		return f.Type
	case f.stored == f.Type.unparsed(), f.stored == Numeric && f.Type == Bigint: // these hold all that f.Type does
		return f.stored
	case sourceUnchanged && (f.stored == Text || isArray && f.stored == Text.Array()): // its older values did not convert
		return f.stored
	case l.writer.needsWider[f.Source]:
		return f.Type.unparsed()
	case sourceUnchanged && f.stored.unparsed() == f.Type: // jsonb for json, as in tables from before records were kept
		return f.stored
	}
	return f.Type
}

// Lost reports whether the table is missing, or somebody has dropped a column
// that the source has. Alter makes either anew, but empty, so all rows must be written again.
func (l *Layout) Lost() bool {
	recorded, _ := l.Table.record()
	return !l.Table.Exists || slices.ContainsFunc(recorded.Columns, func(c Column) bool {
		_, inSource := l.bySource[c.Source]
		return inSource && !c.Dropped && l.Table.lacks(c)
	})
}

// UserColumns returns the table's columns that are not tailrace's.
func (l *Layout) UserColumns() []StoredColumn {
	return slices.DeleteFunc(slices.Clone(l.Table.Columns), func(c StoredColumn) bool {
		return slices.ContainsFunc(l.fields, func(f field) bool { return f.recorded.Name == c.Name })
	})
}

// Column returns the quoted name that a source's column has in the table.
func (l *Layout) Column(source string) string {
	return pgdb.Quote(l.fields[l.bySource[source]].recorded.Name)
}

// Key returns the Source of each column of the primary key.
func (l *Layout) Key() []string { return l.writer.definition.Key }

// nameClashes warns of the source's columns that go by another name because a user's column has theirs.
func (l *Layout) nameClashes() (findings []cdc.Finding) {
	for _, f := range l.fields {
		if f.displacedBy != "" {
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("table %s has a column %q that tailrace did not create, so the source's column of that name is written to %q",
					l.Table.Name, f.displacedBy, f.Name),
				Fix: fmt.Sprintf("give your column another name, and tailrace renames its own: ALTER TABLE %s RENAME %s TO %s;",
					l.Table.Quoted(), pgdb.Quote(f.displacedBy), pgdb.Quote(clip("own_"+f.displacedBy))),
			})
		}
	}
	return findings
}
