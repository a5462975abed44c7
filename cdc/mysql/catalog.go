package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// declaredTable is a table as the catalog has it now. A missing table has no columns.
type declaredTable struct {
	name    cdc.TableName
	columns []declaredColumn
	key     []keyPart
	// uniqueness describes the unique indexes, the primary key among them.
	uniqueness string
	// definition is what SHOW CREATE TABLE prints. Constraints show nowhere else to a user who has only SELECT.
	definition string
}

type declaredColumn struct {
	name               string
	kind               kind
	dataType, fullType string
	charset, collation string
	// size is in characters, bytes or digits.
	size                                uint32
	nullable, hasDefault, autoIncrement bool
	generation                          string
}

type keyPart struct {
	column     int
	descending bool
}

// kindOf takes a column's DATA_TYPE.
func kindOf(dataType string) kind {
	switch dataType {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		return kindSigned
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		return kindText
	}
	if k, ok := namedKinds[dataType]; ok {
		return k
	}
	return kindBinary
}

var namedKinds = map[string]kind{
	"bit": kindBit, "year": kindYear, "float": kindFloat, "double": kindDouble, "decimal": kindDecimal,
	"date": kindDate, "time": kindTime, "datetime": kindDatetime, "timestamp": kindTimestamp,
	"enum": kindEnum, "set": kindSet, "json": kindDocument, "uuid": kindUUID, "inet4": kindInet, "inet6": kindInet,
}

func quoteTable(name cdc.TableName) string {
	return mysqlurl.Quote(name.Schema) + "." + mysqlurl.Quote(name.Name)
}

func describe(ctx context.Context, db querier, srv server, name cdc.TableName) (declaredTable, error) {
	table := declaredTable{name: name}
	err := eachRow(ctx, db, "SHOW CREATE TABLE "+quoteTable(name), nil, []any{new(string), &table.definition}, func() {})
	if refusedWith(err, gomysql.ER_NO_SUCH_TABLE, gomysql.ER_BAD_DB_ERROR) {
		return table, nil
	}
	if err != nil {
		return table, err
	}

	var c declaredColumn
	var primary, keyed bool
	// MariaDB gives a column without a default the word NULL, and quotes a string.
	err = eachRow(ctx, db, `SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IFNULL(CHARACTER_SET_NAME, ''), IFNULL(COLLATION_NAME, ''),
			LEAST(COALESCE(CHARACTER_MAXIMUM_LENGTH, NUMERIC_PRECISION, 0), 4294967295), IS_NULLABLE = 'YES',
			COLUMN_DEFAULT IS NOT NULL AND NOT (? AND COLUMN_DEFAULT = 'NULL'), EXTRA LIKE '%auto_increment%',
			IFNULL(GENERATION_EXPRESSION, ''), COLUMN_KEY = 'PRI'
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION`,
		[]any{srv.mariaDB, name.Schema, name.Name},
		[]any{&c.name, &c.dataType, &c.fullType, &c.charset, &c.collation, &c.size, &c.nullable, &c.hasDefault, &c.autoIncrement, &c.generation, &primary},
		func() {
			c.kind = kindOf(c.dataType)
			if srv.mariaDB && c.dataType == "longtext" && strings.Contains(table.definition, "CHECK (json_valid("+mysqlurl.Quote(c.name)+"))") {
				c.kind = kindDocumentText
			}
			table.columns, keyed = append(table.columns, c), keyed || primary
		})
	if err != nil || !keyed {
		return table, err
	}
	return table, table.readKey(ctx, db)
}

// readKey finds the order of the primary key, or of the unique index that
// the server uses in its place. SHOW KEYS lists it before the other indexes.
func (t *declaredTable) readKey(ctx context.Context, db querier) error {
	var first, index string
	var allowsDuplicates bool
	var column, direction, prefix sql.NullString
	skipped := new(sql.RawBytes)
	fields := []any{skipped, &allowsDuplicates, &index, skipped, &column, &direction, skipped, &prefix}
	return eachRow(ctx, db, "SHOW KEYS FROM "+quoteTable(t.name), nil, fields, func() {
		first = cmp.Or(first, index)
		at := slices.IndexFunc(t.columns, func(c declaredColumn) bool { return strings.EqualFold(c.name, column.String) })
		if !allowsDuplicates {
			t.uniqueness += fmt.Sprintln(index, column.String, prefix.String)
		}
		if !allowsDuplicates && at >= 0 {
			t.uniqueness += t.columns[at].collation
		}
		if index == first && at >= 0 {
			t.key = append(t.key, keyPart{column: at, descending: direction.String == "D"})
		}
	})
}

func (t *declaredTable) info() cdc.TableInfo {
	info := cdc.TableInfo{Name: t.name}
	for _, c := range t.columns {
		column := cdc.ColumnInfo{Name: c.name, Type: c.fullType}
		if c.kind == kindDocumentText {
			column.ValueType = "json"
		}
		info.Columns = append(info.Columns, column)
	}
	for _, part := range t.key {
		info.Key = append(info.Key, t.columns[part.column].name)
	}
	return info
}

// describeAll returns the configured tables that exist and that the user can see.
func (s *Source) describeAll(ctx context.Context, db querier, srv server) ([]declaredTable, error) {
	var tables []declaredTable
	for _, name := range cdc.TableNames(s.settings) {
		table, err := describe(ctx, db, srv, name)
		if err != nil && !denied(err) {
			return nil, fmt.Errorf("describe %s: %w", name, err)
		}
		if len(table.columns) > 0 {
			tables = append(tables, table)
		}
	}
	return tables, nil
}

// Describe returns the configured tables that exist.
func (s *Source) Describe(ctx context.Context) ([]cdc.TableInfo, error) {
	db, srv, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	tables, err := s.describeAll(ctx, db, srv)
	if err != nil {
		return nil, err
	}
	infos := make([]cdc.TableInfo, len(tables))
	for i, table := range tables {
		infos[i] = table.info()
		err := db.QueryRowContext(ctx, "SELECT IFNULL(MAX(TABLE_ROWS), 0) FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?",
			table.name.Schema, table.name.Name).Scan(&infos[i].Rows)
		if err != nil {
			return nil, fmt.Errorf("describe %s: %w", table.name, err)
		}
	}
	return infos, nil
}
