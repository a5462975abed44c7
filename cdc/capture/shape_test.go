package capture

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// orders returns a definition without column numbers, as MySQL gives it.
func orders() Definition {
	return Definition{Storage: "1", Columns: []ColumnDefinition{
		{Name: "id", Type: "int", Size: 4, Key: true, Stamp: "a"},
		{Name: "state", Type: "enum", Labels: []string{"new", "paid"}},
		{Name: "note", Type: "varchar", Size: 10, Nullable: true, Stamp: "b"},
	}}
}

// numbered gives the columns numbers, as PostgreSQL does.
func numbered(d Definition) Definition {
	for i := range d.Columns {
		d.Columns[i].Attnum = uint16(i + 1)
	}
	d.MaxAttnum = uint16(len(d.Columns))
	return d
}

const idColumn, stateColumn, noteColumn = 0, 1, 2

func addColumn(column ColumnDefinition) func(*Definition) {
	return func(d *Definition) {
		column.Type, column.Nullable = "int", true
		d.Columns, d.MaxAttnum = append(d.Columns, column), max(d.MaxAttnum, column.Attnum)
	}
}

func dropNote(d *Definition) { d.Columns = slices.Delete(d.Columns, noteColumn, noteColumn+1) }

func unchanged(*Definition) {}

func TestCatalogChangesThatCallForASnapshot(t *testing.T) {
	for name, c := range map[string]struct {
		alter func(*Definition)
		want  phase
	}{
		"nothing":               {unchanged, live},
		"wider":                 {func(d *Definition) { d.Columns[noteColumn].Size = 20 }, live},
		"narrower":              {func(d *Definition) { d.Columns[noteColumn].Size = 5 }, reading},
		"another type":          {func(d *Definition) { d.Columns[noteColumn].Type = "int" }, reading},
		"nulls allowed":         {func(d *Definition) { d.Columns[stateColumn].Nullable = true }, live},
		"nulls forbidden":       {func(d *Definition) { d.Columns[noteColumn].Nullable = false }, reading},
		"a label at the end":    {func(d *Definition) { d.Columns[stateColumn].Labels = []string{"new", "paid", "sent"} }, live},
		"a label renamed":       {func(d *Definition) { d.Columns[stateColumn].Labels = []string{"new", "settled"} }, reading},
		"a label removed":       {func(d *Definition) { d.Columns[stateColumn].Labels = []string{"new"} }, reading},
		"an empty column":       {addColumn(ColumnDefinition{Name: "n", Attnum: 4}), live},
		"a filled column":       {addColumn(ColumnDefinition{Name: "n", Attnum: 4, Filled: true}), reading},
		"a dropped column":      {dropNote, live},
		"a renamed column":      {func(d *Definition) { d.Columns[noteColumn].Name = "remark" }, reading},
		"dropped and added":     {func(d *Definition) { d.Columns[noteColumn].Attnum, d.MaxAttnum = 4, 4 }, reading},
		"rewritten only":        {func(d *Definition) { d.Storage = "2" }, live},
		"altered only":          {func(d *Definition) { d.Columns[noteColumn].Stamp = "c" }, live},
		"altered and rewritten": {func(d *Definition) { d.Storage, d.Columns[noteColumn].Stamp = "2", "c" }, reading},
		"a wider key":           {func(d *Definition) { d.Columns[idColumn].Size = 8 }, live},
		"a key of another type": {func(d *Definition) { d.Columns[idColumn].Type = "text" }, clearing},
		"a converted key":       {func(d *Definition) { d.Storage, d.Columns[idColumn].Stamp = "2", "c" }, clearing},
		"a renamed key":         {func(d *Definition) { d.Columns[idColumn].Name = "number" }, clearing},
		"another column in key": {func(d *Definition) { d.Columns[stateColumn].Key = true }, clearing},
	} {
		now := numbered(orders())
		c.alter(&now)
		next, got := shapeOf(numbered(orders())).compare(now)
		assert.Equal(t, c.want, got, name)
		_, again := next.compare(now)
		assert.Equal(t, live, again, "%s, at the second comparison", name)
	}
}

func TestLoggedStatementsThatTheCatalogHides(t *testing.T) {
	note, added := []string{"note"}, []string{"n"}
	forbidNulls := func(d *Definition) { d.Columns[noteColumn].Nullable = false }
	for name, c := range map[string]struct {
		log   []Alteration
		alter func(*Definition)
		want  phase
	}{
		"redefined once":              {[]Alteration{{Defined: note}}, unchanged, live},
		"narrowed and widened again":  {[]Alteration{{Defined: note}, {Defined: note}}, unchanged, reading},
		"dropped and added again":     {[]Alteration{{Removed: note}, {Defined: note}}, unchanged, reading},
		"not null, in strict mode":    {[]Alteration{{Defined: note, Strict: true}}, forbidNulls, live},
		"not null, in lax mode":       {[]Alteration{{Defined: note}}, forbidNulls, reading},
		"added":                       {[]Alteration{{Defined: added}}, addColumn(ColumnDefinition{Name: "n"}), live},
		"added, and default dropped":  {[]Alteration{{Defined: added}, {Defaulted: added}}, addColumn(ColumnDefinition{Name: "n"}), reading},
		"copied as it was":            {[]Alteration{{Copied: true}}, unchanged, live},
		"copied with a new collation": {[]Alteration{{Copied: true}}, func(d *Definition) { d.Columns[idColumn].Stamp = "c" }, clearing},
		"the table made anew":         {[]Alteration{{Dropped: true}}, func(d *Definition) { d.Columns[idColumn].Type = "text" }, live},
		"made anew, and altered":      {[]Alteration{{Dropped: true}, {Defined: note}}, unchanged, clearing},
	} {
		known, now := shapeOf(orders()), orders()
		for _, statement := range c.log {
			known = known.altered(statement)
		}
		c.alter(&now)
		_, got := known.compare(now)
		assert.Equal(t, c.want, got, name)
	}
}

func TestColumnsThatOnlyTheLogHasSeen(t *testing.T) {
	for name, c := range map[string]struct {
		published []string
		alter     func(*Definition)
		want      phase
	}{
		"the same":                     {[]string{"id", "state", "note"}, unchanged, live},
		"renamed and renamed back":     {[]string{"id", "phase", "note"}, unchanged, reading},
		"added":                        {[]string{"id", "state", "note", "n"}, addColumn(ColumnDefinition{Name: "n", Attnum: 4}), live},
		"added, dropped and added too": {[]string{"id", "state", "note", "n"}, addColumn(ColumnDefinition{Name: "n", Attnum: 5}), reading},
	} {
		now := numbered(orders())
		c.alter(&now)
		_, got := shapeOf(numbered(orders())).published(c.published).compare(now)
		assert.Equal(t, c.want, got, name)
	}
}

func TestADroppedColumnIsRememberedThroughACheckpoint(t *testing.T) {
	without := orders()
	dropNote(&without)
	known, _ := shapeOf(orders()).compare(without)
	stored, err := json.Marshal(known)
	require.NoError(t, err)
	var restored *shape
	require.NoError(t, json.Unmarshal(stored, &restored))
	require.Equal(t, known, restored)

	_, got := restored.compare(orders())
	require.Equal(t, reading, got, "consumers still hold the old column's values")
}
