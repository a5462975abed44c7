package crawl

import (
	"context"
	"errors"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// applyRows matches a batch of the analyzer's events against the index. from is the cursor before the batch.
func (m *matcher) applyRows(ctx context.Context, events []cdc.Event, from stream.Cursor) error {
	if len(events) > 0 {
		m.analyzerVisible.noteBatch()
	}
	found := m.matchRows(events, from)
	for t, all := range found {
		t.counters.examined(len(all))
	}
	return m.writer.add(ctx, found)
}

func (m *matcher) matchRows(events []cdc.Event, from stream.Cursor) matches {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := matches{}
	var bytes int
	for i := range events {
		event := &events[i]
		bytes += len(event.Raw)
		for _, t := range m.types {
			if event.Table == t.rows().Name {
				m.matchRow(t, event, from, found)
			}
		}
	}
	m.cache.bytesRead += int64(bytes)
	return found
}

// matchRow adds to found the indexed records that one event of the analyzer verifies. The caller must hold m.mu.
func (m *matcher) matchRow(t *dataType, event *cdc.Event, from stream.Cursor, found matches) {
	if event.Op == cdc.Truncate || event.Op == cdc.SnapshotEnd {
		// The table may be gone, or another may have taken its name and brought rows that no event shows.
		t.staleLookUps = true
		return
	}
	rows := t.rows()
	m.observeRow(t, event)
	var err error
	if visit := m.collect(found, t, event.Committed); rows.temporary {
		err = m.cacheRow(t, event, from, visit)
	} else {
		err = rows.decode(event.After, visit)
	}
	if err != nil { // the table was altered
		t.staleLookUps = true
	}
}

func (m *matcher) observeRow(t *dataType, event *cdc.Event) {
	if t.rowOffset.observeEvent(event, t.rows().crawledAt) {
		m.compareOffsets()
	}
}

// rebuildCache caches and matches the temporary rows between two cursors. The tables may no longer have them, so the
// look-ups at the start may have missed them. No events may be applied meanwhile.
func (m *matcher) rebuildCache(ctx context.Context, s *stream.Stream, from, to stream.Cursor) (err error) {
	var tables []cdc.TableName
	for _, t := range m.types {
		if rows := t.rows(); rows.temporary && !slices.Contains(tables, rows.Name) {
			tables = append(tables, rows.Name)
		}
	}
	found := matches{}
	m.cache.bytesRead, err = s.History().Skim(ctx, from, to, tables, func(event *cdc.Event, before stream.Cursor, passed int64) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.cache.bytesRead = passed
		for _, t := range m.types {
			if t.rows().temporary && event.Table == t.rows().Name {
				m.observeRow(t, event)
				_ = m.cacheRow(t, event, before, m.collect(found, t, event.Committed)) // a row from before a migration may lack a column
			}
		}
		m.cache.makeRoom() // the indexes were loaded after these rows, so no record is still to come for them
	})
	if err != nil {
		return err
	}
	return m.writer.add(ctx, found)
}

// cacheRow caches and visits a temporary row. The row as it was before the event counts too, as it may be older than the stream.
func (m *matcher) cacheRow(t *dataType, event *cdc.Event, from stream.Cursor, visit crawlVisitor) error {
	add := func(key console.Key, crawled mysqldb.Instant) {
		m.cache.add(typedKey{t, key}, crawled, event.Committed, from)
		visit(key, crawled)
	}
	err := errors.Join(t.rows().decode(event.Before, add), t.rows().decode(event.After, add))
	if err != nil {
		// An entry that matches nothing keeps the cursor before the event, so that a restart with a corrected config reads it.
		m.cache.add(typedKey{t: t}, 0, event.Committed, from)
	}
	return err
}
