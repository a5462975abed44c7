package mysql

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// resumeKey is the primary key of the last row that a snapshot has read.
type resumeKey struct {
	// Key describes the key's columns. If they change, the values mean nothing and the snapshot starts over.
	Key    string   `json:"key"`
	Values []string `json:"values"`
	// Last is the table's highest key when the snapshot began. The snapshot stops there: the log
	// has all later rows, and on a busy table a snapshot that followed them might never end.
	Last []string `json:"last"`
}

// keyset writes the SQL that reads a table in the order of its primary key, one chunk after another.
type keyset struct {
	table   string
	columns []keyColumn
	// last is the table's highest key when the snapshot began, as in resumeKey.Last.
	last []string
}

// keyColumn is a column of the primary key.
type keyColumn struct {
	catalogColumn
	mysqlcatalog.IndexPart
}

func newKeyset(table catalogTable) keyset {
	k := keyset{table: quoteTable(table.name)}
	for _, part := range table.Key {
		k.columns = append(k.columns, keyColumn{table.columns[part.Column], part})
	}
	return k
}

// signature describes the key's columns, for resumeKey.Key.
func (k *keyset) signature() string {
	var descriptions []string
	for _, c := range k.columns {
		descriptions = append(descriptions, strings.TrimSpace(c.Name+" "+c.FullType+" "+c.Collation))
	}
	return k.order() + "; " + strings.Join(descriptions, ", ")
}

func (k *keyset) order() string { return k.orderBy(false) }

func (k *keyset) orderBy(backwards bool) string {
	var terms []string
	for _, c := range k.columns {
		term := c.indexed()
		if c.Descending != backwards {
			term += " DESC"
		}
		terms = append(terms, term)
	}
	return strings.Join(terms, ", ")
}

// indexed returns as much of the column as belongs to the key. With PRIMARY KEY (path(700)), the first 700
// characters are unique and short enough to be sorted exactly. The server would cut a whole value short.
func (c keyColumn) indexed() string {
	if c.Prefix > 0 {
		return fmt.Sprintf("LEFT(%s, %d)", mysqlurl.Quote(c.Name), c.Prefix)
	}
	return mysqlurl.Quote(c.Name)
}

// selected returns the expression for the column's value in a resume key:
// the number that an ENUM or SET sorts by, and the bytes of text, which no character set can then alter.
func (c keyColumn) selected() string {
	switch {
	case c.kind == kindEnum, c.kind == kindSet:
		return "CAST(" + c.indexed() + " AS UNSIGNED)"
	case c.isBytes():
		return "CAST(" + c.indexed() + " AS BINARY)"
	}
	return c.expression()
}

func (c keyColumn) isBytes() bool {
	return c.kind == kindText || c.kind == kindDocumentText || c.kind == kindBinary
}

// resumeKeyAt encodes a row's key. It takes the results of keyColumn.selected.
func (k *keyset) resumeKeyAt(values [][]byte) (string, error) {
	encoded, err := json.Marshal(resumeKey{Key: k.signature(), Values: k.texts(values), Last: k.last})
	return string(encoded), err
}

func (k *keyset) texts(values [][]byte) (texts []string) {
	for i, c := range k.columns {
		text := string(values[i])
		if c.isBytes() {
			text = hex.EncodeToString(values[i])
		}
		texts = append(texts, text)
	}
	return texts
}

// resume returns the condition for the rows that follow a resume key, and sets k.last.
func (k *keyset) resume(ctx context.Context, db mysqlcatalog.Querier, encoded string) (string, error) {
	var at resumeKey
	if encoded != "" {
		if err := json.Unmarshal([]byte(encoded), &at); err != nil {
			return "", fmt.Errorf("read the snapshot's resume key: %w", err)
		}
	}
	if at.Key != k.signature() || len(at.Values) != len(k.columns) || len(at.Last) != len(k.columns) {
		return "TRUE", k.findLast(ctx, db)
	}
	k.last = at.Last
	unread, err := k.after(at.Values)
	if err != nil {
		return "", err
	}
	later, err := k.after(at.Last)
	return "(" + unread + ") AND NOT (" + later + ")", err
}

func (k *keyset) findLast(ctx context.Context, db mysqlcatalog.Querier) error {
	var selected []string
	values, dest := make([][]byte, len(k.columns)), make([]any, len(k.columns))
	for i, c := range k.columns {
		selected, dest[i] = append(selected, c.selected()), &values[i]
	}
	query := fmt.Sprintf("SELECT %s FROM %s ORDER BY %s LIMIT 1", strings.Join(selected, ", "), k.table, k.orderBy(true))
	return mysqlcatalog.EachRow(ctx, db, query, nil, dest, func() { k.last = k.texts(values) })
}

// after returns the condition for the rows that follow a key: a > x OR (a = x AND b > y).
// Given the shorter (a, b) > (x, y), the server would scan the index from its start.
func (k *keyset) after(values []string) (string, error) {
	var alternatives []string
	equal := ""
	for i, c := range k.columns {
		value, ok := c.literal(values[i])
		if !ok {
			return "", fmt.Errorf("the snapshot's resume key has no valid value for column %s", c.Name)
		}
		alternatives = append(alternatives, "("+equal+c.follows(value)+")")
		equal += c.compare("=", value) + " AND "
	}
	return strings.Join(alternatives, " OR "), nil
}

// follows returns the condition for the values that come after one in the key's order.
func (c keyColumn) follows(value string) string {
	if c.Descending {
		return c.compare("<", value)
	}
	index, err := strconv.Atoi(value)
	if c.kind != kindEnum || err != nil || index < 0 {
		return c.compare(">", value)
	}
	// The server uses an index on an ENUM only for equality, so list the later values. A comma inside a label adds an unused one.
	list := []string{strconv.Itoa(index + 1)}
	for next := index + 2; next <= strings.Count(c.FullType, ",")+1; next++ {
		list = append(list, strconv.Itoa(next))
	}
	return c.indexed() + " IN (" + strings.Join(list, ", ") + ")"
}

func (c keyColumn) compare(operator, value string) string {
	if !c.inServerZone {
		return c.indexed() + " " + operator + " " + value
	}
	// Local time repeats an hour when the clocks go back, so compare in UTC. No index
	// serves that, so add a wider range in local time, which is less than a day from UTC.
	condition := c.expression() + " " + operator + " " + value
	if value < "'1970-01-03" || value > "'2038-01-17" { // the range would reach beyond the type's
		return condition
	}
	if operator != "<" {
		condition += " AND " + c.indexed() + " > " + value + " - INTERVAL 1 DAY"
	}
	if operator != ">" {
		condition += " AND " + c.indexed() + " < " + value + " + INTERVAL 1 DAY"
	}
	return condition
}

var (
	numberLiteral = regexp.MustCompile(`^-?\d+(\.\d+)?(e[-+]?\d+)?$`)
	plainLiteral  = regexp.MustCompile(`^[0-9a-f:. -]*$`)
)

// literal writes a resume key's value as SQL. It checks the value, since resume keys come back from NATS.
func (c keyColumn) literal(value string) (string, bool) {
	switch c.kind {
	case kindText, kindDocumentText:
		return fmt.Sprintf("_%s X'%s' COLLATE %s", c.Charset, value, c.Collation), plainLiteral.MatchString(value)
	case kindBinary:
		return "X'" + value + "'", plainLiteral.MatchString(value)
	case kindDate, kindTime, kindDatetime, kindTimestamp, kindUUID, kindInet:
		return "'" + value + "'", plainLiteral.MatchString(value)
	}
	return value, numberLiteral.MatchString(value)
}
