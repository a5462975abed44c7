package pgtable

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// This file has what Alter does only for an Exact table: it renames and drops columns, and keeps the key and the indexes.

func (l *Layout) exact() bool { return l.writer.definition.Exact }

// followRenames gives recorded columns the Source that they have now. A column counts as renamed only if its old name is gone
// and its new one is new. So when two columns swap names, the table's columns keep theirs, and a user's view still shows what it says.
func followRenames(recorded, present []Column) []Column {
	has := func(columns []Column, source string) bool {
		return slices.ContainsFunc(columns, func(c Column) bool { return c.Source == source })
	}
	for i, old := range recorded {
		at := slices.IndexFunc(present, func(c Column) bool { return c.ID == old.ID })
		if at >= 0 && old.ID != 0 && !old.Dropped && !has(present, old.Source) && !has(recorded, present[at].Source) {
			recorded[i].Source = present[at].Source
		}
	}
	return recorded
}

// usersOf names the users' objects that would be dropped with a column, or would keep it from being dropped.
func (l *Layout) usersOf(ctx context.Context, tx pgx.Tx, f field) ([]string, error) {
	blocking, others, err := l.dependents(ctx, tx, f)
	return append(blocking, others...), err
}

// goneFields returns the fields that are to be dropped or emptied, and a warning for each that is kept.
func (l *Layout) goneFields(ctx context.Context, tx pgx.Tx) (due []field, findings []cdc.Finding, err error) {
	for _, f := range l.fields {
		if !f.gone {
			continue
		}
		users, err := l.usersOf(ctx, tx, f)
		if err != nil {
			return nil, nil, err
		}
		if len(users) > 0 {
			findings = append(findings, l.keptEmpty(f, users))
		}
		if len(users) == 0 || !f.recorded.Dropped {
			due = append(due, f)
		}
	}
	return due, findings, nil
}

// dropColumn drops a column that the source no longer has, or empties it if something uses it.
func (l *Layout) dropColumn(ctx context.Context, tx pgx.Tx, f field) error {
	users, err := l.usersOf(ctx, tx, f)
	if err != nil {
		return err
	}
	statement := "ALTER TABLE %s DROP %s"
	if len(users) > 0 {
		statement = "ALTER TABLE %s ALTER %s DROP NOT NULL; UPDATE %[1]s SET %[2]s = NULL WHERE %[2]s IS DISTINCT FROM NULL"
	}
	if _, err = tx.Exec(ctx, fmt.Sprintf(statement, l.Table.Quoted(), pgdb.Quote(f.recorded.Name))); err == nil && len(users) == 0 {
		zerolog.Ctx(ctx).Info().Str("table", l.Table.Name).Str("column", f.recorded.Name).Msg("dropped a column that the source no longer has")
	}
	return err
}

func (l *Layout) keptEmpty(f field, users []string) cdc.Finding {
	return cdc.Finding{
		Warning: true,
		Problem: fmt.Sprintf("the source no longer has column %q of table %s, which is kept empty because it is used by %s", f.recorded.Name, l.Table.Name, list(users)),
		Fix:     "change or drop what uses it, and tailrace drops the column",
	}
}

// eraseStatement gives a column another type, and NULL in every row. The primary key goes if it has the column.
func (l *Layout) eraseStatement(f field, to Type) (sql string) {
	if key, ok := l.Table.primaryKey(); ok && slices.Contains(key.Unique, f.recorded.Name) {
		sql = fmt.Sprintf("ALTER TABLE %s DROP CONSTRAINT IF EXISTS %s;", l.Table.Quoted(), pgdb.Quote(key.Name))
	}
	return sql + fmt.Sprintf("ALTER TABLE %s ALTER %s DROP NOT NULL, ALTER %[2]s TYPE %s USING NULL;", l.Table.Quoted(), pgdb.Quote(f.recorded.Name), to)
}

func (t Table) primaryKey() (StoredIndex, bool) {
	if at := slices.IndexFunc(t.Indexes, func(index StoredIndex) bool { return index.Primary }); at >= 0 {
		return t.Indexes[at], true
	}
	return StoredIndex{}, false
}

// isKey reports whether an index is unique on just the columns of the source's key.
func (l *Layout) isKey(index StoredIndex) bool {
	return len(l.key) > 0 && len(index.Unique) == len(l.key) &&
		!slices.ContainsFunc(l.key, func(at int) bool { return !slices.Contains(index.Unique, l.fields[at].recorded.Name) })
}

// Keyed reports whether rows can be written. It is false from a change of the source's key until AddKey.
func (l *Layout) Keyed() bool {
	return len(l.key) == 0 || slices.ContainsFunc(l.Table.Indexes, l.isKey)
}

// AddKey deletes the rows that the source's key does not tell apart, and indexes that key. It keeps
// no reader waiting. The next Alter, with a Layout that was read anew, makes the index the primary key.
func (l *Layout) AddKey(ctx context.Context, conn *pgx.Conn) error {
	key := list(l.quoted("", l.key))
	_, err := conn.Exec(ctx, fmt.Sprintf(`
		DELETE FROM %s WHERE ctid = ANY(ARRAY(
			SELECT ctid FROM (SELECT ctid, num_nulls(%s) > 0 OR row_number() OVER (PARTITION BY %[2]s) > 1 AS surplus FROM %[1]s) t WHERE surplus));
		CREATE UNIQUE INDEX %[3]s ON %[1]s (%[2]s)`, l.Table.Quoted(), key, pgdb.Quote(l.indexName(fmt.Sprint("key", key)))))
	return err
}

// ownPrefix begins the name of each index that Alter keeps.
const ownPrefix = "tailrace_"

func (l *Layout) indexName(purpose string) string {
	return fmt.Sprintf("%s%016x", ownPrefix, xxhash.Sum64String(fmt.Sprint(l.Table.OID, l.Table.Name, purpose)))
}

// lookupIndexes returns the definition of each index that the table needs, by the index's name. A
// lookup is left out until its columns are as they should be. So its index is never in the way of altering them.
func (l *Layout) lookupIndexes() map[string]string {
	indexes := map[string]string{}
	add := func(fields []int, expressions []string, where string) {
		if len(fields) > 0 && !slices.ContainsFunc(fields, func(at int) bool { return l.needsAltering(l.fields[at]) }) {
			indexes[l.indexName(list(expressions)+where)] = "(" + list(expressions) + ")" + where
		}
	}
	for _, lookup := range l.writer.definition.Lookups {
		fields := l.indexesOf(lookup.Sources())
		expressions := lookup.compared(l.quoted("", fields))
		if key := l.quoted("", l.key); !slices.Equal(expressions, key[:min(len(key), len(expressions))]) {
			add(fields, expressions, "")
		}
		if columns := l.quoted("", fields); lookup.doubtful(columns) != "" {
			add(fields, columns[:1], " WHERE "+lookup.doubtful(columns))
		}
	}
	if len(l.key) == 0 {
		add(l.hashed(), []string{rowHash(l.quoted("", l.hashed()))}, "")
	}
	return indexes
}

// indexStatements returns what must run before the columns are altered, which locks readers out, and what must run after that.
func (l *Layout) indexStatements() (before, after string) {
	if !l.exact() {
		return "", ""
	}
	table, needed := l.Table.Quoted(), l.lookupIndexes()
	_, hasPrimaryKey := l.Table.primaryKey()
	for _, index := range l.Table.Indexes {
		_, isNeeded := needed[index.Name]
		delete(needed, index.Name)
		switch name, own := pgdb.Quote(index.Name), strings.HasPrefix(index.Name, ownPrefix); {
		case index.Primary && !l.isKey(index) && l.wasKey(index):
			before += fmt.Sprintf("ALTER TABLE %s DROP CONSTRAINT %s;", table, name)
			for _, column := range index.Unique {
				before += fmt.Sprintf("ALTER TABLE %s ALTER %s DROP NOT NULL;", table, pgdb.Quote(column))
			}
		case index.Primary || !own || isNeeded:
		case !l.isKey(index):
			before += fmt.Sprintf("DROP INDEX %s.%s;", pgdb.Quote(l.Table.Schema), name)
		case !hasPrimaryKey:
			before += fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY USING INDEX %s;", table, name)
		}
	}
	for name, definition := range needed {
		after += fmt.Sprintf("CREATE INDEX %s ON %s %s;", pgdb.Quote(name), table, definition)
	}
	return before, after
}

// wasKey reports whether a primary key is the one that tailrace gave the table, and not a user's.
func (l *Layout) wasKey(index StoredIndex) bool {
	recorded, _ := l.Table.record()
	names := slices.DeleteFunc(slices.Clone(recorded.Columns), func(c Column) bool { return !slices.Contains(recorded.Key, c.Source) })
	return len(names) == len(index.Unique) && !slices.ContainsFunc(names, func(c Column) bool { return !slices.Contains(index.Unique, c.Name) })
}
