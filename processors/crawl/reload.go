package crawl

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// This file brings a data type up to date from its tables instead of from events. That is done at the start,
// and again whenever a table may have been dropped, renamed, swapped or altered.

// staleTypes returns the data types that must be reloaded.
func (m *matcher) staleTypes() []*dataType {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.types), func(t *dataType) bool { return !t.stale() })
}

// reloadAll reloads every stale data type. No events may be applied meanwhile.
func (m *matcher) reloadAll(ctx context.Context) error {
	for _, t := range m.staleTypes() {
		if err := m.reload(ctx, t, new(sync.Mutex)); err != nil {
			return err
		}
	}
	return nil
}

// reload describes a data type's tables again, loads its index if that is stale, and looks up all its records.
// If a table cannot be used, the data type is paused and stays stale; only an outage is an error.
// Holding stopEvents must keep events from being applied. It is taken only once the tables have proved readable.
func (m *matcher) reload(ctx context.Context, t *dataType, stopEvents sync.Locker) error {
	described, err := m.job.describe(ctx, t.settings)
	if err != nil {
		return m.pauseUnlessOutage(t, err)
	}
	if misfits := m.job.misfits(described); len(misfits) > 0 {
		m.pause(t, misfits...)
		return nil
	}
	if err := cmp.Or(described.records.TryRead(ctx), described.rows.TryRead(ctx)); err != nil {
		return m.pauseUnlessOutage(t, err)
	}

	stopEvents.Lock()
	defer stopEvents.Unlock()
	t.tables.Store(described)
	if err := errors.Join(m.consoleVisible.await(ctx), m.analyzerVisible.await(ctx)); err != nil {
		return err
	}
	if err := m.loadIndex(ctx, t); err != nil {
		return m.pauseUnlessOutage(t, err)
	}
	if err := m.lookUpAll(ctx, t); err != nil {
		return m.pauseUnlessOutage(t, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t.problems, t.staleLookUps = nil, false
	return nil
}

// pauseUnlessOutage takes the result of a query. If the server refused it, the data type is paused so that the
// others can go on, and the result is nil. An outage concerns them all, and is returned.
func (m *matcher) pauseUnlessOutage(t *dataType, err error) error {
	fix := "remove that cause, which `tailrace check` may say more about"
	if cause := mysqldb.CauseOf(err); cause == mysqldb.Outage {
		return err
	} else if cause == mysqldb.Locked {
		fix = "end the LOCK TABLES or the schema change that keeps the table locked; SHOW PROCESSLIST shows it"
	}
	m.pause(t, cdc.Finding{Problem: err.Error(), Fix: fix})
	return nil
}

func (m *matcher) pause(t *dataType, problems ...cdc.Finding) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// The index is loaded again too, since reviews get no keys while their data type is paused.
	t.problems, t.staleIndex = problems, true
}

// loadIndex fills a stale index with the console's Crawling records.
func (m *matcher) loadIndex(ctx context.Context, t *dataType) error {
	m.mu.Lock()
	stale := t.staleIndex
	m.mu.Unlock()
	if !stale {
		return nil
	}
	loaded := newIndex()
	err := t.records().EachCrawling(ctx, func(page []console.Record) error {
		for _, record := range page {
			loaded.put(record)
		}
		return nil
	})
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t.index, t.staleIndex, t.staleLookUps = loaded, false, true
	m.lastProducts.clear()
	return nil
}

// lookUpAll matches every indexed record against the cache and the analyzer's table. It works in steps,
// and hands each step's matches to the writer. If the records are many, it reads the whole table, which is quicker.
func (m *matcher) lookUpAll(ctx context.Context, t *dataType) error {
	found := matches{}
	collect := m.collect(found, t, time.Time{})
	visit := func(key console.Key, crawled mysqldb.Instant) {
		m.mu.Lock()
		defer m.mu.Unlock()
		collect(key, crawled)
	}
	finishStep := func(err error) error {
		defer clear(found)
		return errors.Join(err, m.writer.add(ctx, found))
	}

	m.mu.Lock()
	records, earliest := t.index.size(), t.index.setAllWaiting()
	t.heldBack = false
	m.cache.each(t, collect)
	m.mu.Unlock()
	t.counters.examined(records)
	if err := finishStep(nil); err != nil || earliest == mysqldb.NoTime {
		return err
	}

	ranges, err := t.rows().scanRanges(ctx, records)
	if err != nil {
		return err
	}
	if len(ranges) == 0 {
		// The index holds only hashes, so the records are read once more for their keys.
		return t.records().EachCrawling(ctx, func(page []console.Record) error { return finishStep(t.rows().lookUp(ctx, page, visit)) })
	}
	for _, start := range ranges {
		if err := finishStep(t.rows().scan(ctx, start, earliest, visit)); err != nil {
			return err
		}
	}
	return nil
}
