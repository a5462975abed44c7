package cdc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/config"
)

// CheckTables reports, for any engine, configured tables that are missing
// or have no key, and column lists that do not fit their table.
func CheckTables(source *config.Source, found []TableInfo) []Finding {
	var findings []Finding
	for i, name := range TableNames(source) {
		at := slices.IndexFunc(found, func(info TableInfo) bool { return info.Name == name })
		if at < 0 {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("table %s does not exist, or this user cannot see it", name),
				Fix:     fmt.Sprintf("correct sources.%s.tables (letter case matters; write SCHEMA.TABLE for one in another schema or database), or grant SELECT on the table", source.Name),
			})
			continue
		}
		findings = append(findings, checkColumns(source.Tables[i], found[at])...)
	}
	return findings
}

func checkColumns(settings config.Table, table TableInfo) []Finding {
	var findings []Finding
	if len(table.Key) == 0 {
		findings = append(findings, Finding{
			Problem: fmt.Sprintf("table %s has no primary key, so its changes cannot be told apart", table.Name),
			Fix:     fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY (...);", table.Name),
		})
	}
	for _, column := range table.Key {
		if !settings.Wants(column) {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("column %s of %s is part of the primary key but is not captured", column, table.Name),
				Fix:     "add it to include, or remove it from exclude",
			})
		}
	}
	for _, column := range slices.Concat(settings.Include, settings.Exclude) {
		if !slices.ContainsFunc(table.Columns, func(c ColumnInfo) bool { return strings.EqualFold(c.Name, column) }) {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("the config lists column %s, which table %s does not have", column, table.Name),
				Fix:     "correct its name in include or exclude",
			})
		}
	}
	return findings
}

// vet keeps a renamed column from slipping past its exclusion. If the catalog lacks the excluded column too,
// capture waits for the config to be put right. Otherwise the layout is an old one, and of its
// columns only those that the table has today are published.
func (c *capture) vet(ctx context.Context, t *Table) error {
	unknown := func(i int) bool { return !slices.Contains(t.key, i) && !slices.Contains(c.columns[t.Name], t.names[i]) }
	if slices.ContainsFunc(t.columns, unknown) {
		tables, err := c.source.Describe(ctx)
		if err != nil {
			return err
		}
		if err := Refusal(CheckTables(c.settings, tables)); err != nil {
			return err
		}
		c.columns = map[TableName][]string{}
		for _, table := range tables {
			for _, column := range table.Columns {
				c.columns[table.Name] = append(c.columns[table.Name], column.Name)
			}
		}
	}
	t.columns, t.lacksExcluded = slices.DeleteFunc(t.columns, unknown), false
	return nil
}
