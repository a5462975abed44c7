// Package console reads and writes the console: the MySQL database in which each requested crawl is a record with
// a status. It reads the records that are Crawling, and marks as Success those that package crawl has verified.
//
// mark.go runs the update and tells its caller what kind of failure it met. Which MySQL error is of which
// kind is decided in internal/lib/mysqldb/errors.go, and the retries are in processors/crawl/writer_retry.go.
package console

import (
	"fmt"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// Record holds the values of a console record that decide whether a crawl verifies it.
type Record struct {
	ID uint64
	// Parent is set for the record of a product review: it is the id of the product, whose Key the record shares.
	Parent uint64
	Key    Key
	// Queued is the record's updated_at: when it was sent to the crawler.
	Queued mysqldb.Instant
}

// Matchable is false if a field of the key, or the time, is null.
func (r Record) Matchable() bool { return r.Key != "" && r.Queued != mysqldb.NoTime }

// Key is what a record and an analyzer row must share, byte for byte. A key with a null field is empty, and matches nothing.
type Key string

const separator = "\x00"

// NewKey joins a key's fields. The input type must come from FoldInputType, or be "" if the data type has none.
func NewKey(mall, inputType, value string) Key {
	return Key(mall + separator + inputType + separator + value)
}

// Fields undoes NewKey.
func (k Key) Fields() (mall, inputType, value string) {
	mall, rest, _ := strings.Cut(string(k), separator)
	inputType, value, _ = strings.Cut(rest, separator)
	return mall, inputType, value
}

// String shows the key to a person.
func (k Key) String() string {
	mall, inputType, value := k.Fields()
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
