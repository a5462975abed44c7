package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/tailrace/tailrace/cdc/capture"
)

var errTruncated = errors.New("a replication message is cut short")

// decoder turns pgoutput's messages into calls of the Writer. It decodes rows
// in place, since pglogrepl allocates twice for each value. pglogrepl parses the other messages.
type decoder struct {
	*reader
	w *capture.Writer
	// layouts holds the tables that the server has described, by OID. The rows of a nil one are skipped.
	layouts map[uint32]*layout
	// lastRoot is the OID of the table that was described last, or 0 if it is not partitioned.
	lastRoot uint32
	inTx     bool

	oldRow, newRow []value
	before, after  capture.Image
}

func newDecoder(r *reader, w *capture.Writer) *decoder {
	return &decoder{reader: r, w: w, layouts: map[uint32]*layout{}}
}

// decode takes one message, which is not empty.
func (d *decoder) decode(ctx context.Context, data []byte) error {
	switch kind := pglogrepl.MessageType(data[0]); kind {
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		if err := d.row(ctx, kind, data[1:]); err != nil {
			return d.w.Suspend(err)
		}
		return nil
	}

	message, err := pglogrepl.Parse(data)
	switch message := message.(type) {
	case *pglogrepl.BeginMessage:
		d.inTx, d.xid = true, message.Xid
		err = d.w.Begin(d.log.timelines.transactionOf(message))
		d.invisible.add(message.Xid)
	case *pglogrepl.CommitMessage:
		d.inTx = false
		if err = d.w.Commit(d.log.timelines.logPosition(message.TransactionEndLSN)); err == nil {
			d.handedOver.Store(uint64(message.TransactionEndLSN))
		}
	case *pglogrepl.TypeMessage:
		d.types.learn(message)
	case *pglogrepl.RelationMessage:
		return d.describe(ctx, message)
	case *pglogrepl.TruncateMessage:
		return d.truncate(message.RelationIDs)
	}
	return err
}

func (d *decoder) truncate(tables []uint32) error {
	d.lastRoot = 0
	for _, oid := range tables {
		d.w.Step()
		if l := d.layouts[oid]; l != nil {
			d.truncations.Store(oid, d.xid)
			if err := d.w.Truncate(l.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// row decodes an insert, update or delete: the table's OID, then the old row if the log has one, then the new row.
func (d *decoder) row(ctx context.Context, kind pglogrepl.MessageType, data []byte) (err error) {
	const oldKey, oldRow, newRow = 'K', 'O', 'N'
	if len(data) < 5 {
		return errTruncated
	}
	d.w.Step()
	l, described := d.layouts[binary.BigEndian.Uint32(data)]
	if !described {
		return errors.New("the server sent a row before describing its table")
	}
	if l == nil {
		return nil
	}
	data = data[4:]

	var before *capture.Image
	if tag := data[0]; tag == oldKey || tag == oldRow {
		if d.oldRow, data, err = l.parseRow(d.oldRow[:0], data[1:]); err != nil {
			return err
		}
		before = &d.before
		if err := l.encode(ctx, before, d.oldRow, tag == oldKey || l.partitioned && l.onlyKey(d.oldRow)); err != nil {
			return err
		}
	}
	switch {
	case kind == pglogrepl.MessageTypeDelete && before != nil:
		return d.w.Delete(l.Table, before)
	case len(data) == 0 || data[0] != newRow:
		return errTruncated
	}

	if d.newRow, _, err = l.parseRow(d.newRow[:0], data[1:]); err != nil {
		return err
	}
	after := &d.after
	if err := l.encode(ctx, after, d.newRow, false); err != nil {
		return err
	}
	if kind == pglogrepl.MessageTypeInsert {
		return d.w.Insert(l.Table, after)
	}
	if l.KeyChanged(before, after) && !l.Complete(before, after) {
		if err := d.w.Reread(l.Name, l.keyAfter(d.oldRow, d.newRow)); err != nil {
			return err
		}
	}
	return d.w.Update(l.Table, before, after)
}

// parseRow is parseTuple for a row of this table. A row without its key is a cdc.TableError.
func (l *layout) parseRow(values []value, data []byte) ([]value, []byte, error) {
	values, data, err := parseTuple(values, data, len(l.columns))
	if err == nil && l.lacksKey(values) {
		err = missingChanges(l.Name, unidentifiedRows, l.Name)
	}
	return values, data, err
}

// parseTuple appends a tuple's values, and returns the data after it.
func parseTuple(values []value, data []byte, columns int) ([]value, []byte, error) {
	if len(data) < 2 {
		return nil, nil, errTruncated
	}
	if count := int(binary.BigEndian.Uint16(data)); count != columns {
		return nil, nil, fmt.Errorf("a row has %d columns, and its table %d", count, columns)
	}
	data = data[2:]
	for range columns {
		switch {
		case len(data) >= 1 && (data[0] == pglogrepl.TupleDataTypeNull || data[0] == pglogrepl.TupleDataTypeToast):
			values, data = append(values, value{kind: data[0]}), data[1:]
		case len(data) >= 5 && data[0] == pglogrepl.TupleDataTypeText && uint64(binary.BigEndian.Uint32(data[1:])) <= uint64(len(data)-5):
			end := 5 + int(binary.BigEndian.Uint32(data[1:]))
			values, data = append(values, value{data[0], data[5:end]}), data[end:]
		default:
			return nil, nil, errTruncated
		}
	}
	return values, data, nil
}
