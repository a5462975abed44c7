package crawl

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// maxNearMisses is how many analyzer rows an explanation shows.
const maxNearMisses = 5

// Explanation says why a record has its status.
type Explanation struct {
	DataType string
	console.Stored
	Verdict string
	// Nearest holds the analyzer's rows with the same or a similar key, nearest first.
	Nearest []NearMiss
}

// NearMiss is an analyzer row, and how it differs from what would verify the record.
type NearMiss struct {
	Mall    string          `json:"mall"`
	Column  string          `json:"column"`
	Value   string          `json:"value"`
	Crawled mysqldb.Instant `json:"crawled"`
	// Remark says in words what Differences holds.
	Remark string `json:"remark"`
	// Differences is empty if the row verifies the record. Times are compared only for a record that is Crawling.
	Differences []string `json:"-"`
	sameKey     bool
}

// Explain explains the record with this id, in one data type or, if that is "", in each that has one.
func (j *Job) Explain(ctx context.Context, typeName string, id uint64) ([]Explanation, error) {
	types, err := j.typesNamed(ctx, typeName)
	if err != nil {
		return nil, err
	}
	var explanations []Explanation
	var searched []string
	for _, t := range types {
		if t.paused() {
			continue
		}
		searched = append(searched, t.records().String())
		stored, err := t.records().Fetch(ctx, []uint64{id})
		if err != nil {
			return nil, err
		}
		record, ok := stored[id]
		if !ok {
			continue
		}
		verdicts, err := j.verdicts(ctx, t, []console.Stored{record})
		if err != nil {
			return nil, err
		}
		nearest, err := t.rows().nearest(ctx, record)
		if err != nil {
			return nil, err
		}
		explanations = append(explanations, Explanation{DataType: t.name, Stored: record, Nearest: nearest, Verdict: verdicts[0]})
	}
	if len(explanations) == 0 {
		return nil, cmp.Or(cdc.Refusal(problemsOf(types)), fmt.Errorf("there is no record %d in %s", id, strings.Join(searched, ", ")))
	}
	return explanations, nil
}

// nearest finds the rows that come closest to verifying a record. It searches every mall and key column by the
// server's collation, and also for the value without surrounding spaces, without leading zeros, and with one more.
func (t *analyzerTable) nearest(ctx context.Context, record console.Stored) ([]NearMiss, error) {
	if record.Key == "" {
		return nil, nil
	}
	malls, err := t.someMalls(ctx)
	if err != nil {
		return nil, err
	}
	mall, _, value := record.Key.Fields()
	spellings := []any{value, strings.TrimSpace(value), strings.TrimLeft(value, "0"), "0" + value}
	similar := map[string][]any{mall: spellings}
	for _, other := range malls {
		similar[other] = spellings
	}

	var misses []NearMiss
	for _, column := range t.selected {
		if !slices.ContainsFunc(t.inputs, func(in input) bool { return in.column == column }) {
			continue
		}
		where, args := t.among(column, similar)
		err := t.query(ctx, where, args, func(row mysqldb.Row) {
			miss := t.compare(record, column, t.textOf(row), row.Instant(0))
			if deleted := row.Uint(len(t.selected)) == 0; deleted {
				miss.Differences, miss.sameKey = append(miss.Differences, "it is soft-deleted"), false
			}
			miss.Remark = remark(record, miss.Differences)
			misses = append(misses, miss)
			slices.SortStableFunc(misses, nearer)
			misses = misses[:min(len(misses), maxNearMisses)]
		})
		if err != nil {
			return nil, err
		}
	}
	return misses, nil
}

// someMalls returns up to 200 of the table's malls. It reads them once, and is not safe for concurrent use.
func (t *analyzerTable) someMalls(ctx context.Context) ([]string, error) {
	if t.malls == nil {
		malls := []string{}
		query := fmt.Sprintf("SELECT DISTINCT %s FROM %s a LIMIT 200", t.mall.Value("a"), t.SQL())
		if err := t.db.Each(ctx, query, nil, func(row mysqldb.Row) { malls = append(malls, row.String(0)) }); err != nil {
			return nil, fmt.Errorf("read %s: %w", t, err)
		}
		t.malls = malls
	}
	return t.malls, nil
}

func remark(record console.Stored, differences []string) string {
	switch {
	case len(differences) > 0:
		return strings.Join(differences, "; ")
	case record.Crawling:
		return "verifies it"
	}
	return "has the same key"
}

func nearer(a, b NearMiss) int {
	distance := func(c NearMiss) int {
		if c.sameKey {
			return len(c.Differences)
		}
		return len(c.Differences) + 1
	}
	return cmp.Or(cmp.Compare(distance(a), distance(b)), cmp.Compare(b.Crawled, a.Crawled))
}

// compare lists how a row, found by its value in column, differs from one that verifies the record.
func (t *analyzerTable) compare(record console.Stored, column *mysqldb.Column, text func(*mysqldb.Column) (string, bool), crawled mysqldb.Instant) NearMiss {
	mall, inputType, value := record.Key.Fields()
	c := NearMiss{Column: column.Name, Crawled: crawled}
	c.Mall, _ = text(t.mall)
	c.Value, _ = text(column)
	note := func(differs bool, format string, args ...any) {
		if differs {
			c.Differences = append(c.Differences, fmt.Sprintf(format, args...))
		}
	}

	note(c.Mall != mall, "another mall")
	note(c.Value != value, "spelled differently")
	note(column != t.column(inputType), "%s is not the column for %s", column.Name, inputType)
	if t.inputType != nil {
		theirs, _ := text(t.inputType)
		note(console.FoldInputType(theirs) != inputType, "its input type is %q", theirs)
	}
	c.sameKey = len(c.Differences) == 0

	switch {
	case !record.Crawling: // whatever changed its status may have set its time too, so that is not when it was queued
	case crawled == mysqldb.NoTime || record.Queued == mysqldb.NoTime:
		note(true, "a time is NULL")
	case crawled == record.Queued:
		note(true, "crawled at the very time the record was queued, not after it")
	default:
		note(crawled < record.Queued, "crawled %s before the record was queued", record.Queued.Time().Sub(crawled.Time()))
	}
	return c
}
