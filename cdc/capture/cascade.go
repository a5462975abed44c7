package capture

import (
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// MySQL logs the change of a parent row, and not what foreign keys then do to its children. Consumers work
// that out from the parent's event and the children's descriptions, so capture must step in when the stream lacks that event.

// resyncChildren is for a table of which the stream lacks some changes. It has all
// tables cleared and read again into which those may have cascaded, through any number of levels.
func (w *Writer) resyncChildren(parent cdc.TableName) {
	reached := []cdc.TableName{parent}
	for i := 0; i < len(reached); i++ {
		isParent := func(c cdc.Cascade) bool { return c.Parent == reached[i] }
		for _, table := range w.state.tables.all {
			if !table.hasCascades() || !slices.ContainsFunc(table.description.Cascades, isParent) || slices.Contains(reached, table.TableName) {
				continue
			}
			if reached = append(reached, table.TableName); w.takesSnapshots(table.TableName) {
				w.state.beginSnapshot(table.TableName, clearing)
			}
		}
	}
}

func (t tableState) hasCascades() bool {
	return t.description != nil && len(t.description.Cascades) > 0
}

// leftOutParents reports the children's parents that a pattern stands for, and that are not among the matched tables, which are sorted.
// Sinks go by the config to tell whether a parent is captured, so they would miss its cascades without knowing.
func leftOutParents(source *config.Source, children []tableState, matched []cdc.TableName) (findings []cdc.Finding) {
	if len(source.Sinks()) == 0 {
		return nil
	}
	reported := map[cdc.TableName]bool{}
	for _, child := range children {
		for _, c := range child.description.Cascades {
			if _, captured := slices.BinarySearchFunc(matched, c.Parent, cdc.TableName.Compare); captured || reported[c.Parent] || !cdc.IsMatched(source, c.Parent) {
				continue
			}
			reported[c.Parent] = true
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("sinks would miss what cascades into table %s from %s, which matches a pattern but is not captured", child.TableName, c.Parent),
				Fix:     fmt.Sprintf("do what `tailrace check` advises for that table; if no sink needs its cascades, list it in sources.%s.except", source.Name),
			})
		}
	}
	return findings
}
