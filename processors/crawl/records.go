package crawl

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/console"
)

// touched holds each lane's records that have to be looked up, by id.
type touched map[*lane]map[uint64]hit

func (t touched) add(l *lane, committed time.Time, records ...console.Record) {
	for _, record := range records {
		if t[l] == nil {
			t[l] = map[uint64]hit{}
		}
		t[l][record.ID] = hit{record, committed}
	}
}

// applyRecords brings the index up to date with the console's events, and looks up the records
// that are new or have changed. After an error it can be called again with the same events.
func (j *join) applyRecords(ctx context.Context, events []cdc.Event) error {
	j.consoleHorizon.Extend()
	due, err := j.indexRecords(events)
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
	for l, records := range due {
		j.mu.Lock()
		maps.DeleteFunc(records, func(_ uint64, h hit) bool { return l.index.entryOf(h.Record) == nil })
		j.mu.Unlock()
		l.tally.examined(len(records))
		var err error
		if found[l], err = j.examine(ctx, l, slices.Collect(maps.Values(records))); err != nil {
			return err
		}
	}

	j.mu.Lock()
	for l, records := range due {
		for _, h := range records {
			if e := l.index.entryOf(h.Record); e.progress == fresh {
				e.progress = waiting
			}
		}
		for _, h := range found[l] {
			l.index.advance(h.Record, matched)
		}
	}
	j.mu.Unlock()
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

func (j *join) indexRecords(events []cdc.Event) (touched, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	due := touched{}
	for i := range events {
		event := &events[i]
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
		if record, ok := l.index.remove(change.ID); ok && change.Success && j.shadow != nil {
			j.shadow.sawSuccess(l, record)
		}
		return nil
	}

	if l.records.Products != nil {
		if l.index.keep(change.Record) {
			return nil
		}
		change.Key, _ = j.lastProducts.get(change.Parent)
	}
	if l.index.put(change.Record) {
		due.add(l, event.Committed, change.Record)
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
		for e := range reviews.index.all() {
			due.add(reviews, event.Committed, reviews.index.rekey(e.parent, "")...)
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
func (j *join) findKeys(ctx context.Context, reviews *lane, due map[uint64]hit) error {
	var keyless, parents, orphans []uint64
	j.mu.Lock()
	for id, review := range due {
		if review.Key == "" && reviews.index.entryOf(review.Record) != nil {
			keyless, parents = append(keyless, id), append(parents, review.Parent)
		}
	}
	j.mu.Unlock()

	if len(keyless) == 0 {
		return nil
	}
	if err := j.consoleHorizon.Await(ctx); err != nil {
		return err
	}
	products, err := reviews.records.Products.Fetch(ctx, parents)
	if err != nil {
		return err
	}
	for i, id := range keyless {
		if _, ok := products[parents[i]]; !ok {
			orphans = append(orphans, id)
		}
	}
	surviving, err := reviews.records.Fetch(ctx, orphans)
	if err != nil {
		return err
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	for _, id := range keyless {
		review := due[id]
		if product, ok := products[review.Parent]; ok {
			review.Key = product.Key
		} else if stored, ok := surviving[id]; ok {
			review.Parent, review.Key = stored.Parent, stored.Key // a cascade may have moved it
		} else {
			reviews.index.remove(id)
			continue
		}
		reviews.index.put(review.Record)
		due[id] = review
	}
	return nil
}
