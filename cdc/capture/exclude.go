package capture

import (
	"context"
	"slices"

	"github.com/tailrace/tailrace/cdc"
)

// guardExclusion keeps a renamed column from slipping past `exclude`. It is given a layout that lacks an excluded column.
//
// If the table lacks that column today too, any other may be it, so the table is suspended until the config is put right.
// Otherwise the layout is an old one, and only those of its columns that the table still has are published.
func (a *attempt) guardExclusion(ctx context.Context, t *Table) error {
	unknown := func(i int) bool { return !slices.Contains(t.key, i) && !slices.Contains(a.columns[t.Name], t.names[i]) }
	if slices.ContainsFunc(t.columns, unknown) {
		tables, err := a.source.Describe(ctx)
		if err != nil {
			return err
		}
		for _, finding := range cdc.CheckTables(a.w.settings, tables) {
			if finding.Table == t.Name && finding.Suspends() {
				return &cdc.TableError{Finding: finding}
			}
		}
		for _, table := range tables {
			if table.Name == t.Name {
				a.columns[t.Name] = table.ColumnNames()
			}
		}
	}
	t.columns, t.lacksExcluded = slices.DeleteFunc(t.columns, unknown), false
	return nil
}
