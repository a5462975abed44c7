package rowhistory

import (
	"cmp"
	"context"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// Value is a column's value in JSON, or Null. It is empty if it is not known.
type Value string

// Null is SQL's NULL, which differs from JSON's null.
const Null Value = "NULL"

// Column is one column before and after an event. A deleted row's columns have only Old.
type Column struct {
	Name     string
	Old, New Value
}

// Changed is false unless both values are known.
func (c Column) Changed() bool { return c.Old != "" && c.New != "" && c.Old != c.New }

// Change is what an event did to its row.
type Change struct {
	Columns []Column
	// Basis is the sequence of the earlier event that the old values come from. It is zero if there is none, or if the log carried them.
	Basis uint64
}

// Tracker remembers rows from one event to the next, since PostgreSQL by default logs no old values. Make one with Tracker{}.
type Tracker map[rowID]Change

// Apply returns an event's change. Give it the events in order.
func (t Tracker) Apply(event cdc.Event) Change {
	var last Change
	if lacksOldValues(event) {
		last = t[priorID(event)]
	}
	change := Change{Basis: last.Basis}
	if event.Op == cdc.Delete && last.Basis != 0 {
		for _, c := range last.Columns {
			change.Columns = append(change.Columns, Column{Name: c.Name, Old: c.New})
		}
	} else {
		change.Columns = columnsOf(event, last)
	}

	switch id := (rowID{event.Table, event.Key}); {
	case event.Key != "" && event.After != "":
		t[id] = Change{change.Columns, event.Seq}
	case event.Moved && hasOldRow(event): // the create that follows needs the row
		t[id] = Change{columnsOf(cdc.Event{After: event.Before}, Change{}), event.Seq}
	case !event.Moved:
		delete(t, id)
	}
	return change
}

// columnsOf fills in from the row's last change what the event leaves out.
func columnsOf(event cdc.Event, last Change) (columns []Column) {
	before, after := valuesOf(event.Before, event.BeforeJSONNull), valuesOf(event.After, event.JSONNull)
	remembered := map[string]Value{}
	for _, c := range last.Columns {
		remembered[c.Name] = c.New
	}
	for name := range cmp.Or(event.After, event.Before).All() {
		old, known := remembered[name]
		switch logged := before[name]; {
		case logged == Null && after[name] == "null": // in most tables, the log's old row does not tell the two nulls apart
			old = after[name]
		case logged != "":
			old = logged
		case !known && last.Basis != 0: // the column was added since
			old = Null
		}
		columns = append(columns, Column{name, old, after[name]})
	}
	for _, name := range event.Unchanged {
		columns = append(columns, Column{name, remembered[name], remembered[name]})
	}
	return columns
}

func valuesOf(row cdc.Row, jsonNull []string) map[string]Value {
	values := map[string]Value{}
	for name, value := range row.All() {
		if values[name] = Value(value.Raw); value.Raw == "null" && !slices.Contains(jsonNull, name) {
			values[name] = Null
		}
	}
	return values
}

// priorID is the key that the row had before the event.
func priorID(event cdc.Event) rowID { return rowID{event.Table, cmp.Or(event.OldKey, event.Key)} }

// hasOldRow reports whether the log carried more of the old row than its key.
func hasOldRow(event cdc.Event) bool { return len(readingOf(event.Before)) > len(readingOf(event.Key)) }

// lacksOldValues reports whether the row's earlier events would tell more than this one does.
func lacksOldValues(event cdc.Event) bool {
	return event.Key != "" && !hasOldRow(event) && (event.Op != cdc.Create || event.OldKey != "")
}

// ChangeOf returns an event's change, searching the stream for the row's earlier values if it has to.
// With an error, the change holds what the event itself tells.
func (x *Index) ChangeOf(ctx context.Context, event cdc.Event) (Change, error) {
	// A large value that has not changed for this many events is left unknown.
	const mostEvents = 20
	chain := []cdc.Event{event}
	// A snapshot's event nearly always is its row's first, so a search would be for nothing.
	for needed := lacksOldValues(event) && event.Op != cdc.Read; needed && len(chain) < mostEvents; {
		earlier, err := x.previous(ctx, chain[0])
		if err != nil {
			return Tracker{}.Apply(event), err
		}
		if earlier == nil {
			break
		}
		chain = slices.Insert(chain, 0, *earlier)
		lacksNeeded := slices.ContainsFunc(earlier.Unchanged, func(name string) bool { return event.After.Get(name).Exists() })
		needed = lacksOldValues(*earlier) && (earlier.Moved || lacksNeeded)
	}
	tracker := Tracker{}
	for _, earlier := range chain[:len(chain)-1] {
		tracker.Apply(earlier)
	}
	return tracker.Apply(event), nil
}

// previous returns the row's last event before this one, or nil. It is often close by, and then no index is needed.
func (x *Index) previous(ctx context.Context, event cdc.Event) (*cdc.Event, error) {
	const closeBy = 2000
	ops := []cdc.Op{cdc.Create, cdc.Update, cdc.Delete, cdc.Read}
	near := block{span: stream.Range{From: event.Seq - min(event.Seq, closeBy), To: event.Seq}}
	if found, err := x.lastBefore(ctx, []block{near}, priorID(event), event.Seq, ops...); found != nil || err != nil {
		return found, err
	}
	blocks, err := x.update(ctx)
	if err != nil {
		return nil, err
	}
	return x.lastBefore(ctx, blocks, priorID(event), event.Seq, ops...)
}
