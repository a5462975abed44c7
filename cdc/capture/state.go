package capture

import (
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// streamState is all that capture needs to go on where it stopped. Checkpoints record it.
type streamState struct {
	stream.Checkpoint
	// LastChange is the position of the stream's last logged event, if that lies beyond LogPosition.
	LastChange cdc.Position `json:"last,omitzero"`
	// LastTx becomes Resume.Last.
	LastTx txRecord `json:"last_tx,omitzero"`
	// OpenTx is the source.tx of the stream's last logged event, if that event does not have tx_end.
	OpenTx string `json:"open_tx,omitempty"`
	// PendingChecks are what the reader has met in the log and has yet to compare with the catalog. See Writer.AddPendingCheck.
	PendingChecks []string `json:"leads,omitempty"`
	// StartedAfter is the stream's last sequence when the attempt that wrote the checkpoint started.
	// That attempt has dealt with any messages that were missing up to there.
	StartedAfter uint64 `json:"settled,omitempty"`
	// Repairs counts the gaps that were repaired. A restored server uses its transaction ids again,
	// so each repair moves the steps in positions up by stepsPerRepair, which keeps positions unique.
	Repairs uint64 `json:"repairs,omitempty"`
	// Selection is the patterns as they were when the table list was last matched with the catalog.
	Selection selection `json:"selection,omitzero"`
	// Inherited holds the column lists that renamed and copied tables keep. See rename.go.
	Inherited inheritances `json:"inherited,omitempty"`

	tables tableList
	// fullList is the last checkpoint that listed every table.
	fullList fullList
}

const stepsPerRepair = 1_000_000_000

// txRecord is a Transaction as a checkpoint stores it.
type txRecord struct {
	ID          string `json:"id"`
	CommittedMs int64  `json:"ts_ms"`
	Fingerprint string `json:"fingerprint,omitempty"`
	// Whole says that the stream holds the transaction up to its end.
	Whole bool `json:"whole,omitempty"`
}

// resume returns where a reader must start.
func (s *streamState) resume(source *config.Source) Resume {
	from := Resume{
		LogPosition: s.LogPosition, Tx: s.LastChange.Tx, PendingChecks: s.PendingChecks,
		Notes: map[cdc.TableName]string{}, Suspended: map[cdc.TableName]bool{},
	}
	if s.LastTx.ID != "" {
		from.Last = Transaction{ID: s.LastTx.ID, Committed: time.UnixMilli(s.LastTx.CommittedMs), Fingerprint: s.LastTx.Fingerprint}
	}
	for _, table := range s.tables.all {
		_, captured := source.Table(table.Schema, table.Name)
		if captured && table.Note != "" {
			from.Notes[table.TableName] = table.Note
		}
		if captured && table.Suspended != nil {
			from.Suspended[table.TableName] = true
		}
	}
	return from
}

// closeOpenTx has the next checkpoint tell followers that a transaction is over although none
// of its events has tx_end. It reports whether there was such a transaction.
func (s *streamState) closeOpenTx() bool {
	s.EndsTx, s.OpenTx = s.OpenTx, ""
	return s.EndsTx != ""
}

// startOver gives up the place in the log, and has every table cleared and read again.
func (s *streamState) startOver() {
	s.closeOpenTx()
	s.LogPosition, s.LastChange, s.LastTx, s.PendingChecks = "", cdc.Position{}, txRecord{}, nil
	for _, table := range s.tables.all {
		s.startTableOver(table.TableName)
	}
}

// startTableOver forgets all that is known of a table, a suspension too, and has it cleared and read again.
func (s *streamState) startTableOver(name cdc.TableName) {
	table := s.tables.edit(name)
	table.Note, table.Shape, table.Suspended, table.Changes = "", nil, nil, dropped
	s.beginSnapshot(name, clearing)
}

// beginSnapshot starts a table's snapshot from its first row. It does nothing
// for a table that is not captured, or is suspended and so will be read later anyway.
func (s *streamState) beginSnapshot(name cdc.TableName, first phase) {
	if table := s.tables.get(name); table == nil || table.Suspended != nil {
		return
	}
	table := s.tables.edit(name)
	if table.Phase == clearing {
		first = clearing
	}
	table.snapshotState = snapshotState{Phase: first, beginDue: true}
}

// applyConfig brings the table list in line with the config, and returns the config with its patterns resolved. A table
// that is new, or whose column list has changed, is due a snapshot. matched is for a new stream, which lists no table yet.
func (s *streamState) applyConfig(configured *config.Source, matched ...cdc.TableName) *config.Source {
	if len(configured.Patterns()) == 0 {
		s.Selection = selection{}
	}
	s.updateInherited(configured)
	source := s.resolvePatterns(configured, matched)
	// In a stream that is in use, a new table may have had events before it was taken out of the config.
	firstPhase := reading
	if len(s.tables.all) > 0 {
		firstPhase = clearing
	}
	old, kept := s.tables, 0
	s.tables = tableList{}
	for i, name := range cdc.TableNames(source) {
		table, columns := old.get(name), columnList(source.Tables[i])
		isNew := table == nil
		if isNew {
			table = &tableState{TableName: name}
		} else {
			kept++
		}
		s.tables.put(table)
		if entry := source.Tables[i]; table.Matched != entry.Matched {
			s.tables.edit(name).Matched = entry.Matched
		}
		switch {
		case isNew || table.Columns != columns:
			s.tables.edit(name).Columns = columns
			if !source.Snapshots() && !table.FromFirstRow && table.Phase == live {
				break
			}
			if isNew {
				s.beginSnapshot(name, firstPhase)
			} else {
				s.beginSnapshot(name, reading)
			}
		case table.unread():
			s.beginSnapshot(name, table.Phase) // a crash may have kept its beginning from being announced
		}
	}
	s.fullList.outdated = kept < len(old.all)
	return source
}
