package cdc

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/config"
)

// Finding is a problem with a setting, a privilege or a table, as `tailrace check` and `tailrace status` report it.
// All but warnings keep `run` from starting with a new source.
type Finding struct {
	Warning bool `json:"warning"`
	// Problem says what was found and what is needed.
	Problem string `json:"problem"`
	// Fix is the statement, or failing that the step, that repairs it.
	Fix string `json:"fix"`
	// Table is set if the problem concerns one captured table alone. Capture then suspends that table, and goes on with the others.
	Table TableName `json:"table,omitzero"`
	// LogIntact says that the log still gives the table's changes correctly, as when only the privilege to
	// SELECT is missing. Capture then goes on publishing them, and only the table's snapshots wait.
	LogIntact bool `json:"-"`
	// LogIncomplete says that the changes in the log are correct, but that some are missing, as those of an unlogged
	// partition are. The table is suspended and later read again, but the changes that the log has are still published.
	LogIncomplete bool `json:"-"`
	// LeftOut marks a warning about a table or column that the config stands for but that is not captured. Unlike other warnings of a check, `status` shows it.
	LeftOut bool `json:"-"`
}

// Suspends reports whether the finding makes capture suspend a table.
func (f Finding) Suspends() bool { return !f.Warning && !f.LogIntact && f.Table != TableName{} }

// Refusal joins the findings that are not warnings into an error, or returns nil.
func Refusal(findings []Finding) error {
	var refusals []error
	for _, finding := range findings {
		if !finding.Warning {
			refusals = append(refusals, fmt.Errorf("%s. Fix: %s", finding.Problem, finding.Fix))
		}
	}
	return errors.Join(refusals...)
}

// CheckTables reports, for any engine, configured tables that are missing
// or lack a key that they need, and column lists that do not fit their table.
func CheckTables(source *config.Source, found []TableInfo) []Finding {
	byName := make(map[TableName]TableInfo, len(found))
	for _, table := range found {
		byName[table.Name] = table
	}
	var findings []Finding
	for _, name := range TableNames(source) {
		if table, exists := byName[name]; exists {
			settings, _ := source.Table(name.Schema, name.Name)
			findings = append(findings, checkColumns(settings, table)...)
			delete(byName, name)
			continue
		}
		findings = append(findings, Finding{
			Table:   name,
			Problem: fmt.Sprintf("table %s does not exist, or this user cannot see it", name),
			Fix:     fmt.Sprintf("correct sources.%s.tables (letter case matters; write SCHEMA.TABLE for one in another schema or database), or grant SELECT on the table", source.Name),
		})
	}
	for _, table := range found {
		settings, matched := source.Table(table.Name.Schema, table.Name.Name)
		if _, unchecked := byName[table.Name]; matched && unchecked {
			findings = append(findings, checkColumns(settings, table)...)
		}
	}
	return findings
}

// KeyNotCaptured reports a column of a key that include or exclude leaves out.
func KeyNotCaptured(table TableName, column string) Finding {
	return Finding{
		Table:   table,
		Problem: fmt.Sprintf("column %s of %s is part of the primary key but is not captured", column, table),
		Fix:     "add it to include, or remove it from exclude",
	}
}

func checkColumns(settings config.Table, table TableInfo) []Finding {
	var findings []Finding
	if len(table.Key) == 0 && settings.NeedsKey {
		findings = append(findings, Finding{
			Table:   table.Name,
			Problem: fmt.Sprintf("table %s has no primary key, and the job that the config maps it to needs one", table.Name),
			Fix:     fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY (...);", table.Name),
		})
	}
	if len(table.Key) == 0 && !slices.ContainsFunc(table.Columns, func(c ColumnInfo) bool { return settings.Wants(c.Name) }) {
		findings = append(findings, Finding{
			Table:   table.Name,
			Problem: fmt.Sprintf("table %s has no column to capture", table.Name),
			Fix:     "give it one, or leave the table out of the config",
		})
	}
	for _, column := range table.Key {
		if !settings.Wants(column) {
			findings = append(findings, KeyNotCaptured(table.Name, column))
		}
	}
	for i, column := range slices.Concat(settings.Include, settings.Exclude) {
		if !slices.ContainsFunc(table.Columns, func(c ColumnInfo) bool { return strings.EqualFold(c.Name, column) }) {
			findings = append(findings, Finding{
				Table:   table.Name,
				Problem: fmt.Sprintf("the config lists column %s, which table %s does not have", column, table.Name),
				Fix:     "correct its name in include or exclude",
				// An excluded column may have been renamed, and must not be published under its new name.
				LogIntact: i < len(settings.Include),
			})
		}
	}
	return findings
}
