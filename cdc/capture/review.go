package capture

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
)

// shapes is what the Writer knows of the tables' shapes without having the turn.
type shapes struct {
	// marked is the table list of the last mark.
	marked atomic.Pointer[[]tableState]
	// alterations counts those that the log has reported.
	alterations atomic.Uint64

	reviewing sync.Mutex
	reviewed  review
}

// review is the catalog after some number of alterations.
type review struct {
	alterations uint64
	tables      []Definition
}

// Alter records a statement on a table, for the next review. It is called
// within a transaction, and Mark must follow that transaction's Commit.
func (w *Writer) Alter(name cdc.TableName, by Alteration) {
	table := w.state.table(name)
	table.Shape = table.Shape.altered(by)
	w.shapes.alterations.Add(1)
}

// Describe records the columns with which a table's rows are about to be published. It is for a log without
// statements, where a column could otherwise be added or renamed, written and renamed again between two looks at the catalog.
func (w *Writer) Describe(t *Table) error {
	table := w.state.table(t.Name)
	if table.Shape == nil {
		return nil
	}
	var names []string
	for _, i := range t.columns {
		names = append(names, t.names[i])
	}
	next := table.Shape.published(names)
	if reflect.DeepEqual(next, table.Shape) {
		return nil
	}
	table.Shape = next
	w.shapes.alterations.Add(1)
	return w.mark()
}

// Had reports whether a column has this type at the present point in the log, wherever the catalog has got to.
func (w *Writer) Had(table cdc.TableName, column ColumnDefinition) bool {
	state := (&mark{Tables: *w.shapes.marked.Load()}).table(table)
	return state.Shape != nil && slices.ContainsFunc(state.Shape.Columns, func(c columnShape) bool {
		return c.State == unaltered && c.Name == fingerprint(column.Name) && c.Type == column.typeUpTo(c.Size)
	})
}

// review has those tables read again whose rows an ALTER TABLE may have changed.
func (c *capture) review(ctx context.Context) error {
	shapes := &c.w.shapes
	shapes.reviewing.Lock()
	defer shapes.reviewing.Unlock()
	for {
		now := review{alterations: shapes.alterations.Load()}
		var err error
		if now.tables, err = c.reader.Define(ctx); err != nil || reflect.DeepEqual(now, shapes.reviewed) {
			return err
		}
		if now.alterations == shapes.reviewed.alterations && !reshaped(*shapes.marked.Load(), now.tables) {
			shapes.reviewed = now
			return nil
		}
		// Changes from before the ALTER must come first, or they would overwrite the rows that are read again.
		if err := c.reader.Barrier(ctx); err != nil {
			return err
		}
		err = c.w.between(func() error {
			if shapes.alterations.Load() != now.alterations {
				return nil // the log has overtaken this look at the catalog
			}
			shapes.reviewed = now
			return c.w.reshape(ctx, now.tables)
		})
		if err != nil {
			return err
		}
	}
}

func reshaped(states []tableState, tables []Definition) bool {
	return slices.ContainsFunc(tables, func(table Definition) bool {
		then := (&mark{Tables: states}).table(table.Name).Shape
		next, _ := then.advance(table)
		return !reflect.DeepEqual(then, next)
	})
}

func (w *Writer) reshape(ctx context.Context, tables []Definition) error {
	due := map[cdc.TableName]phase{}
	for _, table := range tables {
		state := w.state.table(table.Name)
		var first phase
		if state.Shape, first = state.Shape.advance(table); first != live {
			due[table.Name] = first
		}
	}
	return w.readAgain(ctx, due, "ALTER TABLE may have changed rows without logging them")
}

// readAgain marks the state, and starts each table's snapshot in the given phase.
func (w *Writer) readAgain(ctx context.Context, due map[cdc.TableName]phase, why string) error {
	var names []cdc.TableName
	for name := range due {
		zerolog.Ctx(ctx).Warn().Stringer("table", name).Bool("snapshot", w.snapshots).Msg(why)
		names = append(names, name)
	}
	if len(due) == 0 || !w.snapshots { // without snapshots, the stream never claimed to hold whole tables
		return w.mark()
	}
	w.state.snapshot(names, reading)
	for name, first := range due {
		if first == clearing {
			w.state.table(name).Phase = clearing
		}
	}
	return w.markStart(w.out.last)
}
