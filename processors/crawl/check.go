package crawl

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/sinks/console"
)

// Check compares the tables, columns, indexes and privileges with the config. It changes nothing.
func (j *Job) Check(ctx context.Context) ([]cdc.Finding, error) {
	var findings []cdc.Finding
	fit := true
	for _, dataType := range j.cfg.AllTypes() {
		if dataType.Off {
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("%s is not verified: neither %s nor %s is captured", dataType.Name, dataType.Console.Table, dataType.Analyzer.Table),
				Fix:     fmt.Sprintf("to verify it, list both tables under sources, or give their real names in crawl.%s", dataType.Section),
			})
			continue
		}
		l, err := j.describe(ctx, dataType)
		if err != nil {
			return findings, err
		}
		findings = slices.Concat(findings, j.mapping(l), l.records.Uncaptured(), l.rows.Uncaptured())
		// Statements can be tried only on tables that fit, and a review's involve its product's.
		if fit = fit && cdc.Refusal(l.records.Findings) == nil; fit {
			more, err := j.tryStatements(ctx, l, dataType)
			if err != nil {
				return findings, err
			}
			findings = append(findings, more...)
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

func (j *Job) tryStatements(ctx context.Context, l *lane, dataType *config.CrawlType) ([]cdc.Finding, error) {
	var findings []cdc.Finding
	inputTypes, err := l.records.InputTypes(ctx)
	if err != nil {
		return nil, err
	}
	for _, inputType := range inputTypes {
		if l.rows.column(inputType) == nil {
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("Crawling records in %s have the input type %q, which matches nothing", l.records, inputType),
				Fix:     fmt.Sprintf("name its column in crawl.%s.analyzer.inputs, beside those of the other input types", dataType.Section),
			})
		}
	}
	if j.cfg.Shadow {
		return findings, nil
	}
	unwritable, err := l.records.CheckWritable(ctx)
	return append(findings, unwritable...), err
}

// mapping returns what is wrong with a lane's tables, whether they are captured or only queried.
func (j *Job) mapping(l *lane) []cdc.Finding {
	findings := slices.Concat(l.records.Findings, l.rows.Findings)
	consoleUnknown := l.records.UpdatedAt.Type == "datetime" && j.cfg.ConsoleZone.Location == nil
	analyzerUnknown := l.rows.crawledAt.Type == "datetime" && j.cfg.AnalyzerZone.Location == nil
	const fix = "set %s to the zone that the application writes it in, such as Asia/Tokyo or UTC"
	switch {
	case consoleUnknown && analyzerUnknown:
		return append(findings, cdc.Finding{
			Warning: true,
			Problem: "both databases have DATETIME columns and neither has a time zone, so they are taken to share one",
			Fix:     "set crawl.console_time_zone and crawl.analyzer_time_zone, such as to Asia/Tokyo",
		})
	case consoleUnknown:
		return append(findings, cdc.Finding{
			Problem: fmt.Sprintf("column %s of %s is a DATETIME of unknown time zone", l.records.UpdatedAt.Name, l.records),
			Fix:     fmt.Sprintf(fix, "crawl.console_time_zone"),
		})
	case analyzerUnknown:
		return append(findings, cdc.Finding{
			Problem: fmt.Sprintf("column %s of %s is a DATETIME of unknown time zone", l.rows.crawledAt.Name, l.rows),
			Fix:     fmt.Sprintf(fix, "crawl.analyzer_time_zone"),
		})
	}
	return findings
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
	lanes, err := j.lanes(ctx, j.cfg.Types())
	if err != nil {
		return nil, err
	}
	counts := make([]Counts, len(lanes))
	for i, l := range lanes {
		counts[i].DataType = l.name
		if counts[i].Statuses, err = l.records.Counts(ctx); err != nil {
			return nil, fmt.Errorf("count %s: %w", l.records, err)
		}
	}
	return counts, nil
}
