package mysqldb

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// Kind lists the column types that are accepted for one purpose.
type Kind []string

// The kinds of column that can be asked for.
var (
	Integer = Kind{"tinyint", "smallint", "mediumint", "int", "bigint"}
	Time    = Kind{"timestamp", "datetime"}
	KeyPart = append(Kind{"varchar", "char", "tinytext", "text", "mediumtext", "longtext", "enum", "varbinary", "binary"}, Integer...)
)

// Table is a table as the server describes it. A table that does not exist has no columns.
type Table struct {
	Name    cdc.TableName
	Columns []*Column
	// ID is the primary key if that is one integer column, else nil.
	ID *Column
	// Findings lists where the table does not fit the config. Need, NeedID and WantIndex add to it.
	Findings []cdc.Finding

	db       *DB
	captured config.Table
	setting  string
	indexes  map[string][]string
	needed   []*Column
}

// Describe reads a table's columns and indexes. Setting is the config section that maps the table.
func (db *DB) Describe(ctx context.Context, table config.Table, setting string) (*Table, error) {
	t := &Table{
		Name: cdc.TableName{Schema: cmp.Or(table.Schema, db.database), Name: table.Name},
		db:   db, captured: table, setting: setting, indexes: map[string][]string{},
	}
	described, err := mysqlcatalog.Describe(ctx, db, t.Name.Schema, t.Name.Name)
	if err != nil && !mysqlcatalog.IsDenied(err) {
		return nil, fmt.Errorf("describe %s: %w", t, err)
	}
	for _, c := range described.Columns {
		t.Columns = append(t.Columns, &Column{
			Name: c.Name, Type: c.DataType, AutoUpdates: c.AutoUpdates,
			charset: c.Charset, collation: c.Collation, zerofill: c.Zerofill(), zones: db.zones,
		})
	}
	for _, index := range described.Indexes {
		t.indexes[index.Name] = described.ColumnNames(index.Parts)
	}

	if len(t.Columns) == 0 {
		grant, err := t.GrantSelect(ctx)
		if err != nil {
			return nil, fmt.Errorf("describe %s: %w", t, err)
		}
		t.refuse(fmt.Sprintf("table %s does not exist, or the user may not read it", t),
			fmt.Sprintf("put the table back, correct %s.table, or run: %s", setting, grant))
	}
	if primary := t.indexes["PRIMARY"]; len(primary) == 1 {
		if id := t.column(primary[0]); id != nil && slices.Contains(Integer, id.Type) {
			t.ID = id
		}
	}
	return t, nil
}

// GrantSelect returns the statement that lets the user read the table.
func (t *Table) GrantSelect(ctx context.Context) (string, error) {
	var account string
	err := t.db.QueryRowContext(ctx, "SELECT CURRENT_USER()").Scan(&account)
	return fmt.Sprintf("GRANT SELECT ON %s TO %s;", t.SQL(), mysqlurl.QuoteAccount(account)), err
}

// Usable reports whether the table exists and has every column that was asked for.
func (t *Table) Usable() bool {
	return !slices.ContainsFunc(t.Findings, func(f cdc.Finding) bool { return !f.Warning })
}

// TryRead finds out whether the needed columns can be queried now. It reads no row.
func (t *Table) TryRead(ctx context.Context) error {
	var columns []string
	for _, column := range t.needed {
		columns = append(columns, column.Of("t"))
	}
	if err := t.db.Each(ctx, fmt.Sprintf("SELECT %s FROM %s t LIMIT 0", strings.Join(columns, ", "), t.SQL()), nil, func(Row) {}); err != nil {
		return fmt.Errorf("read %s: %w", t, err)
	}
	return nil
}

// LastWrite returns when the table was last changed. If the server does not know, as after a restart, it returns the server's clock and false.
func (t *Table) LastWrite(ctx context.Context) (written time.Time, known bool, err error) {
	err = t.db.Each(ctx, "SELECT COALESCE(update_time, NOW()), update_time IS NOT NULL FROM information_schema.tables WHERE table_schema = ? AND table_name = ?",
		[]any{t.Name.Schema, t.Name.Name}, func(row Row) {
			written, known = parseInstant(time.DateTime, row.String(0), time.UTC).Time(), row.String(1) == "1"
		})
	return written, known, err
}

// LatestTime returns a time column's highest value, or NoTime. Without an index on the column it reads the whole table.
func (t *Table) LatestTime(ctx context.Context, column *Column) (Instant, error) {
	latest := NoTime
	err := t.db.Each(ctx, fmt.Sprintf("SELECT %[1]s FROM %[2]s t ORDER BY %[1]s DESC LIMIT 1", column.Of("t"), t.SQL()), nil, func(row Row) { latest = row.Instant(0) })
	return latest, err
}

// NewestTimes returns a time column's values in the rows with the highest ids. It returns none if the table has no ID.
func (t *Table) NewestTimes(ctx context.Context, column *Column, rows int) (times []Instant, err error) {
	if t.ID == nil {
		return nil, nil
	}
	query := fmt.Sprintf("SELECT %s FROM %s t ORDER BY %s DESC LIMIT %d", column.Of("t"), t.SQL(), t.ID.Of("t"), rows)
	err = t.db.Each(ctx, query, nil, func(row Row) { times = append(times, row.Instant(0)) })
	return times, err
}

func (t *Table) String() string { return t.Name.Schema + "." + t.Name.Name }

// SQL returns the table's quoted name.
func (t *Table) SQL() string {
	return mysqlcatalog.Quote(t.Name.Schema, t.Name.Name)
}

func (t *Table) column(name string) *Column {
	for _, column := range t.Columns {
		if strings.EqualFold(column.Name, name) {
			return column
		}
	}
	return nil
}

func (t *Table) refuse(problem, fix string) {
	t.Findings = append(t.Findings, cdc.Finding{Problem: problem, Fix: fix})
}

// Need returns the column that a config key names, or nil if the name is empty.
// A column that is missing or of another kind adds a finding.
func (t *Table) Need(key, name string, kind Kind) *Column {
	if name == "" {
		return nil
	}
	column := t.column(name)
	fix := fmt.Sprintf("name the right column in %s.%s", t.setting, key)
	switch {
	case len(t.Columns) == 0:
	case column == nil:
		t.refuse(fmt.Sprintf("table %s has no column %s", t, name), fix)
	case !slices.Contains(kind, column.Type):
		t.refuse(fmt.Sprintf("column %s of %s is %s; it must be one of %s", name, t, column.Type, strings.Join(kind, ", ")), fix)
	case !slices.Contains(t.needed, column):
		t.needed = append(t.needed, column)
	}
	return cmp.Or(column, &Column{Name: name, zones: t.db.zones})
}

// NeedID adds a finding unless the primary key is one integer column.
func (t *Table) NeedID() {
	if t.ID != nil {
		t.needed = append(t.needed, t.ID)
	} else if len(t.Columns) > 0 {
		t.refuse(fmt.Sprintf("table %s needs a primary key of one integer column", t),
			fmt.Sprintf("give it one, or name another table in %s.table", t.setting))
	}
}

// WantIndex adds a warning unless an index begins with these columns, or with the last of them.
func (t *Table) WantIndex(columns ...*Column) {
	var names, quoted []string
	for _, column := range columns {
		if column.Type == "" {
			return
		}
		names = append(names, column.Name)
		quoted = append(quoted, mysqlurl.Quote(column.Name))
	}
	for _, index := range t.indexes {
		if index[0] == names[len(names)-1] || len(index) >= len(names) && slices.Equal(index[:len(names)], names) {
			return
		}
	}
	t.Findings = append(t.Findings, cdc.Finding{
		Warning: true,
		Problem: fmt.Sprintf("table %s has no index on (%s), so look-ups read all of it", t, strings.Join(names, ", ")),
		Fix:     fmt.Sprintf("ALTER TABLE %s ADD INDEX (%s);", t.SQL(), strings.Join(quoted, ", ")),
	})
}

// Uncaptured returns a finding for each needed column that the source's column list leaves out.
func (t *Table) Uncaptured() []cdc.Finding {
	var findings []cdc.Finding
	for _, column := range t.needed {
		if !t.captured.Wants(column.Name) {
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("%s needs column %s of %s, which is not captured", t.setting, column.Name, t),
				Fix:     "add it to the table's include list under sources, or take it out of exclude",
			})
		}
	}
	return findings
}
