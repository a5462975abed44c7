package capture

import (
	"context"
	"slices"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
)

// This file holds what a Reader can tell the Writer besides rows: tables and rows
// that must be read again, and texts that it wants back in Resume after a restart.

// Reread asks a running snapshot of the table to read one more row, by Chunk.Only. A reader calls it before
// an update that changes the key and lacks a value. The row may be moving to a key that the snapshot has
// already passed, and then no event would ever carry that value.
func (w *Writer) Reread(name cdc.TableName, resumeKey string) error {
	const most = 1000 // beyond this the list would swell the checkpoints, and starting over is cheaper
	if table := w.state.tables.get(name); table == nil || table.Phase == live || table.unread() {
		return nil
	}
	switch table := w.state.tables.edit(name); {
	case len(table.Reread) >= most:
		table.Phase, table.ResumeKey, table.Reread = reading, "", nil
	case !slices.Contains(table.Reread, resumeKey):
		table.Reread = append(table.Reread, resumeKey)
	}
	return w.checkpoint()
}

// Resync has tables cleared and read again, because a statement such as DROP PARTITION
// changed their rows without logging them. It is called within a transaction.
func (w *Writer) Resync(ctx context.Context, tables ...cdc.TableName) error {
	return w.readAgain(ctx, allIn(clearing, tables), "rows came or went without being logged")
}

// Refresh is Resync without the clearing, for rows that kept their keys but may have other values.
func (w *Writer) Refresh(ctx context.Context, tables ...cdc.TableName) error {
	return w.readAgain(ctx, allIn(reading, tables), "values changed without being logged")
}

func allIn(first phase, tables []cdc.TableName) map[cdc.TableName]phase {
	due := map[cdc.TableName]phase{}
	for _, name := range tables {
		due[name] = first
	}
	return due
}

// readAgain starts each table's snapshot in the given phase, and writes a checkpoint even if there are none.
func (w *Writer) readAgain(ctx context.Context, due map[cdc.TableName]phase, why string) error {
	for name, first := range due {
		zerolog.Ctx(ctx).Warn().Stringer("table", name).Bool("snapshot", w.takesSnapshots(name)).Msg(why)
		if w.takesSnapshots(name) {
			w.state.beginSnapshot(name, first)
		}
	}
	return w.checkpoint()
}

// AddPendingCheck keeps a short text about something in the log that Inspect must compare with the catalog. Later
// readers get it even if they resume past that point. It is called within a transaction, before the rows concerned.
func (w *Writer) AddPendingCheck(check string) error {
	if slices.Contains(w.state.PendingChecks, check) {
		return nil
	}
	w.state.PendingChecks = append(w.state.PendingChecks, check)
	return w.checkpoint()
}

// Note keeps a short text about each table for later readers. In the same checkpoint it removes the
// pending checks that are done, and resyncs the stale tables. It is called outside transactions.
func (w *Writer) Note(ctx context.Context, notes map[cdc.TableName]string, done []string, stale []cdc.TableName) error {
	return w.between(func() error {
		w.state.PendingChecks = slices.DeleteFunc(w.state.PendingChecks, func(check string) bool { return slices.Contains(done, check) })
		for _, table := range w.state.tables.all {
			if note := notes[table.TableName]; note != table.Note {
				w.state.tables.edit(table.TableName).Note = note
			}
		}
		return w.Resync(ctx, stale...)
	})
}
