package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// Define implements capture.Reader. A change of type that could cut a value short always
// rewrites the table, so only those that make the same bytes print differently need a Type.
func (r *reader) Define(ctx context.Context) ([]capture.Definition, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	tables, err := loadTables(ctx, r.db, r.publication, cdc.TableNames(r.settings))
	var definitions []capture.Definition
	for _, t := range slices.DeleteFunc(tables, func(t table) bool { return len(t.Key) == 0 }) {
		definition := capture.Definition{Name: t.name(), Storage: fmt.Sprint(t.File), MaxAttnum: t.MaxAttnum}
		for _, c := range r.captured(t) {
			definition.Columns = append(definition.Columns, capture.ColumnDefinition{
				Name: c.Name, Type: c.Form, Labels: c.Labels, Key: slices.Contains(t.Key, c.Name),
				Filled: slices.ContainsFunc(t.Members, func(m member) bool { return slices.Contains(m.Filled, c.Name) }),
				Attnum: c.Number, Stamp: c.Stamp,
			})
		}
		definitions = append(definitions, definition)
	}
	return definitions, err
}

// captured returns the columns that a table's events have.
func (r *reader) captured(t table) []column {
	settings, _ := r.settings.Table(t.Schema, t.Name)
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c column) bool { return !settings.Wants(c.Name) || !r.server.logs(c) })
}
