package capture

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// Neither engine logs the rows that an ALTER TABLE changes. So checkpoints record each table's shape, which is the
// definition that the rows in the stream have. Comparing it with the catalog tells whether those rows are out of date.
//
// The catalog shows only where a series of alterations ended. If a column was dropped and added again, it
// looks untouched there, but its values are gone. So what the log tells in between is kept as each column's state.

// shape is a Definition with its texts hashed, to keep checkpoints small. It is never changed in place.
type shape struct {
	Columns columnShapes `json:"columns"`
	// Key is the hash of the names of the key's columns.
	Key     uint32 `json:"key"`
	Storage uint32 `json:"storage"`
	// Stamps is the hash of all columns' stamps, and KeyStamps that of the key's.
	Stamps    uint32 `json:"stamps"`
	KeyStamps uint32 `json:"key_stamps"`
	MaxAttnum uint16 `json:"places,omitempty"`
	// Copied says that the log has shown an Alteration.Copied since the shape was taken.
	Copied bool `json:"copied,omitempty"`
	// CascadeChanges counts the statements since then that may have added or dropped a cascade. The catalog shows only the result of the last.
	CascadeChanges int `json:"cascade_changes,omitempty"`
}

// columnShape is a ColumnDefinition with its name and type hashed. For an enum, Size is the number of labels.
// It is stored in binary, so its fields must keep their order and sizes.
type columnShape struct {
	Name, Type, Size uint32
	Attnum           uint16
	Nullable         bool
	State            columnState
}

// columnState is what the log has shown to happen to a column since its table's shape was taken. Its numbers are stored.
type columnState uint8

const (
	unaltered columnState = iota
	// added: the column is new, and the catalog shows how it was added.
	added
	// redefined: the column was altered once, so the catalog shows all that happened to it.
	redefined
	// doubtful: it was altered more than once, or in an unknown way, so the stream may hold other values than the table.
	doubtful
	// removed: it was dropped. Consumers still have its values, which are wrong for a new column of that name.
	removed
)

// columnShapes is stored as base64.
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

// typeUpTo hashes a column's type with only so many of its labels. An enum that has
// gained labels at its end then still matches the hash that was taken when it had fewer.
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

// altered returns the shape after a logged statement. If s is nil, nothing is known of the table before
// the statement, not even its key, so the result matches no definition and the table is read again.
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
	if by.CascadeAdded || by.ConstraintDropped {
		next.CascadeChanges++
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

// published returns the shape after the log has described the table's rows with just these columns. A new name counts
// as an added column only if it stands after the last known one. Anywhere else it may be an old column, renamed.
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

// keyless reports whether the table is known to have no key.
func (s *shape) keyless() bool { return s != nil && s.Key == digest() }

func (s *shape) clone() *shape {
	next := *s
	next.Columns = slices.Clone(s.Columns)
	return &next
}

// column returns a column for changing, so s must be a clone. An unknown name is appended as doubtful.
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

// compare returns a table's present shape, and the phase in which a snapshot must start because of the difference from s:
// clearing if rows may have other keys, reading if they may have other values, and live if no snapshot is needed.
func (s *shape) compare(table Definition) (*shape, phase) {
	next := shapeOf(table)
	if s == nil {
		return next, live
	}
	rewritten := s.Copied || s.Storage != next.Storage
	if s.Key != next.Key || rewritten && s.KeyStamps != next.KeyStamps || s.CascadeChanges > 1 {
		return next, clearing
	}
	gone := slices.DeleteFunc(slices.Clone(s.Columns), func(c columnShape) bool { return next.Columns.index(c.Name) >= 0 })
	stale := rewritten && s.Stamps != next.Stamps || s.addedAgain(next)
	for i, column := range table.Columns {
		if s.valuesHold(column, next.Columns[i], gone) {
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

// addedAgain reports whether a column that the log showed as added may since have been dropped, and added once more under
// the same name. The sign is a column number that was used after s was taken, and that no present column has.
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

// valuesHold reports whether the stream's rows still have the right values for a column. A row that
// lacks the column counts as null. gone holds the columns of s that the table no longer has.
func (s *shape) valuesHold(column ColumnDefinition, now columnShape, gone columnShapes) bool {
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
