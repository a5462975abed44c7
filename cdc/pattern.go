package cdc

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/config"
)

// Examination is what a check of a source has found.
type Examination struct {
	Findings []Finding
	// Matched names the tables that a pattern stands for and that are fit to be captured.
	Matched []TableName
	// Lookalikes are those of them that must also pass another table's include or exclude.
	Lookalikes []Lookalike
	// DropsUnlogged says that the source's log does not show when a table is dropped or renamed. A table that
	// neither Matched nor a finding names is then surely gone, and capture must tell followers so itself.
	DropsUnlogged bool
}

// ownPrefix begins the names of the tables that tailrace keeps for itself, such as a sink's cursor.
const ownPrefix = "tailrace_"

// Matching returns those of a server's tables that a pattern stands for and that have no entry of their own, sorted.
func Matching(source *config.Source, tables []TableName) []TableName {
	matched := slices.DeleteFunc(slices.Clone(tables), func(table TableName) bool {
		return !IsMatched(source, table) || strings.HasPrefix(table.Name, ownPrefix)
	})
	slices.SortFunc(matched, TableName.Compare)
	return matched
}

// IsMatched reports whether a table is captured only because a pattern stands for it.
func IsMatched(source *config.Source, table TableName) bool {
	entry, _ := source.Table(table.Schema, table.Name)
	return entry.Matched
}

// Examine leaves out those of the matching tables that have a problem, and turns their problems into warnings.
// Nobody has asked for such a table by name, so it must not stop the source or make it unhealthy.
func Examine(source *config.Source, matching []TableName, tables []TableInfo, findings []Finding) Examination {
	leftOut := map[TableName]bool{}
	for i := range findings {
		if f := &findings[i]; !f.Warning && f.Table != (TableName{}) && IsMatched(source, f.Table) {
			f.Warning, f.LeftOut, leftOut[f.Table] = true, true, true
			f.Problem = fmt.Sprintf("%s matches a pattern but is not captured: %s", f.Table, f.Problem)
		}
	}
	findings = append(findings, unusedEntries(source, slices.Concat(matching, TableNames(source)))...)
	isLeftOut := func(t TableName) bool { return leftOut[t] }
	matched := slices.DeleteFunc(slices.Clone(matching), isLeftOut)
	lookalikes := findLookalikes(source, matched, tables)
	for _, l := range lookalikes {
		findings, leftOut[l.Table] = append(findings, l.finding(source.Name)), leftOut[l.Table] || l.unfit
	}
	return Examination{
		Findings: findings, Matched: slices.DeleteFunc(matched, isLeftOut),
		Lookalikes: slices.DeleteFunc(lookalikes, func(l Lookalike) bool { return leftOut[l.Table] }),
	}
}

// unusedEntries warns of the source's patterns, and of its sinks' names and patterns, that stand for none of the tables. They may be misspelled.
func unusedEntries(source *config.Source, tables []TableName) (findings []Finding) {
	unused := func(entry config.Table) bool {
		return !slices.ContainsFunc(tables, func(t TableName) bool { return source.Matches([]config.Table{entry}, t.Schema, t.Name) })
	}
	const fix = "nothing, if its tables are still to be created; otherwise correct %s.%s.tables (letter case matters, and only * is a wildcard)"
	for _, pattern := range source.Patterns() {
		if unused(pattern) {
			findings = append(findings, Finding{Warning: true, Problem: fmt.Sprintf("no table matches %s yet", pattern), Fix: fmt.Sprintf(fix, "sources", source.Name)})
		}
	}
	for _, sink := range source.Sinks() {
		for _, entry := range sink.Tables {
			if unused(entry) {
				findings = append(findings, Finding{
					Warning: true, LeftOut: !entry.IsPattern(),
					Problem: fmt.Sprintf("sink %s lists %s, but no captured table matches that", sink.Name, entry), Fix: fmt.Sprintf(fix, "sinks", sink.Name),
				})
			}
		}
	}
	return findings
}
