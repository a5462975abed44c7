package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// If `cards` has an entry that excludes card_number, and is renamed to `cards_old`, a pattern would capture it with that
// column. So a column list follows its table through renames, and holds for the new name until that gets an entry of its own.
// A cdc.Lookalike inherits in the same way, so it keeps the list if the original is altered or dropped later.

// inheritance is a column list that a table has from an earlier name, or from its original. The table need not be captured.
type inheritance struct {
	cdc.TableName
	config.ColumnList
	// Note is the reader's note on the table, by which it can tell if the table is renamed again.
	Note string `json:"note,omitempty"`
	// Lapsing marks the list of an entry that was taken out of the config, perhaps because its
	// table was renamed while capture was down. It holds only until capture has caught up.
	Lapsing bool `json:"lapsing,omitempty"`
}

type inheritances []inheritance

func (all inheritances) of(name cdc.TableName) (lists []config.ColumnList) {
	for _, i := range all {
		if i.TableName == name {
			lists = append(lists, i.ColumnList)
		}
	}
	return lists
}

// lacking returns the lists that lookalikes have yet to inherit.
func (all inheritances) lacking(lookalikes []cdc.Lookalike) (lacking inheritances) {
	for _, l := range lookalikes {
		for _, list := range l.Lists {
			same := func(i inheritance) bool { return i.TableName == l.Table && !i.Lapsing && i.Equal(list) }
			if !slices.ContainsFunc(all, same) {
				lacking = append(lacking, inheritance{TableName: l.Table, ColumnList: list})
			}
		}
	}
	return lacking
}

// reopenForLookalikes returns errReopen if a captured table has come to look like a copy. The next attempt starts with its new lists.
func (a *attempt) reopenForLookalikes(lookalikes []cdc.Lookalike) error {
	if len(lookalikes) == 0 {
		return nil
	}
	return a.w.between(func() error {
		if a.w.state.Inherited.lacking(lookalikes) != nil {
			return errReopen
		}
		return nil
	})
}

// dropLapsing reports whether there was any.
func (all *inheritances) dropLapsing() bool {
	before := len(*all)
	*all = slices.DeleteFunc(*all, func(i inheritance) bool { return i.Lapsing })
	return len(*all) < before
}

// updateInherited applies a config to the inherited lists. It must run before the table list is brought in line with that config.
func (s *streamState) updateInherited(source *config.Source) {
	named := func(name cdc.TableName) bool {
		entry, captured := source.Table(name.Schema, name.Name)
		return captured && !entry.Matched
	}
	s.Inherited = slices.DeleteFunc(s.Inherited, func(i inheritance) bool { return named(i.TableName) })
	for _, table := range s.tables.all {
		if table.Columns != "" && !table.Matched && !named(table.TableName) && len(source.Patterns()) > 0 {
			s.Inherited = append(s.Inherited, inheritance{table.TableName, parseColumnList(table.Columns), table.Note, true})
		}
	}
}

// Renamed passes a table's column lists on to its new name. Either name may be one that is not captured.
// It is called from Stream's goroutine, before any row under the new name.
func (w *Writer) Renamed(ctx context.Context, from, to cdc.TableName) error {
	return w.locked(func() error { return w.inherit(ctx, from, to) })
}

// FindRenames is Renamed for a log that does not show renames, and is called outside transactions. It asks nameOf
// for the present name of each table that has a column list and a note. nameOf returns the zero name if the table is gone.
func (w *Writer) FindRenames(ctx context.Context, nameOf func(note string) (cdc.TableName, error)) error {
	if len(w.configured.Patterns()) == 0 {
		return nil
	}
	var limited inheritances
	err := w.between(func() error {
		limited = slices.Clone(w.state.Inherited)
		for _, table := range w.state.tables.all {
			if table.Columns != "" {
				limited = append(limited, inheritance{TableName: table.TableName, Note: table.Note})
			}
		}
		return nil
	})
	for _, table := range limited {
		var now cdc.TableName
		if err == nil && table.Note != "" {
			now, err = nameOf(table.Note)
		}
		if err == nil && now != (cdc.TableName{}) && now != table.TableName {
			err = w.between(func() error { return w.inherit(ctx, table.TableName, now) })
		}
	}
	return err
}

func (w *Writer) inherit(ctx context.Context, from, to cdc.TableName) error {
	heir, captured := w.configured.Table(to.Schema, to.Name)
	if len(w.configured.Patterns()) == 0 || captured && !heir.Matched {
		return nil
	}
	var passed inheritances
	if table := w.state.tables.get(from); table != nil {
		entry, _ := w.configured.Table(from.Schema, from.Name)
		for _, list := range entry.ColumnLists() {
			passed = append(passed, inheritance{ColumnList: list, Note: table.Note})
		}
	}
	passed = append(passed, slices.DeleteFunc(slices.Clone(w.state.Inherited), func(i inheritance) bool { return i.TableName != from })...)

	before := len(w.state.Inherited)
	for _, i := range passed {
		if !slices.ContainsFunc(slices.Concat(heir.ColumnLists(), w.state.Inherited.of(to)), i.Equal) {
			w.state.Inherited = append(w.state.Inherited, inheritance{TableName: to, ColumnList: i.ColumnList, Note: i.Note})
		}
	}
	if len(w.state.Inherited) == before {
		return nil
	}
	zerolog.Ctx(ctx).Warn().Stringer("table", to).Stringer("was", from).
		Msg("the renamed table keeps its include or exclude; to change that, give it an entry of its own")
	// This reader would publish all columns of a table that is captured under the new name already.
	w.state.suspend(cdc.Finding{
		Table: to, Problem: fmt.Sprintf("table %s was renamed to %s, and is read again with its own columns", from, to), Fix: "nothing",
	}, dropped)
	return w.checkpoint()
}
