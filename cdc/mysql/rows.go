package mysql

import (
	"errors"
	"fmt"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// tableIDSize is the length of the number with which table maps and rows events begin.
const tableIDSize = 6

// flagCascadesLogged is MySQL's USE_SQL_FOREIGN_KEY_F. From 9.6 it marks a rows event whose
// cascades are in the log as events of their own, so that consumers need not repeat them.
const flagCascadesLogged = 1 << 4

// rowsFormat is what a rows event's type says about its body.
type rowsFormat struct {
	op         cdc.Op
	extraData  bool
	compressed bool
	partial    bool
}

var rowsFormats = map[replication.EventType]rowsFormat{
	replication.WRITE_ROWS_EVENTv1:                      {op: cdc.Create},
	replication.UPDATE_ROWS_EVENTv1:                     {op: cdc.Update},
	replication.DELETE_ROWS_EVENTv1:                     {op: cdc.Delete},
	replication.WRITE_ROWS_EVENTv2:                      {op: cdc.Create, extraData: true},
	replication.UPDATE_ROWS_EVENTv2:                     {op: cdc.Update, extraData: true},
	replication.DELETE_ROWS_EVENTv2:                     {op: cdc.Delete, extraData: true},
	replication.PARTIAL_UPDATE_ROWS_EVENT:               {op: cdc.Update, extraData: true, partial: true},
	replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1:  {op: cdc.Create, compressed: true},
	replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1: {op: cdc.Update, compressed: true},
	replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1: {op: cdc.Delete, compressed: true},
}

var (
	errColumnsMissing = errors.New("a session logged only some of the columns; binlog_row_image must be FULL")
	errPartialJSON    = errors.New("a session logged only part of a JSON value; binlog_row_value_options must be empty")
)

// rowsDecoder turns the rows of an event into images.
type rowsDecoder struct {
	values valueWriter
	// first is the only image of an insert or delete, and an update's old one.
	first, second capture.Image

	in      input
	table   *capture.Table
	columns []column
	format  rowsFormat
	flags   int
	present [2]presence
}

// presence says which columns an image has. With binlog_row_image = FULL, that is all of them.
type presence struct {
	bitmap []byte
	count  int
}

// reset starts on an event's body.
func (d *rowsDecoder) reset(columns []column, format rowsFormat, body []byte) error {
	d.in, d.columns, d.format = input{rest: body}, columns, format
	d.in.take(tableIDSize)
	d.flags = d.in.int(2)
	if format.extraData {
		d.in.take(d.in.int(2) - 2)
	}
	if d.in.packed() != len(columns) {
		return errMalformed
	}
	err := d.readPresence(&d.present[0])
	if err == nil && format.op == cdc.Update {
		err = d.readPresence(&d.present[1])
	}
	if err == nil && format.compressed {
		if d.in.rest, err = gomysql.DecompressMariadbData(d.in.rest); err != nil {
			return fmt.Errorf("decompress: %w", err)
		}
	}
	return err
}

func (d *rowsDecoder) readPresence(p *presence) error {
	*p = presence{bitmap: d.in.take(bitmapSize(len(d.columns)))}
	if d.in.failed {
		return errMalformed
	}
	for i := range d.columns {
		if bitSet(p.bitmap, i) {
			p.count++
		} else if d.columns[i].wanted {
			return errColumnsMissing
		}
	}
	if p.count == 0 { // such rows would take no bytes, and never end
		return errMalformed
	}
	return nil
}

func (d *rowsDecoder) more() bool { return len(d.in.rest) > 0 }

// next decodes one row.
func (d *rowsDecoder) next() error {
	if err := d.image(&d.first, d.present[0]); err != nil || d.format.op != cdc.Update {
		return err
	}
	if d.format.partial && d.in.packed() != 0 {
		if err := d.refusePartialValues(); err != nil {
			return err
		}
	}
	return d.image(&d.second, d.present[1])
}

// refusePartialValues reads the bitmap that tells which JSON columns hold a list of edits in place of a value.
func (d *rowsDecoder) refusePartialValues() error {
	var bits, seen int
	for i := range d.columns {
		if d.columns[i].kind != kindDocument {
			continue
		}
		if seen%8 == 0 {
			bits = d.in.int(1)
		}
		if bits>>(seen%8)&1 != 0 && d.columns[i].wanted {
			return errPartialJSON
		}
		seen++
	}
	return nil
}

func (d *rowsDecoder) image(image *capture.Image, present presence) error {
	image.Reset()
	nulls := d.in.take(bitmapSize(present.count))
	if d.in.failed {
		return errMalformed
	}
	seen := 0
	for i := range d.columns {
		c := &d.columns[i]
		if bitSet(present.bitmap, i) {
			if err := d.value(image, c, bitSet(nulls, seen)); err != nil {
				return err
			}
			seen++
		}
		if !c.hidden {
			image.Next()
		}
	}
	return nil
}

func (d *rowsDecoder) value(image *capture.Image, c *column, null bool) (err error) {
	if null {
		if c.wanted {
			image.Buf = append(image.Buf, "null"...)
		}
		return nil
	}
	data := c.take(&d.in)
	if d.in.failed || !c.wanted {
		return d.in.err()
	}
	if len(data) > cdc.MaxEventBytes {
		return d.table.CheckSize(len(data))
	}
	image.Buf, err = d.values.append(image.Buf, c, data)
	if c.kind.isJSON() && err == nil {
		image.NotSQLNull()
	}
	return err
}

// publish hands all the rows of an event to w.
func (d *rowsDecoder) publish(w *capture.Writer, c change) error {
	d.table = c.layout.table
	err := d.reset(c.layout.columns, c.format, c.rows)
	w.NoCascade(d.flags&(replication.NO_FOREIGN_KEY_CHECKS_F|flagCascadesLogged) != 0)
	for err == nil && d.more() {
		if err = d.next(); err != nil {
			break
		}
		if err := d.write(w, d.table); err != nil {
			return err
		}
	}
	if _, unfit := errors.AsType[*cdc.TableError](err); unfit {
		return w.Suspend(err)
	}
	if err != nil {
		return w.Suspend(missingChange(d.table.Name, "a change of %s cannot be read: %v", d.table.Name, err))
	}
	return nil
}

func (d *rowsDecoder) write(w *capture.Writer, table *capture.Table) error {
	switch d.format.op {
	case cdc.Create:
		return w.Insert(table, &d.first)
	case cdc.Update:
		return w.Update(table, &d.first, &d.second)
	default:
		return w.Delete(table, &d.first)
	}
}
