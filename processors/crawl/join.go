package crawl

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
	"github.com/tailrace/tailrace/sinks/slack"
)

// markedLabel follows a data type in Slack's digest.
const markedLabel = " marked Success"

// join is the state that the live verifier, a single pass and a replay all work on.
// One goroutine may apply console events while another applies analyzer events.
type join struct {
	lanes     []*lane
	batchSize int
	slack     *slack.Notifier
	// write marks a batch of records, or pretends to, and returns how many it changed.
	write func(context.Context, *lane, []console.Record) (int, error)
	// setAside takes a verified record whose update the console rejects.
	setAside func(context.Context, *lane, console.Record, error) error
	// shadow is set when verdicts are compared with another job's.
	shadow *shadow

	consoleHorizon, analyzerHorizon *mysqldb.Horizon

	// mu guards the following and each lane's index. It is never held during I/O.
	mu     sync.Mutex
	memory memory
	// locked holds the hits whose update timed out on a lock, until they have been tried again.
	locked []lockedHit
	// rejected is the last refusal, in a join that makes no dead letters.
	rejected error
	// lastProducts holds the keys of the newest products, which saves asking for those of new reviews.
	lastProducts recent[uint64, console.Key]
}

// hit is a record to be marked, and when the change that led to it was committed, if one did.
type hit struct {
	console.Record
	committed time.Time
}

// hits holds each lane's hits.
type hits map[*lane][]hit

// collect returns a sighting that adds the records it verifies.
func (h hits) collect(l *lane, committed time.Time) sighting {
	return func(key console.Key, crawled mysqldb.Instant) {
		l.index.match(key, crawled, func(record console.Record) { h[l] = append(h[l], hit{record, committed}) })
	}
}

// load indexes every Crawling record of the data types.
func (j *Job) load(ctx context.Context, dataTypes []*config.CrawlType) (*join, error) {
	lanes, err := j.lanes(ctx, dataTypes)
	if err != nil {
		return nil, err
	}
	for _, l := range lanes {
		err := l.records.EachCrawling(ctx, func(page []console.Record) error {
			for _, record := range page {
				l.index.put(record)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	loaded := &join{lanes: lanes, batchSize: j.cfg.BatchSize, slack: j.slack, memory: memory{span: j.cfg.Remember, mostBytes: j.streamBytes / 4}}
	loaded.write, loaded.setAside = loaded.mark, loaded.noteRejection
	loaded.consoleHorizon, loaded.analyzerHorizon = new(mysqldb.Horizon), new(mysqldb.Horizon)
	return loaded, nil
}

func (j *join) mark(ctx context.Context, l *lane, records []console.Record) (int, error) {
	changed, err := l.records.Mark(ctx, records)
	l.tally.updated(changed)
	j.slack.Count(l.name+markedLabel, changed)
	return changed, err
}

// examineAll looks up every indexed record. Nothing else may use the join meanwhile.
func (j *join) examineAll(ctx context.Context) error {
	found := hits{}
	flush := func() error {
		defer clear(found)
		return j.settle(ctx, found)
	}
	for _, l := range j.lanes {
		if err := l.search(ctx, found.collect(l, time.Time{}), flush); err != nil {
			return err
		}
	}
	return nil
}

// search visits the analyzer's rows for every indexed record. It goes in steps, and calls flush after each.
func (l *lane) search(ctx context.Context, visit sighting, flush func() error) error {
	l.tally.examined(l.index.size())
	earliest := l.index.awaitAll()
	if earliest == mysqldb.NoTime {
		return nil
	}
	stretches, err := l.rows.stretches(ctx, l.index.size())
	if err != nil {
		return err
	}
	for _, start := range stretches {
		if err := errors.Join(l.rows.scan(ctx, start, earliest, visit), flush()); err != nil {
			return err
		}
	}
	if len(stretches) > 0 {
		return nil
	}
	// The index has no keys to look up, so the records are read once more.
	return l.records.EachCrawling(ctx, func(page []console.Record) error {
		return errors.Join(l.rows.lookUp(ctx, page, visit), flush())
	})
}

// examine returns those of the candidates that the analyzer, or a row remembered from it, verifies.
func (j *join) examine(ctx context.Context, l *lane, candidates []hit) ([]hit, error) {
	latest := make(map[console.Key]mysqldb.Instant, len(candidates))
	var unsure []console.Record
	j.mu.Lock()
	for _, c := range candidates {
		latest[c.Key] = j.memory.latest(laneKey{l, c.Key})
		if !latest[c.Key].After(c.Queued) {
			unsure = append(unsure, c.Record)
		}
	}
	j.mu.Unlock()

	if len(unsure) > 0 {
		if err := j.analyzerHorizon.Await(ctx); err != nil {
			return nil, err
		}
	}
	err := l.rows.lookUp(ctx, unsure, func(key console.Key, crawled mysqldb.Instant) {
		if known, wanted := latest[key]; wanted && crawled > known {
			latest[key] = crawled
		}
	})
	if err != nil {
		return nil, err
	}

	return slices.DeleteFunc(slices.Clone(candidates), func(c hit) bool { return !latest[c.Key].After(c.Queued) }), nil
}
