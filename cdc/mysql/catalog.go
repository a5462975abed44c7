package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

// catalogTable is a table as the catalog has it now. A missing table has no columns.
type catalogTable struct {
	mysqlcatalog.Table
	name cdc.TableName
	// columns are Table.Columns, each with its kind.
	columns []catalogColumn
	// selectErr is the server's refusal of a SELECT. Only describeAll tries one.
	selectErr error
}

type catalogColumn struct {
	mysqlcatalog.Column
	kind kind
	// wideCharset is set for UCS-2, UTF-16 and UTF-32. A snapshot selects their bytes and converts them
	// as it is done for the log, because the server turns a surrogate pair in UCS-2 into invalid UTF-8.
	wideCharset *charset
	// inServerZone is set for a TIMESTAMP while a snapshot reads it in the server's time zone and not in UTC.
	inServerZone bool
}

// kindOf returns the kind for a bare type, such as "varchar".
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
	return describeAgain(ctx, db, name, mysqlcatalog.Table{})
}

// describeAgain is quicker than describe if the table is still as it was earlier.
func describeAgain(ctx context.Context, db mysqlcatalog.Querier, name cdc.TableName, earlier mysqlcatalog.Table) (catalogTable, error) {
	described, err := mysqlcatalog.DescribeAgain(ctx, db, name.Schema, name.Name, earlier)
	table := catalogTable{Table: described, name: name}
	for _, c := range described.Columns {
		column := catalogColumn{Column: c, kind: kindOf(c.DataType), wideCharset: wideCharset(c.Charset)}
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
		info.Columns = append(info.Columns, columnInfo(c.Name, c.FullType, c.kind))
	}
	return info
}

func columnInfo(name, fullType string, k kind) cdc.ColumnInfo {
	if k == kindDocumentText {
		return cdc.ColumnInfo{Name: name, Type: fullType, ValueType: "json"}
	}
	return cdc.ColumnInfo{Name: name, Type: fullType}
}

// passingErrors are the error codes that say nothing about the table that a statement named:
// a lock that was not granted, a server that shuts down, and a connection that was refused, killed or closed.
var passingErrors = []uint16{
	gomysql.ER_LOCK_WAIT_TIMEOUT, gomysql.ER_LOCK_DEADLOCK, gomysql.ER_SERVER_SHUTDOWN, gomysql.ER_QUERY_INTERRUPTED,
	gomysql.ER_CON_COUNT_ERROR, gomysql.ER_TOO_MANY_USER_CONNECTIONS, gomysql.ER_USER_LIMIT_REACHED, 1927, 4031,
}

// isTableTrouble reports whether the server refused a statement because of its table, as for a missing privilege or tablespace.
func isTableTrouble(err error) bool {
	_, refused := errors.AsType[*driver.MySQLError](err)
	return refused && !mysqlcatalog.HasCode(err, passingErrors...) && !mysqlcatalog.HasCode(err, loginRefusals...)
}

// describeAll returns those of the tables that exist, and the server's error for each that it would not describe.
func (s *Source) describeAll(ctx context.Context, db mysqlcatalog.Querier, names []cdc.TableName) (tables []catalogTable, refused map[cdc.TableName]error, err error) {
	refused = map[cdc.TableName]error{}
	s.cache.expireSome(names)
	for _, name := range names {
		switch table, err := s.cache.get(name, func() (catalogTable, error) { return describeAndTry(ctx, db, name, s.cache.earlier(name)) }); {
		case isTableTrouble(err):
			refused[name] = err
		case err != nil:
			return nil, nil, fmt.Errorf("describe %s: %w", name, err)
		case len(table.columns) > 0:
			tables = append(tables, table)
		}
	}
	return tables, refused, nil
}

// describeAndTry also tries SELECT where the catalog does not list that privilege, which may come through a role.
// Capture checks every few seconds, and must not query or lock any other table for that.
func describeAndTry(ctx context.Context, db mysqlcatalog.Querier, name cdc.TableName, earlier mysqlcatalog.Table) (catalogTable, error) {
	table, err := describeAgain(ctx, db, name, earlier)
	if err != nil || !slices.ContainsFunc(table.columns, func(c catalogColumn) bool { return !c.Selectable }) {
		return table, err
	}
	switch err := mysqlcatalog.EachRow(ctx, db, "SELECT * FROM "+quoteTable(name)+" LIMIT 0", nil, nil, func() {}); {
	case mysqlcatalog.HasCode(err, gomysql.ER_LOCK_WAIT_TIMEOUT): // the server checks privileges before it waits for a lock
	case mysqlcatalog.IsDenied(err), isTableTrouble(err):
		table.selectErr = err
	default:
		return table, err
	}
	return table, nil
}

// Describe returns the tables that exist and that the config names or matches.
func (s *Source) Describe(ctx context.Context) ([]cdc.TableInfo, error) {
	db, srv, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	matching, err := s.listMatching(ctx, db, srv)
	if err != nil {
		return nil, err
	}
	tables, _, err := s.describeAll(ctx, db, slices.Concat(cdc.TableNames(s.settings), matching))
	if err != nil {
		return nil, err
	}
	infos := make([]cdc.TableInfo, len(tables))
	for i, table := range tables {
		infos[i] = table.info()
		infos[i].Cascades = srv.cascades(table)
		err := db.QueryRowContext(ctx, "SELECT IFNULL(MAX(TABLE_ROWS), 0) FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?",
			table.name.Schema, table.name.Name).Scan(&infos[i].Rows)
		if err != nil {
			return nil, fmt.Errorf("describe %s: %w", table.name, err)
		}
	}
	return infos, nil
}
