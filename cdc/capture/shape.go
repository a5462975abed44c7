package capture

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/cdc"
)

// Neither engine logs the rows that an ALTER TABLE changes. So the checkpoints keep each table's shape,
// and comparing that with the catalog tells whether the rows in the stream are out of date.

// Definition is all that the catalog says about how a table's rows look as JSON.
type Definition struct {
	Name cdc.TableName
	// Columns are the captured ones, in their order.
	Columns []ColumnDefinition
	// Storage changes when the table is rewritten. See ColumnDefinition.Stamp.
	Storage string
	// MaxAttnum counts those that columns have ever taken. See ColumnDefinition.Attnum.
	MaxAttnum uint16
}

// ColumnDefinition describes a column. A reader leaves out what its engine does not have.
type ColumnDefinition struct {
	Name string
	// Type is the same for types that differ only in Size, Labels or Nullable, since those can grow and leave each value as it is.
	Type     string
	Size     uint32
	Labels   []string
	Nullable bool
	Key      bool
	// Filled says that adding the column gave the existing rows a value.
	Filled bool
	// Attnum is a number from 1 that the column keeps when it is renamed.
	Attnum uint16
	// Stamp changes with any alteration that would convert the column's values if the table were rewritten or copied.
	// A key column's also changes with those that would drop rows.
	Stamp string
}

// Alteration is what a logged statement tells of a table beyond what the catalog will show afterwards.
type Alteration struct {
	// Removed names the columns that it drops, and Defined those that it then adds or defines anew.
	// A renamed column is removed under both its names, and defined under the new one.
	Removed, Defined []string
	// Defaulted names those whose default it changes.
	Defaulted []string
	// Strict says that it would have failed rather than replace a null.
	Strict bool
	// Copied says that a copy took the table's place, with any columns.
	Copied bool
	// Dropped says that the table is gone. The log will have every row of its successor.
	Dropped bool
}

// shape is a Definition in digests, since every mark repeats it. It is never changed in place.
type shape struct {
	Columns   columnShapes `json:"columns"`
	Key       uint32       `json:"key"`
	Storage   uint32       `json:"storage"`
	Stamps    uint32       `json:"stamps"`
	KeyStamps uint32       `json:"key_stamps"`
	MaxAttnum uint16       `json:"places,omitempty"`
	Copied    bool         `json:"copied,omitempty"`
}

type columnShape struct {
	Name, Type, Size uint32
	Attnum           uint16
	Nullable         bool
	State            columnState
}

// columnState is what has become of a column since its table's shape was taken.
type columnState uint8

const (
	unaltered columnState = iota
	// added and redefined columns have been altered once, so the catalog shows all that happened to them.
	added
	redefined
	// Under the name of a doubtful or removed column, the stream may hold other values than the table.
	doubtful
	removed
)

type columnShapes []columnShape

func (c columnShapes) MarshalText() ([]byte, error) {
	packed, err := binary.Append(nil, binary.BigEndian, []columnShape(c))
	return base64.StdEncoding.AppendEncode(nil, packed), err
}

func (c *columnShapes) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	if err == nil {
		*c = make(columnShapes, len(packed)/binary.Size(columnShape{}))
		_, err = binary.Decode(packed, binary.BigEndian, []columnShape(*c))
	}
	return err
}

func (c columnShapes) index(name uint32) int {
	return slices.IndexFunc(c, func(column columnShape) bool { return column.Name == name })
}

func digest(texts ...string) uint32 { return uint32(xxhash.Sum64(fmt.Appendf(nil, "%q", texts))) }

// typeUpTo is the digest of a column's type with only its first labels.
func (c ColumnDefinition) typeUpTo(labels uint32) uint32 {
	return digest(append([]string{c.Type}, c.Labels[:min(int(labels), len(c.Labels))]...)...)
}

func shapeOf(table Definition) *shape {
	s := &shape{Storage: digest(table.Storage), MaxAttnum: table.MaxAttnum}
	var key, stamps, keyStamps []string
	for _, c := range table.Columns {
		size := cmp.Or(uint32(len(c.Labels)), c.Size)
		s.Columns = append(s.Columns, columnShape{Name: digest(c.Name), Type: c.typeUpTo(size), Size: size, Attnum: c.Attnum, Nullable: c.Nullable})
		if c.Stamp != "" {
			stamps = append(stamps, c.Stamp)
		}
		if c.Key {
			key, keyStamps = append(key, c.Name), append(keyStamps, c.Stamp)
		}
	}
	s.Key, s.Stamps, s.KeyStamps = digest(key...), digest(stamps...), digest(keyStamps...)
	return s
}

// altered returns the shape after a statement. Of a table without one nothing is known, not even the key.
func (s *shape) altered(by Alteration) *shape {
	if by.Dropped {
		return nil
	}
	next := cmp.Or(s, &shape{}).clone()
	for _, name := range by.Removed {
		if column := next.column(name); next.Copied {
			column.State = doubtful // the copy may have its values under another name
		} else {
			column.State = removed
		}
	}
	for _, name := range by.Defined {
		if next.Columns.index(digest(name)) < 0 && !next.Copied {
			next.column(name).State = added
			continue
		}
		column := next.column(name)
		column.redefine()
		column.Nullable = column.Nullable && !by.Strict
	}
	for _, name := range by.Defaulted {
		if column := next.column(name); column.State == added { // the catalog no longer shows what filled it
			column.State = doubtful
		}
	}
	if by.Copied {
		next.Copied = true
		for i, column := range next.Columns {
			if column.State != removed {
				next.Columns[i].redefine()
			}
		}
	}
	return next
}

// published returns the shape after rows with just these columns. Columns are
// added at the end, so a new name that does not follow the last may be an old column's.
func (s *shape) published(names []string) *shape {
	var present columnShapes
	for _, name := range names {
		present = append(present, columnShape{Name: digest(name)})
	}
	next, last := s.clone(), -1
	for i, column := range s.Columns {
		at := present.index(column.Name)
		if column.State != removed {
			last = at
		}
		if column.State == unaltered && at < 0 {
			next.Columns[i].State = removed
		}
	}
	for at, name := range names {
		if column := next.column(name); last >= 0 && at > last && s.Columns.index(column.Name) < 0 {
			column.State = added
		}
	}
	return next
}

func (s *shape) clone() *shape {
	next := *s
	next.Columns = slices.Clone(s.Columns)
	return &next
}

// column finds a column in a clone. One that is not there is taken in as doubtful.
func (s *shape) column(name string) *columnShape {
	i := s.Columns.index(digest(name))
	if i < 0 {
		i, s.Columns = len(s.Columns), append(s.Columns, columnShape{Name: digest(name), State: doubtful})
	}
	return &s.Columns[i]
}

func (c *columnShape) redefine() {
	if c.State == unaltered {
		c.State = redefined
	} else {
		c.State = doubtful
	}
}

// compare returns a table's present shape, and the phase that the change from s calls for:
// clearing if rows may have other keys, reading if they may have other values, and otherwise live.
func (s *shape) compare(table Definition) (*shape, phase) {
	next := shapeOf(table)
	if s == nil {
		return next, live
	}
	rewritten := s.Copied || s.Storage != next.Storage
	if s.Key != next.Key || rewritten && s.KeyStamps != next.KeyStamps {
		return next, clearing
	}
	gone := slices.DeleteFunc(slices.Clone(s.Columns), func(c columnShape) bool { return next.Columns.index(c.Name) >= 0 })
	stale := rewritten && s.Stamps != next.Stamps || s.addedAgain(next)
	for i, column := range table.Columns {
		if s.keeps(column, next.Columns[i], gone) {
			continue
		}
		if stale = true; column.Key {
			return next, clearing
		}
	}
	if stale {
		return next, reading
	}
	for _, column := range gone { // consumers still have its values, which matters if the name comes back
		next.Columns = append(next.Columns, columnShape{Name: column.Name, State: removed})
	}
	return next, live
}

// addedAgain reports whether a column that has come and gone may be the one whose values were published as an added one's.
func (s *shape) addedAgain(next *shape) bool {
	accounted := s.MaxAttnum
	for _, column := range next.Columns {
		if column.Attnum > s.MaxAttnum {
			accounted++
		}
	}
	return accounted < next.MaxAttnum && slices.ContainsFunc(s.Columns, func(c columnShape) bool {
		return c.State == added && next.Columns.index(c.Name) >= 0
	})
}

// keeps reports whether the stream's rows are right about a column. A row that lacks it counts as null.
func (s *shape) keeps(column ColumnDefinition, now columnShape, gone columnShapes) bool {
	i := s.Columns.index(now.Name)
	if i < 0 || s.Columns[i].State == added {
		renamed := slices.ContainsFunc(gone, func(c columnShape) bool {
			return c.Attnum == 0 && c.State != removed || c.Attnum != 0 && c.Attnum == now.Attnum
		})
		return !column.Filled && !renamed
	}
	then := s.Columns[i]
	return then.State < doubtful && then.Attnum == now.Attnum && then.Type == column.typeUpTo(then.Size) &&
		then.Size <= now.Size && (now.Nullable || !then.Nullable)
}
