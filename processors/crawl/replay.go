package crawl

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// Replayer serves one replay. It loads the Crawling records at its first call, so each replay needs a new one.
type Replayer struct {
	job     *Job
	matcher *matcher
}

// Replayer begins a replay, without connecting.
func (j *Job) Replayer() *Replayer { return &Replayer{job: j} }

// Replay checks again the records that past events of either stream are about. It reads records and rows
// from the tables as they are now. Only a temporary row is taken from its event, since it counts even if deleted.
// Replay may run beside the verifier. Calls must not overlap, and none may follow an error.
func (r *Replayer) Replay(ctx context.Context, events []cdc.Event) error {
	if r.job.cfg.Shadow {
		return nil
	}
	if r.matcher == nil {
		if err := r.load(ctx); err != nil {
			return err
		}
	}
	m, due, found := r.matcher, lookUps{}, matches{}
	for _, t := range m.types {
		if t.paused() {
			continue
		}
		var ids []uint64
		for i := range events {
			ids = append(ids, t.replay(&events[i], m.collect(found, t, time.Time{}))...)
		}
		slices.Sort(ids)
		stored, err := t.records().Fetch(ctx, slices.Compact(ids))
		if err != nil {
			return err
		}
		for _, record := range stored {
			if record.Crawling && t.index.put(record.Record) {
				due.add(t, time.Time{}, record.Record)
			}
		}
	}
	return m.runOnce(ctx, func(ctx context.Context) error { return errors.Join(m.writer.add(ctx, found), m.verifyAll(ctx, due)) })
}

func (r *Replayer) load(ctx context.Context) error {
	types, err := r.job.typesNamed(ctx, "")
	if err != nil {
		return err
	}
	r.matcher = r.job.newMatcher(types)
	r.matcher.writer.mark = r.job.markAndTellSlack
	for _, t := range types {
		if t.paused() {
			continue
		}
		if err := r.matcher.loadIndex(ctx, t); err != nil {
			return err
		}
	}
	return r.matcher.probeOffsets(ctx)
}

// replay visits an event's row if it is temporary, and otherwise returns the ids of the indexed records that the event is about.
// It skips events that lack a column, as those from before a migration may.
func (t *dataType) replay(event *cdc.Event, visit crawlVisitor) (ids []uint64) {
	row := cmp.Or(event.After, event.Before)
	switch products := t.records().Products; {
	case event.Table == t.records().Name:
		if change, _ := t.records().Decode(row); t.index.find(change.ID) != 0 {
			ids = append(ids, change.ID)
		}
	case products != nil && event.Table == products.Name:
		product, _ := products.Decode(row)
		for _, review := range t.index.children(product.ID) {
			ids = append(ids, review.id)
		}
	case event.Table == t.rows().Name && t.rows().temporary:
		_ = t.rows().decode(row, visit)
	case event.Table == t.rows().Name:
		_ = t.rows().decode(row, func(key console.Key, _ mysqldb.Instant) {
			for s := range t.index.byKey.all(hashOf(key)) {
				ids = append(ids, t.index.entries[s].id)
			}
		})
	}
	return ids
}
