package webhook

import (
	"context"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

func (s *sink) wants(table cdc.TableName) bool { return s.settings.Wants(table.Schema, table.Name) }

// replayAll has capture read the sink's tables again.
func (s *sink) replayAll(ctx context.Context, bus *stream.Bus) error {
	if len(s.settings.Tables) == 0 {
		return bus.Stream(s.source.Name).Requests().Snapshot(ctx)
	}
	return s.requestSnapshot(ctx, bus.Stream(s.source.Name), nil)
}

// requestSnapshot has capture read the sink's tables, except those that the entries stand for.
func (s *sink) requestSnapshot(ctx context.Context, from *stream.Stream, except []config.Table) error {
	tables, err := s.catalog.Describe(ctx)
	var names []cdc.TableName
	for _, table := range tables {
		if name := table.Name; s.wants(name) && !s.source.Matches(except, name.Schema, name.Name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 || err != nil {
		return err
	}
	return from.Requests().Snapshot(ctx, names...)
}

// selection is the sink's tables setting, as it is remembered between starts. Its zero value names no table.
type selection struct {
	All     bool    `json:"all,omitempty"`
	Entries []entry `json:"entries,omitempty"`
}

type entry struct {
	cdc.TableName
	Literal bool `json:"literal,omitempty"`
}

func selectionOf(tables []config.Table) selection {
	s := selection{All: len(tables) == 0}
	for _, table := range tables {
		s.Entries = append(s.Entries, entry{cdc.TableName{Schema: table.Schema, Name: table.Name}, table.Literal})
	}
	return s
}

func (s selection) tables() (tables []config.Table) {
	for _, e := range s.Entries {
		tables = append(tables, config.Table{Schema: e.Schema, Name: e.Name, Literal: e.Literal})
	}
	return tables
}

// requestAddedTables has capture read the tables that the sink has passed over so far, because its config did not name them.
func (f *follower) requestAddedTables(ctx context.Context) error {
	cursors, now := f.stream.Cursors(), selectionOf(f.settings.Tables)
	before, err := stream.LoadMemo[selection](ctx, cursors, f.settings.Name)
	if err != nil || before.All == now.All && slices.Equal(before.Entries, now.Entries) {
		return err
	}
	if f.cursor.Seq > 0 && !before.All && f.source.Snapshots() {
		if err := f.requestSnapshot(ctx, f.stream, before.tables()); err != nil {
			return err
		}
	}
	return stream.SaveMemo(ctx, cursors, f.settings.Name, now)
}
