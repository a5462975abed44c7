package mysql

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

// Define implements capture.Reader. It queries the catalog only at first, after the log has shown an ALTER TABLE, and while a table is missing.
func (r *reader) Define(ctx context.Context) ([]capture.Definition, error) {
	if !r.altered.Swap(false) && len(r.defined) == len(r.tables.names) {
		return r.defined, nil
	}
	tables, _, err := r.source.describeAll(ctx, r.db, r.tables.names)
	r.defined = nil
	for _, table := range tables {
		settings, _ := r.settings.Table(table.name.Schema, table.name.Name)
		definition := capture.Definition{Name: table.name, Description: r.server.description(table, settings.Wants)}
		for i, declared := range table.columns {
			column := declared.define()
			column.Key = slices.ContainsFunc(table.Key, func(part mysqlcatalog.IndexPart) bool { return part.Column == i })
			if column.Key { // an online schema change that adds a unique index drops the duplicate rows
				column.Stamp = table.uniqueness()
			}
			if settings.Wants(declared.Name) {
				definition.Columns = append(definition.Columns, column)
			}
		}
		if len(table.Key) > 0 || table.Engine == "InnoDB" {
			r.defined = append(r.defined, definition)
		}
	}
	return r.defined, err
}

// uniqueness describes the table's unique indexes, the primary key among them.
// Streams hold a digest of this text, so a change to its form would make tables look altered.
func (t *catalogTable) uniqueness() string {
	var text strings.Builder
	for _, index := range t.Indexes {
		if !index.Unique {
			continue
		}
		for _, part := range index.Parts {
			var column mysqlcatalog.Column
			var prefix string
			if part.Column >= 0 {
				column = t.Columns[part.Column]
			}
			if part.Prefix > 0 {
				prefix = strconv.Itoa(part.Prefix)
			}
			fmt.Fprintf(&text, "%s %s %s\n%s", index.Name, column.Name, prefix, column.Collation)
		}
	}
	return text.String()
}

// define describes a column to capture. Types of one family, such as VARCHAR and TEXT, get the same Type, since a change between them keeps every value.
func (c catalogColumn) define() capture.ColumnDefinition {
	column := capture.ColumnDefinition{
		Name: strings.ToLower(c.Name), // statements may use any case; Type has the exact name, as events show it
		Size: c.Size, Nullable: c.Nullable, Filled: c.HasDefault || !c.Nullable || c.Generation != "",
	}
	family := c.FullType
	switch _, parameters, _ := strings.Cut(c.FullType, "("); {
	case c.kind == kindSigned:
		family = fmt.Sprint("integer ", strings.Contains(c.FullType, "unsigned"), c.AutoIncrement)
	case c.kind == kindDecimal:
		_, scale, _ := strings.Cut(parameters, ",")
		family = "decimal " + scale
	case c.kind == kindEnum, c.kind == kindSet:
		family, column.Labels = c.DataType, strings.Split(strings.TrimSuffix(parameters, "')"), "','")
	case c.kind == kindTimestamp: // when it becomes NOT NULL, MariaDB fills in the time, even in strict mode
		family = fmt.Sprint(c.FullType, c.Nullable)
	case c.DataType == "char": // unlike other text, CHAR drops trailing spaces
		family = "char " + c.Charset
	case c.kind == kindText:
		family = "text " + c.Charset
	case c.DataType == "varbinary", strings.HasSuffix(c.DataType, "blob"):
		family = "bytes"
	case c.kind == kindDocumentText, c.kind == kindUUID, c.kind == kindInet: // resolveMariaDBTypes asks for these by kind alone
		family = map[kind]string{kindDocumentText: "json", kindUUID: "uuid", kindInet: "inet"}[c.kind]
	}
	column.Type = fmt.Sprintf("%q %s %s", c.Name, family, c.Generation)
	return column
}
