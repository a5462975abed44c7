// Package bulk matches many records at once, in memory. It decides as the live stages do on a backlog:
// records with identical data start as one customer, and match.Decide evaluates the customers in
// rounds, each round against those evaluated before. It does no I/O, so its caller is free to
// report the customers or to store them, once they are final.
package bulk

import (
	"iter"
	"slices"
	"sync"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// Load is a fixed set of records on its way to being customers. Call Round until nothing is pending.
// Its other methods may be called from several goroutines at once.
//
// A record's number is its place in the input, from 0. A customer's id is the number of its first
// record, so the same grouping always has the same ids.
type Load struct {
	thresholds match.Thresholds
	records    *packedRecords
	// owners has the id of each record's customer, and next the number of that customer's next record, or 0 after the last.
	owners, next []int32
	numbers      func() map[string]int32 // by person id; built on first use
	reviews      []Review

	// A customer is either in queue or in evaluated.
	queue     queue
	pending   int // the records of the customers in queue
	evaluated *index

	// counts and people are estimated from all the records before the first round. Only the habits are counted later.
	counts map[match.Term]int
	people int
}

// Input is what a Load is to match.
type Input struct {
	// Orders yields the records of each order, as match.SetCoTravellers left them. The load copies them.
	Orders iter.Seq[[]match.Record]
	// Size is about how many records there are. It only saves time.
	Size       int
	Thresholds match.Thresholds
}

// New reads the input. All its records start as pending.
func New(in Input) *Load {
	records, firstIdentical := pack(in)
	return newLoad(records, firstIdentical, in.Thresholds, State{Owners: firstIdentical})
}

// Len is the number of records.
func (l *Load) Len() int { return len(l.owners) }

// Pending is the number of records whose customers have yet to be evaluated.
func (l *Load) Pending() int { return l.pending }

// CustomerOf returns the id of a person's customer, or false if no record has that person id.
// The first call builds a map, which takes about 50 bytes a record.
func (l *Load) CustomerOf(personID string) (int64, bool) {
	number, known := l.numbers()[personID]
	if !known {
		return 0, false
	}
	return int64(l.owners[number]), true
}

func numbersByPersonID(records *packedRecords) func() map[string]int32 {
	return sync.OnceValue(func() map[string]int32 {
		numbers := make(map[string]int32, len(records.records))
		for number := range length(records.records) {
			numbers[records.personID(number)] = number
		}
		return numbers
	})
}

// IDs lists the customers' ids in ascending order. They are final once nothing is pending.
func (l *Load) IDs() (ids []int64) {
	for number, id := range l.owners {
		if number == int(id) {
			ids = append(ids, int64(id))
		}
	}
	return ids
}

// Customer unpacks the customer with one of IDs. Its records are in the order of the input.
func (l *Load) Customer(id int64) match.Profile {
	return match.Profile{ID: id, Records: l.records.unpack(l.appendMembers(make([]int32, 0, 32), id))}
}

// Customers yields the Customer of each of IDs.
func (l *Load) Customers() iter.Seq[match.Profile] {
	return func(yield func(match.Profile) bool) {
		for _, id := range l.IDs() {
			if !yield(l.Customer(id)) {
				return
			}
		}
	}
}

// appendMembers appends the numbers of a customer's records.
func (l *Load) appendMembers(numbers []int32, id int64) []int32 {
	numbers = append(numbers, l.owners[id])
	for number := l.next[id]; number != 0; number = l.next[number] {
		numbers = append(numbers, number)
	}
	return numbers
}

// group makes one customer of some records, and returns its id.
func (l *Load) group(numbers []int32) int64 {
	slices.Sort(numbers)
	var next int32
	for _, number := range slices.Backward(numbers) {
		l.owners[number], l.next[number], next = numbers[0], next, number
	}
	return int64(numbers[0])
}

// Review is a merge that a person should look at. It lists the record numbers of its two sides.
type Review struct{ A, B []int32 }

// OpenReviews counts the merges for review whose sides are still one customer.
func (l *Load) OpenReviews() (open int) {
	for _, review := range l.reviews {
		if slices.ContainsFunc(review.A, func(a int32) bool {
			return slices.ContainsFunc(review.B, func(b int32) bool { return l.owners[a] == l.owners[b] })
		}) {
			open++
		}
	}
	return open
}
