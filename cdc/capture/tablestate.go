package capture

import (
	"slices"
	"strings"
	"sync"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// tableState is what checkpoints record of a captured table.
type tableState struct {
	cdc.TableName
	// Columns is the configured column list; a change calls for a new snapshot.
	Columns string `json:"columns,omitempty"`
	// Matched says that only a pattern stands for the table. FromFirstRow says that it
	// appeared after that pattern was set, so that it is read even if snapshots are off.
	Matched      bool `json:"matched,omitempty"`
	FromFirstRow bool `json:"from_first_row,omitempty"`
	// Note is the text that the reader gave to Writer.Note.
	Note string `json:"note,omitempty"`
	// Shape is what the rows in the stream look like, or nil until the catalog is first read.
	Shape *shape `json:"shape,omitempty"`
	descriptionState
	snapshotState
	// Suspended, if set, says why the table cannot be captured. See suspend.go.
	Suspended *cdc.Finding `json:"suspended,omitempty"`
	// Changes says what becomes of a suspended table's changes.
	Changes suspendedChanges `json:"changes,omitempty"`

	// changed says that the next checkpoint must list the table.
	changed bool
}

// snapshotState is how far a table's snapshot has come. It is zero if there is none.
type snapshotState struct {
	Phase phase `json:"phase,omitempty"`
	// ResumeKey is what Reader.Chunk last returned.
	ResumeKey string `json:"cursor,omitempty"`
	Rows      int64  `json:"rows,omitempty"`
	// Reread holds the resume keys of single rows that the snapshot has yet to read again.
	Reread []string `json:"reread,omitempty"`

	// beginDue says that the next checkpoint must tell followers that the snapshot begins.
	beginDue bool
	// beingRead says that this snapshot, and not an earlier one, is the Writer's wholeRead.
	beingRead bool
	chunks    chunkHistory
}

// phase is a step of a table's snapshot. The steps are listed in their order.
type phase string

const (
	// clearing: deletes may have been missed, so a resync truncate comes before the rows.
	clearing phase = "clearing"
	// reading: the rows are published chunk by chunk.
	reading phase = "reading"
	// catchingUp: all rows are read, and the log must yet reach the moment of the last chunk.
	catchingUp phase = "joining"
	// live: there is no snapshot under way.
	live phase = ""
)

// unread reports whether a snapshot is due and has read no rows yet.
func (t *tableState) unread() bool {
	return t.Phase == clearing || t.Phase == reading && t.ResumeKey == ""
}

// leftOut reports whether the table's changes are kept out of the stream.
func (t *tableState) leftOut() bool { return t != nil && t.Suspended != nil && t.Changes == dropped }

func columnList(table config.Table) string {
	var texts []string
	for _, list := range table.ColumnLists() {
		if len(list.Include) > 0 {
			texts = append(texts, "+"+strings.Join(slices.Sorted(slices.Values(list.Include)), ","))
		} else {
			texts = append(texts, strings.Join(slices.Sorted(slices.Values(list.Exclude)), ","))
		}
	}
	return strings.Join(texts, ";")
}

// parseColumnList undoes columnList for a table with an entry of its own, which has one list.
func parseColumnList(text string) config.ColumnList {
	if names, include := strings.CutPrefix(text, "+"); include {
		return config.ColumnList{Include: strings.Split(names, ",")}
	}
	return config.ColumnList{Exclude: strings.Split(text, ",")}
}

// tableList holds the captured tables' states, and knows which have changed since the last checkpoint.
type tableList struct {
	all     []*tableState // in the order of the config
	byName  map[cdc.TableName]*tableState
	changed []*tableState
}

// get returns a table's state for reading, or nil.
func (l *tableList) get(name cdc.TableName) *tableState { return l.byName[name] }

func (l *tableList) names() []cdc.TableName {
	names := make([]cdc.TableName, len(l.all))
	for i, table := range l.all {
		names[i] = table.TableName
	}
	return names
}

// edit returns a captured table's state for changing.
func (l *tableList) edit(name cdc.TableName) *tableState {
	table := l.byName[name]
	if !table.changed {
		table.changed, l.changed = true, append(l.changed, table)
	}
	return table
}

// put adds a table, or overwrites the one of that name.
func (l *tableList) put(table *tableState) {
	if known := l.get(table.TableName); known != nil {
		*known = *table
		return
	}
	if l.byName == nil {
		l.byName = map[cdc.TableName]*tableState{}
	}
	l.all, l.byName[table.TableName] = append(l.all, table), table
}

// takeChanged returns the tables that were edited since the last call.
func (l *tableList) takeChanged() []*tableState {
	changed := l.changed
	for _, table := range changed {
		table.changed = false
	}
	l.changed = nil
	return changed
}

// savedTables is a copy of the tables' states as of the last checkpoint, for readers without the transaction lock.
type savedTables struct {
	mu     sync.Mutex
	byName map[cdc.TableName]tableState
}

func (s *savedTables) update(tables []*tableState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName == nil {
		s.byName = map[cdc.TableName]tableState{}
	}
	for _, table := range tables {
		s.byName[table.TableName] = *table
	}
}

func (s *savedTables) get(name cdc.TableName) tableState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byName[name]
}

// where returns the tables that match, sorted by name.
func (s *savedTables) where(match func(tableState) bool) (tables []tableState) {
	s.mu.Lock()
	for _, table := range s.byName {
		if match(table) {
			tables = append(tables, table)
		}
	}
	s.mu.Unlock()
	slices.SortFunc(tables, func(a, b tableState) int { return a.Compare(b.TableName) })
	return tables
}
