package cdc

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/config"
)

// Lookalike is a table that only a pattern stands for, and that looks like a copy of a table with an include or exclude,
// as cards_backup does of cards. It must pass that table's lists too, or a backup would publish what they keep private.
type Lookalike struct {
	Table, Original TableName
	Lists           []config.ColumnList
	// Hidden names the table's columns that those lists leave out.
	Hidden []string
	// unfit says that those are all its columns, or include one of its key.
	unfit bool
}

// original is a table with column lists. columns has its columns' names in lower case, and is empty if the table is missing.
type original struct {
	TableInfo
	entry   config.Table
	columns map[string]bool
}

// findLookalikes returns those of the matched tables that would publish a column which a table like them does not.
func findLookalikes(source *config.Source, matched []TableName, tables []TableInfo) (found []Lookalike) {
	if len(matched) == 0 {
		return nil
	}
	byName := make(map[TableName]TableInfo, len(tables))
	for _, table := range tables {
		byName[table.Name] = table
	}
	originals := findOriginals(source, slices.Concat(TableNames(source), matched), byName)
	if len(originals) == 0 {
		return nil
	}
	for _, name := range matched {
		entry, _ := source.Table(name.Schema, name.Name)
		table := byName[name]
		columns := table.ColumnNames()
		for _, o := range originals {
			if !o.resembles(name.Name, columns) {
				continue
			}
			lists, narrowed := o.listsFor(table.Key), entry
			narrowed.Also = slices.Concat(entry.Also, lists)
			hidden := slices.DeleteFunc(slices.Clone(columns), func(column string) bool { return narrowed.Wants(column) || !entry.Wants(column) })
			if len(hidden) > 0 {
				unfit := !slices.ContainsFunc(columns, narrowed.Wants) || slices.ContainsFunc(table.Key, func(c string) bool { return !narrowed.Wants(c) })
				found, entry = append(found, Lookalike{name, o.Name, lists, hidden, unfit}), narrowed
			}
		}
	}
	return found
}

// findOriginals returns the tables that have column lists. Of those that differ only in their schema, as tenants' tables do, it keeps one.
func findOriginals(source *config.Source, names []TableName, tables map[TableName]TableInfo) (originals []original) {
	seen := map[string]bool{}
	for _, name := range names {
		entry, _ := source.Table(name.Schema, name.Name)
		table, exists := tables[name]
		// Without the table, an include does not tell which columns are private.
		if entry.ColumnLists() == nil || !exists && entry.Exclude == nil {
			continue
		}
		id := fmt.Sprintf("%q %q %q", name.Name, table.ColumnNames(), entry.ColumnLists())
		if seen[id] {
			continue
		}
		seen[id], table.Name = true, name
		o := original{table, entry, map[string]bool{}}
		for _, column := range table.Columns {
			o.columns[strings.ToLower(column.Name)] = true
		}
		originals = append(originals, o)
	}
	return originals
}

// listsFor returns the lists for a copy with the given key. An include gains a key column that the original lacks, such as history_id.
func (o original) listsFor(key []string) []config.ColumnList {
	own := slices.DeleteFunc(slices.Clone(key), func(column string) bool { return o.columns[strings.ToLower(column)] })
	lists := slices.Clone(o.entry.ColumnLists())
	for i, list := range lists {
		if len(list.Include) > 0 {
			lists[i].Include = slices.Concat(list.Include, own)
		}
	}
	return lists
}

// backupAffix matches what is left of a name such as customer_bak, customer_20270101 or _customer_new without the original's name.
var backupAffix = regexp.MustCompile(`^(\PL|bak|bk|bkp|backup|copy|clone|dump|snap|snapshot|save|saved|archive|archived|` +
	`old|new|orig|original|prev|v|tmp|temp|deleted|hist|history|log|audit|changes|versions|revisions)*$`)

// commonplace are columns that unrelated tables share too.
var commonplace = []string{
	"id", "uuid", "code", "name", "title", "label", "slug", "description", "type", "status", "active", "is_active",
	"created", "updated", "created_at", "updated_at", "deleted_at", "created_by", "updated_by", "tenant_id",
}

func isCommonplace(column string) bool { return slices.Contains(commonplace, strings.ToLower(column)) }

// countShared returns how many of the columns the original has too.
func (o original) countShared(columns []string) (shared int) {
	for _, column := range columns {
		if o.columns[strings.ToLower(column)] {
			shared++
		}
	}
	return shared
}

// resembles reports whether a table looks like a copy of the original. The less its name says so, the more its columns must.
func (o original) resembles(name string, columns []string) bool {
	before, after, namesake := strings.Cut(strings.ToLower(name), strings.ToLower(o.Name.Name))
	if !namesake && len(columns) != len(o.columns) {
		return false
	}
	shared, telling := o.countShared(columns), slices.DeleteFunc(slices.Clone(columns), isCommonplace)
	switch {
	case namesake && (len(o.columns) == 0 || backupAffix.MatchString(before+"_"+after)):
		// A backup may have only some of the columns, and a history table has more.
		return 4*shared >= 3*min(len(columns), len(o.columns))
	case namesake:
		// This takes in customer_before_import, but neither customer_type(id, name) nor customer_phone(id, customer_id, phone).
		return len(telling) > 0 && 4*o.countShared(telling) >= 3*len(telling)
	}
	// That two tables both consist of an id and a token says nothing, nor that both have an id and a name.
	ordinary := func(c ColumnInfo) bool { return o.entry.Wants(c.Name) && !slices.Contains(o.Key, c.Name) }
	return shared == len(columns) && len(telling) > 0 && slices.ContainsFunc(o.Columns, ordinary)
}

func (l Lookalike) finding(source string) Finding {
	finding := Finding{
		Warning: true, LeftOut: true,
		Problem: fmt.Sprintf("table %s looks like a copy of %s, so it too is captured without %s", l.Table, l.Original, strings.Join(l.Hidden, ", ")),
		Fix:     fmt.Sprintf("to choose its columns yourself, give it an entry of its own in sources.%[1]s.tables; to do without it, list it in sources.%[1]s.except", source),
	}
	if l.unfit {
		finding.Table = l.Table
		finding.Problem = fmt.Sprintf("%s matches a pattern but is not captured: it looks like a copy of %s, and cannot do without %s",
			l.Table, l.Original, strings.Join(l.Hidden, ", "))
	}
	return finding
}
