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
	snapshot := bus.Stream(s.source.Name).Requests().Snapshot
	if len(s.settings.Tables) == 0 {
		return snapshot(ctx)
	}
	return s.request(ctx, snapshot, s.wants)
}

// request asks for a snapshot or a resync of those of the source's tables that are chosen.
func (s *sink) request(ctx context.Context, read func(context.Context, ...cdc.TableName) error, chosen func(cdc.TableName) bool) error {
	tables, err := s.catalog.Describe(ctx)
	var names []cdc.TableName
	for _, table := range tables {
		if chosen(table.Name) {
			names = append(names, table.Name)
		}
	}
	if len(names) == 0 || err != nil {
		return err
	}
	return read(ctx, names...)
}

// memo is what the sink remembers between starts, so that it can tell which rows a new config makes it lack.
type memo struct {
	// All and Entries are the sink's tables setting.
	All     bool    `json:"all,omitempty"`
	Entries []entry `json:"entries,omitempty"`
	// Narrowed says that the setting has lost an entry at some time. A table that is
	// added may then be one whose old rows the endpoint has, and whose deletes it has missed.
	Narrowed bool `json:"narrowed,omitempty"`
	// Withheld names the tables of which the screen has kept rows or columns back. Capture may have had a newer config than
	// the sink did, so they are read again once the source's tables setting, whose digest is SourceTables, has changed.
	Withheld     []cdc.TableName `json:"withheld,omitempty"`
	SourceTables string          `json:"source_tables,omitempty"`
	// Stale names the tables that are due a resync because of a cascade.
	Stale []cdc.TableName `json:"stale,omitempty"`
}

type entry struct {
	cdc.TableName
	Literal bool `json:"literal,omitempty"`
}

func (s *sink) newMemo() memo {
	m := memo{All: len(s.settings.Tables) == 0, SourceTables: s.source.TablesDigest()}
	for _, table := range s.settings.Tables {
		m.Entries = append(m.Entries, entry{cdc.TableName{Schema: table.Schema, Name: table.Name}, table.Literal})
	}
	return m
}

func (m memo) tables() (tables []config.Table) {
	for _, e := range m.Entries {
		tables = append(tables, config.Table{Schema: e.Schema, Name: e.Name, Literal: e.Literal})
	}
	return tables
}

// requestAddedTables has capture read the tables that the sink has passed over so far, because its config did not name them.
func (f *follower) requestAddedTables(ctx context.Context) error {
	before, err := stream.LoadMemo[memo](ctx, f.stream.Cursors(), f.settings.Name)
	if err != nil {
		return err
	}
	f.memo = f.newMemo()
	f.memo.Stale = slices.DeleteFunc(before.Stale, func(table cdc.TableName) bool { return !f.wants(table) })
	gone := func(e entry) bool { return !slices.Contains(f.memo.Entries, e) }
	f.memo.Narrowed = before.Narrowed || !f.memo.All && (before.All || slices.ContainsFunc(before.Entries, gone))
	read := f.stream.Requests().Snapshot
	if before.Narrowed {
		read = f.stream.Requests().Resync
	}
	var released []cdc.TableName
	for _, table := range before.Withheld {
		if f.wants(table) && before.SourceTables != f.memo.SourceTables {
			released = append(released, table)
		} else {
			f.memo.Withheld = append(f.memo.Withheld, table)
		}
	}
	if len(released) > 0 {
		if err := f.stream.Requests().Snapshot(ctx, released...); err != nil {
			return err
		}
	}
	mayListMore := !before.All && (f.memo.All || !slices.Equal(before.Entries, f.memo.Entries))
	if mayListMore && f.cursor.Seq > 0 && f.source.Snapshots() {
		listed := before.tables()
		added := func(table cdc.TableName) bool {
			return f.wants(table) && !f.source.Matches(listed, table.Schema, table.Name)
		}
		if err := f.request(ctx, read, added); err != nil {
			return err
		}
	}
	return stream.SaveMemo(ctx, f.stream.Cursors(), f.settings.Name, f.memo)
}

// noteWithheld adds a table to the memo. It must be called before the cursor passes the event.
func (f *follower) noteWithheld(ctx context.Context, table cdc.TableName) error {
	return f.changeMemo(ctx, func(m *memo) { m.Withheld = withTable(m.Withheld, table) })
}

func withTable(tables []cdc.TableName, table cdc.TableName) []cdc.TableName {
	if slices.Contains(tables, table) {
		return tables
	}
	return append(slices.Clip(tables), table)
}

// changeMemo stores the memo if change alters one of its lists of tables, which it must not edit in place.
func (f *follower) changeMemo(ctx context.Context, change func(*memo)) error {
	f.changingMemo.Lock()
	defer f.changingMemo.Unlock()
	next := f.memo
	if change(&next); slices.Equal(next.Withheld, f.memo.Withheld) && slices.Equal(next.Stale, f.memo.Stale) {
		return nil
	}
	if err := stream.SaveMemo(ctx, f.stream.Cursors(), f.settings.Name, next); err != nil {
		return err
	}
	f.memo = next
	return nil
}
