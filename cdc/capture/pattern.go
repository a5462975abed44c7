package capture

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// An attempt captures a fixed set of tables: those that the config names, and those in the stream's table list that a pattern
// stands for. When a check finds that the patterns now match other tables, capture reads the log up to the present, changes
// the list in a checkpoint, and starts a new attempt. That reads each new table by a snapshot, so none of its rows is missed.

// selection is a source's patterns and its except list, as a checkpoint stores them.
type selection struct {
	Patterns []cdc.TableName `json:"patterns"`
	Except   []cdc.TableName `json:"except,omitempty"`
}

// selectionOf returns the zero selection for a source without patterns.
func selectionOf(source *config.Source) (s selection) {
	names := func(entries []config.Table) (names []cdc.TableName) {
		for _, entry := range entries {
			names = append(names, cdc.TableName{Schema: cmp.Or(entry.Schema, source.DefaultSchema()), Name: entry.Name})
		}
		return names
	}
	if len(source.Patterns()) > 0 {
		s = selection{names(source.Patterns()), names(source.Except)}
	}
	return s
}

func (s selection) has(table cdc.TableName) bool {
	matches := func(pattern cdc.TableName) bool {
		return config.WildcardMatch(pattern.Schema, table.Schema) && config.WildcardMatch(pattern.Name, table.Name)
	}
	return slices.ContainsFunc(s.Patterns, matches) && !slices.ContainsFunc(s.Except, matches)
}

// resolvePatterns returns the source with an entry for each table that a pattern stands for, among those listed and those given.
func (s *streamState) resolvePatterns(source *config.Source, more []cdc.TableName) *config.Source {
	var matched []config.Table
	for _, name := range slices.Concat(s.tables.names(), more) {
		if entry := s.entryOf(name, source); entry.Matched {
			matched = append(matched, entry)
		}
	}
	return source.WithoutPatterns(matched)
}

// entryOf returns the config's entry for a table, with the column lists that the table has brought from earlier names.
func (s *streamState) entryOf(name cdc.TableName, source *config.Source) config.Table {
	entry, _ := source.Table(name.Schema, name.Name)
	entry.Also = append(entry.Also, s.Inherited.of(name)...)
	return entry
}

// CatalogChanged has capture check soon which tables the patterns match. Any goroutine may call it.
func (w *Writer) CatalogChanged() {
	if len(w.configured.Patterns()) > 0 {
		w.catalogChanged.Store(true)
	}
}

// followPatterns makes the stream's tables those that a check has found. If that changes them, it returns errReopen.
func (a *attempt) followPatterns(ctx context.Context, found cdc.Examination) error {
	if len(a.settings.Patterns()) == 0 || anyAboutWholeSource(found.Findings) { // the check may not have got as far as the tables
		return nil
	}
	joining, leaving := compareTables(a.w.settings, found.Matched)
	if len(joining)+len(leaving) == 0 && !a.configChanged {
		return a.reopenForLookalikes(found.Lookalikes)
	}
	// The stream must have the last changes of a table that leaves, and know any earlier name of one that joins.
	if err := a.reader.Barrier(ctx); err != nil {
		return err
	}
	if err := a.inspectSource(ctx); err != nil {
		return err
	}
	a.configChanged = false
	return a.w.between(func() error {
		state, log := &a.w.state, zerolog.Ctx(ctx)
		for _, name := range leaving {
			log.Info().Stringer("table", name).Msg("the table is gone or cannot be captured, so the patterns leave it out")
			if a.problems.names(name) {
				continue // the table is still there
			}
			if err := a.w.tellOfDrop(name, found.DropsUnlogged); err != nil {
				return err
			}
		}
		state.removeTables(leaving)
		copied := state.Inherited.lacking(found.Lookalikes)
		state.Inherited = append(state.Inherited, copied...)
		for _, name := range joining {
			log.Info().Stringer("table", name).Msg("a pattern matches the table, so it is captured")
			state.addMatched(name, a.settings)
			a.w.resyncChildren(name)
		}
		state.Selection = selectionOf(a.settings)
		lapsed := state.Inherited.dropLapsing()
		if err := a.w.checkpoint(); err != nil || len(joining)+len(leaving)+len(copied) == 0 && !lapsed {
			return err
		}
		return errReopen
	})
}

// compareTables returns the tables that are matched but not yet captured, and those that were matched and no longer are.
func compareTables(captured *config.Source, matched []cdc.TableName) (joining, leaving []cdc.TableName) {
	isMatched := make(map[cdc.TableName]bool, len(matched))
	for _, name := range matched {
		if isMatched[name] = true; !cdc.IsMatched(captured, name) {
			joining = append(joining, name)
		}
	}
	return joining, slices.DeleteFunc(cdc.TableNames(captured), func(name cdc.TableName) bool {
		return isMatched[name] || !cdc.IsMatched(captured, name)
	})
}

// addMatched lists a table for the next attempt. It is cleared first, since an earlier table of its name may have had events.
//
// `snapshot: false` skips the rows that a table holds when the config first asks for it. If the
// patterns stood for this name already, the table has appeared since, and all its rows are changes.
func (s *streamState) addMatched(name cdc.TableName, source *config.Source) {
	s.tables.put(&tableState{TableName: name, Columns: columnList(s.entryOf(name, source)), Matched: true})
	table := s.tables.edit(name)
	if table.FromFirstRow = s.Selection.has(name); table.FromFirstRow || source.Snapshots() {
		table.Phase = clearing
	}
}

func (s *streamState) removeTables(names []cdc.TableName) {
	for _, name := range names {
		delete(s.tables.byName, name)
		s.fullList.outdated = true
	}
	removed := func(table *tableState) bool { return s.tables.get(table.TableName) == nil }
	s.tables.all, s.tables.changed = slices.DeleteFunc(s.tables.all, removed), slices.DeleteFunc(s.tables.changed, removed)
}

// tellOfDrop tells consumers what the log has not, about a table that is gone. Nothing cascades into it any more.
func (w *Writer) tellOfDrop(name cdc.TableName, unlogged bool) error {
	table := w.state.tables.get(name)
	if table.hasCascades() {
		if err := w.SetCascades(name, nil); err != nil {
			return err
		}
	}
	if unlogged || table.Phase == clearing { // a table that waits to be cleared may have been dropped in a part of the log that was lost
		return w.publishDrop(name)
	}
	return nil
}

// publishDrop tells followers that a table's rows are gone, and ends its snapshot if it has one.
func (w *Writer) publishDrop(name cdc.TableName) error {
	if w.sinceCheckpoint > 0 { // after a crash, an unlogged event would not tell how far the log was read
		if err := w.checkpoint(); err != nil {
			return err
		}
	}
	if err := w.addUnlogged(change{op: cdc.Truncate, table: w.tableWithoutColumns(name)}, time.Now().UnixMilli()); err != nil {
		return err
	}
	if w.state.tables.get(name).Phase != live {
		w.state.End = append(w.state.End, name)
	}
	return w.checkpointWithoutWaiting()
}

// Replaced has a table cleared and read again because another has taken its name, with rows that the log does not
// carry. It is called within a transaction. Where snapshots are off, and no pattern promises all rows, it only truncates.
func (w *Writer) Replaced(ctx context.Context, name cdc.TableName) error {
	if table := w.state.tables.edit(name); table.Matched {
		table.FromFirstRow = true
	}
	if !w.takesSnapshots(name) {
		return w.Truncate(name)
	}
	return w.Resync(ctx, name)
}

// takesSnapshots reports whether the stream claims to hold all of a table's rows, and so must have those that the log lacks.
func (w *Writer) takesSnapshots(name cdc.TableName) bool {
	table := w.state.tables.get(name)
	return w.settings.Snapshots() || table != nil && table.FromFirstRow
}

// differsFrom reports whether the config's patterns or column lists have changed since the stream's tables were last matched.
func (s *streamState) differsFrom(source *config.Source) bool {
	return !reflect.DeepEqual(s.Selection, selectionOf(source)) || slices.ContainsFunc(s.Inherited, func(i inheritance) bool { return i.Lapsing })
}
