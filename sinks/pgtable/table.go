// Package pgtable writes a source's rows into a PostgreSQL table that other people also use.
//
// It writes only the columns that it created, which it lists in the table's comment. It reads the
// catalog in every transaction, so it never acts on an old idea of the table. It writes a value only
// into a column that holds it exactly. And it gives up a schema change rather than make readers queue behind it.
//
// Everything runs in the caller's transaction, in these steps:
//
//  1. QueueRead finds the Table as it is now.
//  2. Writer.Layout matches the source's columns, a Definition, with the table's.
//  3. Layout.Encode turns rows into a Batch, and tells which of them the table cannot take.
//  4. Layout.Alter creates or changes the table. If it did, commit, which lets readers in again, and start over.
//  5. Run executes statements such as Batch.Upsert. Savepoint.Isolate finds the rows to blame if the server refuses.
//
// The caller must keep other writers out meanwhile. The session needs the planner settings of package pgdb.
//
// A table with an Exact definition is a copy of the source's table. Its caller knows the columns of each row, and so may
// keep a Layout from one transaction to the next. It calls Layout.EncodeRow and Changes in place of steps 3 and 5, in a
// session with ExactSettings.
package pgtable

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Definition describes the columns that a table needs for a source's rows.
type Definition struct {
	Columns []Column `json:"columns"`
	// Key and Indexes name columns by their Source. Indexes are made only together with the table.
	Key     []string `json:"key"`
	Indexes []string `json:"-"`

	// Exact says that each row has just these columns, with just these types. The table then also follows
	// the source where it renames or drops a column or changes its key, and the Key may be empty.
	Exact bool `json:"-"`
	// Lookups, for an Exact table, are the ways other than the key by which rows are found. Each gets an index.
	Lookups []Lookup `json:"-"`
}

// Column is one column of a Definition.
type Column struct {
	// Source is the column's name in the rows, and Name the one that it should have in the table.
	Source string `json:"source"`
	Name   string `json:"name"`
	Type   Type   `json:"type"`
	// NotNull counts only when the table is created.
	NotNull bool `json:"-"`
	// ID, if not zero, stays the same when the source's column is renamed.
	ID int `json:"id,omitempty"`
	// Dropped marks, in a table's record, a column that the source has dropped and that is kept empty because something uses it.
	Dropped bool `json:"dropped,omitempty"`
}

// HasKey reports whether all of the key's columns are among the Columns.
func (d Definition) HasKey() bool {
	for _, source := range d.Key {
		if !slices.ContainsFunc(d.Columns, func(c Column) bool { return c.Source == source }) {
			return false
		}
	}
	return len(d.Key) > 0
}

// Table is a name, with what the catalog says about it.
type Table struct {
	Schema, Name string
	Exists       bool
	Comment      string
	Columns      []StoredColumn
	// Owned says that the user may alter the table, and RowSecurity that policies limit the rows that it sees.
	Owned, RowSecurity bool
	// BeforeTriggers says that a trigger runs before each row is changed, and could have the change skipped.
	BeforeTriggers bool
	// OID changes when the table is dropped and made again, and File also when it is truncated or rewritten.
	OID, File uint32
	Indexes   []StoredIndex

	// commentLost says that Comment is not the catalog's, but what Reclaim made of it.
	commentLost bool
}

// StoredIndex is an index as the catalog has it, whoever created it.
type StoredIndex struct {
	Name    string `json:"name"`
	Primary bool   `json:"primary"`
	// Unique names the columns by which the index tells all rows apart, if it does.
	Unique []string `json:"unique"`
}

// StoredColumn is a column as the catalog has it, whoever created it.
type StoredColumn struct {
	Name    string `json:"name"`
	Type    Type   `json:"type"`
	NotNull bool   `json:"not_null"`
	// Default is an SQL expression, or "". Computed is set for generated and identity columns.
	Default  string `json:"default"`
	Computed bool   `json:"computed"`
}

// valueSettings fix how values are parsed and printed, whatever the server's and the role's defaults are.
const valueSettings = `(VALUES ('client_encoding', 'UTF8'), ('datestyle', 'ISO, MDY'), ('intervalstyle', 'postgres'), ('timezone', 'UTC'),
	('extra_float_digits', '1'), ('bytea_output', 'hex'), ('array_nulls', 'on'), ('xmloption', 'content')) settings (name, value)`

// ExactSettings prepare a session of package pgdb for Exact tables. Their statements
// look each row up in an index, whatever the statistics say, so they allow no other kind of join.
const ExactSettings = `SELECT set_config(name, value, false) FROM ` + valueSettings + `;
	SET enable_nestloop = on; SET enable_hashjoin = off; SET enable_memoize = off; SET enable_indexonlyscan = off`

// selectTables takes the tables' schemas and names. An empty schema stands for the current one.
const selectTables = `
	SELECT c.oid IS NOT NULL, wanted.schema, wanted.name, coalesce(obj_description(c.oid, 'pg_class'), ''),
	       (SELECT json_agg(json_build_object(
	                   'name', attname, 'type', format_type(atttypid, atttypmod), 'not_null', attnotnull,
	                   'computed', attgenerated <> '' OR attidentity <> '',
	                   'default', CASE WHEN atthasdef THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum) END)
	                   ORDER BY attnum)
	          FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
	       coalesce((SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = c.oid), false), coalesce(row_security_active(c.oid), false),
	       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 3 = 3),
	       coalesce(c.oid, 0), coalesce(pg_relation_filenode(c.oid), 0),
	       (SELECT json_agg(json_build_object(
	                   'name', (SELECT relname FROM pg_class WHERE oid = indexrelid), 'primary', indisprimary,
	                   'unique', CASE WHEN indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
	                             THEN ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY(indkey[0:indnkeyatts - 1]) ORDER BY attnum) END)
	                   ORDER BY indexrelid)
	          FROM pg_index WHERE indrelid = c.oid)
	  FROM (SELECT coalesce(nullif(schema, ''), current_schema(), '') AS schema, name FROM unnest($1::text[], $2::text[]) given (schema, name)) wanted,
	       LATERAL (SELECT (SELECT oid FROM pg_class WHERE relname = wanted.name::name
	                           AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = wanted.schema::name)) AS oid OFFSET 0) c`

// QueueRead queues the statements that begin a transaction's work. They fill into with an entry for each name in the current schema.
func QueueRead(batch *pgx.Batch, names []string, into map[string]Table) {
	batch.Queue(`SELECT set_config(name, value, true) FROM ` + valueSettings)
	queueSelect(batch, make([]string, len(names)), names, func(t Table) { into[t.Name] = t })
}

// Read returns an entry for each name, whether or not it is a table's.
func Read(ctx context.Context, conn *pgx.Conn, tables ...cdc.TableName) (map[cdc.TableName]Table, error) {
	var (
		batch          pgx.Batch
		schemas, names []string
	)
	for _, table := range tables {
		schemas, names = append(schemas, table.Schema), append(names, table.Name)
	}
	found := make(map[cdc.TableName]Table, len(tables))
	queueSelect(&batch, schemas, names, func(t Table) { found[cdc.TableName{Schema: t.Schema, Name: t.Name}] = t })
	return found, conn.SendBatch(ctx, &batch).Close()
}

func queueSelect(batch *pgx.Batch, schemas, names []string, visit func(Table)) {
	var t Table
	fields := []any{&t.Exists, &t.Schema, &t.Name, &t.Comment, &t.Columns, &t.Owned, &t.RowSecurity, &t.BeforeTriggers, &t.OID, &t.File, &t.Indexes}
	pgdb.Each(batch.Queue(selectTables, schemas, names), fields, func() error {
		visit(t)
		t = Table{}
		return nil
	})
}

// Quoted is the table's name with its schema, for use in a statement.
func (t Table) Quoted() string { return pgx.Identifier{t.Schema, t.Name}.Sanitize() }

func (t Table) column(name string) (StoredColumn, bool) {
	at := slices.IndexFunc(t.Columns, func(c StoredColumn) bool { return c.Name == name })
	if at < 0 {
		return StoredColumn{}, false
	}
	return t.Columns[at], true
}

// The comment's first line is ownHeading and a note of the caller's. Another line is recordPrefix
// and the Definition that the table last followed, in JSON. Any other line is the user's.
const (
	ownHeading   = "Written by tailrace. Keep this comment."
	recordPrefix = "Columns of tailrace: "
)

// Foreign reports whether the name is taken by something that tailrace did not create. It must not be written.
func (t Table) Foreign() bool { return t.Exists && !strings.HasPrefix(t.Comment, ownHeading) }

// Reclaim is for a table of tailrace's whose comment a user has replaced. It returns the table
// with tailrace's lines of an earlier comment put before the user's text, and Alter stores that.
func (t Table) Reclaim(earlier string) Table {
	heading, rest, _ := strings.Cut(earlier, "\n")
	record, _, _ := strings.Cut(rest, "\n")
	t.Comment, t.commentLost = strings.TrimSpace(heading+"\n"+record+"\n"+t.Comment), true
	return t
}

// CopyNoteStart begins the Note of a table that belongs to a PostgreSQL copy, and of no other.
const CopyNoteStart = "Sink "

// Note returns the Layout.Note with which the table was last altered.
func (t Table) Note() string {
	first, _, _ := strings.Cut(t.Comment, "\n")
	return strings.TrimPrefix(strings.TrimPrefix(first, ownHeading), " ")
}

// Recorded returns the Definition that the table last followed, with the names that its columns really have.
// Columns that somebody has dropped since are left out. There is none for a table from before such records were kept.
func (t Table) Recorded() (recorded Definition, ok bool) {
	recorded, ok = t.record()
	recorded.Columns = slices.DeleteFunc(recorded.Columns, t.lacks)
	return recorded, ok
}

func (t Table) lacks(c Column) bool {
	_, exists := t.column(c.Name)
	return !exists
}

// record returns the Definition in the table's comment.
func (t Table) record() (recorded Definition, ok bool) {
	for line := range strings.Lines(t.Comment) {
		if record, found := strings.CutPrefix(line, recordPrefix); found && json.Unmarshal([]byte(record), &recorded) == nil {
			return recorded, true
		}
	}
	return Definition{}, false
}

// commentWith returns the table's comment with another note and record.
func (t Table) commentWith(note string, record Definition) string {
	encoded, _ := json.Marshal(record) // strings always encode
	lines := []string{strings.TrimSpace(ownHeading + " " + note), recordPrefix + string(encoded)}
	for _, line := range strings.Split(t.Comment, "\n")[1:] {
		if !strings.HasPrefix(line, recordPrefix) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}
