package crawl

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
	"github.com/tailrace/tailrace/sinks/slack"
)

// writers is how many batches are written side by side, so that the server can sync their commits together.
const writers = mysqldb.Connections

// join is the state that the live verifier, a single pass and a replay all work on.
// One goroutine may apply console events while another applies analyzer events.
type join struct {
	lanes     []*lane
	batchSize int
	slack     *slack.Notifier
	// write marks a batch of records, or pretends to, and returns how many it changed.
	write func(context.Context, *lane, []console.Record) (int, error)
	// shadow is set when verdicts are compared with another job's.
	shadow *shadow

	consoleHorizon, analyzerHorizon horizon

	// mu guards the following and each lane's index. It is never held during I/O.
	mu     sync.Mutex
	memory memory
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
	loaded.write = loaded.mark
	return loaded, nil
}

func (j *join) mark(ctx context.Context, l *lane, records []console.Record) (int, error) {
	changed, err := l.records.Mark(ctx, records)
	l.tally.updated(changed)
	j.slack.Count(l.name+" marked Success", changed)
	return changed, err
}

// examineAll looks up every indexed record. Nothing else may use the join meanwhile.
// Like settle, it does all the rest before it reports records that the console rejects.
func (j *join) examineAll(ctx context.Context) error {
	var rejected error
	found := hits{}
	flush := func(err error) error {
		if err == nil {
			err = j.settle(ctx, found)
		}
		clear(found)
		if cdc.IsPermanent(err) {
			rejected, err = err, nil
		}
		return err
	}
	for _, l := range j.lanes {
		if err := l.search(ctx, found.collect(l, time.Time{}), flush); err != nil {
			return err
		}
	}
	return rejected
}

// search visits the analyzer's rows for every indexed record. It goes in steps, and hands
// each one's error, or nil, to flush, which decides whether to go on.
func (l *lane) search(ctx context.Context, visit sighting, flush func(error) error) error {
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
		if err := flush(l.rows.scan(ctx, start, earliest, visit)); err != nil {
			return err
		}
	}
	if len(stretches) > 0 {
		return nil
	}
	// The index has no keys to look up, so the records are read once more.
	return l.records.EachCrawling(ctx, func(page []console.Record) error { return flush(l.rows.lookUp(ctx, page, visit)) })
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
		if err := j.analyzerHorizon.await(ctx); err != nil {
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

// settle writes the hits in batches. Its error is permanent if all that went wrong is that
// the console rejects some records; the others have then been written.
func (j *join) settle(ctx context.Context, found hits) error {
	var rejected error
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for l, all := range found {
		slices.SortFunc(all, func(a, b hit) int { return cmp.Compare(a.ID, b.ID) })
		for batch := range slices.Chunk(all, j.batchSize) {
			group.Go(func() error {
				err := j.settleBatch(ctx, l, batch)
				if !errors.Is(err, console.ErrRejected) {
					return err
				}
				j.mu.Lock()
				defer j.mu.Unlock()
				rejected = err
				return nil
			})
		}
	}
	if err := group.Wait(); err != nil || rejected == nil {
		return err
	}
	return cdc.Permanent(rejected)
}

func (j *join) settleBatch(ctx context.Context, l *lane, batch []hit) error {
	records := make([]console.Record, len(batch))
	for i, h := range batch {
		records[i] = h.Record
	}
	changed, err := j.write(ctx, l, records)
	if errors.Is(err, console.ErrRejected) && len(batch) > 1 {
		first, second := j.settleBatch(ctx, l, batch[:len(batch)/2]), j.settleBatch(ctx, l, batch[len(batch)/2:])
		if first == nil || second != nil && !errors.Is(second, console.ErrRejected) {
			return second
		}
		return first
	}
	if changed < len(batch) {
		j.release(l, batch)
	}
	for _, h := range batch {
		if changed > 0 && !h.committed.IsZero() {
			latency.Observe(time.Since(h.committed).Seconds())
		}
	}
	return err
}

// release lets hits that may not have been written match again.
func (j *join) release(l *lane, unwritten []hit) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, h := range unwritten {
		l.index.advance(h.Record, fresh)
	}
}
