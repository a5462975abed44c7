package cdc

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/config"
)

// TableName is a table with its PostgreSQL schema or MySQL database.
type TableName struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

func (n TableName) String() string { return n.Schema + "." + n.Name }

// Is reports whether a user means this table by name or schema.name.
func (n TableName) Is(typed string) bool { return typed == n.Name || typed == n.String() }

// Compare orders tables by schema, then by name.
func (n TableName) Compare(other TableName) int {
	return cmp.Or(cmp.Compare(n.Schema, other.Schema), cmp.Compare(n.Name, other.Name))
}

// TableNames returns the tables that a source names one by one. Its patterns may stand for more.
func TableNames(source *config.Source) []TableName {
	names, defaultSchema := make([]TableName, 0, len(source.Tables)), source.DefaultSchema()
	for _, table := range source.Tables {
		if !table.IsPattern() {
			names = append(names, TableName{cmp.Or(table.Schema, defaultSchema), table.Name})
		}
	}
	return names
}

// FindTable resolves a name as a user types it, name or schema.name, among a source's tables.
func FindTable(source *config.Source, names []TableName, typed string) (TableName, error) {
	const mostListed = 20
	found := slices.DeleteFunc(slices.Clone(names), func(name TableName) bool { return !name.Is(typed) })
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return TableName{}, fmt.Errorf("%q could be any of %v; give the schema too", typed, found[:min(len(found), mostListed)])
	case len(names) > mostListed:
		return TableName{}, fmt.Errorf("source %s captures no table %q; it has %v and %d more", source.Name, typed, names[:mostListed], len(names)-mostListed)
	}
	return TableName{}, fmt.Errorf("source %s captures no table %q; it has %v", source.Name, typed, names)
}

// TableInfo describes a table as it is now.
type TableInfo struct {
	Name    TableName
	Columns []ColumnInfo
	// Key names the columns of the primary key, or of the unique index that serves as one, in order.
	Key []string
	// Cascades are as in a Description.
	Cascades []Cascade
	// Rows is the server's estimate.
	Rows int64
}

// ColumnNames returns the names of the table's columns, in order.
func (t TableInfo) ColumnNames() []string {
	names := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		names[i] = column.Name
	}
	return names
}

// ColumnInfo is a column with its type as the server prints it, such as numeric(12,2).
type ColumnInfo struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// ValueType is the type by which events spell the column's values, if that is not Type:
	// a domain's base type, text for an enum, or json for MariaDB's JSON, which the server prints as longtext.
	ValueType string `json:"value_type,omitempty"`
}
