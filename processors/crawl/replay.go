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

// Replayer serves one replay. It knows the records that were Crawling at its first call,
// so it must not be kept for another.
type Replayer struct {
	job  *Job
	join *join
}

// Replayer begins a replay, without connecting.
func (j *Job) Replayer() *Replayer { return &Replayer{job: j} }

// Replay checks again the records that past events of either stream bear on. It takes the records
// from the console as they are now, and trusts an event only for a temporary row, which
// counts once seen. It may run beside the verifier, but calls must not overlap or follow an error.
func (r *Replayer) Replay(ctx context.Context, events []cdc.Event) (err error) {
	if r.job.cfg.Shadow {
		return nil
	}
	if r.join == nil {
		if r.join, err = r.job.load(ctx, r.job.cfg.Types()); err != nil {
			return err
		}
	}
	due, found := touched{}, hits{}
	for _, l := range r.join.lanes {
		var ids []uint64
		for i := range events {
			ids = append(ids, l.replay(&events[i], found)...)
		}
		slices.Sort(ids)
		stored, err := l.records.Fetch(ctx, slices.Compact(ids))
		if err != nil {
			return err
		}
		for _, record := range stored {
			if record.Crawling && l.index.put(record.Record) {
				due.add(l, time.Time{}, record.Record)
			}
		}
	}
	return errors.Join(r.join.settle(ctx, found), r.join.verify(ctx, due), r.join.finish(ctx))
}

// replay adds what a temporary row verifies to found, and returns the ids of records to look up.
// It passes over events that lack a column, as those from before a migration may.
func (l *lane) replay(event *cdc.Event, found hits) (ids []uint64) {
	row := cmp.Or(event.After, event.Before)
	switch products := l.records.Products; {
	case event.Table == l.records.Name:
		if change, _ := l.records.Decode(row); l.index.find(change.ID) != 0 {
			ids = append(ids, change.ID)
		}
	case products != nil && event.Table == products.Name:
		product, _ := products.Decode(row)
		for _, review := range l.index.children(product.ID) {
			ids = append(ids, review.id)
		}
	case event.Table == l.rows.Name && l.rows.temporary:
		_ = l.rows.decode(row, found.collect(l, time.Time{}))
	case event.Table == l.rows.Name:
		_ = l.rows.decode(row, func(key console.Key, _ mysqldb.Instant) {
			for s := range l.index.byKey.all(hashOf(key)) {
				ids = append(ids, l.index.entries[s].id)
			}
		})
	}
	return ids
}
