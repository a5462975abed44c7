package crawl

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
)

// touched holds, for each lane, the ids of the records that have to be looked up,
// and when the change that calls for it was committed.
type touched map[*lane]map[uint64]time.Time

func (t touched) add(l *lane, committed time.Time, ids ...uint64) {
	for _, id := range ids {
		if t[l] == nil {
			t[l] = map[uint64]time.Time{}
		}
		t[l][id] = committed
	}
}

// applyRecords brings the index up to date with the console's events after the
// sequence loaded, and looks up the records that are new or have changed.
// After an error it can be called again with the same events.
func (j *join) applyRecords(ctx context.Context, events []cdc.Event, loaded uint64) error {
	due, err := j.indexRecords(events, loaded)
	if err != nil {
		return err
	}
	if reviews := j.reviews(); len(due[reviews]) > 0 {
		if err := j.findKeys(ctx, reviews, due[reviews]); err != nil {
			return err
		}
	}
	return j.verify(ctx, due)
}

// verify looks up the records that are still in the index, and marks those that are verified.
func (j *join) verify(ctx context.Context, due touched) error {
	found := hits{}
	for l, ids := range due {
		var candidates []hit
		j.mu.Lock()
		for id, committed := range ids {
			if e := l.index.byID[id]; e != nil {
				candidates = append(candidates, hit{e, committed})
			}
		}
		j.mu.Unlock()

		l.tally.examined(len(candidates))
		var err error
		if found[l], err = j.examine(ctx, l, candidates); err != nil {
			for _, unwritten := range found {
				j.release(unwritten)
			}
			return err
		}
	}
	return j.settle(ctx, found)
}

// reviews returns the lane whose records take their keys from products, or nil.
func (j *join) reviews() *lane {
	for _, l := range j.lanes {
		if l.records.Products != nil {
			return l
		}
	}
	return nil
}

func (j *join) indexRecords(events []cdc.Event, loaded uint64) (touched, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	due := touched{}
	for i := range events {
		event := &events[i]
		if event.Seq <= loaded {
			continue
		}
		for _, l := range j.lanes {
			var err error
			if event.Table == l.records.Name {
				err = j.indexRecord(l, event, due)
			} else if l.records.Products != nil && event.Table == l.records.Products.Name {
				err = j.followProduct(l, event, due)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w: %w", event.Table.Name, errAltered, err)
			}
		}
	}
	return due, nil
}

func (j *join) indexRecord(l *lane, event *cdc.Event, due touched) error {
	switch event.Op {
	case cdc.SnapshotBegin:
		l.index.beginSnapshot()
		return nil
	case cdc.SnapshotEnd:
		l.index.endSnapshot()
		return nil
	case cdc.Truncate:
		l.index = newIndex()
		return nil
	}
	change, err := l.records.Decode(cmp.Or(event.After, event.Before))
	if err != nil {
		return err
	}
	if event.Op == cdc.Delete || !change.Crawling {
		if e := l.index.remove(change.ID); e != nil && change.Success && j.shadow != nil {
			j.shadow.sawSuccess(l, e.Record)
		}
		return nil
	}

	if l.records.Products != nil {
		if key, ok := j.lastProducts.get(change.Parent); ok {
			change.Key = key
		} else if e := l.index.byID[change.ID]; e != nil && e.Parent == change.Parent {
			change.Key = e.Key
		}
	}
	if l.index.put(change.Record) || change.Key == "" {
		due.add(l, event.Committed, change.ID)
	}
	return nil
}

// followProduct passes a product's key on to its reviews. Those of a deleted product lose theirs.
func (j *join) followProduct(reviews *lane, event *cdc.Event, due touched) error {
	switch event.Op {
	case cdc.SnapshotBegin, cdc.SnapshotEnd:
		j.lastProducts.clear()
		return nil
	case cdc.Truncate:
		j.lastProducts.clear()
		for _, parent := range slices.Collect(maps.Keys(reviews.index.byParent)) {
			due.add(reviews, event.Committed, reviews.index.rekey(parent, "")...)
		}
		return nil
	}
	product, err := reviews.records.Products.Decode(cmp.Or(event.After, event.Before))
	if err != nil {
		return err
	}
	if event.Op == cdc.Delete {
		product.Key = ""
	}
	j.lastProducts.put(product.ID, product.Key)
	due.add(reviews, event.Committed, reviews.index.rekey(product.ID, product.Key)...)
	return nil
}

// findKeys asks the console about the reviews that have no key. Either their product has not come
// by lately, or it was deleted; then they may be gone too, for a cascade leaves no trace in the binlog.
func (j *join) findKeys(ctx context.Context, reviews *lane, due map[uint64]time.Time) error {
	var parents, orphans []uint64
	j.mu.Lock()
	for id := range due {
		if e := reviews.index.byID[id]; e != nil && e.Key == "" {
			parents = append(parents, e.Parent)
		}
	}
	j.mu.Unlock()
	products, err := reviews.records.Products.Fetch(ctx, parents)
	if err != nil {
		return err
	}

	j.mu.Lock()
	for _, parent := range parents {
		if product, ok := products[parent]; ok {
			for _, id := range reviews.index.rekey(parent, product.Key) {
				due[id] = cmp.Or(due[id], time.Now())
			}
		} else {
			orphans = append(orphans, reviews.index.byParent[parent]...)
		}
	}
	j.mu.Unlock()
	stored, err := reviews.records.Fetch(ctx, orphans)
	if err != nil {
		return err
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	for _, id := range orphans {
		if review, ok := stored[id]; ok && review.Crawling {
			reviews.index.put(review.Record)
		} else if !ok {
			reviews.index.remove(id)
		}
	}
	return nil
}
