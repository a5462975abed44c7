package mysqlcatalog

import (
	"context"
	"database/sql"
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// Table is a table as the catalog has it now. A table that does not exist has no columns.
type Table struct {
	Columns []Column
	Indexes []Index
	// Key is the primary key or, failing that, the unique index of NOT NULL columns that the server uses in its place.
	Key         []IndexPart
	ForeignKeys []ForeignKey
	// Engine is empty for a view.
	Engine string
	// SystemVersioned is set for a MariaDB table that keeps the history of its rows.
	SystemVersioned bool

	// definition is the answer to SHOW CREATE TABLE.
	definition string
}

// Column is a column of a Table.
type Column struct {
	Name string
	// DataType is the bare type, such as "int". FullType has its details, such as "int(5) unsigned zerofill".
	DataType, FullType string
	// Charset and Collation are empty unless the column holds text.
	Charset, Collation string
	// Size is the most characters, bytes or digits that a value can have.
	Size                                uint32
	Nullable, HasDefault, AutoIncrement bool
	// AutoUpdates is set by ON UPDATE CURRENT_TIMESTAMP.
	AutoUpdates bool
	// Generation is the expression of a generated column. If the column is Virtual, each read computes it anew.
	Generation string
	Virtual    bool
	// JSONText is set for MariaDB's JSON, which is a LONGTEXT with a constraint.
	JSONText bool
	// Selectable says that the catalog lists SELECT among the user's privileges on the column.
	Selectable bool
}

// Zerofill reports whether queries pad the column's numbers with zeros.
func (c Column) Zerofill() bool { return strings.HasSuffix(c.FullType, " zerofill") }

// Index is an index of a Table. The primary key is named PRIMARY.
type Index struct {
	Name   string
	Unique bool
	Parts  []IndexPart
}

// IndexPart is one column or expression of an index.
type IndexPart struct {
	// Column is an index into Table.Columns, or -1 for an expression.
	Column     int
	Descending bool
	// Prefix is how many characters or bytes of the column are indexed, or 0 for all.
	Prefix int
}

// Quote returns a table's name as SQL.
func Quote(database, table string) string {
	return mysqlurl.Quote(database) + "." + mysqlurl.Quote(table)
}

var (
	engineOption     = regexp.MustCompile(`(?m)^\).*? ENGINE=(\w+)`)
	versioningOption = regexp.MustCompile(`(?m)^\).* WITH SYSTEM VERSIONING`)
	quotedText       = regexp.MustCompile(`'(?:[^'\n]|'')*'`)
)

// Describe reads a table's definition. It needs a connection from Open.
//
// Constraints come from SHOW CREATE TABLE, since MariaDB's information_schema hides them from a user who has only SELECT.
func Describe(ctx context.Context, db Querier, database, name string) (Table, error) {
	return DescribeAgain(ctx, db, database, name, Table{})
}

// DescribeAgain is Describe, but returns an earlier result if the table's definition is still the same.
// That takes a sixth of the time. It does not notice a change of Column.Selectable.
func DescribeAgain(ctx context.Context, db Querier, database, name string, earlier Table) (Table, error) {
	var definition string
	err := EachRow(ctx, db, "SHOW CREATE TABLE "+Quote(database, name), nil, []any{new(string), &definition}, func() {})
	if IsMissing(err) {
		return Table{}, nil
	}
	if err != nil {
		return Table{}, err
	}
	if definition == earlier.definition && len(earlier.Columns) > 0 {
		return earlier, nil
	}
	table := Table{
		definition:      definition,
		ForeignKeys:     ParseForeignKeys(definition),
		SystemVersioned: versioningOption.MatchString(quotedText.ReplaceAllString(definition, "")), // a comment may say anything
	}
	if engine := engineOption.FindStringSubmatch(definition); engine != nil {
		table.Engine = engine[1]
	}
	hasKey, err := table.readColumns(ctx, db, database, name, definition)
	if err == nil {
		err = table.readIndexes(ctx, db, database, name)
	}
	if IsMissing(err) { // it was dropped a moment ago
		return Table{}, nil
	}
	if hasKey && len(table.Indexes) > 0 { // SHOW KEYS lists the key first
		// The key of a system-versioned table ends in a column that the catalog does not list.
		table.Key = slices.DeleteFunc(slices.Clone(table.Indexes[0].Parts), func(part IndexPart) bool { return part.Column < 0 })
	}
	return table, err
}

func (t *Table) readColumns(ctx context.Context, db Querier, database, name, definition string) (hasKey bool, err error) {
	var (
		c              Column
		defaultValue   sql.NullString
		extra          string
		inKey, mariaDB bool
	)
	err = EachRow(ctx, db, `SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IFNULL(CHARACTER_SET_NAME, ''), IFNULL(COLLATION_NAME, ''),
			LEAST(COALESCE(CHARACTER_MAXIMUM_LENGTH, NUMERIC_PRECISION, 0), 4294967295), IS_NULLABLE = 'YES', COLUMN_DEFAULT,
			LOWER(EXTRA), IFNULL(GENERATION_EXPRESSION, ''), PRIVILEGES LIKE '%select%', COLUMN_KEY = 'PRI', VERSION() LIKE '%MariaDB%'
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION`,
		[]any{database, name},
		[]any{&c.Name, &c.DataType, &c.FullType, &c.Charset, &c.Collation, &c.Size, &c.Nullable, &defaultValue, &extra, &c.Generation, &c.Selectable, &inKey, &mariaDB},
		func() {
			// For a column without a default, MariaDB gives the word NULL. It would put a string in quotes.
			c.HasDefault = defaultValue.Valid && (!mariaDB || defaultValue.String != "NULL")
			c.AutoIncrement = strings.Contains(extra, "auto_increment")
			c.AutoUpdates = strings.Contains(extra, "on update")
			c.Virtual = strings.Contains(extra, "virtual")
			c.JSONText = mariaDB && c.DataType == "longtext" && strings.Contains(definition, "CHECK (json_valid("+mysqlurl.Quote(c.Name)+"))")
			t.Columns, hasKey = append(t.Columns, c), hasKey || inKey
		})
	return hasKey, err
}

func (t *Table) readIndexes(ctx context.Context, db Querier, database, name string) error {
	var (
		index             string
		allowsDuplicates  bool
		column, direction sql.NullString
		prefix            sql.Null[int]
		skipped           sql.RawBytes
	)
	fields := []any{&skipped, &allowsDuplicates, &index, &skipped, &column, &direction, &skipped, &prefix}
	return EachRow(ctx, db, "SHOW KEYS FROM "+Quote(database, name), nil, fields, func() {
		if len(t.Indexes) == 0 || t.Indexes[len(t.Indexes)-1].Name != index {
			t.Indexes = append(t.Indexes, Index{Name: index, Unique: !allowsDuplicates})
		}
		last := &t.Indexes[len(t.Indexes)-1]
		last.Parts = append(last.Parts, IndexPart{
			Column:     slices.IndexFunc(t.Columns, func(c Column) bool { return strings.EqualFold(c.Name, column.String) }),
			Descending: direction.String == "D",
			Prefix:     prefix.V,
		})
	})
}

// ColumnNames returns the names of an index's columns, with "" for an expression.
func (t *Table) ColumnNames(parts []IndexPart) []string {
	var names []string
	for _, part := range parts {
		name := ""
		if part.Column >= 0 {
			name = t.Columns[part.Column].Name
		}
		names = append(names, name)
	}
	return names
}
