// Package console reads the console's Crawling records and marks them as Success.
package console

import (
	"fmt"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// Record holds the values of a console record that decide whether a crawl verifies it.
type Record struct {
	ID uint64
	// Parent is a review's product, from which it takes its Key.
	Parent uint64
	Key    Key
	// Queued is the record's updated_at: when it was sent to the crawler.
	Queued mysqldb.Instant
}

// Matchable is false if a part of the key, or the time, is null.
func (r Record) Matchable() bool { return r.Key != "" && r.Queued != mysqldb.NoTime }

// Key is what a record and an analyzer row must share, byte for byte.
// A key with a null part is empty, and matches nothing.
type Key string

const separator = "\x00"

// NewKey joins a key's parts. The input type must come from FoldInputType, or be "" if the data type has none.
func NewKey(mall, inputType, value string) Key {
	return Key(mall + separator + inputType + separator + value)
}

// Parts undoes NewKey.
func (k Key) Parts() (mall, inputType, value string) {
	mall, rest, _ := strings.Cut(string(k), separator)
	inputType, value, _ = strings.Cut(rest, separator)
	return mall, inputType, value
}

// String shows the key to a person.
func (k Key) String() string {
	mall, inputType, value := k.Parts()
	switch {
	case k == "":
		return "NULL"
	case inputType == "":
		return fmt.Sprintf("mall %s, %q", mall, value)
	}
	return fmt.Sprintf("mall %s, %s %q", mall, inputType, value)
}

// FoldInputType gives RakutenId, rakuten_id and RAKUTEN-ID one spelling.
func FoldInputType(inputType string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(inputType))
}

// foldInputTypeSQL is FoldInputType for the server.
func foldInputTypeSQL(column string) string {
	return "CAST(REPLACE(REPLACE(REPLACE(LOWER(CONVERT(" + column + " USING utf8mb4)), '_', ''), '-', ''), ' ', '') AS BINARY)"
}
