package mysqldb

import (
	"fmt"
	"strings"
)

const defaultDeletedAt = "deleted_at"

// SoftDelete tells which rows an application has deleted by setting a time in them, as Laravel does.
// NULL and a zero date both mean that the row is not deleted. The zero SoftDelete finds no row deleted.
type SoftDelete struct {
	column *Column
	// awaited is set while the table lacks the default column, which a migration may still add.
	awaited bool
}

// SoftDelete takes the deleted_at setting of the table's section: a column's name, "" for none,
// or nil for deleted_at if the table has that column. Like Need, it may add a finding.
func (t *Table) SoftDelete(name *string) SoftDelete {
	if name == nil {
		if t.column(defaultDeletedAt) == nil {
			return SoftDelete{awaited: true}
		}
		name = new(defaultDeletedAt)
	}
	known := len(t.Findings)
	column := t.Need("deleted_at", *name, Time)
	turnOff := fmt.Sprintf(`, or set %s.deleted_at to "" to ignore soft deletes`, t.setting)
	if len(t.Findings) > known {
		t.Findings[known].Fix += turnOff
	} else if column != nil && !t.captured.Wants(column.Name) {
		t.refuse(fmt.Sprintf("column %s marks the deleted rows of %s, but is not captured", column.Name, t),
			"capture it, by the table's include or exclude list under sources"+turnOff)
	}
	return SoftDelete{column: column}
}

// Live returns an SQL condition for the rows that are not deleted, given the table's alias.
func (s SoftDelete) Live(alias string) string {
	if s.column == nil {
		return "TRUE"
	}
	return "COALESCE(" + s.column.Of(alias) + " + 0, 0) = 0"
}

// Deleted reports whether an event's row is deleted. If the row shows that the column has been added, it sets image.Err.
func (s SoftDelete) Deleted(image *Image) bool {
	if s.column != nil {
		return image.isSet(s.column)
	}
	// The search for the bare name is far quicker than Get, and spares nearly every row.
	if !s.awaited || !strings.Contains(string(image.Row), defaultDeletedAt) || !image.Row.Get(defaultDeletedAt).Exists() {
		return false
	}
	image.Err = fmt.Errorf("the column %s is new", defaultDeletedAt)
	return image.isSet(&Column{Name: defaultDeletedAt})
}

// isSet reports whether a time column holds neither NULL nor a zero date.
func (m *Image) isSet(c *Column) bool {
	text := m.get(c).Str
	return text != "" && !strings.HasPrefix(text, "0000-00-00")
}
