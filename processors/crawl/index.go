package crawl

import (
	"hash/maphash"
	"iter"
	"math"

	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// progress is how far a record has come.
type progress uint8

const (
	vacant  progress = iota // the slot holds no record
	fresh                   // still to be looked up in the analyzer
	waiting                 // looked up in vain, so only a new row can match it
	matched                 // handed to the console; its own change will take it out of the index
)

// entry is a Crawling record with a hash in place of its key. A hash that matches by
// chance costs an update that changes nothing, since the server compares the keys.
type entry struct {
	id, parent, hash uint64
	queued           mysqldb.Instant
	snapshot         uint32
	progress         progress
}

// noKey is the hash of the empty key.
const noKey = 0

var seed = maphash.MakeSeed()

func hashOf(key console.Key) uint64 {
	if key == "" {
		return noKey
	}
	return max(maphash.String(seed, string(key)), noKey+1)
}

func (e *entry) record(key console.Key) console.Record {
	return console.Record{ID: e.id, Parent: e.parent, Key: key, Queued: e.queued}
}

// index holds the Crawling records of one data type. A record takes under 120 bytes
// and no pointer, so that the garbage collector need not walk a million of them.
type index struct {
	entries               []entry
	vacancies             []slot
	byID, byKey, byParent chains
	// snapshot counts the table's snapshots. An entry with a lower count has not been seen in this one.
	snapshot uint32
}

func newIndex() *index { return &index{entries: make([]entry, 1)} }

func (x *index) size() int { return len(x.entries) - 1 - len(x.vacancies) }

func (x *index) find(id uint64) slot {
	for s := range x.byID.all(id) {
		if x.entries[s].id == id {
			return s
		}
	}
	return 0
}

// entryOf returns the entry that stands for this very state of a record, or nil.
// It is valid until the next put.
func (x *index) entryOf(record console.Record) *entry {
	e := &x.entries[x.find(record.ID)]
	if e.progress == vacant || e.record(record.Key) != record || e.hash != hashOf(record.Key) {
		return nil
	}
	return e
}

// put stores a record, and reports whether it has to be looked up.
func (x *index) put(record console.Record) bool {
	if e := x.entryOf(record); e != nil {
		e.snapshot = x.snapshot
		return e.progress != waiting
	}
	x.remove(record.ID)

	s := slot(len(x.entries))
	if last := len(x.vacancies) - 1; last >= 0 {
		s, x.vacancies = x.vacancies[last], x.vacancies[:last]
	} else {
		x.entries = append(x.entries, entry{})
	}
	e := entry{id: record.ID, parent: record.Parent, hash: hashOf(record.Key), queued: record.Queued, snapshot: x.snapshot, progress: fresh}
	x.entries[s] = e
	x.link(e, s, (*chains).add)
	return true
}

// link adds an entry to the chains that it belongs in, or removes it from them.
func (x *index) link(e entry, s slot, change func(*chains, uint64, slot)) {
	change(&x.byID, e.id, s)
	if e.hash != noKey {
		change(&x.byKey, e.hash, s)
	}
	if e.parent != 0 {
		change(&x.byParent, e.parent, s)
	}
}

// keep is put for a review whose key is not at hand. It succeeds only if there is nothing to do.
func (x *index) keep(review console.Record) bool {
	e := &x.entries[x.find(review.ID)]
	if e.progress != waiting || e.record(review.Key) != review {
		return false
	}
	e.snapshot = x.snapshot
	return true
}

// remove returns the record that it took out, without its key.
func (x *index) remove(id uint64) (console.Record, bool) {
	s := x.find(id)
	e := x.entries[s]
	if s != 0 {
		x.link(e, s, (*chains).remove)
		x.entries[s], x.vacancies = entry{}, append(x.vacancies, s)
	}
	return e.record(""), s != 0
}

// advance sets a record's progress, unless the index has moved on to another state of it.
func (x *index) advance(record console.Record, to progress) {
	if e := x.entryOf(record); e != nil {
		e.progress = to
	}
}

func (x *index) all() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for s := range x.entries {
			if e := &x.entries[s]; e.progress != vacant && !yield(e) {
				return
			}
		}
	}
}

// children returns a product's reviews.
func (x *index) children(parent uint64) (children []entry) {
	for s := range x.byParent.all(parent) {
		if x.entries[s].parent == parent {
			children = append(children, x.entries[s])
		}
	}
	return children
}

// rekey gives a product's reviews its key, and returns those that have to be looked up.
func (x *index) rekey(parent uint64, key console.Key) (due []console.Record) {
	for _, e := range x.children(parent) {
		if e.hash != hashOf(key) || e.progress == fresh {
			x.put(e.record(key))
			due = append(due, e.record(key))
		}
	}
	return due
}

// match visits the records that a crawl verifies, each only once.
func (x *index) match(key console.Key, crawled mysqldb.Instant, visit func(console.Record)) {
	hash := hashOf(key)
	for s := range x.byKey.all(hash) {
		if e := &x.entries[s]; e.hash == hash && e.progress != matched && crawled.After(e.queued) {
			e.progress = matched
			visit(e.record(key))
		}
	}
}

// awaitAll sets every record to waiting, and returns the earliest time at which one was queued, or NoTime.
func (x *index) awaitAll() mysqldb.Instant {
	earliest := mysqldb.Instant(math.MaxInt64)
	for e := range x.all() {
		e.progress = waiting
		if e.queued != mysqldb.NoTime {
			earliest = min(earliest, e.queued)
		}
	}
	if earliest == math.MaxInt64 {
		return mysqldb.NoTime
	}
	return earliest
}

func (x *index) beginSnapshot() { x.snapshot++ }

// endSnapshot drops the records that were not put since beginSnapshot.
func (x *index) endSnapshot() {
	for e := range x.all() {
		if e.snapshot != x.snapshot {
			x.remove(e.id)
		}
	}
}
