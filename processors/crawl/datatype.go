package crawl

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/sinks/console"
)

// dataType is one kind of thing that is crawled, such as SummaryProduct: a console table of records, and an analyzer table of rows.
type dataType struct {
	name     string
	settings *config.CrawlType
	counters *counters
	// tables is replaced when the tables are described again.
	tables atomic.Pointer[tables]

	// The matcher's mutex guards the rest.
	index *index
	// staleIndex is set when the index must be loaded from the console again, and staleLookUps when its records
	// must be looked up in the analyzer again. Both are needed after a table has changed in a way that events do not show.
	staleIndex, staleLookUps bool
	// problems says why the tables cannot be queried. While there are any, the data type is paused: no look-ups are made for it.
	problems []cdc.Finding

	recordOffset, rowOffset offsetDetector
	// margin is how much later than the record a crawl must be. It is zero unless a wrong time zone makes crawls look newer than they are.
	margin time.Duration
	// doubts are the offsets that are not proven yet. heldBack is set once they have kept a crawl from verifying a record.
	doubts   doubts
	heldBack bool
	// doubtFindings describes the doubts.
	doubtFindings []cdc.Finding
}

// tables describes a data type's two tables. One that is missing is described by the names in the config alone.
type tables struct {
	records *console.Table
	rows    *analyzerTable
}

func (t *tables) missing() bool { return len(t.records.Columns) == 0 || len(t.rows.Columns) == 0 }

func (t *dataType) records() *console.Table { return t.tables.Load().records }
func (t *dataType) rows() *analyzerTable    { return t.tables.Load().rows }
func (t *dataType) paused() bool            { return len(t.problems) > 0 }
func (t *dataType) stale() bool             { return t.staleIndex || t.staleLookUps }

func (j *Job) describe(ctx context.Context, settings *config.CrawlType) (*tables, error) {
	records, err := j.console.Table(ctx, settings)
	if err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	rows, err := describeAnalyzer(ctx, j.analyzer, settings)
	if err != nil {
		return nil, fmt.Errorf("analyzer: %w", err)
	}
	return &tables{records, rows}, nil
}

// misfits returns what keeps the tables from being used as the config describes them.
func (j *Job) misfits(described *tables) []cdc.Finding {
	findings := j.tableFindings(described)
	if products := described.records.Products; products != nil {
		findings = append(findings, products.Findings...)
	}
	return slices.DeleteFunc(findings, func(f cdc.Finding) bool { return f.Warning })
}

// newTypes describes data types. Their indexes are still to be loaded, and their tables may not fit the config.
func (j *Job) newTypes(ctx context.Context, all []*config.CrawlType) ([]*dataType, error) {
	var types []*dataType
	for _, settings := range all {
		described, err := j.describe(ctx, settings)
		if err != nil {
			return nil, err
		}
		t := &dataType{name: settings.Name, settings: settings, counters: newCounters(settings.Name), index: newIndex(), staleIndex: true}
		t.tables.Store(described)
		t.problems = j.misfits(described)
		t.recordOffset.likely = zoneOffsets(j.cfg)
		types = append(types, t)
	}
	return types, nil
}

// typesNamed is newTypes for the data type that a user named or, for "", for all that are verified.
func (j *Job) typesNamed(ctx context.Context, name string) ([]*dataType, error) {
	settings, err := j.settingsNamed(name)
	if err != nil {
		return nil, err
	}
	return j.newTypes(ctx, settings)
}

func (j *Job) settingsNamed(name string) ([]*config.CrawlType, error) {
	if name == "" {
		return j.cfg.Types(), nil
	}
	var names []string
	for _, settings := range j.cfg.AllTypes() {
		if strings.EqualFold(settings.Name, name) {
			return []*config.CrawlType{settings}, nil
		}
		names = append(names, settings.Name)
	}
	return nil, fmt.Errorf("there is no data type %q; use one of %s", name, strings.Join(names, ", "))
}

// problemsOf lists why data types are paused, each reason under the name of its data type.
func problemsOf(types []*dataType) (findings []cdc.Finding) {
	for _, t := range types {
		for _, problem := range t.problems {
			findings = append(findings, cdc.Finding{Problem: t.name + " is not being verified: " + problem.Problem, Fix: problem.Fix})
		}
	}
	return findings
}
