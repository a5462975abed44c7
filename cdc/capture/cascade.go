package capture

import (
	"slices"

	"github.com/tailrace/tailrace/cdc"
)

// MySQL logs the change of a parent row, and not what foreign keys then do to its children. Consumers work
// that out from the parent's event and the children's descriptions, so capture must make up for it when either is amiss.

// resyncChildren is for a table of which the stream lacks some changes. It has all
// tables cleared and read again into which those may have cascaded, through any number of levels.
func (w *Writer) resyncChildren(parent cdc.TableName) {
	reached := []cdc.TableName{parent}
	for i := 0; i < len(reached); i++ {
		isParent := func(c cdc.Cascade) bool { return c.Parent == reached[i] }
		for _, table := range w.state.tables.all {
			if table.description == nil || !slices.ContainsFunc(table.description.Cascades, isParent) || slices.Contains(reached, table.TableName) {
				continue
			}
			if reached = append(reached, table.TableName); w.takesSnapshots(table.TableName) {
				w.state.beginSnapshot(table.TableName, clearing)
			}
		}
	}
}

// withdrawCascades tells consumers that nothing cascades into a table any more, because it is gone.
func (w *Writer) withdrawCascades(name cdc.TableName) error {
	if d := w.Description(name); d == nil || len(d.Cascades) == 0 {
		return nil
	}
	return w.SetCascades(name, nil)
}
