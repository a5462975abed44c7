package capture

import "github.com/tailrace/tailrace/cdc"

// Definition is all that the catalog says about how a table's rows look as JSON.
type Definition struct {
	Name cdc.TableName
	// Columns are the captured ones, in their order.
	Columns []ColumnDefinition
	// Storage is any text that changes when the server rewrites the table, such as the number of its file.
	Storage string
	// MaxAttnum is the highest column number that the table has ever used, dropped columns included.
	MaxAttnum uint16
	// Description is what consumers are told. It has the captured columns only, and is otherwise as a Describer gives it.
	Description cdc.Description
}

// ColumnDefinition describes a column. A reader leaves out what its engine does not have.
type ColumnDefinition struct {
	Name string
	// Type leaves out Size, Labels and Nullable, since those can grow without changing
	// any value. For example, varchar(10) and varchar(20) have the same Type.
	Type     string
	Size     uint32
	Labels   []string
	Nullable bool
	Key      bool
	// Filled says that the existing rows would have got a value other than null when the column was added.
	Filled bool
	// Attnum is the column's number, from 1. Unlike its name, that stays the same when the column is renamed.
	Attnum uint16
	// Stamp is any text that changes when the column is altered in a way that could convert its values, or for a key
	// column drop rows. A new Stamp counts only if the table was also rewritten or copied, since nothing was converted otherwise.
	Stamp string
}

// Alteration is what a logged statement tells of a table beyond what the catalog will show afterwards.
type Alteration struct {
	// Removed names the columns that the statement drops, and Defined those that it then adds or defines anew.
	// A renamed column is removed under both its names, and defined under the new one.
	Removed, Defined []string
	// Renamed gives each renamed column's new name by its old one.
	Renamed map[string]string
	// CascadeAdded says that it adds a foreign key that cascades, and ConstraintDropped that it may drop one.
	CascadeAdded, ConstraintDropped bool
	// Defaulted names the columns whose default it changes.
	Defaulted []string
	// Strict says that it would have failed rather than replace a null by another value.
	Strict bool
	// Copied says that a copy with perhaps other columns took the table's place, as in an online schema change.
	Copied bool
	// Dropped says that the table is gone. If one of that name is created, all its rows will be in the log.
	Dropped bool
}
