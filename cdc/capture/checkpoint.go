package capture

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// mark is a bookkeeping message. The last one, with the last event if that is
// later, holds everything that a reader needs to go on where another stopped.
type mark struct {
	stream.Checkpoint
	// Last is the stream's last change, if that lies beyond Checkpoint.
	Last   cdc.Position `json:"last,omitzero"`
	Tables []tableState `json:"tables"`
	// PendingChecks are what the reader has met in the log and has yet to look into.
	PendingChecks []string `json:"leads,omitempty"`
	// Settled is where the stream ended when this reader started. Messages missing before that are accounted for.
	Settled uint64 `json:"settled,omitempty"`
}

// tableState is a captured table and how far its snapshot has come.
type tableState struct {
	cdc.TableName
	// Columns is the configured column list; a change calls for a new snapshot.
	Columns string `json:"columns,omitempty"`
	// Note is the reader's own.
	Note string `json:"note,omitempty"`
	// Shape is what the rows in the stream look like, or nil before the first review.
	Shape  *shape `json:"shape,omitempty"`
	Phase  phase  `json:"phase,omitempty"`
	Cursor string `json:"cursor,omitempty"`
	Rows   int64  `json:"rows,omitempty"`
	// Reread holds the cursors of single rows that the snapshot still owes.
	Reread []string `json:"reread,omitempty"`
}

type phase string

const (
	live     phase = ""
	clearing phase = "clearing" // its history has a gap: a resync truncate is due, then reading
	reading  phase = "reading"
	joining  phase = "joining" // all is read; the log must catch up with the last chunk
)

// unread reports whether a snapshot is due and has not yet got anywhere.
func (t *tableState) unread() bool {
	return t.Phase == clearing || t.Phase == reading && t.Cursor == ""
}

func (m *mark) table(name cdc.TableName) *tableState {
	for i := range m.Tables {
		if m.Tables[i].TableName == name {
			return &m.Tables[i]
		}
	}
	return nil
}

// resume returns where a reader must start.
func (m *mark) resume(source *config.Source) Resume {
	from := Resume{LogPosition: m.LogPosition, Tx: m.Last.Tx, Notes: map[cdc.TableName]string{}, PendingChecks: m.PendingChecks}
	for _, name := range cdc.TableNames(source) {
		if table := m.table(name); table != nil && table.Note != "" {
			from.Notes[name] = table.Note
		}
	}
	return from
}

// startOver gives up the place in the log, and all that rested on it.
func (m *mark) startOver() {
	m.LogPosition, m.Last, m.PendingChecks = "", cdc.Position{}, nil
	m.snapshot(nil, clearing)
	for i := range m.Tables {
		m.Tables[i].Note, m.Tables[i].Shape = "", nil
	}
}

// adopt brings the table list in line with the config. A table that is new, or whose column
// list has changed, is due a snapshot. In a used stream it may have had events before.
func (m *mark) adopt(source *config.Source, used bool) {
	old := *m
	m.Tables = nil
	for i, name := range cdc.TableNames(source) {
		table := tableState{TableName: name, Columns: columnList(source.Tables[i])}
		known := old.table(name)
		if known != nil {
			table.Note, table.Shape = known.Note, known.Shape
		}
		switch {
		case known != nil && known.Columns == table.Columns:
			table = *known
		case source.Snapshots() && used && (known == nil || known.Phase == clearing):
			table.Phase = clearing
		case source.Snapshots():
			table.Phase = reading
		}
		m.Tables = append(m.Tables, table)
		if table.unread() {
			m.Begin = append(m.Begin, name)
		}
	}
	m.Whole = len(m.Begin) == len(m.Tables)
}

func columnList(table config.Table) string {
	if len(table.Include) > 0 {
		return "+" + strings.Join(slices.Sorted(slices.Values(table.Include)), ",")
	}
	return strings.Join(slices.Sorted(slices.Values(table.Exclude)), ",")
}

// snapshot starts the named tables' snapshots again from their beginning; none means all.
func (m *mark) snapshot(tables []cdc.TableName, first phase) {
	m.Begin = nil
	for i, table := range m.Tables {
		if len(tables) > 0 && !slices.Contains(tables, table.TableName) {
			continue
		}
		m.Tables[i] = tableState{TableName: table.TableName, Columns: table.Columns, Note: table.Note, Shape: table.Shape, Phase: first}
		if table.Phase == clearing {
			m.Tables[i].Phase = clearing
		}
		m.Begin = append(m.Begin, table.TableName)
	}
	m.Whole = len(m.Begin) == len(m.Tables)
}

// pending returns the table whose snapshot is next, or nil. Reading comes
// before joining, so that one wait for the log can end many snapshots.
func (m *mark) pending() *tableState {
	var waiting *tableState
	for i := range m.Tables {
		switch table := &m.Tables[i]; {
		case table.Phase == live:
		case table.Phase != joining || len(table.Reread) > 0:
			return table
		case waiting == nil:
			waiting = table
		}
	}
	return waiting
}

func parseMark(body []byte) (m mark, err error) {
	if _, err := stream.ParseCheckpoint(body); err != nil {
		return m, err
	}
	return m, json.Unmarshal(body, &m)
}
