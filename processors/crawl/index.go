package crawl

import (
	"hash/maphash"
	"iter"
	"math"

	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// entryState says what is to happen next to an indexed record.
type entryState uint8

const (
	vacant  entryState = iota // the slot holds no record
	fresh                     // still to be looked up in the analyzer
	waiting                   // looked up without success, so only a new row can verify it
	matched                   // handed to the writer; the event of its update will remove it from the index
)

// entry is a Crawling record with a hash in place of its key. If two keys have the same hash, the
// worst result is an update that changes nothing, since the update compares the real keys.
type entry struct {
	id, parent, hash uint64
	queued           mysqldb.Instant
	snapshot         uint32
	state            entryState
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

// index holds the Crawling records of one data type. A record takes under 120 bytes and
// has no pointers, so the garbage collector does not have to visit millions of them.
type index struct {
	entries               []entry
	vacancies             []slot
	byID, byKey, byParent slotMap
	// snapshot counts the table's snapshots. An entry with a lower count has not been seen in this one.
	snapshot uint32
	// earliest is no later than any record's time, and is one of those times unless earliestLeft is set.
	earliest     mysqldb.Instant
	earliestLeft bool
}

// never is later than any record's time.
const never = mysqldb.Instant(math.MaxInt64)

func newIndex() *index { return &index{entries: make([]entry, 1), earliest: never} }

// firstQueued returns when the oldest record was queued, or NoTime. It reads all records only if that one has left.
func (x *index) firstQueued() mysqldb.Instant {
	if x.earliestLeft {
		x.earliest, x.earliestLeft = never, false
		for e := range x.all() {
			x.noteTime(e.queued)
		}
	}
	if x.earliest == never {
		return mysqldb.NoTime
	}
	return x.earliest
}

func (x *index) noteTime(queued mysqldb.Instant) {
	if queued != mysqldb.NoTime {
		x.earliest = min(x.earliest, queued)
	}
}

func (x *index) size() int { return len(x.entries) - 1 - len(x.vacancies) }

func (x *index) find(id uint64) slot {
	for s := range x.byID.all(id) {
		if x.entries[s].id == id {
			return s
		}
	}
	return 0
}

// entryOf returns the record's entry, or nil if there is none or it has another time, key or parent.
// The pointer is valid until the next put.
func (x *index) entryOf(record console.Record) *entry {
	e := &x.entries[x.find(record.ID)]
	if e.state == vacant || e.record(record.Key) != record || e.hash != hashOf(record.Key) {
		return nil
	}
	return e
}

// put stores a record. It reports whether the record has to be looked up, as all do but an unchanged one that is waiting.
func (x *index) put(record console.Record) bool {
	if e := x.entryOf(record); e != nil {
		e.snapshot = x.snapshot
		return e.state != waiting
	}
	x.remove(record.ID)

	s := slot(len(x.entries))
	if last := len(x.vacancies) - 1; last >= 0 {
		s, x.vacancies = x.vacancies[last], x.vacancies[:last]
	} else {
		x.entries = append(x.entries, entry{})
	}
	e := entry{id: record.ID, parent: record.Parent, hash: hashOf(record.Key), queued: record.Queued, snapshot: x.snapshot, state: fresh}
	x.entries[s] = e
	x.noteTime(e.queued)
	x.link(e, s, (*slotMap).add)
	return true
}

// link calls change, which adds or removes, on each slotMap that the entry belongs in.
func (x *index) link(e entry, s slot, change func(*slotMap, uint64, slot)) {
	change(&x.byID, e.id, s)
	if e.hash != noKey {
		change(&x.byKey, e.hash, s)
	}
	if e.parent != 0 {
		change(&x.byParent, e.parent, s)
	}
}

// keepUnchanged reports whether a review has been looked up already, with this time and parent, and if so counts it
// as seen in the current snapshot. Unlike put it does not need the key, which a review's event lacks.
func (x *index) keepUnchanged(review console.Record) bool {
	e := &x.entries[x.find(review.ID)]
	if e.state != waiting || e.record(review.Key) != review {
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
		x.link(e, s, (*slotMap).remove)
		x.entries[s], x.vacancies = entry{}, append(x.vacancies, s)
		x.earliestLeft = x.earliestLeft || e.queued == x.earliest
	}
	return e.record(""), s != 0
}

// setState does nothing if the record has changed or left the index.
func (x *index) setState(record console.Record, to entryState) {
	if e := x.entryOf(record); e != nil {
		e.state = to
	}
}

func (x *index) all() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for s := range x.entries {
			if e := &x.entries[s]; e.state != vacant && !yield(e) {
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
		if e.hash != hashOf(key) || e.state == fresh {
			x.put(e.record(key))
			due = append(due, e.record(key))
		}
	}
	return due
}

// match visits the records that a crawl verifies, and sets them to matched so that no later crawl visits them again.
func (x *index) match(key console.Key, crawled mysqldb.Instant, visit func(console.Record)) {
	hash := hashOf(key)
	for s := range x.byKey.all(hash) {
		if e := &x.entries[s]; e.hash == hash && e.state != matched && crawled.After(e.queued) {
			e.state = matched
			visit(e.record(key))
		}
	}
}

// setAllWaiting prepares for looking up all records. It returns the earliest time at which one was queued, or NoTime.
func (x *index) setAllWaiting() mysqldb.Instant {
	for e := range x.all() {
		if e.state == fresh {
			e.state = waiting
		}
	}
	return x.firstQueued()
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
