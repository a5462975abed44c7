package mysqldb

import (
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// Column is a column as the server describes it.
type Column struct {
	// Name is spelled as in the table, and so as in events.
	Name string
	// Type is the type without its length, such as varchar. It is empty if the table lacks the column.
	Type string
	// AutoUpdates is set by ON UPDATE CURRENT_TIMESTAMP.
	AutoUpdates bool

	charset, collation string
	zerofill           bool
	zones              Zones
}

// Of returns the column's quoted name under a table's alias.
func (c *Column) Of(alias string) string { return alias + "." + mysqlurl.Quote(c.Name) }

// Value returns an SQL expression that gives the value as events spell it: 7, where ZEROFILL would show 007.
func (c *Column) Value(alias string) string {
	if c.zerofill {
		return c.Of(alias) + "+0"
	}
	return c.Of(alias)
}

// Bytes returns an SQL expression for the value as bytes, with text in UTF-8. Comparing those ignores the collation.
func (c *Column) Bytes(alias string) string {
	if c.charset == "" {
		return "CAST(" + c.Value(alias) + " AS BINARY)"
	}
	return "CAST(CONVERT(" + c.Of(alias) + " USING utf8mb4) AS BINARY)"
}

// Placeholder stands for a value that is compared with the column. The comparison can use
// an index, and does not fail on characters that the column's character set lacks.
func (c *Column) Placeholder() string {
	if c.charset == "" || c.charset == "utf8mb4" {
		return "?"
	}
	return fmt.Sprintf("CONVERT(? USING %s) COLLATE %s", c.charset, c.collation)
}

// WallClock returns the date and time that stand for an instant in this column, as this package's sessions see it.
func (c *Column) WallClock(at Instant) time.Time {
	if c.Type == "timestamp" {
		return at.Time().In(c.zones.Timestamp)
	}
	return at.Time().In(c.zones.Datetime)
}

// Image reads the columns of an event's row.
type Image struct {
	Row cdc.Row
	// Err is set once the row does not fit a column that was asked for, as after the column was renamed.
	Err error
}

func (m *Image) get(c *Column) gjson.Result {
	value := m.Row.Get(c.Name)
	if !value.Exists() {
		m.Err = fmt.Errorf("a change lacks the column %s", c.Name)
	}
	return value
}

// Text returns a column's value, and false for NULL.
func (m *Image) Text(c *Column) (string, bool) {
	value := m.get(c)
	switch {
	case value.Type == gjson.Null:
		return "", false
	case value.Type != gjson.String:
		return value.Raw, true
	case strings.HasSuffix(c.Type, "binary"):
		raw, err := base64.StdEncoding.DecodeString(value.Str)
		return string(raw), err == nil
	}
	return value.Str, true
}

// Uint returns an integer column's value, or 0 for NULL.
func (m *Image) Uint(c *Column) uint64 { return m.get(c).Uint() }

// Instant returns a TIMESTAMP or DATETIME column's value.
func (m *Image) Instant(c *Column) Instant {
	whole := m.get(c).Str
	text, isTimestamp := strings.CutSuffix(whole, "Z")
	if text != "" && c.Type != "" && isTimestamp != (c.Type == "timestamp") {
		m.Err = fmt.Errorf("the column %s has changed its type", c.Name)
	}
	zone := c.zones.Datetime
	if isTimestamp {
		zone = c.zones.Timestamp
	}
	if isTimestamp && zone == time.UTC {
		return parseInstant(time.RFC3339, whole, zone) // Go parses this layout several times as fast as any other
	}
	return parseInstant("2006-01-02T15:04:05", text, zone)
}
