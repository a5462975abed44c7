package crawl

import (
	"cmp"
	"context"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// Replay checks again the records that past events of either stream bear on. It takes the records
// from the console as they are now, and trusts an event only for a temporary row, which
// counts once seen. It may run beside the verifier, but calls must not overlap.
func (j *Job) Replay(ctx context.Context, events []cdc.Event) error {
	if j.cfg.Shadow {
		return nil
	}
	if j.replaying == nil {
		loaded, err := j.load(ctx, j.cfg.Types())
		if err != nil {
			return err
		}
		j.replaying = loaded
	}
	join := j.replaying

	due, found := touched{}, hits{}
	for i := range events {
		for _, l := range join.lanes {
			l.replay(&events[i], due, found)
		}
	}
	if err := join.settle(ctx, found); err != nil {
		return err
	}
	return join.verify(ctx, due)
}

// replay passes over events that lack a column, as those from before a migration may.
func (l *lane) replay(event *cdc.Event, due touched, found hits) {
	row := cmp.Or(event.After, event.Before)
	if row == "" {
		return
	}
	var ids []uint64
	switch products := l.records.Products; {
	case event.Table == l.records.Name:
		change, _ := l.records.Decode(row)
		ids = []uint64{change.ID}
	case products != nil && event.Table == products.Name:
		product, _ := products.Decode(row)
		ids = l.index.byParent[product.ID]
	case event.Table == l.rows.Name && l.rows.temporary:
		_ = l.rows.decode(row, func(key console.Key, crawled mysqldb.Instant) {
			l.index.match(key, crawled, func(e *entry) { found[l] = append(found[l], hit{entry: e}) })
		})
	case event.Table == l.rows.Name:
		_ = l.rows.decode(row, func(key console.Key, _ mysqldb.Instant) {
			for e := l.index.byKey[key]; e != nil; e = e.next {
				ids = append(ids, e.ID)
			}
		})
	}
	for _, id := range ids {
		if e := l.index.byID[id]; e != nil && e.progress == fresh {
			due.add(l, time.Time{}, id)
		}
	}
}
