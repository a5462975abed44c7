package mysql

import (
	"context"
	"fmt"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

// catalogTable is a table as the catalog has it now. A missing table has no columns.
type catalogTable struct {
	mysqlcatalog.Table
	name cdc.TableName
	// columns are Table.Columns, each with its kind.
	columns []catalogColumn
}

type catalogColumn struct {
	mysqlcatalog.Column
	kind kind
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

func quoteTable(name cdc.TableName) string { return mysqlcatalog.Quote(name.Schema, name.Name) }

func describe(ctx context.Context, db mysqlcatalog.Querier, name cdc.TableName) (catalogTable, error) {
	described, err := mysqlcatalog.Describe(ctx, db, name.Schema, name.Name)
	table := catalogTable{Table: described, name: name}
	for _, c := range described.Columns {
		column := catalogColumn{Column: c, kind: kindOf(c.DataType)}
		if c.JSONText {
			column.kind = kindDocumentText
		}
		table.columns = append(table.columns, column)
	}
	return table, err
}

func (t *catalogTable) info() cdc.TableInfo {
	info := cdc.TableInfo{Name: t.name, Key: t.ColumnNames(t.Key)}
	for _, c := range t.columns {
		column := cdc.ColumnInfo{Name: c.Name, Type: c.FullType}
		if c.kind == kindDocumentText {
			column.ValueType = "json"
		}
		info.Columns = append(info.Columns, column)
	}
	return info
}

// describeAll returns the configured tables that exist and that the user can see.
func (s *Source) describeAll(ctx context.Context, db mysqlcatalog.Querier) ([]catalogTable, error) {
	var tables []catalogTable
	for _, name := range cdc.TableNames(s.settings) {
		table, err := describe(ctx, db, name)
		if err != nil && !mysqlcatalog.IsDenied(err) {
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
	db, _, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	tables, err := s.describeAll(ctx, db)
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
