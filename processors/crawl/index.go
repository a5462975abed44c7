package crawl

import (
	"slices"

	"github.com/tailrace/tailrace/internal/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// progress is how far a record has come.
type progress uint8

const (
	fresh   progress = iota // still to be looked up in the analyzer
	waiting                 // looked up in vain, so only a new row can match it
	matched                 // handed to the console; its own change will take it out of the index
)

// entry is a Crawling record in the index. Its Record never changes: a changed record is a new entry.
type entry struct {
	console.Record
	next     *entry // with the same key
	snapshot uint32
	progress progress
}

// matchable is false if a part of the key, or the time, is null.
func (e *entry) matchable() bool { return e.Key != "" && e.Queued != mysqldb.NoTime }

// index holds the Crawling records of one data type.
type index struct {
	byID     map[uint64]*entry
	byKey    map[console.Key]*entry
	byParent map[uint64][]uint64
	// snapshot counts the table's snapshots. An entry with a lower count has not been seen in this one.
	snapshot uint32
}

func newIndex() *index {
	return &index{byID: map[uint64]*entry{}, byKey: map[console.Key]*entry{}, byParent: map[uint64][]uint64{}}
}

// put stores a record, and reports whether it has to be looked up.
func (x *index) put(record console.Record) bool {
	if e := x.byID[record.ID]; e != nil && e.Record == record {
		e.snapshot = x.snapshot
		return e.progress != waiting
	}
	x.remove(record.ID)
	e := &entry{Record: record, snapshot: x.snapshot}
	x.byID[e.ID] = e
	if e.matchable() {
		e.next, x.byKey[e.Key] = x.byKey[e.Key], e
	}
	if e.Parent != 0 {
		x.byParent[e.Parent] = append(x.byParent[e.Parent], e.ID)
	}
	return true
}

// remove returns the entry that it took out, or nil.
func (x *index) remove(id uint64) *entry {
	e := x.byID[id]
	if e == nil {
		return nil
	}
	delete(x.byID, id)
	if e.matchable() {
		x.unlink(e)
	}
	if siblings := x.byParent[e.Parent]; len(siblings) > 1 {
		x.byParent[e.Parent] = slices.DeleteFunc(siblings, func(other uint64) bool { return other == id })
	} else {
		delete(x.byParent, e.Parent)
	}
	return e
}

func (x *index) unlink(e *entry) {
	previous := x.byKey[e.Key]
	switch {
	case previous != e:
		for previous.next != e {
			previous = previous.next
		}
		previous.next = e.next
	case e.next != nil:
		x.byKey[e.Key] = e.next
	default:
		delete(x.byKey, e.Key)
	}
}

// rekey gives a product's reviews its key, and returns those that have to be looked up.
func (x *index) rekey(parent uint64, key console.Key) (due []uint64) {
	for _, id := range slices.Clone(x.byParent[parent]) {
		e := x.byID[id]
		if e.Key == key && e.progress != fresh {
			continue
		}
		record := e.Record
		record.Key = key
		x.put(record)
		due = append(due, id)
	}
	return due
}

// match visits the records that a crawl verifies, each only once.
func (x *index) match(key console.Key, crawled mysqldb.Instant, visit func(*entry)) {
	for e := x.byKey[key]; e != nil; e = e.next {
		if e.progress != matched && crawled.After(e.Queued) {
			e.progress = matched
			visit(e)
		}
	}
}

func (x *index) beginSnapshot() { x.snapshot++ }

// endSnapshot drops the records that were not put since beginSnapshot.
func (x *index) endSnapshot() {
	for id, e := range x.byID {
		if e.snapshot != x.snapshot {
			x.remove(id)
		}
	}
}
