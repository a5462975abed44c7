package capture

import (
	"context"
	"reflect"
	"slices"
	"sync"

	"github.com/tailrace/tailrace/cdc"
)

// schemaWatch is what compareSchemas keeps from call to call.
type schemaWatch struct {
	mu   sync.Mutex
	last catalogReading
}

// catalogReading is the tables' definitions, and how many alterations the log had reported when they were read.
type catalogReading struct {
	alterations uint64
	tables      []Definition
}

// Alter records that a statement changed a table's definition, for the next comparison with the catalog.
// It is called within a transaction, and Checkpoint must follow that transaction's Commit.
func (w *Writer) Alter(name cdc.TableName, by Alteration) {
	table := w.state.tables.edit(name)
	by.ConstraintDropped = by.ConstraintDropped && table.mayCascade()
	table.Shape = table.Shape.altered(by)
	if !w.tx.repeated {
		table.descriptionState = table.withColumnsAltered(by)
	}
	w.alterations.Add(1)
}

// NoteColumns records the columns with which a table's rows are about to be published.
// It is for a log that does not show ALTER TABLE. There a column could otherwise be
// added or renamed, written, and renamed again between two readings of the catalog.
func (w *Writer) NoteColumns(t *Table) error {
	known := w.state.tables.get(t.Name).Shape
	if known == nil {
		return nil
	}
	next := known.published(t.namesOf(t.columns))
	if reflect.DeepEqual(next, known) {
		return nil
	}
	w.state.tables.edit(t.Name).Shape = next
	w.alterations.Add(1)
	return w.checkpoint()
}

// Had reports whether a column is known to have this type at the present point in the log, even if the catalog has moved on.
func (w *Writer) Had(table cdc.TableName, column ColumnDefinition) bool {
	known := w.saved.get(table).Shape
	return known != nil && slices.ContainsFunc(known.Columns, func(c columnShape) bool {
		return c.State == unaltered && c.Name == digest(column.Name) && c.Type == column.typeUpTo(c.Size)
	})
}

// compareSchemas compares the tables' recorded shapes with the catalog, and
// has those tables read again whose rows an ALTER TABLE may have changed.
func (a *attempt) compareSchemas(ctx context.Context) error {
	watch := &a.schemas
	watch.mu.Lock()
	defer watch.mu.Unlock()
	for {
		now := catalogReading{alterations: a.w.alterations.Load()}
		var err error
		if now.tables, err = a.reader.Define(ctx); err != nil || reflect.DeepEqual(now, watch.last) {
			return err
		}
		if now.alterations == watch.last.alterations && !slices.ContainsFunc(now.tables, a.w.differsFromSaved) {
			watch.last = now
			return nil
		}
		// Changes from before the ALTER must come first, or they would overwrite the rows that are read again.
		if err := a.reader.Barrier(ctx); err != nil {
			return err
		}
		err = a.w.between(func() error {
			if a.w.alterations.Load() != now.alterations {
				return nil // the log has shown another alteration since the catalog was read, so read it again
			}
			watch.last = now
			return a.w.updateShapes(ctx, now.tables)
		})
		if err != nil {
			return err
		}
	}
}

// differsFromSaved reports whether a table's shape or description in the last checkpoint is out of date.
func (w *Writer) differsFromSaved(table Definition) bool {
	saved := w.saved.get(table.Name)
	next, _ := saved.Shape.compare(table)
	return saved.Suspended == nil && (!reflect.DeepEqual(saved.Shape, next) || w.complete(&saved, table.Description) != saved.description)
}

// updateShapes records the tables' present shapes and descriptions, and starts the snapshots that the differences call for.
func (w *Writer) updateShapes(ctx context.Context, tables []Definition) error {
	due := map[cdc.TableName]phase{}
	for _, table := range tables {
		state := w.state.tables.get(table.Name)
		if state.Suspended != nil {
			continue
		}
		next, first := state.Shape.compare(table)
		if state.missedCascades(table.Description.Cascades) {
			first = clearing
		}
		if err := w.describeFromCatalog(state, table.Description); err != nil {
			return err
		}
		if !reflect.DeepEqual(next, state.Shape) {
			w.state.tables.edit(table.Name).Shape = next
		}
		if first != live {
			due[table.Name] = first
		}
	}
	return w.readAgain(ctx, due, "ALTER TABLE may have changed rows without logging them")
}

// missedCascades reports whether consumers have for a while been told other cascades than the table has, as after a column of its parent was renamed.
func (t *tableState) missedCascades(present []cdc.Cascade) bool {
	return t.Shape != nil && t.description != nil && !reflect.DeepEqual(t.description.Cascades, present)
}

// mayCascade reports whether the table may have a cascading foreign key at this point in the log.
func (t *tableState) mayCascade() bool {
	return t.description != nil && t.description.Cascades != nil || t.Shape != nil && t.Shape.CascadeChanges > 0
}
