package bulk

import (
	"slices"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// State is all that a Load has decided so far. It holds record numbers, and nothing about the persons.
type State struct {
	// Owners has the id of each record's customer.
	Owners []int32
	// Evaluated lists the ids of the customers that are not pending.
	Evaluated []int64
	Reviews   []Review
}

// State returns what Resume needs to go on from here.
func (l *Load) State() State {
	evaluated := slices.DeleteFunc(l.IDs(), func(id int64) bool { return !l.evaluated.has(id) })
	return State{Owners: slices.Clone(l.owners), Evaluated: evaluated, Reviews: slices.Clone(l.reviews)}
}

// Resume must get the same input as the Load that gave the state. It then ends with the same customers.
func Resume(in Input, state State) *Load {
	records, firstIdentical := pack(in)
	return newLoad(records, firstIdentical, in.Thresholds, state)
}

func newLoad(records *packedRecords, firstIdentical []int32, thresholds match.Thresholds, state State) *Load {
	l := &Load{
		thresholds: thresholds, records: records, numbers: numbersByPersonID(records), reviews: state.Reviews,
		owners: state.Owners, next: make([]int32, len(state.Owners)), evaluated: newIndex(len(state.Owners)),
	}
	l.counts, l.people = estimateCounts(records, firstIdentical)
	for number := length(l.owners) - 1; number >= 0; number-- {
		if id := l.owners[number]; id != number {
			l.next[number], l.next[id] = l.next[id], number
		}
	}
	for ids := range slices.Chunk(state.Evaluated, 4096) {
		for _, p := range l.precomputed(ids) {
			l.markEvaluated(p, p.Keys())
		}
	}
	for _, id := range l.IDs() {
		if !l.evaluated.has(id) {
			l.enqueue(id)
		}
	}
	return l
}
