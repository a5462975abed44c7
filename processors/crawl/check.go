package crawl

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// Check compares the tables, columns, indexes and privileges with the config. It changes nothing.
func (j *Job) Check(ctx context.Context) ([]cdc.Finding, error) { return j.check(ctx, false) }

// checkAtStart is Check for `run`. It skips a data type with a missing table, which
// is no reason to keep the others from starting; the verifier reports it and waits for the table.
func (j *Job) checkAtStart(ctx context.Context) ([]cdc.Finding, error) { return j.check(ctx, true) }

func (j *Job) check(ctx context.Context, skipMissing bool) ([]cdc.Finding, error) {
	var findings []cdc.Finding
	for _, settings := range j.cfg.AllTypes() {
		if settings.Off {
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("%s is not verified: neither %s nor %s is captured", settings.Name, settings.Console.Table, settings.Analyzer.Table),
				Fix:     fmt.Sprintf("to verify it, list both tables under sources, or give their real names in crawl.%s", settings.Section),
			})
			continue
		}
		described, err := j.describe(ctx, settings)
		if err != nil {
			return findings, err
		}
		if skipMissing && described.missing() {
			continue
		}
		findings = slices.Concat(findings, j.tableFindings(described), described.records.Uncaptured(), described.rows.Uncaptured())
		more, err := j.tryStatements(ctx, described, settings)
		if findings = append(findings, more...); err != nil {
			return findings, err
		}
	}
	// A column may be asked for twice, and one server holds all four tables.
	var distinct []cdc.Finding
	for _, finding := range findings {
		if !slices.ContainsFunc(distinct, func(f cdc.Finding) bool { return f.Problem == finding.Problem }) {
			distinct = append(distinct, finding)
		}
	}
	return distinct, nil
}

// tryStatements runs the queries and the update that verification needs, on the tables that fit the config.
func (j *Job) tryStatements(ctx context.Context, described *tables, settings *config.CrawlType) (findings []cdc.Finding, err error) {
	for _, table := range []*mysqldb.Table{described.rows.Table, described.records.Table} {
		if !table.Usable() {
			continue
		}
		if err := table.TryRead(ctx); mysqldb.IsAccessError(err) {
			grant, failure := table.GrantSelect(ctx)
			return []cdc.Finding{{Problem: err.Error(), Fix: grant}}, failure
		} else if err != nil {
			return nil, err
		}
	}
	if !described.records.Usable() {
		return nil, nil
	}
	inputTypes, err := described.records.InputTypes(ctx)
	if err != nil {
		return nil, err
	}
	for _, inputType := range inputTypes {
		if described.rows.column(inputType) == nil {
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("Crawling records in %s have the input type %q, which matches nothing", described.records, inputType),
				Fix:     fmt.Sprintf("name its column in crawl.%s.analyzer.inputs, beside those of the other input types", settings.Section),
			})
		}
	}
	if j.cfg.Shadow {
		return findings, nil
	}
	unwritable, err := described.records.CheckWritable(ctx)
	return append(findings, unwritable...), err
}

// tableFindings returns where a data type's own two tables do not fit the config, with warnings.
func (j *Job) tableFindings(described *tables) []cdc.Finding {
	return slices.Concat(described.records.Findings, described.rows.Findings, zoneFindings(j.timeColumns(described)))
}

// Counts is how many of a data type's records have each status.
type Counts struct {
	DataType string
	Statuses []console.Count
}

func (c Counts) String() string {
	var counts []string
	for _, count := range c.Statuses {
		counts = append(counts, fmt.Sprintf("%d %s", count.Records, count.Status))
	}
	return c.DataType + ": " + cmp.Or(strings.Join(counts, ", "), "no records")
}

// Counts counts the records per status, which shows whether the configured numbers are right.
func (j *Job) Counts(ctx context.Context) ([]Counts, error) {
	types, err := j.typesNamed(ctx, "")
	if err != nil {
		return nil, err
	}
	var counts []Counts
	for _, t := range slices.DeleteFunc(types, (*dataType).paused) {
		statuses, err := t.records().Counts(ctx)
		if err != nil {
			return nil, fmt.Errorf("count %s: %w", t.records(), err)
		}
		counts = append(counts, Counts{t.name, statuses})
	}
	return counts, nil
}

// survey does the checks that `run` leaves out at its start. It counts the records of each status, so that a wrong status
// number stands out, and reports time offsets.
func (j *Job) survey(ctx context.Context) (notes []string, findings []cdc.Finding, err error) {
	types, err := j.typesNamed(ctx, "")
	if err != nil {
		return nil, nil, err
	}
	m := j.newMatcher(types)
	if err := m.probeOffsets(ctx); err != nil {
		return nil, nil, err
	}
	for _, t := range types {
		if t.tables.Load().missing() { // the source's own check names the table, with the fix
			notes = append(notes, t.name+" is not verified while one of its tables is missing or cannot be read")
		} else {
			findings = append(findings, t.problems...)
		}
	}
	if j.cfg.Shadow {
		findings = append(findings, shadowFinding)
	}
	counts, err := j.Counts(ctx)
	for _, count := range counts {
		notes = append(notes, count.String())
	}
	findings = append(findings, m.offsetFindings...)
	for _, t := range types {
		findings = addFindings(findings, t.doubtFindings)
	}
	return notes, findings, err
}
