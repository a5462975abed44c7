package capture

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// A table's description is published before the first event that it describes. It comes from that event's own layout,
// so it is right even in a backlog. Once the log has caught up, the catalog describes the tables that have had no event.

// Describer describes the rows of a Table, and may include columns that are not captured. It need not fill in
// the table's name and engine. previous is the description in force, or nil if there is none or it was another table's.
type Describer func(previous *cdc.Description) (cdc.Description, error)

// descriptionState is the part of a table's state that concerns its description.
type descriptionState struct {
	// MySQL has no lasting column numbers, so capture gives them out. LastColumnID is the highest so far. ColumnIDs holds
	// those that ALTER TABLE has changed since the last description, by the column's name in lower case.
	LastColumnID int            `json:"last_column_id,omitempty"`
	ColumnIDs    map[string]int `json:"column_ids,omitempty"`

	// description is that of the last event encoded. published lags behind it while that event is held back.
	description, published *cdc.Description
}

// columnID returns the ID of a column that has one already, or else 0.
func (s descriptionState) columnID(name string) int {
	if id, altered := s.ColumnIDs[strings.ToLower(name)]; altered || s.description == nil {
		return id
	}
	for _, column := range s.description.Columns {
		if strings.EqualFold(column.Name, name) {
			return column.ID
		}
	}
	return 0
}

// highestColumnID also looks at the description, which after a crash may be newer than the last checkpoint.
func (s descriptionState) highestColumnID() int {
	highest := s.LastColumnID
	if s.description != nil {
		for _, column := range s.description.Columns {
			highest = max(highest, column.ID)
		}
	}
	return highest
}

// withColumnsAltered returns the state after a logged statement. A removed name gets a new ID, for a column that may take that name later.
func (s descriptionState) withColumnsAltered(by Alteration) descriptionState {
	if len(by.Removed) == 0 {
		return s
	}
	next := s
	next.ColumnIDs, next.LastColumnID = map[string]int{}, s.highestColumnID()
	maps.Copy(next.ColumnIDs, s.ColumnIDs)
	for _, name := range by.Removed {
		next.LastColumnID++
		next.ColumnIDs[name] = next.LastColumnID
	}
	for from, to := range by.Renamed {
		next.ColumnIDs[to] = cmp.Or(s.columnID(from), next.ColumnIDs[to])
	}
	return next
}

// Completed returns a reader's description with the table's name and engine, and with the key in the table's order.
func Completed(d cdc.Description, source *config.Source, table cdc.TableName) *cdc.Description {
	key := d.Key
	d.TableName, d.Engine, d.Columns, d.Key = table, source.Engine(), slices.Clone(d.Columns), nil
	for _, column := range d.Columns {
		if slices.Contains(key, column.Name) {
			d.Key = append(d.Key, column.Name)
		}
	}
	return &d
}

// complete makes a reader's description into the one that is published. If that says nothing new, it returns the one in force.
func (w *Writer) complete(table *tableState, given cdc.Description) *cdc.Description {
	d, lastID := Completed(given, w.settings, table.TableName), table.highestColumnID()
	for i, column := range d.Columns {
		if d.Engine != config.MySQL {
			break
		}
		if d.Columns[i].ID = table.columnID(column.Name); d.Columns[i].ID == 0 {
			lastID++
			d.Columns[i].ID = lastID
		}
	}
	if d.Equal(table.description) {
		return table.description
	}
	return d
}

// adopt makes a description the one for the table's next events.
func (w *Writer) adopt(table *tableState, d *cdc.Description) {
	if d == table.description && table.ColumnIDs == nil {
		return
	}
	w.state.tables.edit(table.TableName)
	if table.description, table.ColumnIDs = d, nil; d.Engine == config.MySQL {
		table.LastColumnID = table.highestColumnID()
	}
}

// describeLayout brings the description of a table in line with the layout of its next event.
func (w *Writer) describeLayout(t *Table, logged bool) error {
	if err := t.checkKeyed(); logged && err != nil {
		return err
	}
	previous := t.state.description
	if t.state.Shape == nil {
		previous = nil
	}
	d, err := t.Describe(previous)
	if err != nil {
		return fmt.Errorf("describe table %s: %w", t.Name, err)
	}
	captured := t.namesOf(t.columns)
	d.Columns = slices.DeleteFunc(slices.Clone(d.Columns), func(c cdc.Column) bool { return !slices.Contains(captured, c.Name) })
	d.Key = t.namesOf(t.key)
	next := w.complete(t.state, d)
	if logged && t.description == nil && next != t.state.description {
		w.alterations.Add(1) // a reading of the catalog that is under way may be older than this layout
	}
	t.description = next
	w.adopt(t.state, next)
	return nil
}

// describeFromCatalog publishes a table's present description if it is news. The log must have caught up with the catalog.
func (w *Writer) describeFromCatalog(table *tableState, d cdc.Description) error {
	w.adopt(table, w.complete(table, d))
	return w.announce(table, table.description)
}

// Description returns a table's description at the present point in the log, or nil. It is called within a transaction.
func (w *Writer) Description(name cdc.TableName) *cdc.Description {
	return w.state.tables.get(name).description
}

// SetCascades publishes that a statement has changed a table's foreign keys. Consumers need to know
// that before the next change of a parent, even if the table itself has none. The caller must hold the transaction lock, as within a transaction.
func (w *Writer) SetCascades(name cdc.TableName, cascades []cdc.Cascade) error {
	table := w.state.tables.get(name)
	if table.description == nil || w.tx.repeated || w.tx.holding {
		return nil
	}
	next := *table.description
	next.Cascades, table.description = cascades, &next
	return w.announce(table, &next)
}

// announce publishes a description, unless the table's last one says the same.
func (w *Writer) announce(table *tableState, d *cdc.Description) error {
	known := d.Equal(table.published)
	if table.published = d; known {
		return nil
	}
	_, err := w.publishDescription(d)
	return err
}

func (w *Writer) publishDescription(d *cdc.Description) (bytes int, err error) {
	body, err := json.Marshal(d)
	if err != nil {
		return 0, err
	}
	if bytes = len(body); bytes > w.maxBody {
		stub := struct {
			cdc.TableName
			Fragments int `json:"parts"`
		}{d.TableName, (bytes + w.maxBody - 1) / w.maxBody}
		if err := w.publishFragments(body, stub.Fragments); err != nil {
			return 0, err
		}
		if body, err = json.Marshal(stub); err != nil {
			return 0, err
		}
	}
	return bytes, w.out.add(w.stream.DescriptionSubject(d.TableName), body)
}

// descriptionSet is the last repetition of all descriptions. History can be discarded only up to its beginning.
type descriptionSet struct {
	bytes   int
	written time.Time
	// bytesSince counts the events and checkpoints since, up to the last checkpoint.
	bytesSince int
}

// descriptionsDue reports whether the next checkpoint should repeat all descriptions, so that the history before it can be discarded.
func (w *Writer) descriptionsDue() bool {
	if w.state.Described == 0 {
		return slices.ContainsFunc(w.state.tables.all, func(t *tableState) bool { return t.published != nil })
	}
	limits, since := w.stream.Bus.Settings, w.descriptions.bytesSince+w.sinceCheckpoint
	spacing := min(max(w.checkpointSpacing/2, 64*w.descriptions.bytes), int(limits.MaxBytes)/16)
	return since > spacing || since > 0 && time.Since(w.descriptions.written) > limits.History/10
}

// repeatDescriptions publishes all descriptions again. A checkpoint must follow.
func (w *Writer) repeatDescriptions() error {
	w.state.Described, w.descriptions = w.out.lastSeq()+1, descriptionSet{written: time.Now()}
	// If the checkpoint built on an earlier list of tables, the history from there on would be kept without its descriptions.
	w.state.fullList.outdated = true
	for _, table := range w.state.tables.all {
		if table.published == nil {
			continue
		}
		bytes, err := w.publishDescription(table.published)
		if err != nil {
			return err
		}
		w.descriptions.bytes += bytes
	}
	return nil
}

// recallDescriptions reads the descriptions that are in force at the stream's end, so that they are not taken for news.
func (w *Writer) recallDescriptions(ctx context.Context, end *streamEnd) error {
	inForce, err := w.stream.History().Descriptions(ctx, end.LastSeq)
	if err != nil {
		return err
	}
	w.state.tables.setDescriptions(inForce)
	first, err := end.At(ctx, w.state.Described)
	if first == nil || end.outOfOrder { // one of them may be missing
		w.state.Described = 0
		return err
	}
	w.descriptions = descriptionSet{written: first.Time, bytesSince: end.bytesAfter(first.Sequence)}
	return nil
}

func (l *tableList) setDescriptions(inForce stream.Descriptions) {
	for _, table := range l.all {
		table.description, table.published = inForce[table.TableName], inForce[table.TableName]
	}
}
