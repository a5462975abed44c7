package crawl

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/sinks/console"
)

// auditDelay is how long a dry run gives a running verifier to mark what was found.
const auditDelay = 2 * time.Second

// Outcome is what a pass did for one data type.
type Outcome struct {
	DataType          string
	Examined, Updated int64
	// Due lists, after a dry run, the records that would be marked.
	Due []uint64
}

// Pass checks every Crawling record once, of one data type or, if that is "", of all.
// It reads the tables and needs no stream. Outcomes may come with an error.
func (j *Job) Pass(ctx context.Context, dataType string) ([]Outcome, error) {
	join, err := j.loadNamed(ctx, dataType)
	if err != nil {
		return nil, alert(ctx, j.slack, err)
	}
	// Slack gets the totals: a digest sent midway would be the only one before the process ends.
	join.slack = nil
	if err = join.examineAll(ctx); err == nil {
		err = join.finish(ctx)
	}
	outcomes := join.logCounts(ctx)
	for _, outcome := range outcomes {
		j.slack.Count(outcome.DataType+markedLabel, int(outcome.Updated))
	}
	return outcomes, alert(ctx, j.slack, err)
}

// Audit is Pass without the updates. It leaves out records that change within
// a moment of being found, so it finds nothing beside a verifier that keeps up.
func (j *Job) Audit(ctx context.Context, dataType string) ([]Outcome, error) {
	join, err := j.loadNamed(ctx, dataType)
	if err != nil {
		return nil, err
	}
	found := map[*lane][]console.Record{}
	join.write = func(_ context.Context, l *lane, records []console.Record) (int, error) {
		join.mu.Lock()
		defer join.mu.Unlock()
		found[l] = append(found[l], records...)
		return len(records), nil
	}
	if err := join.examineAll(ctx); err != nil {
		return nil, err
	}
	if len(found) > 0 {
		if err := clock.Sleep(ctx, auditDelay); err != nil {
			return nil, err
		}
	}

	outcomes := join.logCounts(ctx)
	for i, l := range join.lanes {
		due, err := l.unchanged(ctx, found[l])
		if err != nil {
			return nil, err
		}
		outcomes[i].Due = slices.Sorted(slices.Values(idsOf(due)))
	}
	return outcomes, nil
}

// logCounts logs and returns the counts since the last call.
func (j *join) logCounts(ctx context.Context) []Outcome {
	outcomes := make([]Outcome, len(j.lanes))
	for i, l := range j.lanes {
		outcomes[i].DataType = l.name
		outcomes[i].Examined, outcomes[i].Updated = l.tally.log(ctx)
	}
	return outcomes
}

// unchanged returns the records that the guarded update would mark now.
func (l *lane) unchanged(ctx context.Context, records []console.Record) ([]console.Record, error) {
	stored, err := l.records.Fetch(ctx, idsOf(records))
	return slices.DeleteFunc(records, func(record console.Record) bool {
		return !stored[record.ID].Crawling || stored[record.ID].Record != record
	}), err
}

func idsOf(records []console.Record) []uint64 {
	ids := make([]uint64, len(records))
	for i, record := range records {
		ids[i] = record.ID
	}
	return ids
}

func (j *Job) loadNamed(ctx context.Context, name string) (*join, error) {
	dataTypes, err := j.dataTypes(name)
	if err != nil {
		return nil, err
	}
	return j.load(ctx, dataTypes)
}

// dataTypes returns the named data type or, for "", all that are verified.
func (j *Job) dataTypes(name string) ([]*config.CrawlType, error) {
	if name == "" {
		return j.cfg.Types(), nil
	}
	var names []string
	for _, dataType := range j.cfg.AllTypes() {
		if strings.EqualFold(dataType.Name, name) {
			return []*config.CrawlType{dataType}, nil
		}
		names = append(names, dataType.Name)
	}
	return nil, fmt.Errorf("there is no data type %q; use one of %s", name, strings.Join(names, ", "))
}
