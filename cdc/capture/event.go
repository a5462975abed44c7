package capture

import (
	"strconv"

	"github.com/tailrace/tailrace/cdc"
)

// change is an event on its way into the stream.
type change struct {
	op    cdc.Op
	table *Table
	// before and after are published as they are. older lends after the values it does not carry.
	before, after, older     *Image
	moved, noCascade, resync bool
}

// appendJSON writes the event. With parts above zero it writes only a stub,
// which says that the event is spread over that many messages before it.
func (c change) appendJSON(dst []byte, at cdc.Position, committedMs, nowMs int64, parts int) []byte {
	t, keyed := c.table, c.after
	if keyed == nil {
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
	if parts > 0 {
		dst = strconv.AppendInt(append(dst, `,"parts":`...), int64(parts), 10)
	} else {
		dst = t.appendObject(append(dst, `,"before":`...), t.columns, c.before, nil)
		dst = t.appendObject(append(dst, `,"after":`...), t.columns, c.after, c.older)
		if c.after != nil {
			dst = t.appendUnchanged(dst, c.after, c.older)
		}
	}
	dst = at.Append(append(dst, t.origin...))
	dst = strconv.AppendInt(append(dst, `","ts_ms":`...), committedMs, 10)
	dst = strconv.AppendInt(append(dst, `},"ts_ms":`...), nowMs, 10)
	return append(dst, '}')
}
