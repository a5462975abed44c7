package crawl

import (
	"context"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/sinks/console"
)

// dryRunDelay is how long a dry run gives a running verifier to mark what was found.
const dryRunDelay = 2 * time.Second

// Outcome is what Pass or DryRun did for one data type.
type Outcome struct {
	DataType          string
	Examined, Updated int64
	// Due lists, after a dry run, the records that would be marked.
	Due []uint64
}

// Pass checks every Crawling record once, of one data type or, if that is "", of all. It reads the tables and needs
// no stream. A problem with one data type does not stop the others, so outcomes may come together with an error.
func (j *Job) Pass(ctx context.Context, typeName string) ([]Outcome, error) {
	types, err := j.typesNamed(ctx, typeName)
	if err != nil {
		return nil, j.alert(ctx, err)
	}
	m := j.newMatcher(types)
	err = m.runOnce(ctx, m.checkAll)
	// Slack gets only the totals. After a digest sent midway, the process would end before the next one is due.
	outcomes := m.logCounts(ctx)
	for _, outcome := range outcomes {
		j.slack.Count(outcome.DataType+markedLabel, int(outcome.Updated))
	}
	return outcomes, j.alert(ctx, err)
}

func (m *matcher) checkAll(ctx context.Context) error {
	if err := m.probeOffsets(ctx); err != nil {
		return err
	}
	err := m.reloadAll(ctx)
	for _, finding := range m.findings() {
		if finding.Warning { // the others become the pass's error
			zerolog.Ctx(ctx).Warn().Str("fix", finding.Fix).Msg(finding.Problem)
		}
	}
	return err
}

// DryRun is Pass without the updates. It leaves out records that change within
// dryRunDelay of being found, so it finds nothing beside a verifier that keeps up.
func (j *Job) DryRun(ctx context.Context, typeName string) ([]Outcome, error) {
	types, err := j.typesNamed(ctx, typeName)
	if err != nil {
		return nil, err
	}
	m, found := j.newMatcher(types), map[*dataType][]console.Record{}
	m.writer.mark = func(_ context.Context, t *dataType, records []console.Record) (int, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		found[t] = append(found[t], records...)
		return len(records), nil
	}
	problems := m.runOnce(ctx, m.checkAll)
	if len(found) > 0 {
		if err := clock.Sleep(ctx, dryRunDelay); err != nil {
			return nil, err
		}
	}

	outcomes := m.logCounts(ctx)
	for i, t := range types {
		due, err := t.unchanged(ctx, found[t])
		if err != nil {
			return nil, err
		}
		outcomes[i].Due = slices.Sorted(slices.Values(idsOf(due)))
	}
	return outcomes, problems
}

// logCounts logs and returns the counts since the last call.
func (m *matcher) logCounts(ctx context.Context) []Outcome {
	outcomes := make([]Outcome, len(m.types))
	for i, t := range m.types {
		outcomes[i].DataType = t.name
		outcomes[i].Examined, outcomes[i].Updated = t.counters.log(ctx)
	}
	return outcomes
}

// unchanged returns the records that are still as they were found, which are those that an update would mark now.
func (t *dataType) unchanged(ctx context.Context, records []console.Record) ([]console.Record, error) {
	stored, err := t.records().Fetch(ctx, idsOf(records))
	return slices.DeleteFunc(slices.Clone(records), func(record console.Record) bool {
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
