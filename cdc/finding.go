package cdc

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/config"
)

// Finding is one thing that `tailrace check` reports. All but warnings keep `run` from starting.
type Finding struct {
	Warning bool `json:"warning"`
	// Problem says what was found and what is needed.
	Problem string `json:"problem"`
	// Fix is the statement, or failing that the step, that repairs it.
	Fix string `json:"fix"`
}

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
