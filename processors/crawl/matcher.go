package crawl

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// matcher finds the records that crawls verify, and hands them to its writer.
// One goroutine may apply console events while another applies analyzer events.
type matcher struct {
	job    *Job
	types  []*dataType
	writer *writer
	// shadow is set when results are compared with the cron job's instead of being written.
	shadow *shadow
	// letters is set when refused records become dead letters.
	letters *recordLetters

	consoleVisible, analyzerVisible *visibility

	// mu guards the following, and the changing fields of each data type. It is never held during I/O.
	mu    sync.Mutex
	cache rowCache
	// lastProducts holds the keys of the newest products, so that a new product review seldom needs a query for its key.
	lastProducts recent[uint64, console.Key]
	// offsetFindings is the last result of compareOffsets.
	offsetFindings []cdc.Finding
}

// candidate is a record to look up or to mark.
type candidate struct {
	console.Record
	// committed is when the change that made it a candidate was committed. It is zero if no event did.
	committed time.Time
	// rereadFrom is set if a cached row may be all that verifies the record. A restart must read the analyzer's stream from there.
	rereadFrom *streamPlace
}

// matches holds verified records by data type.
type matches map[*dataType][]candidate

func (j *Job) newMatcher(types []*dataType) *matcher {
	m := &matcher{
		job: j, types: types, cache: rowCache{span: j.cfg.Remember, maxBytes: j.streamBytes / 4},
		consoleVisible: new(visibility), analyzerVisible: new(visibility),
	}
	m.writer = newWriter(j.cfg.BatchSize)
	m.writer.mark, m.writer.finished = j.mark, m.reopenUnmarked
	return m
}

func (j *Job) mark(ctx context.Context, t *dataType, records []console.Record) (int, error) {
	changed, err := t.records().Mark(ctx, records)
	t.counters.updated(changed)
	if mysqldb.IsAccessError(err) {
		// A migration may have dropped a column that we can do without, such as deleted_at. The next attempt then succeeds.
		if described, err := j.describe(ctx, t.settings); err == nil && len(j.misfits(described)) == 0 {
			t.tables.Store(described)
		}
	}
	return changed, err
}

// markedLabel follows a data type's name in Slack's digest.
const markedLabel = " marked Success"

func (j *Job) markAndTellSlack(ctx context.Context, t *dataType, records []console.Record) (int, error) {
	changed, err := j.mark(ctx, t, records)
	j.slack.Count(t.name+markedLabel, changed)
	return changed, err
}

// reopenUnmarked lets the records of a batch match again if the update has not changed them all.
func (m *matcher) reopenUnmarked(t *dataType, records []console.Record, changed int) {
	if changed == len(records) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, record := range records {
		t.index.setState(record, fresh)
	}
}

// collect returns a visitor that adds to found the indexed records that each crawl verifies. Call the visitor with m.mu held.
func (m *matcher) collect(found matches, t *dataType, committed time.Time) crawlVisitor {
	return func(key console.Key, crawled mysqldb.Instant) {
		t.index.match(key, crawled, func(record console.Record) {
			if t.accepts(record.Queued, crawled) {
				found[t] = append(found[t], candidate{record, committed, m.rereadPlace(t)})
			} else {
				t.index.setState(record, fresh)
			}
		})
	}
}

// rereadPlace returns candidate.rereadFrom for a record that is verified now: the start of the
// cache if its data type has temporary rows, and otherwise nil. The caller must hold m.mu.
func (m *matcher) rereadPlace(t *dataType) *streamPlace {
	if !t.rows().temporary {
		return nil
	}
	return m.cache.start()
}

// examine returns those of the candidates that a row in the analyzer or in the cache verifies.
func (m *matcher) examine(ctx context.Context, t *dataType, candidates []candidate) ([]candidate, error) {
	latest := make(map[console.Key]mysqldb.Instant, len(candidates))
	var unproven []console.Record
	m.mu.Lock()
	rereadFrom := m.rereadPlace(t)
	verified := func(c candidate) bool { return t.accepts(c.Queued, latest[c.Key]) }
	for _, c := range candidates {
		if latest[c.Key] = m.cache.latest(typedKey{t, c.Key}); !verified(c) {
			unproven = append(unproven, c.Record)
		}
	}
	m.mu.Unlock()

	if len(unproven) > 0 {
		if err := m.analyzerVisible.await(ctx); err != nil {
			return nil, err
		}
	}
	newest := mysqldb.NoTime
	err := t.rows().lookUp(ctx, unproven, func(key console.Key, crawled mysqldb.Instant) {
		newest = max(newest, crawled)
		if known, wanted := latest[key]; wanted && crawled > known {
			latest[key] = crawled
		}
	})
	if err != nil {
		return nil, err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	// A look-up can find a table's first row from the future before its event has come.
	if now := time.Now(); !t.rowOffset.known() && newest.After(mysqldb.InstantOf(now.Add(minOffset))) {
		t.rowOffset.observeTable(newest, now)
		m.compareOffsets()
	}
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !verified(c) })
	for i := range candidates {
		candidates[i].rereadFrom = rereadFrom
	}
	return candidates, nil
}

// runOnce serves the commands that follow no stream. It does the work with the writer running, and returns once
// all that the work has found is written. The error includes what had to be left out, such as a paused data type.
func (m *matcher) runOnce(ctx context.Context, work func(context.Context) error) error {
	var writing sync.WaitGroup
	defer writing.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var refusal error
	m.writer.refuse = func(_ context.Context, refused []refusedRecord) error {
		refusal = refused[0].describe()
		return nil
	}
	writing.Go(func() { _ = m.writer.run(ctx) })

	if err := work(ctx); err != nil {
		return err
	}
	err := m.writer.drain(ctx)
	stop()
	writing.Wait()
	return errors.Join(err, refusal, cdc.Refusal(m.findings()))
}

// findings lists the paused data types, the time offsets, and the doubts that hold records back.
func (m *matcher) findings() []cdc.Finding {
	m.mu.Lock()
	defer m.mu.Unlock()
	findings := append(problemsOf(m.types), m.offsetFindings...)
	for _, t := range m.types {
		if t.heldBack {
			findings = addFindings(findings, t.doubtFindings)
		}
	}
	return findings
}
