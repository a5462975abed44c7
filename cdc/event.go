package cdc

import (
	"errors"
	"iter"
	"time"
	"unsafe"

	"github.com/dustin/go-humanize"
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

// TransactionEnd is a follower's event for a transaction that is over although none of its changes has TxEnd. That
// happens only if capture stopped within it, and the rest of its changes were no longer captured when it went on.
// The event has Tx and TxEnd, and no table.
const TransactionEnd Op = "transaction end"

// Describe is a follower's event for a table's first or changed Description. Only a follower that asks for descriptions gets it.
const Describe Op = "describe"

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

	// NoCascade is set on a MySQL change that left no unlogged cascade to repeat: foreign_key_checks was off, or the server logs cascades.
	NoCascade bool

	// Resync is set on a Truncate that the source never ran. It comes before a snapshot when deletes may have been missed,
	// so that the users' consumers forget their rows. Followers get SnapshotBegin and SnapshotEnd instead, and the first has Resync set.
	Resync bool

	// JSONNull names the columns of After that hold JSON's null, and not SQL's.
	JSONNull []string
	// BeforeJSONNull does the same for Before, in a table without a key.
	BeforeJSONNull []string

	// Description is the table's as of this event, for a follower that asks for descriptions. It is the same pointer until
	// the description changes. It is nil before a table's first description, as in what an earlier release stored.
	Description *Description

	// Tx is the same for the events of one source transaction, and TxEnd is set on the last of them.
	// Tx is empty in a snapshot's events, and in those that a release without transaction boundaries stored.
	Tx    string
	TxEnd bool

	// Position is the text of the change's [Position], and Committed the time of its commit.
	Position  string
	Committed time.Time
	// Seq is the event's sequence in its stream, and Raw its JSON.
	Seq uint64
	Raw []byte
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

// ParseEvent reads an event's JSON. The result's strings point into body, which must never be changed afterwards.
func ParseEvent(seq uint64, body []byte) (Event, error) {
	event := Event{Seq: seq, Raw: body}
	for name, value := range Row(unsafe.String(unsafe.SliceData(body), len(body))).All() {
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
			event.Unchanged = namesOf(value)
		case "json_null":
			event.JSONNull = namesOf(value)
		case "before_json_null":
			event.BeforeJSONNull = namesOf(value)
		case "tx_end":
			event.TxEnd = value.Bool()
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
		case "tx":
			e.Tx = value.Str
		case "position":
			e.Position = value.Str
		case "ts_ms":
			e.Committed = time.UnixMilli(value.Int())
		}
	}
}

func namesOf(list gjson.Result) (names []string) {
	for _, name := range list.Array() {
		names = append(names, name.Str)
	}
	return names
}

func rowOf(value gjson.Result) Row {
	if value.Type != gjson.JSON {
		return ""
	}
	return Row(value.Raw)
}

// MaxEventBytes is the size of the largest event, as JSON, that tailrace carries.
const MaxEventBytes = 128 * humanize.MiByte
