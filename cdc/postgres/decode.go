package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

var errTruncated = errors.New("a replication message is cut short")

// decoder turns pgoutput's messages into calls of the Writer. Rows are decoded
// in place, since pglogrepl allocates twice for each value; it parses the rest.
type decoder struct {
	*reader
	w *capture.Writer
	// relations holds nil for tables that are published but not captured.
	relations map[uint32]*relation
	inTx      bool
	xid       uint32
	// root is the OID of the table that was described last, or 0 if it is not partitioned.
	root uint32

	oldRow, newRow []value
	before, after  capture.Image
}

// relation is a captured table's layout at the present point in the log.
type relation struct {
	*capture.Table
	columns     []string
	encoders    []encoder
	inKey       []bool
	key         []int
	partitioned bool
}

// value is a column of a tuple. Its text aliases the message.
type value struct {
	kind byte
	text []byte
}

func (d *decoder) decode(ctx context.Context, data []byte) error {
	if len(data) == 0 {
		return errTruncated
	}
	switch kind := pglogrepl.MessageType(data[0]); kind {
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		return d.row(kind, data[1:])
	}

	message, err := pglogrepl.Parse(data)
	switch message := message.(type) {
	case *pglogrepl.BeginMessage:
		d.inTx, d.xid = true, message.Xid
		err = d.w.Begin(capture.Transaction{ID: d.history.transaction(message.FinalLSN), Committed: message.CommitTime})
		d.unsettled.add(message.Xid)
	case *pglogrepl.CommitMessage:
		d.inTx = false
		err = d.w.Commit(d.history.checkpoint(message.TransactionEndLSN))
		d.passed.Store(uint64(message.TransactionEndLSN))
	case *pglogrepl.TypeMessage:
		d.types.note(message)
	case *pglogrepl.RelationMessage:
		d.relations[message.RelationID], err = d.layOut(ctx, message)
	case *pglogrepl.TruncateMessage:
		return d.truncate(message.RelationIDs)
	}
	return err
}

func (d *decoder) truncate(relations []uint32) error {
	d.root = 0
	for _, id := range relations {
		d.w.Step()
		if rel := d.relations[id]; rel != nil {
			d.truncated.Store(rel.Name, d.xid)
			if err := d.w.Truncate(rel.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// layOut knows a table by its OID, so that it is followed through having had another name for a while.
func (d *decoder) layOut(ctx context.Context, message *pglogrepl.RelationMessage) (*relation, error) {
	known, captured := d.tables[message.RelationID]
	root := d.root
	d.root = 0
	if !captured {
		if root == 0 {
			return nil, nil
		}
		// A partition is described right after its root, before its first row.
		return nil, d.sight(d.w, sighting{root, message.RelationID, d.xid})
	}
	rel := &relation{partitioned: known.Partitioned}
	if rel.partitioned {
		d.root = known.OID
	}
	primaryKey := known.Key
	if message.ReplicaIdentity != 'd' { // only then do the message's flags not give the key
		present, err := loadTables(ctx, d.db, d.publication, []cdc.TableName{known.name()})
		if err != nil {
			return nil, err
		}
		if len(present) == 1 {
			primaryKey = present[0].Key
		}
	}

	for _, column := range message.Columns {
		inKey := column.Flags&1 != 0
		if message.ReplicaIdentity != 'd' {
			inKey = slices.Contains(primaryKey, column.Name) && (inKey || message.ReplicaIdentity == 'n')
		}
		if err := d.addColumn(ctx, rel, column.Name, column.DataType, inKey); err != nil {
			return nil, err
		}
	}
	if message.ReplicaIdentity != 'd' && len(rel.key) != len(primaryKey) {
		return nil, cdc.Gap("for a time, the log did not identify the rows of %s by their present primary key", known.name())
	}
	var err error
	if rel.Table, err = capture.NewTable(d.settings, known.name(), rel.columns, rel.key); err != nil {
		return nil, err
	}
	return rel, d.w.Describe(rel.Table)
}

func (r *reader) addColumn(ctx context.Context, rel *relation, name string, typeOID uint32, inKey bool) error {
	encode, err := r.types.encoder(ctx, typeOID)
	if inKey {
		rel.key = append(rel.key, len(rel.columns))
	}
	rel.columns, rel.encoders, rel.inKey = append(rel.columns, name), append(rel.encoders, encode), append(rel.inKey, inKey)
	return err
}

func (d *decoder) row(kind pglogrepl.MessageType, data []byte) (err error) {
	if len(data) < 5 {
		return errTruncated
	}
	d.w.Step()
	rel, described := d.relations[binary.BigEndian.Uint32(data)]
	if !described {
		return errors.New("the server sent a row before describing its table")
	}
	if rel == nil {
		return nil
	}
	data = data[4:]

	var before *capture.Image
	if tag := data[0]; tag == 'K' || tag == 'O' {
		if d.oldRow, data, err = parseTuple(d.oldRow[:0], data[1:], len(rel.columns)); err != nil {
			return err
		}
		before = rel.encode(&d.before, d.oldRow, tag == 'K' || rel.partitioned && rel.onlyKey(d.oldRow))
	}
	switch {
	case kind == pglogrepl.MessageTypeDelete && before != nil:
		return d.w.Delete(rel.Table, before)
	case len(data) == 0 || data[0] != 'N':
		return errTruncated
	}

	if d.newRow, _, err = parseTuple(d.newRow[:0], data[1:], len(rel.columns)); err != nil {
		return err
	}
	after := rel.encode(&d.after, d.newRow, false)
	if kind == pglogrepl.MessageTypeInsert {
		return d.w.Insert(rel.Table, after)
	}
	if rel.KeyChanged(before, after) && !rel.Complete(before, after) {
		if err := d.w.Reread(rel.Name, rel.cursor(d.oldRow, d.newRow)); err != nil {
			return err
		}
	}
	return d.w.Update(rel.Table, before, after)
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

// encode fills an image. With keyOnly, the other columns are padding rather than nulls.
func (rel *relation) encode(image *capture.Image, values []value, keyOnly bool) *capture.Image {
	image.Reset()
	for i, v := range values {
		switch {
		case !rel.Wants(i), keyOnly && !rel.inKey[i], v.kind == pglogrepl.TupleDataTypeToast:
		case v.kind == pglogrepl.TupleDataTypeNull:
			image.Buf = append(image.Buf, "null"...)
		default:
			image.Buf = rel.encoders[i](image.Buf, v.text)
		}
		image.Next()
	}
	return image
}

// onlyKey recognises an old row from a partition that logs just the key.
// The server labels it as whole if the root's replica identity is FULL.
func (rel *relation) onlyKey(values []value) bool {
	for i, v := range values {
		if !rel.inKey[i] && v.kind != pglogrepl.TupleDataTypeNull {
			return false
		}
	}
	return true
}

// cursor returns what Chunk.Only takes for an updated row.
func (rel *relation) cursor(before, after []value) string {
	key := rowKey{}
	for i, v := range after {
		if v.kind == pglogrepl.TupleDataTypeToast {
			v = before[i]
		}
		if rel.inKey[i] {
			key[rel.columns[i]] = string(v.text)
		}
	}
	return toJSON(key)
}
