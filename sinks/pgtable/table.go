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
package pgtable

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Definition describes the columns that a table needs for a source's rows.
type Definition struct {
	Columns []Column `json:"columns"`
	// Key and Indexes name columns by their Source. Indexes are made only together with the table.
	Key     []string `json:"key"`
	Indexes []string `json:"-"`
}

// Column is one column of a Definition.
type Column struct {
	// Source is the column's name in the rows, and Name the one that it should have in the table.
	Source string `json:"source"`
	Name   string `json:"name"`
	Type   Type   `json:"type"`
	// NotNull counts only when the table is created.
	NotNull bool `json:"-"`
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

// Table is a name in the current schema, with what the catalog says about it.
type Table struct {
	Schema, Name string
	Exists       bool
	Comment      string
	Columns      []StoredColumn
	// Owned says that the user may alter the table, and RowSecurity that policies limit the rows that it sees.
	Owned, RowSecurity bool
	// BeforeTriggers says that a trigger runs before each row is changed, and could have the change skipped.
	BeforeTriggers bool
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
const valueSettings = `
	SELECT set_config('client_encoding', 'UTF8', true), set_config('datestyle', 'ISO, MDY', true), set_config('intervalstyle', 'postgres', true),
	       set_config('timezone', 'UTC', true), set_config('extra_float_digits', '1', true), set_config('bytea_output', 'hex', true)`

const selectTable = `
	SELECT c.oid IS NOT NULL, coalesce(current_schema(), ''), wanted.name, coalesce(obj_description(c.oid, 'pg_class'), ''),
	       (SELECT json_agg(json_build_object(
	                   'name', attname, 'type', format_type(atttypid, atttypmod), 'not_null', attnotnull,
	                   'computed', attgenerated <> '' OR attidentity <> '',
	                   'default', CASE WHEN atthasdef THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum) END)
	                   ORDER BY attnum)
	          FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
	       coalesce((SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = c.oid), false), coalesce(row_security_active(c.oid), false),
	       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 3 = 3)
	  FROM unnest($1::text[]) wanted (name),
	       LATERAL (SELECT to_regclass(quote_ident(current_schema()) || '.' || quote_ident(wanted.name))::oid AS oid) c`

// QueueRead queues the statements that begin a transaction's work. They fill into with an entry for each name.
func QueueRead(batch *pgx.Batch, names []string, into map[string]Table) {
	batch.Queue(valueSettings)
	var t Table
	fields := []any{&t.Exists, &t.Schema, &t.Name, &t.Comment, &t.Columns, &t.Owned, &t.RowSecurity, &t.BeforeTriggers}
	pgdb.Each(batch.Queue(selectTable, names), fields, func() error {
		into[t.Name], t = t, Table{}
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
