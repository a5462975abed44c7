package crawl

import (
	"context"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/sinks/console"
)

// Report is what the dashboard shows of the console's records.
type Report struct {
	// At is when the reading of the tables began.
	At time.Time `json:"at"`
	// Types leaves out the data types that could not be read, which Stuck.Findings names.
	Types []TypeSummary `json:"types"`
	Stuck StuckList     `json:"stuck"`
}

// TypeSummary counts one data type's records.
type TypeSummary struct {
	DataType string          `json:"data_type"`
	Statuses []console.Count `json:"statuses"`
	Stuck    int             `json:"stuck"`
	// OldestSeconds is the age of the oldest Crawling record. It is nil if none has a time.
	OldestSeconds *float64 `json:"oldest_seconds"`
}

// Report sums up every data type, and explains in full the stuck records that the query selects. Give the query a small Limit.
func (j *Job) Report(ctx context.Context, query StuckQuery) (Report, error) {
	if _, err := j.settingsNamed(query.DataType); err != nil {
		return Report{}, err
	}
	r, err := j.startReading(ctx, "")
	if err != nil {
		return Report{}, err
	}
	report := Report{At: r.at, Types: []TypeSummary{}}
	if report.Stuck, err = r.stuck(ctx, query); err != nil {
		return Report{}, err
	}
	err = r.eachType(func(t *dataType) error {
		summary, err := r.summarise(ctx, t)
		if err != nil {
			return err
		}
		report.Types = append(report.Types, summary)
		for i := range report.Stuck.Records {
			if err := addNearest(ctx, t, &report.Stuck.Records[i]); err != nil {
				return err
			}
		}
		return nil
	})
	report.Stuck.Findings = r.findings()
	return report, err
}

// summarise completes a data type's summary. It looks for the oldest record only if that is not among the stuck ones.
func (r *reading) summarise(ctx context.Context, t *dataType) (TypeSummary, error) {
	summary := r.summaries[t]
	statuses, err := t.records().Counts(ctx)
	summary.Statuses = append([]console.Count{}, statuses...)
	if err != nil || summary.OldestSeconds != nil {
		return summary, err
	}
	first, err := t.records().FirstQueued(ctx)
	summary.OldestSeconds = ageInSeconds(r.job.consoleClock(t, r.at), first)
	return summary, err
}

// addNearest fills in a case's near misses, if it is of this data type.
func addNearest(ctx context.Context, t *dataType, c *Case) (err error) {
	if c.t == t {
		c.Nearest, err = t.rows().nearest(ctx, t.records().AsCrawling(c.record))
	}
	return err
}

// TrialReport is what the dashboard shows of shadow mode.
type TrialReport struct {
	Since time.Time `json:"since"`
	// Counts says how many records were verified by both, tailrace_only and other_only.
	Counts map[string]int `json:"counts"`
	// Disagreements are newest first. Kept is how many there are to page through.
	Disagreements []Disagreement `json:"disagreements"`
	Kept          int            `json:"kept"`
}

// Disagreement is a record that only one side has verified. Its time and verdict are as they were then.
type Disagreement struct {
	Case
	At         time.Time `json:"at"`
	VerifiedBy string    `json:"verified_by"`
}

// Trial returns a page of shadow mode's results, or nil if the verifier is not in shadow mode. Any copy of `run` can call it.
func (j *Job) Trial(ctx context.Context, bus *stream.Bus, skip, limit int) (*TrialReport, error) {
	saved, err := j.readMemo(ctx, bus)
	if err != nil || saved.Trial == nil {
		return nil, err
	}
	latest := saved.Trial.Latest
	slices.Reverse(latest)
	report := &TrialReport{Since: saved.Trial.Since, Counts: saved.Trial.Counts, Kept: len(latest), Disagreements: []Disagreement{}}
	for _, d := range window(latest, skip, limit) {
		c := Case{DataType: d.DataType, ID: d.ID, Queued: d.Queued, Verdict: d.Verdict}
		report.Disagreements = append(report.Disagreements, Disagreement{c, d.At, d.VerifiedBy})
	}
	if len(report.Disagreements) == 0 {
		return report, nil
	}
	r, err := j.startReading(ctx, "")
	if err != nil {
		return nil, err
	}
	return report, r.eachType(func(t *dataType) error { return addKeys(ctx, t, report.Disagreements) })
}

// addKeys fills in the keys and near misses of one data type's disagreements, as far as their records still exist.
func addKeys(ctx context.Context, t *dataType, disagreements []Disagreement) error {
	var ids []uint64
	for _, d := range disagreements {
		if d.DataType == t.name {
			ids = append(ids, d.ID)
		}
	}
	stored, err := t.records().Fetch(ctx, ids)
	if err != nil {
		return err
	}
	for i := range disagreements {
		c := &disagreements[i].Case
		if now, exists := stored[c.ID]; exists && c.DataType == t.name {
			c.t, c.Key, c.record = t, now.Key.String(), console.Record{ID: c.ID, Key: now.Key, Queued: c.Queued}
		}
		if err := addNearest(ctx, t, c); err != nil {
			return err
		}
	}
	return nil
}
