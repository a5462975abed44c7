package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// layout is the columns with which a table's rows arrive, from the log or from a snapshot. It turns those rows into JSON.
type layout struct {
	*capture.Table
	columns []layoutColumn
	// key holds the indexes of the key's columns, if it has one.
	key         []int
	partitioned bool

	charset *charset
	// converted is room for one value in UTF-8.
	converted []byte
}

type layoutColumn struct {
	name    string
	typeOID uint32
	inKey   bool
	dataType
}

// value is one column of a row as the server sent it. Its text is part of the server's message.
type value struct {
	// kind is pglogrepl's TupleDataTypeText, TupleDataTypeNull or, for a large value that an update left alone, TupleDataTypeToast.
	kind byte
	text []byte
}

// newLayout looks up the columns' types.
func (r *reader) newLayout(ctx context.Context, name cdc.TableName, columns []layoutColumn) (l *layout, err error) {
	l = &layout{columns: columns, charset: r.charset}
	names := make([]string, len(columns))
	for i, c := range columns {
		if columns[i].dataType, err = r.types.lookUp(ctx, c.typeOID); err != nil {
			return nil, err
		}
		if names[i] = c.name; c.inKey {
			l.key = append(l.key, i)
		}
	}
	l.Table, err = capture.NewTable(r.settings, name, names, l.key)
	return l, err
}

// encode fills an image. With keyOnly, the nulls in the other columns only pad the row, and are left out.
func (l *layout) encode(ctx context.Context, image *capture.Image, values []value, keyOnly bool) (err error) {
	image.Reset()
	for i, v := range values {
		switch c := &l.columns[i]; {
		case !l.Wants(i), keyOnly && !c.inKey, v.kind == pglogrepl.TupleDataTypeToast:
		case v.kind == pglogrepl.TupleDataTypeNull:
			image.Buf = append(image.Buf, "null"...)
		default:
			if err := l.checkSize(c, v.text); err != nil {
				return err
			}
			if l.charset != nil {
				if l.converted, err = l.charset.appendUTF8(ctx, l.converted[:0], v.text, c.inKey); err != nil {
					return err
				}
				v.text = l.converted
			}
			if image.Buf = c.encode(image.Buf, v.text); c.isJSON() {
				image.NotSQLNull()
			}
		}
		image.Next()
	}
	return nil
}

// checkSize refuses a value that is too large for any event before it is copied. The server sends bytea in hex, at twice its size.
func (l *layout) checkSize(c *layoutColumn, text []byte) error {
	switch {
	case len(text) <= cdc.MaxEventBytes:
		return nil
	case c.base == pgtype.ByteaOID:
		return l.CheckSize(len(text) / 2)
	}
	return l.CheckSize(len(text))
}

// onlyKey recognises an old row from a partition that logs just the key.
// The server labels such a row as whole if the root's replica identity is FULL.
func (l *layout) onlyKey(values []value) bool {
	for i, v := range values {
		if !l.columns[i].inKey && v.kind != pglogrepl.TupleDataTypeNull {
			return false
		}
	}
	return len(l.key) > 0
}

func (l *layout) lacksKey(values []value) bool {
	return slices.ContainsFunc(l.key, func(i int) bool { return values[i].kind == pglogrepl.TupleDataTypeNull })
}

// keyAfter returns an updated row's new key, in the form that Chunk.Only takes.
func (l *layout) keyAfter(before, after []value) string {
	key := rowKey{}
	for _, i := range l.key {
		v := after[i]
		if v.kind == pglogrepl.TupleDataTypeToast {
			v = before[i]
		}
		key[l.columns[i].name] = l.charset.packKey(v.text)
	}
	return toJSON(key)
}
