package crawl

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// StuckAfter is how long a record may be Crawling before it counts as stuck, unless the user says otherwise.
const StuckAfter = time.Hour

// StuckQuery selects stuck records.
type StuckQuery struct {
	// DataType is "" for all that are verified.
	DataType  string
	OlderThan time.Duration
	// Skip passes over the oldest records. Limit is the most to return after them, or 0 for all.
	Skip, Limit int
}

// StuckList is the answer to a StuckQuery.
type StuckList struct {
	// Records are oldest first. Those with no time, which can never be verified, come last.
	Records []Case `json:"records"`
	// Total includes the records that Skip and Limit leave out.
	Total int `json:"total"`
	// Findings names the data types that could not be read, and warns if ages may be off.
	Findings []cdc.Finding `json:"-"`
}

// Case is a record that needs a look, with its explanation.
type Case struct {
	DataType string          `json:"data_type"`
	ID       uint64          `json:"id"`
	Key      string          `json:"key"`
	Queued   mysqldb.Instant `json:"queued"`
	// AgeSeconds is the time since a stuck record was queued. It is nil if the record has no time.
	AgeSeconds *float64 `json:"age_seconds"`
	Verdict    string   `json:"verdict"`
	// Nearest is filled in only for the dashboard, since it takes queries for each record.
	Nearest []NearMiss `json:"nearest,omitempty"`

	t      *dataType
	record console.Record
}

func newCase(t *dataType, record console.Record) Case {
	return Case{DataType: t.name, ID: record.ID, Key: record.Key.String(), Queued: record.Queued, t: t, record: record}
}

// Stuck lists the records that have been Crawling for too long, each with its verdict. It reads the tables and needs no stream.
func (j *Job) Stuck(ctx context.Context, query StuckQuery) (StuckList, error) {
	r, err := j.startReading(ctx, query.DataType)
	if err != nil {
		return StuckList{}, err
	}
	list, err := r.stuck(ctx, query)
	list.Findings = r.findings()
	return list, err
}

// reading is one look at the tables. A data type whose tables refuse a query is paused, so that the others can still be shown.
type reading struct {
	*matcher
	at time.Time
	// summaries holds what stuck has learned of each data type.
	summaries map[*dataType]TypeSummary
}

func (j *Job) startReading(ctx context.Context, typeName string) (*reading, error) {
	types, err := j.typesNamed(ctx, typeName)
	if err != nil {
		return nil, err
	}
	r := &reading{matcher: j.newMatcher(types), at: time.Now(), summaries: map[*dataType]TypeSummary{}}
	return r, r.probeOffsets(ctx)
}

// eachType runs queries for each data type that is not paused. It returns an error only for an outage.
func (r *reading) eachType(read func(*dataType) error) error {
	for _, t := range r.types {
		if t.paused() {
			continue
		}
		if err := r.pauseUnlessOutage(t, read(t)); err != nil {
			return err
		}
	}
	return nil
}

func (r *reading) stuck(ctx context.Context, query StuckQuery) (StuckList, error) {
	list := StuckList{Records: []Case{}}
	needed := 0
	if query.Limit > 0 {
		needed = query.Skip + query.Limit
	}
	err := r.eachType(func(t *dataType) error {
		now := r.job.consoleClock(t, r.at)
		records, total, err := t.records().Stuck(ctx, now.Add(-query.OlderThan), needed)
		summary := TypeSummary{DataType: t.name, Stuck: total}
		if len(records) > 0 {
			summary.OldestSeconds = ageInSeconds(now, records[0].Queued)
		}
		r.summaries[t] = summary
		if query.DataType != "" && !strings.EqualFold(t.name, query.DataType) {
			return err
		}
		list.Total += total
		for _, record := range records {
			c := newCase(t, record)
			c.AgeSeconds = ageInSeconds(now, record.Queued)
			list.Records = append(list.Records, c)
		}
		return err
	})
	if err != nil {
		return list, err
	}
	slices.SortStableFunc(list.Records, olderFirst)
	list.Records = window(list.Records, query.Skip, cmp.Or(query.Limit, len(list.Records)))
	return list, r.eachType(func(t *dataType) error { return r.addVerdicts(ctx, t, list.Records) })
}

func olderFirst(a, b Case) int {
	order := func(c Case) mysqldb.Instant {
		if c.Queued == mysqldb.NoTime {
			return never
		}
		return c.Queued
	}
	return cmp.Compare(order(a), order(b))
}

// window returns at most limit items, after the first skip.
func window[T any](items []T, skip, limit int) []T {
	items = items[min(skip, len(items)):]
	return items[:min(limit, len(items))]
}

// addVerdicts fills in the verdicts of one data type's cases.
func (r *reading) addVerdicts(ctx context.Context, t *dataType, cases []Case) error {
	var places []int
	var records []console.Stored
	for i, c := range cases {
		if c.t == t {
			places, records = append(places, i), append(records, t.records().AsCrawling(c.record))
			cases[i].Verdict = fmt.Sprintf("%s cannot be read", t.rows())
		}
	}
	verdicts, err := r.job.verdicts(ctx, t, records)
	for i, verdict := range verdicts {
		cases[places[i]].Verdict = verdict
	}
	return err
}

// findings lists the data types that could not be read, and warns of all that may make ages or verdicts wrong.
func (r *reading) findings() []cdc.Finding {
	findings := problemsOf(r.types)
	for _, offset := range r.offsetFindings {
		offset.Warning = true
		findings = append(findings, offset)
	}
	if slices.ContainsFunc(r.types, r.job.consoleZoneUnknown) {
		findings = append(findings, cdc.Finding{
			Warning: true,
			Problem: "the zone of the console's DATETIME columns is not set, so ages may be off by hours",
			Fix:     "set crawl.console_time_zone and crawl.analyzer_time_zone, as in Asia/Tokyo or UTC",
		})
	}
	return findings
}

func (j *Job) consoleZoneUnknown(t *dataType) bool {
	records, _ := j.timeColumns(t.tables.Load())
	return records.zoneUnknown()
}

// consoleClock returns the time that a record queued now would have. If the config names no zone for
// DATETIME columns, they are read as UTC, and the offset that their new values have shown is added.
func (j *Job) consoleClock(t *dataType, now time.Time) mysqldb.Instant {
	if j.consoleZoneUnknown(t) {
		now = now.Add(t.recordOffset.Ahead)
	}
	return mysqldb.InstantOf(now)
}

// ageAt returns how long ago a record was queued, and false if it has no time. A time in the future has the age zero.
func ageAt(now, queued mysqldb.Instant) (time.Duration, bool) {
	if queued == mysqldb.NoTime {
		return 0, false
	}
	return max(now.Time().Sub(queued.Time()), 0).Truncate(time.Second), true
}

func ageInSeconds(now, queued mysqldb.Instant) *float64 {
	if age, known := ageAt(now, queued); known {
		return new(age.Seconds())
	}
	return nil
}

// AgeText gives an age in its two largest units, as in "3d 4h" or "12m 5s".
func AgeText(age time.Duration) string {
	switch hours, minutes := int(age.Hours()), int(age.Minutes())%60; {
	case hours >= 24:
		return fmt.Sprintf("%dd %dh", hours/24, hours%24)
	case hours > 0:
		return fmt.Sprintf("%dh %dm", hours, minutes)
	default:
		return fmt.Sprintf("%dm %ds", minutes, int(age.Seconds())%60)
	}
}
