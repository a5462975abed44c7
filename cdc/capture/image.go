package capture

import "slices"

// Image is a row's JSON values, one for each of its Table's columns.
// A reader appends a value to Buf and calls Next. Appending nothing
// says that the log does not carry the value, which is not the same as null.
type Image struct {
	Buf  []byte
	ends []int
	// jsonNulls holds the indexes of the columns whose null is JSON's.
	jsonNulls []int
}

// Reset empties the image. It keeps its memory, unless a very large row has swollen that.
func (m *Image) Reset() {
	const mostKept = 16 << 20
	if cap(m.Buf) > mostKept {
		m.Buf = nil
	}
	m.Buf, m.ends, m.jsonNulls = m.Buf[:0], m.ends[:0], m.jsonNulls[:0]
}

// Next ends the current column's value.
func (m *Image) Next() { m.ends = append(m.ends, len(m.Buf)) }

// NotSQLNull says that the value just appended is not SQL's NULL. If it reads null all the same, it is
// JSON's null, and the event lists the column in json_null. Call it before Next, at least for JSON columns.
func (m *Image) NotSQLNull() {
	start := 0
	if len(m.ends) > 0 {
		start = m.ends[len(m.ends)-1]
	}
	if string(m.Buf[start:]) == "null" {
		m.jsonNulls = append(m.jsonNulls, len(m.ends))
	}
}

// value returns column i, or nothing if it is not carried. A nil image carries none.
func (m *Image) value(i int) []byte {
	switch {
	case m == nil || i >= len(m.ends):
		return nil
	case i == 0:
		return m.Buf[:m.ends[0]]
	}
	return m.Buf[m.ends[i-1]:m.ends[i]]
}

// valueOr falls back on the row's older image for a value that did not change.
func (m *Image) valueOr(older *Image, i int) []byte {
	if value := m.value(i); len(value) > 0 {
		return value
	}
	return older.value(i)
}

func (m *Image) hasJSONNulls() bool { return m != nil && len(m.jsonNulls) > 0 }

// isJSONNull reports whether what valueOr returns is JSON's null.
func (m *Image) isJSONNull(older *Image, i int) bool {
	if len(m.value(i)) == 0 {
		m = older
	}
	return m != nil && slices.Contains(m.jsonNulls, i)
}
