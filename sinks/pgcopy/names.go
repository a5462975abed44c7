package pgcopy

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/analytics"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// Destination returns the name that one of the source's tables has in the copy.
func (k *Sink) Destination(table cdc.TableName) cdc.TableName {
	return cdc.TableName{Schema: cmp.Or(k.settings.Schema, table.Schema), Name: table.Name}
}

// ownTable names one of the sink's own tables.
func (k *Sink) ownTable(purpose string) cdc.TableName {
	return cdc.TableName{Schema: k.home, Name: "tailrace_" + k.settings.Name + "_" + purpose}
}

// twinName names the table into which a snapshot of one of the source's tables goes.
func (k *Sink) twinName(table cdc.TableName) cdc.TableName {
	return k.ownTable(fmt.Sprintf("%016x", xxhash.Sum64String(quote(table))))
}

func quote(name cdc.TableName) string { return pgx.Identifier{name.Schema, name.Name}.Sanitize() }

// note is the text by which a table's comment says whose copy of what it is.
func (k *Sink) note(table cdc.TableName) string {
	return fmt.Sprintf("%s %q here.", k.noteStart(), table.String())
}

func (k *Sink) noteStart() string {
	return fmt.Sprintf("%s%s of schema %q copies", pgtable.CopyNoteStart, k.settings.Name, k.home)
}

// refusal says why one of the source's tables cannot be copied to the table that was found under its name, or is nil.
func (k *Sink) refusal(table cdc.TableName, found pgtable.Table) []cdc.Finding {
	name, sink := k.Destination(table), "sinks."+k.settings.Name
	elsewhere := fmt.Sprintf("set %s.schema to another schema, or leave the table out of %[1]s.tables", sink)
	var problem, fix string
	switch {
	case max(len(name.Schema), len(name.Name)) > pgtable.MaxNameBytes:
		problem = fmt.Sprintf("PostgreSQL allows %d bytes for the name of a table or a schema", pgtable.MaxNameBytes)
		fix = fmt.Sprintf("shorten the name, or leave the table out of %s.tables", sink)
	case !found.Exists && name.Schema == k.settings.AnalyticsSchema && analytics.HasTable(name.Name):
		problem, fix = fmt.Sprintf("analytics needs the name %s in the same database", name), elsewhere
	case found.Foreign():
		problem, fix = fmt.Sprintf("%s exists in %s, and tailrace did not create it", name, k.setting()), "rename or drop that table, "+elsewhere
	case found.Exists && found.Note() != k.note(table):
		problem = fmt.Sprintf("tailrace writes other rows to %s, whose comment says: %s", name, cmp.Or(strings.TrimSuffix(found.Note(), "."), "nothing more"))
		fix = elsewhere + ". If nothing writes that table any more, drop it"
	default:
		return nil
	}
	return []cdc.Finding{{Problem: fmt.Sprintf("table %s cannot be copied: %s", table, problem), Fix: fix}}
}

// Definition returns the columns, the key and the indexes that a table has in the copy.
func Definition(d *cdc.Description) pgtable.Definition {
	definition := pgtable.Definition{Key: d.Key, Exact: true}
	for _, column := range d.Columns {
		definition.Columns = append(definition.Columns, pgtable.Column{
			Source: column.Name, Name: column.Name, Type: pgtable.ExactType(d.Engine, column.ColumnInfo), ID: column.ID,
		})
	}
	for _, cascade := range d.Cascades {
		if lookup := lookupOf(d, cascade.Columns); lookup != nil {
			definition.Lookups = append(definition.Lookups, lookup)
		}
	}
	return definition
}
