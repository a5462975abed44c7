package cdc

import (
	"reflect"

	"github.com/tailrace/tailrace/config"
)

// Description tells what a table's events look like, from one point of a stream until the table's
// next description. docs/events.md describes its JSON. A Description is shared, so nobody may change it.
type Description struct {
	TableName
	// Engine is config.MySQL for MariaDB too.
	Engine config.Engine `json:"engine"`
	// Columns are the captured ones, in the table's order.
	Columns []Column `json:"columns"`
	// Key names the columns of the events' key, in the table's order. It is empty if KeyKind is WholeRow.
	Key     []string `json:"key,omitempty"`
	KeyKind KeyKind  `json:"key_kind"`
	// Cascades are the table's foreign keys through which MySQL changes its rows without logging that.
	Cascades []Cascade `json:"cascades,omitempty"`
}

// Equal reports whether two descriptions say the same. Either may be nil.
func (d *Description) Equal(other *Description) bool { return reflect.DeepEqual(d, other) }

// Column is a column of a Description.
type Column struct {
	ColumnInfo
	// ID stays the same when the column is renamed, and differs for a column that was dropped and added again. It is 0 if
	// that cannot be known. IDs start anew when the table is replaced by another, whose rows are then all read or logged.
	ID int `json:"id,omitempty"`
	// Collation is that of a MySQL column that holds text.
	Collation string `json:"collation,omitempty"`
}

// KeyKind says what identifies a table's rows.
type KeyKind string

// The kinds of key.
const (
	PrimaryKey  KeyKind = "primary"
	UniqueIndex KeyKind = "unique"
	// WholeRow is for a table without a key, which may hold equal rows. Its events have no Key. Create and Read
	// add a row, Delete removes one row that equals Before, and Update does both. Each SnapshotBegin starts the
	// table's new rows from none, and the events up to SnapshotEnd give exactly those, with no row repeated.
	WholeRow KeyKind = "row"
)

// Cascade is a MySQL foreign key that changes a table's rows when their parent row is deleted or updated.
type Cascade struct {
	Columns       []string  `json:"columns"`
	Parent        TableName `json:"parent"`
	ParentColumns []string  `json:"parent_columns"`
	// OnDelete and OnUpdate are empty if the rows stay as they are.
	OnDelete CascadeAction `json:"on_delete,omitempty"`
	OnUpdate CascadeAction `json:"on_update,omitempty"`
}

// CascadeAction is what a foreign key does to the rows that refer to a parent row.
type CascadeAction string

// The actions that change rows.
const (
	// FollowParent deletes the rows with their parent, or gives them its new values.
	FollowParent CascadeAction = "CASCADE"
	SetNull      CascadeAction = "SET NULL"
)
