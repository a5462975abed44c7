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
	Mall, Column, Value string
	Crawled             mysqldb.Instant
	// Differences is empty if the row verifies the record.
	Differences []string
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
		nearest, err := t.rows().nearest(ctx, record.Record)
		if err != nil {
			return nil, err
		}
		explanations = append(explanations, Explanation{DataType: t.name, Stored: record, Nearest: nearest, Verdict: t.verdict(record, nearest)})
	}
	if len(explanations) == 0 {
		return nil, cmp.Or(cdc.Refusal(problemsOf(types)), fmt.Errorf("there is no record %d in %s", id, strings.Join(searched, ", ")))
	}
	return explanations, nil
}

func (t *dataType) verdict(record console.Stored, nearest []NearMiss) string {
	_, inputType, _ := record.Key.Fields()
	switch {
	case record.Deleted:
		return "it is soft-deleted, so it is left alone"
	case !record.Crawling:
		return "it is not Crawling, so it is left alone"
	case record.Key == "" && t.records().Products != nil:
		return fmt.Sprintf("its product, %d, is missing, is soft-deleted or has a NULL in its key, so nothing can match", record.Parent)
	case record.Key == "":
		return "a field of its key is NULL, so nothing can match"
	case record.Queued == mysqldb.NoTime:
		return fmt.Sprintf("its %s is NULL, so nothing can match", t.records().UpdatedAt.Name)
	case t.rows().column(inputType) == nil:
		return fmt.Sprintf("the config names no analyzer column for the input type %q, so nothing can match", inputType)
	case len(nearest) == 0 || !nearest[0].sameKey:
		return fmt.Sprintf("%s has no row with exactly this key", t.rows())
	case len(nearest[0].Differences) > 0:
		return fmt.Sprintf("no row of %s with this key was crawled after the record was queued", t.rows())
	}
	return "a crawl verifies it, so it is due to become Success; `tailrace status` shows whether the verifier is behind"
}

// nearest finds the rows that come closest to verifying a record. It searches every mall and key column by the
// server's collation, and also for the value without surrounding spaces, without leading zeros, and with one more.
func (t *analyzerTable) nearest(ctx context.Context, record console.Record) ([]NearMiss, error) {
	if record.Key == "" {
		return nil, nil
	}
	mall, _, value := record.Key.Fields()
	spellings := []any{value, strings.TrimSpace(value), strings.TrimLeft(value, "0"), "0" + value}
	similar := map[string][]any{mall: spellings}
	err := t.db.Each(ctx, fmt.Sprintf("SELECT DISTINCT %s FROM %s a LIMIT 200", t.mall.Value("a"), t.SQL()), nil,
		func(row mysqldb.Row) { similar[row.String(0)] = spellings })
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", t, err)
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
func (t *analyzerTable) compare(record console.Record, column *mysqldb.Column, text func(*mysqldb.Column) (string, bool), crawled mysqldb.Instant) NearMiss {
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
	case crawled == mysqldb.NoTime || record.Queued == mysqldb.NoTime:
		note(true, "a time is NULL")
	case crawled == record.Queued:
		note(true, "crawled at the very time the record was queued, not after it")
	default:
		note(crawled < record.Queued, "crawled %s before the record was queued", record.Queued.Time().Sub(crawled.Time()))
	}
	return c
}
