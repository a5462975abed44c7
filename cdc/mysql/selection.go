package mysql

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// A snapshot must give the same JSON for a value as the binlog does.
// This file says how a query selects each type of column, and how the result becomes that JSON.

// expression selects a column without the rounding, padding and conversion that the server applies for display.
func (c catalogColumn) expression() string {
	name := mysqlurl.Quote(c.Name)
	switch {
	case c.kind == kindFloat || c.kind == kindDouble:
		return name + " * 1e0"
	case c.kind == kindBit, c.kind == kindYear, c.Zerofill():
		return name + " + 0"
	case c.inServerZone: // UNIX_TIMESTAMP gives the stored number, whatever the session's zone
		return fmt.Sprintf("IF(UNIX_TIMESTAMP(%[1]s) > 0, CAST(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(%[1]s) SECOND AS CHAR), CAST(%[1]s AS CHAR))", name)
	case c.wideCharset != nil:
		return "CAST(" + name + " AS BINARY)"
	case c.Charset == "binary": // an ENUM or SET
		return "CONVERT(" + name + " USING utf8mb4)"
	}
	return name
}

// zoneDependentColumns returns the virtual columns, such as DATE(created_at), whose value depends on the session's time zone.
func (t *catalogTable) zoneDependentColumns() (names []string) {
	for _, c := range t.columns {
		expression := strings.ToLower(c.Generation)
		usesTimestamp := slices.ContainsFunc(t.columns, func(other catalogColumn) bool {
			return other.kind == kindTimestamp && strings.Contains(expression, mysqlurl.Quote(strings.ToLower(other.Name)))
		})
		converts := c.kind == kindTimestamp || strings.Contains(expression, "from_unixtime(") || strings.Contains(expression, "unix_timestamp(")
		if c.Virtual && (usesTimestamp || converts) {
			names = append(names, c.Name)
		}
	}
	return names
}

// appendSelected turns the result of expression into JSON.
func (c *catalogColumn) appendSelected(dst, text []byte) ([]byte, error) {
	if text == nil {
		return append(dst, "null"...), nil
	}
	if c.wideCharset != nil {
		text = c.wideCharset.appendUTF8(nil, text)
	}
	switch c.kind {
	case kindSigned, kindUnsigned, kindBit, kindYear:
		return append(dst, text...), nil
	case kindFloat, kindDouble:
		f, err := strconv.ParseFloat(string(text), 64)
		if err != nil {
			return nil, errMalformed
		}
		if c.kind == kindFloat {
			return appendFloat(dst, f, 32), nil
		}
		return appendFloat(dst, f, 64), nil
	case kindDate, kindTime, kindDatetime, kindTimestamp:
		return appendTemporalJSON(dst, c.kind, text), nil
	case kindDocument:
		return cdc.AppendDocument(dst, text), nil
	case kindDocumentText:
		return appendDocumentText(dst, text), nil
	case kindBinary:
		return cdc.AppendBinary(dst, text), nil
	case kindDecimal, kindText, kindEnum, kindSet, kindUUID, kindInet:
	}
	return cdc.AppendString(dst, text), nil
}
