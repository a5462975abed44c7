package pgtable

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
)

// Twin returns the layout of a second table with the same columns of tailrace's, and none of a user's.
// A snapshot can fill it out of the readers' sight, and Differences then tells how to make the first table equal to it.
func (l *Layout) Twin(name cdc.TableName) *Layout {
	twin := *l
	twin.Table = Table{Schema: name.Schema, Name: name.Name, Exists: true}
	twin.statements = map[statementKind]string{}
	return &twin
}

// CreateTwin makes the table of a layout from Twin, in place of any that has its name.
func (l *Layout) CreateTwin(ctx context.Context, conn *pgx.Conn) error {
	columns := l.quoted("", l.written)
	for i, at := range l.written {
		columns[i] += " " + string(l.fields[at].stored)
	}
	if len(l.key) > 0 {
		columns = append(columns, "PRIMARY KEY ("+list(l.quoted("", l.key))+")")
	}
	_, indexes := l.indexStatements()
	_, err := conn.Exec(ctx, fmt.Sprintf("DROP TABLE IF EXISTS %s; CREATE TABLE %[1]s (%s); %s", l.Table.Quoted(), list(columns), indexes))
	return err
}

// HasTwin reports whether a table, as the catalog has it, is still what CreateTwin would make.
func (l *Layout) HasTwin(stored Table) bool {
	key, hasKey := stored.primaryKey()
	return hasKey == (len(l.key) > 0) && (!hasKey || l.isKey(key)) &&
		slices.EqualFunc(stored.Columns, l.written, func(c StoredColumn, at int) bool {
			return c.Name == l.fields[at].recorded.Name && c.Type == l.fields[at].stored
		})
}

// Differences passes to remove the rows that the table has and its twin lacks. Then it passes to put those that
// the twin has and the table lacks or has otherwise. Both get some megabytes at a time, and may write to the table.
// It must run in a transaction.
func (l *Layout) Differences(ctx context.Context, conn *pgx.Conn, twin *Layout, remove, put func([]Values) error) error {
	surplus, missing := l.surplusQuery(l, twin), l.surplusQuery(twin, l)
	if len(l.key) > 0 {
		rowsUnless := func(from, other *Layout, condition string) string {
			return fmt.Sprintf("SELECT %s FROM %s t WHERE NOT EXISTS (SELECT FROM %s o WHERE %s AND %s)", list(l.quoted("t.", l.written)),
				from.Table.Quoted(), other.Table.Quoted(), l.lookUp(l.key, l.quoted("o.", l.key), l.quoted("t.", l.key)), condition)
		}
		surplus, missing = rowsUnless(l, twin, "true"), rowsUnless(twin, l, sameValues(l.quoted("t.", l.written), l.quoted("o.", l.written)))
	}
	if err := l.eachPage(ctx, conn, surplus, remove); err != nil {
		return err
	}
	return l.eachPage(ctx, conn, missing, put)
}

// surplusQuery selects the rows of a table without a key that another lacks. A row that is three times in one and once in the other comes twice.
func (l *Layout) surplusQuery(from, other *Layout) string {
	var names []string
	for _, at := range l.written {
		names = append(names, fmt.Sprint("c", at))
	}
	return fmt.Sprintf(`
		SELECT %[1]s FROM (
			SELECT %[1]s, row_number() OVER equal AS i, sum(side) OVER equal AS surplus
			FROM (SELECT 1, %[2]s FROM %[3]s UNION ALL SELECT -1, %[2]s FROM %[4]s) sides (side, %[1]s)
			WINDOW equal AS (PARTITION BY ROW(%[1]s)::text COLLATE "C")) counted
		WHERE i <= surplus`, list(names), list(l.quoted("", l.written)), from.Table.Quoted(), other.Table.Quoted())
}

// eachPage runs a query for the written fields. It sees the tables as they are at its start.
func (l *Layout) eachPage(ctx context.Context, conn *pgx.Conn, query string, visit func([]Values) error) error {
	const mostRows, mostBytes = 5000, 8 * humanize.MiByte
	if _, err := conn.Exec(ctx, "DECLARE differences NO SCROLL CURSOR FOR "+query); err != nil {
		return err
	}
	for size := 16; ; {
		var (
			page  []Values
			bytes = 1
		)
		rows := conn.PgConn().ExecParams(ctx, fmt.Sprintf("FETCH %d FROM differences", size), nil, nil, nil, nil)
		for rows.NextRow() {
			values := make(Values, len(l.fields))
			for i, text := range rows.Values() {
				values[l.written[i]], bytes = cell{text: string(text), valid: text != nil}, bytes+len(text)
			}
			page = append(page, values)
		}
		if _, err := rows.Close(); err != nil {
			return err
		}
		if len(page) == 0 {
			_, err := conn.Exec(ctx, "CLOSE differences")
			return err
		}
		if err := visit(page); err != nil {
			return err
		}
		size = max(1, min(4*size, mostRows, len(page)*mostBytes/bytes))
	}
}
