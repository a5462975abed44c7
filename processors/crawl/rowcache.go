package crawl

import (
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

const (
	// maxCachedRows limits the cache, in which a row takes about 100 bytes.
	maxCachedRows = 400_000
	// furthestAhead limits how much longer a row stays because its crawl time is in the future.
	furthestAhead = 24 * time.Hour
	// pages is how many pages a full cache has: each takes this fraction of the rows, the bytes and the time span.
	pages = 8
)

// rowCache holds the keys and times of temporary rows. Such a row may be deleted before the record that it verifies
// comes through the console's stream. After a restart the cache is rebuilt from the analyzer's stream.
type rowCache struct {
	// span is how long a row is kept at least, unless the cache is full.
	span time.Duration
	// maxBytes limits how much of the stream the cache keeps from being discarded.
	maxBytes int64

	pages []*page
	// bytesRead counts the bytes of the analyzer's stream that have been applied.
	bytesRead int64
}

// page holds the rows from one section of the stream. They leave the cache together.
type page struct {
	start       *streamPlace
	firstCommit time.Time
	// expires is the time that the console's stream must pass before the page can go.
	expires time.Time
	rows    map[typedKey]mysqldb.Instant
}

// streamPlace is a cursor in the analyzer's stream, and the cache's bytesRead there.
type streamPlace struct {
	cursor stream.Cursor
	bytes  int64
}

type typedKey struct {
	t   *dataType
	key console.Key
}

// add caches a row of the batch that follows the cursor from. A row whose crawl time is
// in the future stays longer, as it also verifies the records that are queued until then.
func (c *rowCache) add(key typedKey, crawled mysqldb.Instant, committed time.Time, from stream.Cursor) {
	if !c.lastPageHasRoom(committed) {
		c.pages = append(c.pages, &page{start: &streamPlace{from, c.bytesRead}, firstCommit: committed, rows: map[typedKey]mysqldb.Instant{}})
	}
	p := c.pages[len(c.pages)-1]
	if known, ok := p.rows[key]; !ok || crawled > known {
		p.rows[key] = crawled
	}
	ahead := min(max(crawled.Time().Sub(committed), 0), furthestAhead)
	if expires := committed.Add(ahead + c.span); expires.After(p.expires) {
		p.expires = expires
	}
}

func (c *rowCache) lastPageHasRoom(committed time.Time) bool {
	if len(c.pages) == 0 {
		return false
	}
	p := c.pages[len(c.pages)-1]
	return len(p.rows) < maxCachedRows/pages && c.bytesRead-p.start.bytes < c.maxBytes/pages && committed.Sub(p.firstCommit) < c.span/pages
}

// latest returns the latest cached crawl of a key, or NoTime.
func (c *rowCache) latest(key typedKey) mysqldb.Instant {
	latest := mysqldb.NoTime
	for _, p := range c.pages {
		if crawled, ok := p.rows[key]; ok {
			latest = max(latest, crawled)
		}
	}
	return latest
}

// each visits the cached rows of a data type.
func (c *rowCache) each(t *dataType, visit crawlVisitor) {
	for _, p := range c.pages {
		for key, crawled := range p.rows {
			if key.t == t {
				visit(key.key, crawled)
			}
		}
	}
}

func (c *rowCache) size() (rows int) {
	for _, p := range c.pages {
		rows += len(p.rows)
	}
	return rows
}

// full reports whether the cache is past one of its limits.
func (c *rowCache) full() bool {
	const maxPages = 256
	return len(c.pages) > 0 && (len(c.pages) > maxPages || c.size() > maxCachedRows || c.bytesRead-c.start().bytes > c.maxBytes)
}

func (c *rowCache) anyExpired(now time.Time) bool {
	return slices.ContainsFunc(c.pages, func(p *page) bool { return p.expires.Before(now) })
}

// expire drops the pages that have expired by now. The console's stream must have been applied up to that time.
func (c *rowCache) expire(now time.Time) {
	c.pages = slices.DeleteFunc(c.pages, func(p *page) bool { return p.expires.Before(now) })
}

// makeRoom drops the oldest pages until the cache is not full. The console's stream must have passed their rows' commits.
func (c *rowCache) makeRoom() {
	for c.full() {
		c.pages = slices.Delete(c.pages, 0, 1)
	}
}

// start returns the place in the stream before the oldest cached row, or nil if there is none.
func (c *rowCache) start() *streamPlace {
	if len(c.pages) == 0 {
		return nil
	}
	return c.pages[0].start
}

// resume returns the cursor from which the cache can be rebuilt, given the cursor after the last batch.
func (c *rowCache) resume(applied stream.Cursor) stream.Cursor {
	if start := c.start(); start != nil {
		return start.cursor
	}
	return applied
}
