package capture

import (
	"slices"
	"strconv"

	"github.com/tailrace/tailrace/cdc"
)

// change is what happened to a row, before it is encoded as an event.
type change struct {
	op            cdc.Op
	table         *Table
	before, after *Image
	// older is the row before an update. Columns that the log left out of after are copied from it.
	older                    *Image
	moved, noCascade, resync bool
}

// provenance is where and when a change was made.
type provenance struct {
	at cdc.Position
	// tx is the event's source.tx, or "" in a snapshot.
	tx                       string
	committedMs, publishedMs int64
}

// txSeparator stands between a transaction's ID and its fingerprint in source.tx.
const txSeparator = "~"

// label returns the transaction as source.tx shows it.
func (t Transaction) label() string {
	if t.Fingerprint == "" {
		return t.ID
	}
	return t.ID + txSeparator + t.Fingerprint
}

// appendJSON writes the event. With fragments above zero it writes only a stub,
// which says that the event is spread over that many messages before it.
func (c change) appendJSON(dst []byte, from provenance, fragments int) []byte {
	t, keyed := c.table, c.after
	if t.keyless() {
		keyed = nil
	} else if keyed == nil {
		keyed = c.before
	}
	dst = append(append(dst, `{"op":"`...), c.op...)
	dst = t.appendObject(append(dst, `","key":`...), t.key, keyed, c.older)
	switch {
	case c.moved && c.op == cdc.Create:
		dst = t.appendObject(append(dst, `,"old_key":`...), t.key, c.older, nil)
	case c.moved:
		dst = append(dst, `,"moved":true`...)
	case c.resync:
		dst = append(dst, `,"resync":true`...)
	}
	if c.noCascade {
		dst = append(dst, `,"no_cascade":true`...)
	}
	if fragments > 0 {
		dst = strconv.AppendInt(append(dst, `,"parts":`...), int64(fragments), 10)
	} else {
		dst = t.appendObject(append(dst, `,"before":`...), t.columns, c.before, nil)
		dst = t.appendObject(append(dst, `,"after":`...), t.columns, c.after, c.older)
		if c.after != nil {
			dst = t.appendJSONNulls(t.appendUnchanged(dst, c.after, c.older), `,"json_null":[`, c.after, c.older)
		}
		if t.keyless() { // two rows may differ in nothing else
			dst = t.appendJSONNulls(dst, `,"before_json_null":[`, c.before, nil)
		}
	}
	dst = from.at.Append(append(dst, t.sourceJSON...))
	if from.tx != "" {
		dst = append(append(dst, `","tx":"`...), from.tx...)
	}
	dst = strconv.AppendInt(append(dst, `","ts_ms":`...), from.committedMs, 10)
	dst = strconv.AppendInt(append(dst, `},"ts_ms":`...), from.publishedMs, 10)
	return append(dst, '}')
}

// rowBytes is the size of the values in the change's images.
func (c change) rowBytes() (bytes int) {
	for _, image := range [...]*Image{c.before, c.after} {
		if image != nil {
			bytes += len(image.Buf)
		}
	}
	return bytes
}

// encodedEvent is an event that is ready to be published.
type encodedEvent struct {
	subject string
	table   *tableState
	// description must be in force when the event is published. It is nil for a truncate, which any description fits.
	description *cdc.Description
	at          cdc.Position
	body        []byte
	// stub is set if body is too large for one message, and fragments is the number of messages that it then takes.
	stub      []byte
	fragments int
}

// txEndField closes the last event of a transaction.
const txEndField = `,"tx_end":true}`

// encode fills e, reusing its memory. It leaves room for endTransaction, so that no message exceeds maxBody.
func (e *encodedEvent) encode(c change, from provenance, maxBody int) {
	e.subject, e.at, e.stub = c.table.subject, from.at, nil
	e.table, e.description = c.table.state, c.table.description
	// With room made beforehand, a very large row is not copied each time that the buffer has to grow.
	const roomForNames = 4096
	e.body = c.appendJSON(slices.Grow(e.body[:0], c.rowBytes()+roomForNames), from, 0)
	if longest := len(e.body) + len(txEndField); longest > maxBody {
		e.fragments = (longest + maxBody - 1) / maxBody
		e.stub = c.appendJSON(nil, from, e.fragments)
	}
}

// endTransaction adds "tx_end":true to the event.
func (e *encodedEvent) endTransaction() {
	e.body = append(e.body[:len(e.body)-1], txEndField...)
	if e.stub != nil {
		e.stub = append(e.stub[:len(e.stub)-1], txEndField...)
	}
}
