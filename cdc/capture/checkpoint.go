package capture

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// A source with few tables lists them all in every checkpoint. With many, a checkpoint lists only the tables that
// have changed, and names as its base the last one that listed them all. Retention keeps the stream from that base on.

const (
	// smallListBytes is the size up to which every checkpoint lists all tables.
	smallListBytes = 4 * humanize.KiByte
	// maxNamesPerNotice is the most snapshots whose beginning or end one checkpoint announces.
	maxNamesPerNotice = 100
)

// storedCheckpoint is a checkpoint's JSON.
type storedCheckpoint struct {
	streamState
	// Tables is a list of tableState. If it is too large, it is in the TableFragments messages just before this one.
	Tables         json.RawMessage `json:"tables,omitempty"`
	TableFragments int             `json:"table_parts,omitempty"`
	// Ordinal counts the checkpoints since the one that listed all tables, so that a lost one is noticed.
	Ordinal int `json:"ordinal,omitempty"`
}

// fullList describes the last checkpoint that listed every table, and what has been written since.
type fullList struct {
	// seq is the sequence of its first message, or 0 if there is none.
	seq     uint64
	bytes   int
	written time.Time

	checkpointsSince, bytesSince int
	// outdated says that no further checkpoint may build on the list, as when it has tables that are no longer captured.
	outdated bool
}

// fullListDue reports whether the next checkpoint should list all tables. Full lists are spaced so as to take at
// most a ninth of the stream's bytes. One is written sooner if the last one keeps old history from being discarded.
func (w *Writer) fullListDue() bool {
	last, streamBytes := w.state.fullList, int(w.stream.Bus.Settings.MaxBytes)
	return last.outdated || last.bytes <= smallListBytes || w.fullListHoldsHistory() ||
		last.bytesSince+w.sinceCheckpoint > min(8*last.bytes, streamBytes/8)
}

// fullListHoldsHistory reports whether the last full list is so old that history is kept noticeably longer than it should be.
func (w *Writer) fullListHoldsHistory() bool {
	last := w.state.fullList
	return last.checkpointsSince > 0 && time.Since(last.written) > w.stream.Bus.Settings.History/10
}

func (w *Writer) checkpointIfMoved() error {
	if w.state.LogPosition == w.storedPosition && len(w.state.tables.changed) == 0 && !w.fullListHoldsHistory() && !w.descriptionsDue() {
		return nil
	}
	return w.checkpoint()
}

// checkpoint records the state, and returns once the server has everything before it too.
func (w *Writer) checkpoint() error {
	if err := w.sendCheckpoint(w.out.commit); err != nil {
		return err
	}
	w.storedPosition = w.state.LogPosition
	w.onStored()
	return nil
}

// checkpointWithoutWaiting lets NATS store one chunk of a snapshot while the next is being read.
func (w *Writer) checkpointWithoutWaiting() error { return w.sendCheckpoint(w.out.add) }

// firstCheckpoint begins an attempt's messages with the state as it was recovered. It is always a single
// message, since the next attempt needs to find it in order to end this one's batch: see publisher.
func (w *Writer) firstCheckpoint(follows uint64) error {
	w.state.Follows = follows
	return w.writeCheckpoint(stream.StartCheckpoint, nil, w.state.fullList.bytes <= smallListBytes, w.out.commit)
}

// sendCheckpoint writes the state. If snapshots begin, it writes a start
// checkpoint, from which a follower that has lost its place may be able to go on.
func (w *Writer) sendCheckpoint(send func(subject string, body []byte) error) error {
	if w.descriptionsDue() {
		if err := w.repeatDescriptions(); err != nil {
			return err
		}
		defer func() { w.descriptions.bytesSince = 0 }()
	}
	changed := w.state.tables.takeChanged()
	var begun []cdc.TableName
	for _, table := range changed {
		if table.beginDue {
			table.beginDue, begun = false, append(begun, table.TableName)
		}
	}
	kind := stream.RoutineCheckpoint
	if len(begun) > 0 {
		kind, w.state.Follows = stream.StartCheckpoint, w.out.lastSeq()
		w.state.Whole = w.coversAllTables(len(begun))
	}

	for listed, first := changed, true; first || len(begun) > 0; kind, listed, first = stream.RoutineCheckpoint, nil, false {
		page := min(len(begun), maxNamesPerNotice)
		w.state.Begin, begun = begun[:page], begun[page:]
		w.state.Resync = slices.DeleteFunc(slices.Clone(w.state.Begin), func(name cdc.TableName) bool { return w.state.tables.get(name).Phase != clearing })
		if err := w.writeCheckpoint(kind, listed, w.fullListDue(), send); err != nil {
			return err
		}
	}
	w.saved.update(changed)
	w.onCheckpoint(changed)
	return nil
}

// coversAllTables reports whether this many snapshots are one for each table that is not suspended.
func (w *Writer) coversAllTables(snapshots int) bool {
	return !slices.ContainsFunc(w.state.tables.all, func(table *tableState) bool {
		if table.Suspended == nil {
			snapshots--
		}
		return snapshots < 0
	})
}

// writeCheckpoint sends one checkpoint, which lists either all tables or the changed ones.
func (w *Writer) writeCheckpoint(kind stream.Kind, changed []*tableState, listAll bool, send func(string, []byte) error) error {
	listed, full := changed, &w.state.fullList
	if listAll {
		listed = w.state.tables.all
	}
	tables, err := json.Marshal(listed)
	if err != nil {
		return err
	}
	if listAll {
		*full = fullList{seq: w.out.lastSeq() + 1, bytes: len(tables), written: time.Now()}
	} else {
		full.checkpointsSince++
	}

	stored := storedCheckpoint{streamState: w.state, Tables: tables, Ordinal: full.checkpointsSince}
	if len(tables) > max(w.maxBody/2, smallListBytes) {
		stored.Tables, stored.TableFragments = nil, (len(tables)+w.maxBody-1)/w.maxBody
		if err := w.publishFragments(tables, stored.TableFragments); err != nil {
			return err
		}
	}
	stored.Format, stored.Base = stream.SelfContainedFormat, 0
	if !listAll || stored.TableFragments > 0 {
		stored.Format, stored.Base = stream.Format, full.seq
	}
	body, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	if !listAll {
		full.bytesSince += w.sinceCheckpoint + len(body) + len(tables) - len(stored.Tables)
	}
	w.descriptions.bytesSince += w.sinceCheckpoint + len(body)
	w.sinceCheckpoint, w.state.Notice = 0, stream.Notice{}
	return send(w.stream.Subject(kind), body)
}

func parseCheckpoint(body []byte) (c storedCheckpoint, err error) {
	if _, err := stream.ParseCheckpoint(body); err != nil {
		return c, err
	}
	return c, json.Unmarshal(body, &c)
}

// addTables puts the tables of a checkpoint's list into the state.
func (s *streamState) addTables(list []byte) error {
	var tables []*tableState
	if err := json.Unmarshal(list, &tables); err != nil {
		return err
	}
	for _, table := range tables {
		s.tables.put(table)
	}
	return nil
}
