package crawl

import (
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

const (
	// recentSize is how many products' keys are kept at hand.
	recentSize = 8192
	// mostRemembered bounds the keys of temporary rows, at some 100 bytes each.
	mostRemembered = 400_000
	// furthestAhead bounds how long a crawl time in the future keeps its row remembered.
	furthestAhead = 24 * time.Hour
	// pages is how many parts the memory's limits and its time span are divided into.
	pages = 8
)

// recent is a map that keeps at least the last recentSize keys, and at most twice as many.
type recent[K comparable, V any] struct{ young, old map[K]V }

func (r *recent[K, V]) put(key K, value V) {
	if len(r.young) >= recentSize {
		r.young, r.old = r.old, r.young
		clear(r.young)
	}
	if r.young == nil {
		r.young = map[K]V{}
	}
	r.young[key] = value
}

func (r *recent[K, V]) get(key K) (V, bool) {
	value, ok := r.young[key]
	if !ok {
		value, ok = r.old[key]
	}
	return value, ok
}

func (r *recent[K, V]) clear() { *r = recent[K, V]{} }

// memory holds the rows of temporary tables, which may be gone by the time a record
// that they verify comes through the console's stream. It is rebuilt after a restart by
// reading the analyzer's stream again from where its oldest page begins.
type memory struct {
	span time.Duration
	// mostBytes bounds how much of the stream the memory keeps from being discarded.
	mostBytes int64

	pages []*page
	read  int64 // bytes of the stream so far
}

// page is the rows from one stretch of the stream. They are forgotten together.
type page struct {
	from     stream.Cursor
	fromByte int64
	began    time.Time
	// due is the time that the console's stream must pass before the page can go.
	due  time.Time
	rows map[laneKey]mysqldb.Instant
}

type laneKey struct {
	lane *lane
	key  console.Key
}

// add remembers a row from the batch that starts at from.
func (m *memory) add(key laneKey, crawled mysqldb.Instant, committed time.Time, from stream.Cursor) {
	if !m.lastPageTakes(committed) {
		m.pages = append(m.pages, &page{from: from, fromByte: m.read, began: committed, rows: map[laneKey]mysqldb.Instant{}})
	}
	p := m.pages[len(m.pages)-1]
	if known, ok := p.rows[key]; !ok || crawled > known {
		p.rows[key] = crawled
	}
	ahead := min(max(crawled.Time().Sub(committed), 0), furthestAhead)
	if due := committed.Add(ahead + m.span); due.After(p.due) {
		p.due = due
	}
}

func (m *memory) lastPageTakes(committed time.Time) bool {
	if len(m.pages) == 0 {
		return false
	}
	p := m.pages[len(m.pages)-1]
	return len(p.rows) < mostRemembered/pages && m.read-p.fromByte < m.mostBytes/pages && committed.Sub(p.began) < m.span/pages
}

// latest returns the latest crawl remembered for a key, or NoTime.
func (m *memory) latest(key laneKey) mysqldb.Instant {
	latest := mysqldb.NoTime
	for _, p := range m.pages {
		if crawled, ok := p.rows[key]; ok {
			latest = max(latest, crawled)
		}
	}
	return latest
}

func (m *memory) size() (rows int) {
	for _, p := range m.pages {
		rows += len(p.rows)
	}
	return rows
}

// full reports whether the memory is past one of its limits.
func (m *memory) full() bool {
	const mostPages = 256
	return len(m.pages) > 0 && (len(m.pages) > mostPages || m.size() > mostRemembered || m.read-m.pages[0].fromByte > m.mostBytes)
}

func (m *memory) anyDue(now time.Time) bool {
	return slices.ContainsFunc(m.pages, func(p *page) bool { return p.due.Before(now) })
}

// forget drops the pages that were due before a time which the console's stream has passed.
func (m *memory) forget(passed time.Time) {
	m.pages = slices.DeleteFunc(m.pages, func(p *page) bool { return p.due.Before(passed) })
}

// makeRoom drops the oldest pages. The console's stream must have passed their rows' commits.
func (m *memory) makeRoom() {
	for m.full() {
		m.pages = slices.Delete(m.pages, 0, 1)
	}
}

// resume returns where to start again, given the cursor after the last batch.
func (m *memory) resume(applied stream.Cursor) stream.Cursor {
	if len(m.pages) > 0 {
		return m.pages[0].from
	}
	return applied
}
