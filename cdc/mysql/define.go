package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc/capture"
)

// Define asks the catalog only at the start, after the log has shown an ALTER TABLE, and while a table is missing.
func (r *reader) Define(ctx context.Context) ([]capture.Definition, error) {
	if !r.altered.Swap(false) && len(r.defined) == len(r.tables.names) {
		return r.defined, nil
	}
	tables, err := r.source.describeAll(ctx, r.db, r.server)
	r.defined = nil
	for _, table := range tables {
		settings, _ := r.source.settings.Table(table.name.Schema, table.name.Name)
		definition := capture.Definition{Name: table.name}
		for i, declared := range table.columns {
			column := declared.define()
			column.Key = slices.ContainsFunc(table.key, func(part keyPart) bool { return part.column == i })
			if column.Key { // an online schema change drops the rows that a unique index takes for duplicates
				column.Stamp = table.uniqueness
			}
			if settings.Wants(declared.name) {
				definition.Columns = append(definition.Columns, column)
			}
		}
		if len(table.key) > 0 {
			r.defined = append(r.defined, definition)
		}
	}
	return r.defined, err
}

func (c declaredColumn) define() capture.ColumnDefinition {
	column := capture.ColumnDefinition{
		Name: strings.ToLower(c.name), // as statements may spell it; the type has the spelling of events
		Size: c.size, Nullable: c.nullable, Filled: c.hasDefault || !c.nullable || c.generation != "",
	}
	family := c.fullType
	switch _, parameters, _ := strings.Cut(c.fullType, "("); {
	case c.kind == kindSigned:
		family = fmt.Sprint("integer ", strings.Contains(c.fullType, "unsigned"), c.autoIncrement)
	case c.kind == kindDecimal:
		_, scale, _ := strings.Cut(parameters, ",")
		family = "decimal " + scale
	case c.kind == kindEnum, c.kind == kindSet:
		family, column.Labels = c.dataType, strings.Split(strings.TrimSuffix(parameters, "')"), "','")
	case c.kind == kindTimestamp: // MariaDB replaces its nulls even in strict mode
		family = fmt.Sprint(c.fullType, c.nullable)
	case c.dataType == "char": // it drops trailing spaces
		family = "char " + c.charset
	case c.kind == kindText:
		family = "text " + c.charset
	case c.dataType == "varbinary", strings.HasSuffix(c.dataType, "blob"):
		family = "bytes"
	case c.kind == kindDocumentText, c.kind == kindUUID, c.kind == kindInet: // all that refine knows is the kind
		family = map[kind]string{kindDocumentText: "json", kindUUID: "uuid", kindInet: "inet"}[c.kind]
	}
	column.Type = fmt.Sprintf("%q %s %s", c.name, family, c.generation)
	return column
}
