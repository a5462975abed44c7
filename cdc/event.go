package cdc

import (
	"errors"
	"iter"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

// Op says what happened to a row.
type Op string

// The operations in a stream.
const (
	Create   Op = "c"
	Update   Op = "u"
	Delete   Op = "d"
	Read     Op = "r"
	Truncate Op = "t"
)

// Followers also see where a table's snapshot begins and ends.
// A row that was neither read nor changed between the two is gone.
const (
	SnapshotBegin Op = "snapshot begin"
	SnapshotEnd   Op = "snapshot end"
)

// Event is one row change. docs/events.md describes its JSON.
type Event struct {
	Op     Op
	Table  TableName
	Key    Row
	Before Row
	After  Row
	// Unchanged names the columns that After leaves out because the log does not carry them.
	Unchanged []string

	// A changed key is a Delete with Moved set, then a Create with OldKey,
	// whose Unchanged columns are those of the deleted row.
	Moved  bool
	OldKey Row

	// NoCascade marks a MySQL change that was made with foreign_key_checks off, and so left its child rows alone.
	NoCascade bool

	// Resync marks a Truncate that the source never ran: a snapshot follows a gap, and consumers
	// that know nothing of snapshots must forget their rows. Followers are not given these.
	Resync bool

	Position  string
	Committed time.Time
	Seq       uint64
	Raw       []byte
}

// Row is a JSON object of column values, or "" for none.
type Row string

// All yields the columns in the table's order.
func (r Row) All() iter.Seq2[string, gjson.Result] {
	return func(yield func(string, gjson.Result) bool) {
		if r != "" {
			gjson.Parse(string(r)).ForEach(func(name, value gjson.Result) bool { return yield(name.Str, value) })
		}
	}
}

// Get returns a column's value, which does not exist if the row lacks the column.
func (r Row) Get(column string) gjson.Result {
	return gjson.Get(string(r), gjson.Escape(column))
}

var errNotAnEvent = Permanent(errors.New("the message is not a change event"))

// ParseEvent reads an event's JSON. The result's strings share one copy of it.
func ParseEvent(seq uint64, body []byte) (Event, error) {
	event := Event{Seq: seq, Raw: body}
	for name, value := range Row(body).All() {
		switch name {
		case "op":
			event.Op = Op(value.Str)
		case "key":
			event.Key = rowOf(value)
		case "old_key":
			event.OldKey = rowOf(value)
		case "before":
			event.Before = rowOf(value)
		case "after":
			event.After = rowOf(value)
		case "moved":
			event.Moved = value.Bool()
		case "no_cascade":
			event.NoCascade = value.Bool()
		case "resync":
			event.Resync = value.Bool()
		case "unchanged":
			for _, column := range value.Array() {
				event.Unchanged = append(event.Unchanged, column.Str)
			}
		case "source":
			event.parseSource(rowOf(value))
		}
	}
	if event.Op == "" || event.Position == "" {
		return event, errNotAnEvent
	}
	return event, nil
}

func (e *Event) parseSource(source Row) {
	for name, value := range source.All() {
		switch name {
		case "schema":
			e.Table.Schema = value.Str
		case "table":
			e.Table.Name = value.Str
		case "position":
			e.Position = value.Str
		case "ts_ms":
			e.Committed = time.UnixMilli(value.Int())
		}
	}
}

func rowOf(value gjson.Result) Row {
	if value.Type != gjson.JSON {
		return ""
	}
	return Row(value.Raw)
}

// change is an event on its way into the stream.
type change struct {
	op    Op
	table *Table
	// before and after are published as they are. older lends after the values it does not carry.
	before, after, older     *Image
	moved, noCascade, resync bool
}

// appendJSON writes the event. With parts above zero it writes only a stub,
// which says that the event is spread over that many messages before it.
func (c change) appendJSON(dst []byte, at position, committedMs, nowMs int64, parts int) []byte {
	t, keyed := c.table, c.after
	if keyed == nil {
		keyed = c.before
	}
	dst = append(append(dst, `{"op":"`...), c.op...)
	dst = t.appendObject(append(dst, `","key":`...), t.key, keyed, c.older)
	switch {
	case c.moved && c.op == Create:
		dst = t.appendObject(append(dst, `,"old_key":`...), t.key, c.older, nil)
	case c.moved:
		dst = append(dst, `,"moved":true`...)
	case c.resync:
		dst = append(dst, `,"resync":true`...)
	}
	if c.noCascade {
		dst = append(dst, `,"no_cascade":true`...)
	}
	if parts > 0 {
		dst = strconv.AppendInt(append(dst, `,"parts":`...), int64(parts), 10)
	} else {
		dst = t.appendObject(append(dst, `,"before":`...), t.columns, c.before, nil)
		dst = t.appendObject(append(dst, `,"after":`...), t.columns, c.after, c.older)
		if c.after != nil {
			dst = t.appendUnchanged(dst, c.after, c.older)
		}
	}
	dst = at.appendText(append(dst, t.origin...))
	dst = strconv.AppendInt(append(dst, `","ts_ms":`...), committedMs, 10)
	dst = strconv.AppendInt(append(dst, `},"ts_ms":`...), nowMs, 10)
	return append(dst, '}')
}
