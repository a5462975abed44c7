package crawl

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/console"
)

// lookUps holds the records that have to be looked up in the analyzer, by data type and id.
type lookUps map[*dataType]map[uint64]candidate

func (l lookUps) add(t *dataType, committed time.Time, records ...console.Record) {
	for _, record := range records {
		if l[t] == nil {
			l[t] = map[uint64]candidate{}
		}
		l[t][record.ID] = candidate{Record: record, committed: committed}
	}
}

// applyRecords brings the indexes up to date with the console's events, and looks up the records
// that are new or have changed. After an error it can be called again with the same events.
func (m *matcher) applyRecords(ctx context.Context, events []cdc.Event) error {
	m.consoleVisible.noteBatch()
	return m.verifyAll(ctx, m.indexRecords(events))
}

// verifyAll verifies the records of each data type that is not paused. One that is paused looks all its records up when it resumes.
func (m *matcher) verifyAll(ctx context.Context, due lookUps) error {
	for t, records := range due {
		if m.isPaused(t) {
			continue
		}
		if err := m.pauseUnlessOutage(t, m.verify(ctx, t, records)); err != nil {
			return err
		}
	}
	return nil
}

// verify looks up those of the records that are still in the index, and hands the verified ones to the writer.
func (m *matcher) verify(ctx context.Context, t *dataType, records map[uint64]candidate) error {
	if t.records().Products != nil {
		if err := m.findKeys(ctx, t, records); err != nil {
			return err
		}
	}
	m.mu.Lock()
	maps.DeleteFunc(records, func(_ uint64, c candidate) bool { return t.index.entryOf(c.Record) == nil })
	m.mu.Unlock()
	t.counters.examined(len(records))
	verified, err := m.examine(ctx, t, slices.Collect(maps.Values(records)))
	if err != nil {
		return err
	}

	m.mu.Lock()
	for _, c := range records {
		if e := t.index.entryOf(c.Record); e.state == fresh {
			e.state = waiting
		}
	}
	for _, c := range verified {
		t.index.setState(c.Record, matched)
	}
	m.mu.Unlock()
	return m.writer.add(ctx, matches{t: verified})
}

func (m *matcher) indexRecords(events []cdc.Event) lookUps {
	m.mu.Lock()
	defer m.mu.Unlock()
	due := lookUps{}
	for i := range events {
		event := &events[i]
		for _, t := range m.types {
			var err error
			switch records := t.records(); {
			case event.Table == records.Name && records.Usable():
				err = m.indexRecord(t, event, due)
			case records.Products != nil && event.Table == records.Products.Name && records.Usable():
				err = m.followProduct(t, event, due)
			default:
				continue
			}
			// After a truncation the table may be gone, or another may have taken its name and brought records that no event shows.
			t.staleIndex = t.staleIndex || err != nil || event.Op == cdc.Truncate
			t.staleLookUps = t.staleLookUps || event.Op == cdc.SnapshotEnd
		}
	}
	return due
}

// indexRecord applies one event of a data type's own table. An error means that the table was altered.
func (m *matcher) indexRecord(t *dataType, event *cdc.Event, due lookUps) error {
	switch event.Op {
	case cdc.SnapshotBegin:
		t.index.beginSnapshot()
		return nil
	case cdc.SnapshotEnd:
		t.index.endSnapshot()
		return nil
	case cdc.Truncate:
		t.index = newIndex()
		return nil
	}
	change, err := t.records().Decode(cmp.Or(event.After, event.Before))
	if err != nil {
		return err
	}
	m.letters.noteChange(t, change.ID)
	if event.Op == cdc.Delete || !change.Crawling {
		if record, ok := t.index.remove(change.ID); ok && change.Success && m.shadow != nil {
			m.shadow.sawSuccess(t, record)
		}
		return nil
	}

	if t.recordOffset.observeEvent(event, t.records().UpdatedAt) {
		m.compareOffsets()
	}
	if t.records().Products != nil {
		if t.index.keepUnchanged(change.Record) {
			return nil
		}
		change.Key, _ = m.lastProducts.get(change.Parent)
	}
	if t.index.put(change.Record) {
		due.add(t, event.Committed, change.Record)
	}
	return nil
}

// followProduct passes a product's key on to its reviews. The reviews of a deleted product are left without a key.
func (m *matcher) followProduct(reviews *dataType, event *cdc.Event, due lookUps) error {
	switch event.Op {
	case cdc.SnapshotBegin, cdc.SnapshotEnd:
		m.lastProducts.clear()
		return nil
	case cdc.Truncate:
		m.lastProducts.clear()
		for e := range reviews.index.all() {
			due.add(reviews, event.Committed, reviews.index.rekey(e.parent, "")...)
		}
		return nil
	}
	product, err := reviews.records().Products.Decode(cmp.Or(event.After, event.Before))
	if err != nil {
		return err
	}
	if event.Op == cdc.Delete {
		product.Key = ""
	}
	m.lastProducts.put(product.ID, product.Key)
	changed := reviews.index.rekey(product.ID, product.Key)
	for _, review := range changed {
		m.letters.noteChange(reviews, review.ID)
	}
	due.add(reviews, event.Committed, changed...)
	return nil
}

// findKeys asks the console for the keys of reviews that have none. Either their product is not in lastProducts,
// or it was deleted. In that case the reviews may be gone too: the binlog does not show what ON DELETE CASCADE deletes.
func (m *matcher) findKeys(ctx context.Context, reviews *dataType, due map[uint64]candidate) error {
	var keyless, parents, orphans []uint64
	m.mu.Lock()
	for id, review := range due {
		if review.Key == "" && reviews.index.entryOf(review.Record) != nil {
			keyless, parents = append(keyless, id), append(parents, review.Parent)
		}
	}
	m.mu.Unlock()

	if len(keyless) == 0 {
		return nil
	}
	if err := m.consoleVisible.await(ctx); err != nil {
		return err
	}
	products, err := reviews.records().Products.Fetch(ctx, parents)
	if err != nil {
		return err
	}
	for i, id := range keyless {
		if _, ok := products[parents[i]]; !ok {
			orphans = append(orphans, id)
		}
	}
	surviving, err := reviews.records().Fetch(ctx, orphans)
	if err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range keyless {
		review := due[id]
		if product, ok := products[review.Parent]; ok && product.Deleted {
			continue
		} else if ok {
			review.Key = product.Key
		} else if stored, ok := surviving[id]; ok {
			review.Parent, review.Key = stored.Parent, stored.Key // ON UPDATE CASCADE may have given it another parent
		} else {
			reviews.index.remove(id)
			continue
		}
		reviews.index.put(review.Record)
		due[id] = review
	}
	return nil
}
