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

// Compare orders tables by schema, then by name.
func (n TableName) Compare(other TableName) int {
	return cmp.Or(cmp.Compare(n.Schema, other.Schema), cmp.Compare(n.Name, other.Name))
}

// TableNames returns the names of a source's configured tables.
func TableNames(source *config.Source) []TableName {
	names, defaultSchema := make([]TableName, len(source.Tables)), source.DefaultSchema()
	for i, table := range source.Tables {
		names[i] = TableName{cmp.Or(table.Schema, defaultSchema), table.Name}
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

// TableInfo describes a table as it is now.
type TableInfo struct {
	Name    TableName
	Columns []ColumnInfo
	// Key names the primary key's columns, in order.
	Key []string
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
