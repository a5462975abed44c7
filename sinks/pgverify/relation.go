package pgverify

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/internal/lib/rowdiff"
)

// relation is a table in PostgreSQL, or a query that stands for one. Statements call it t.
type relation struct {
	conn *pgx.Conn
	from string
	args []any
	// identity holds the quoted columns that tell rows apart: the key, or all of them in a table without one.
	identity, columns []string
	// quoted is the table's name, and is empty for a query.
	quoted string
}

// hashOf hashes values as the server prints them. That is the same for int and bigint, or for an enum
// and text, and it tells NULL from an empty text, 1.0 from 1.00, and 'a' from 'A' under any collation.
func hashOf(columns ...string) string {
	return `hashtextextended(ROW(` + strings.Join(columns, ", ") + `)::text COLLATE "C", 0)`
}

// among is the condition that a row's identity has one of some hashes. They are
// written out because the server would search a parameter's elements one by one.
func (r relation) among(keys []uint64) string {
	list := make([]byte, 0, 21*len(keys))
	for _, key := range keys {
		list = append(strconv.AppendInt(list, int64(key), 10), ',')
	}
	return fmt.Sprintf("%s = ANY('{%s}'::bigint[])", hashOf(r.identity...), list[:len(list)-1])
}

func (r relation) query(ctx context.Context, selected, condition string) pgx.Rows {
	// This mode keeps no prepared statement, as each is used only once.
	args := append([]any{pgx.QueryExecModeDescribeExec}, r.args...)
	rows, _ := r.conn.Query(ctx, fmt.Sprintf("SELECT %s FROM %s t WHERE %s", selected, r.from, condition), args...)
	return rows
}

// fingerprints has the server hash the rows that meet a condition, and send 16 bytes for each.
func (r relation) fingerprints(ctx context.Context, condition string, visit func(rowdiff.Fingerprint)) error {
	selected := fmt.Sprintf("string_agg(int8send(%s) || int8send(%s), '')", hashOf(r.identity...), hashOf(r.columns...))
	packed, err := pgx.CollectOneRow(r.query(ctx, selected, condition), pgx.RowTo[[]byte])
	for ; len(packed) > 0; packed = packed[16:] {
		visit(rowdiff.Fingerprint{Key: binary.BigEndian.Uint64(packed), Row: binary.BigEndian.Uint64(packed[8:])})
	}
	return err
}

// identities returns the hash of each row's identity, in the order of a query's rows.
func (r relation) identities(ctx context.Context) ([]uint64, error) {
	return pgx.CollectRows(r.query(ctx, hashOf(r.identity...), "true"), func(row pgx.CollectableRow) (uint64, error) {
		hash, err := pgx.RowTo[int64](row)
		return uint64(hash), err
	})
}

// row is what is kept of a row whose fingerprint differs.
type row struct {
	// key has the text of each column of the identity, or nil for NULL.
	key []*string
	// hashes has one for each column.
	hashes []int64
	// version, in a stored row, is the transaction that wrote it. In a row of a query it is the row's place, counted from 1.
	version int64
}

// rows visits those that meet a condition, with the hashes of their identities.
func (r relation) rows(ctx context.Context, condition string, visit func(identity uint64, row row)) error {
	const longestKey = 3000 // more than an index allows, so only the rows of a table without a key are cut
	var texts, hashes []string
	for _, column := range r.identity {
		texts = append(texts, fmt.Sprintf("left(%s::text, %d)", column, longestKey))
	}
	for _, column := range r.columns {
		hashes = append(hashes, hashOf(column))
	}
	version := "t.xmin::text::bigint"
	if r.quoted == "" {
		version = "row_number() OVER ()"
	}
	selected := fmt.Sprintf("%s, ARRAY[%s], ARRAY[%s], %s", hashOf(r.identity...), strings.Join(texts, ", "), strings.Join(hashes, ", "), version)
	var (
		identity int64
		next     row
	)
	_, err := pgx.ForEachRow(r.query(ctx, selected, condition), []any{&identity, &next.key, &next.hashes, &next.version}, func() error {
		visit(uint64(identity), next)
		next = row{}
		return nil
	})
	return err
}

// keyRange is the rows whose key is above after and up to last. An empty bound is open.
// Only a key of one column that both databases sort alike has bounds, and those hold no quote.
type keyRange struct{ after, last string }

func (k keyRange) isAll() bool { return k == keyRange{} }

// condition puts each bound between two quotes, which may be empty.
func (k keyRange) condition(column, quote string) string {
	condition := "true"
	if k.after != "" {
		condition += " AND " + column + " > " + quote + k.after + quote
	}
	if k.last != "" {
		condition += " AND " + column + " <= " + quote + k.last + quote
	}
	return condition
}

// within is the condition for the rows in a range.
func (r relation) within(k keyRange) string {
	if k.isAll() {
		return "true"
	}
	return k.condition(r.identity[0], "'")
}

// rowsInRange is how many rows make a range.
const rowsInRange = 50_000

// nextRange returns the range that follows a key.
func (r relation) nextRange(ctx context.Context, after string) (k keyRange, err error) {
	k.after = after
	rest := fmt.Sprintf("%s ORDER BY %s OFFSET %d LIMIT 1", r.within(k), r.identity[0], rowsInRange-1)
	r.from = fmt.Sprintf("(SELECT %s FROM %s t WHERE %s)", r.identity[0], r.from, rest)
	if k.last, err = pgx.CollectOneRow(r.query(ctx, r.identity[0]+"::text", "true"), pgx.RowTo[string]); errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return k, err
}

// eachPiece calls read with conditions that together select a range, each in a short statement.
//
// A whole table is cut up by its pages. A row that is updated meanwhile can move
// to another page, and so be seen twice or never. That only makes it a suspect.
func (r relation) eachPiece(ctx context.Context, k keyRange, read func(condition string) error) error {
	if !k.isAll() {
		return read(r.within(k))
	}
	var pages, partitions int64
	err := r.conn.QueryRow(ctx, `
		SELECT max(pg_relation_size(relid)) / current_setting('block_size')::int, count(*)
		  FROM (SELECT relid FROM pg_partition_tree($1::text::regclass) UNION SELECT $1::text::regclass) family`, r.quoted).Scan(&pages, &partitions)
	const pagesInPiece = 1000
	for first, step := int64(0), max(pagesInPiece/max(partitions, 1), 1); err == nil; first += step {
		condition := fmt.Sprintf("t.ctid >= '(%d,0)'", first)
		if first+step >= pages {
			return read(condition)
		}
		err = read(fmt.Sprintf("%s AND t.ctid < '(%d,0)'", condition, first+step))
	}
	return err
}

// side reads a range of a table for rowdiff.
func (r relation) side(k keyRange) rowdiff.Side {
	return func(ctx context.Context, visit func(rowdiff.Fingerprint)) error {
		return r.eachPiece(ctx, k, func(condition string) error { return r.fingerprints(ctx, condition, visit) })
	}
}
