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

// cursor is the primary key of the last row that a snapshot has read.
type resumeKey struct {
	// Key describes the key's columns. If they change, the values mean nothing and the snapshot starts over.
	Key    string   `json:"key"`
	Values []string `json:"values"`
	// Last is the key that ended the table when the snapshot began. The
	// log has all rows beyond it, and chasing them might never end.
	Last []string `json:"last"`
}

// keyset reads a table in the order of its primary key.
type keyset struct {
	catalogTable
	last []string
}

func (k *keyset) signature() string {
	var parts []string
	for _, part := range k.Key {
		c := k.columns[part.Column]
		parts = append(parts, strings.TrimSpace(c.Name+" "+c.FullType+" "+c.Collation))
	}
	return k.order() + "; " + strings.Join(parts, ", ")
}

func (k *keyset) order() string { return k.sorted(false) }

func (k *keyset) sorted(backwards bool) string {
	var terms []string
	for _, part := range k.Key {
		term := mysqlurl.Quote(k.columns[part.Column].Name)
		if part.Descending != backwards {
			term += " DESC"
		}
		terms = append(terms, term)
	}
	return strings.Join(terms, ", ")
}

// keyExpression selects a key column in the form that it sorts by and that survives any character set.
func (c catalogColumn) keyExpression() string {
	switch c.kind {
	case kindEnum, kindSet:
		return "CAST(" + mysqlurl.Quote(c.Name) + " AS UNSIGNED)"
	case kindText, kindDocumentText:
		return "CAST(" + mysqlurl.Quote(c.Name) + " AS BINARY)"
	}
	return c.expression()
}

func (c catalogColumn) keyIsBytes() bool {
	return c.kind == kindText || c.kind == kindDocumentText || c.kind == kindBinary
}

// resumeKeyAt takes what keyExpression selected for each part of the key.
func (k *keyset) resumeKeyAt(values [][]byte) (string, error) {
	encoded, err := json.Marshal(resumeKey{Key: k.signature(), Values: k.texts(values), Last: k.last})
	return string(encoded), err
}

func (k *keyset) texts(values [][]byte) (texts []string) {
	for i, part := range k.Key {
		text := string(values[i])
		if k.columns[part.Column].keyIsBytes() {
			text = hex.EncodeToString(values[i])
		}
		texts = append(texts, text)
	}
	return texts
}

// resume returns the condition for the rows that are left at a cursor, and learns where they end.
func (k *keyset) resume(ctx context.Context, db mysqlcatalog.Querier, encoded string) (string, error) {
	var at resumeKey
	if encoded != "" {
		if err := json.Unmarshal([]byte(encoded), &at); err != nil {
			return "", fmt.Errorf("read the snapshot's cursor: %w", err)
		}
	}
	if at.Key != k.signature() || len(at.Values) != len(k.Key) || len(at.Last) != len(k.Key) {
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
	values, dest := make([][]byte, len(k.Key)), make([]any, len(k.Key))
	for i, part := range k.Key {
		selected, dest[i] = append(selected, k.columns[part.Column].keyExpression()), &values[i]
	}
	query := fmt.Sprintf("SELECT %s FROM %s ORDER BY %s LIMIT 1", strings.Join(selected, ", "), quoteTable(k.name), k.sorted(true))
	return mysqlcatalog.EachRow(ctx, db, query, nil, dest, func() { k.last = k.texts(values) })
}

// after returns the condition for the rows beyond a key. It spells out
// (a, b) > (x, y), for which the server would scan the index from its start.
func (k *keyset) after(values []string) (string, error) {
	var alternatives []string
	equal := ""
	for i, part := range k.Key {
		c := k.columns[part.Column]
		value, ok := c.literal(values[i])
		if !ok {
			return "", fmt.Errorf("the snapshot's cursor has no valid value for column %s", c.Name)
		}
		alternatives = append(alternatives, "("+equal+c.beyond(value, part.Descending)+")")
		equal += mysqlurl.Quote(c.Name) + " = " + value + " AND "
	}
	return strings.Join(alternatives, " OR "), nil
}

func (c catalogColumn) beyond(value string, descending bool) string {
	name := mysqlurl.Quote(c.Name)
	if descending {
		return name + " < " + value
	}
	index, err := strconv.Atoi(value)
	if c.kind != kindEnum || err != nil || index < 0 {
		return name + " > " + value
	}
	// The server seeks to an ENUM's values only by equality. Commas inside labels merely add unused ones.
	list := []string{strconv.Itoa(index + 1)}
	for next := index + 2; next <= strings.Count(c.FullType, ",")+1; next++ {
		list = append(list, strconv.Itoa(next))
	}
	return name + " IN (" + strings.Join(list, ", ") + ")"
}

var (
	numberLiteral = regexp.MustCompile(`^-?\d+(\.\d+)?(e[-+]?\d+)?$`)
	plainLiteral  = regexp.MustCompile(`^[0-9a-f:. -]*$`)
)

// literal writes a cursor's value as SQL. Cursors come back from NATS, so none is trusted.
func (c catalogColumn) literal(value string) (string, bool) {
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
