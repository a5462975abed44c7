package testkit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// Copied is a source's table and its PostgreSQL copy.
type Copied struct {
	Source, Copy *DB
	// Table is as the source's config lists it, and Schema the copy's.
	Table  config.Table
	Schema string
	// Extra names the columns that the copy has and the source lacks.
	Extra []string
}

// RequireEqual compares the columns and rows of the two tables. It asks only the two databases, and
// shares no code with tailrace. It allows the differences that docs/copy.md lists, and no others.
func (c Copied) RequireEqual(t testing.TB) {
	t.Helper()
	source, sourceName := c.Source.columns(cmp.Or(c.Table.Schema, c.Source.defaultSchema()), c.Table.Name)
	copied, copyName := c.Copy.columns(c.Schema, c.Table.Name)
	var (
		names, wantNames, fromSource, fromCopy []string
		kinds                                  []string
	)
	for _, column := range copied {
		names = append(names, column.name)
	}
	for _, column := range source {
		at := slices.Index(names, column.name)
		if !c.Table.Wants(column.name) || at < 0 && column.generated {
			continue
		}
		if wantNames = append(wantNames, column.name); at < 0 {
			continue
		}
		kind, inCopy := column.kind, pgx.Identifier{column.name}.Sanitize()+"::text"
		if strings.HasPrefix(copied[at].kind, "json") {
			kind = "json"
		}
		inSource := inCopy
		if c.Source.Server.Engine == devdb.MySQL {
			inSource = fmt.Sprintf(mysqlText(column.kind), mysqlurl.Quote(column.name))
		}
		kinds, fromSource, fromCopy = append(kinds, kind), append(fromSource, inSource), append(fromCopy, inCopy)
	}
	require.ElementsMatch(t, append(wantNames, c.Extra...), names, "the columns of %s", copyName)
	want, got := c.Source.comparableRows(t, sourceName, fromSource, kinds), c.Copy.comparableRows(t, copyName, fromCopy, kinds)
	for i := range min(len(want), len(got)) {
		require.Equal(t, want[i], got[i], "a row of %s, with the columns %v", copyName, wantNames)
	}
	require.Equal(t, len(want), len(got), "the number of rows in %s", copyName)
}

type catalogColumn struct {
	name, kind string
	generated  bool
}

func (db *DB) defaultSchema() string {
	if db.Server.Engine == devdb.MySQL {
		return db.Name
	}
	return "public"
}

func (db *DB) columns(schema, table string) (columns []catalogColumn, quoted string) {
	query := `SELECT column_name, data_type, is_generated FROM information_schema.columns WHERE table_schema = $1 AND table_name = $2`
	quoted = pgx.Identifier{schema, table}.Sanitize()
	if db.Server.Engine == devdb.MySQL {
		query = `SELECT column_name, data_type, 'NEVER' FROM information_schema.columns WHERE table_schema = ? AND table_name = ?`
		quoted = mysqlurl.Quote(schema) + "." + mysqlurl.Quote(table)
	}
	for _, row := range db.Rows(query+" ORDER BY ordinal_position", schema, table) {
		columns = append(columns, catalogColumn{row[0], row[1], row[2] != "NEVER"})
	}
	return columns, quoted
}

// mysqlText returns the format of an expression that prints a MySQL value as PostgreSQL does.
func mysqlText(kind string) string {
	switch {
	case regexp.MustCompile(`binary|blob|point|geom|polygon|linestring|vector`).MatchString(kind):
		return `CONCAT(CHAR(92 USING utf8mb4), 'x', LOWER(HEX(%s)))`
	case regexp.MustCompile(`int|decimal|bit|year`).MatchString(kind):
		return "%s + 0"
	case kind == "timestamp": // a zero does not convert
		return "IFNULL(CONVERT(CONVERT_TZ(%s, @@time_zone, '+00:00') USING utf8mb4), CONVERT(%[1]s USING utf8mb4))"
	case kind == "float" || kind == "double":
		return "CAST(%s AS DOUBLE)"
	}
	return "CONVERT(%s USING utf8mb4)"
}

// comparableRows returns a table's rows in order, with each value in a form that is the same for both engines.
func (db *DB) comparableRows(t testing.TB, table string, expressions, kinds []string) (rows [][]string) {
	const settings = `SET LOCAL timezone = 'UTC'; SET LOCAL datestyle = 'ISO'; SET LOCAL intervalstyle = 'postgres';
		SET LOCAL bytea_output = 'hex'; SET LOCAL extra_float_digits = 1; SET LOCAL search_path = pg_catalog`
	db.discardBrokenConnections()
	tx, err := db.SQL.Begin()
	require.NoError(t, err)
	defer tx.Rollback()
	if db.Server.Engine == devdb.Postgres {
		_, err = tx.Exec(settings)
		require.NoError(t, err)
	}
	result, err := tx.Query("SELECT " + strings.Join(expressions, ", ") + " FROM " + table)
	require.NoError(t, err)
	defer result.Close()
	cells, targets := make([]*string, len(kinds)), make([]any, len(kinds))
	for i := range cells {
		targets[i] = &cells[i]
	}
	for result.Next() {
		require.NoError(t, result.Scan(targets...))
		row := make([]string, len(cells))
		for i, cell := range cells {
			if row[i] = "NULL"; cell != nil {
				row[i] = "=" + comparableValue(t, kinds[i], *cell)
			}
		}
		rows = append(rows, row)
	}
	require.NoError(t, result.Err())
	slices.SortFunc(rows, slices.Compare)
	return rows
}

var (
	fractionZeros = regexp.MustCompile(`(\.\d*[1-9])0*$|\.0+$`)
	lowerBounds   = regexp.MustCompile(`^(\[-?\d+:-?\d+\])+=`)
)

func comparableValue(t testing.TB, kind, text string) string {
	switch kind {
	case "float", "double":
		bits := map[string]int{"float": 32, "double": 64}[kind]
		number, err := strconv.ParseFloat(text, bits)
		require.NoError(t, err)
		return strconv.FormatFloat(number+0, 'g', -1, bits)
	case "date", "datetime", "timestamp", "time":
		if text = fractionZeros.ReplaceAllString(strings.TrimSuffix(text, "+00"), "$1"); kind != "time" && strings.Trim(text, "0-: ") == "" {
			return "-infinity"
		}
	case "ARRAY":
		return lowerBounds.ReplaceAllString(text, "")
	case "json":
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		var document any
		require.NoError(t, decoder.Decode(&document))
		return fmt.Sprintf("%#v", exactNumbers(document))
	}
	return strings.ReplaceAll(text, "\x00", "␀")
}

// exactNumbers spells the numbers in a decoded document alike, so that 1e2 equals 100.
func exactNumbers(document any) any {
	switch value := document.(type) {
	case json.Number:
		number, _ := new(big.Rat).SetString(value.String())
		return [1]string{number.String()}
	case []any:
		for i := range value {
			value[i] = exactNumbers(value[i])
		}
	case map[string]any:
		for name := range value {
			value[name] = exactNumbers(value[name])
		}
	}
	return document
}
