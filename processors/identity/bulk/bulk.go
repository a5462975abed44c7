// Package bulk matches many records at once, in memory. It decides as the live stages do on a backlog:
// records with identical data start as one customer, and match.Decide evaluates the customers in
// rounds, each round against those evaluated before. It does no I/O, so its caller is free to
// report the customers or to store them, once they are final.
package bulk

import (
	"hash/maphash"
	"iter"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// Load is a fixed set of records on its way to being customers. Call Round until nothing is pending.
//
// A record's number is its place in the input, from 0. A customer's id is the number of its first
// record, so the same grouping always has the same ids.
type Load struct {
	thresholds match.Thresholds
	numbers    map[string]int32 // by person id
	// owners has the id of each record's customer. customers is indexed by id, and nil where an id is not in use.
	owners    []int32
	customers []*customer
	reviews   []Review

	// counts and counted cover the customers that are not pending.
	counts  map[match.Term]int
	counted int
	pending int // in records
}

type customer struct {
	match.Profile
	// pending says that the customer has yet to be evaluated. Until then it is nobody's candidate.
	pending bool
}

// Input is what a Load is to match.
type Input struct {
	// Orders yields the records of each order, as match.SetCoTravellers left them.
	Orders iter.Seq[[]match.Record]
	// Size is about how many records there are. It only saves time.
	Size       int
	Thresholds match.Thresholds
}

// New reads the input. All its records start as pending.
func New(in Input) *Load {
	seed, firstWithData := maphash.MakeSeed(), make(map[uint64]int32, in.Size)
	return fill(in, func(number int32, r *match.Record) int32 {
		// Should two different people ever share a hash, their customer's evaluation parts them.
		data := maphash.Comparable(seed, r.Person)
		first, known := firstWithData[data]
		if !known {
			first, firstWithData[data] = number, number
		}
		return first
	})
}

// fill gives each record to the pending customer whose id ownerOf returns.
func fill(in Input, ownerOf func(number int32, r *match.Record) int32) *Load {
	l := &Load{
		thresholds: in.Thresholds, numbers: make(map[string]int32, in.Size), counts: make(map[match.Term]int, in.Size),
		owners: make([]int32, 0, in.Size), customers: make([]*customer, 0, in.Size),
	}
	for records := range in.Orders {
		for i := range records {
			number := int32(len(l.owners)) //nolint:gosec // memory ends long before
			id := ownerOf(number, &records[i])
			l.numbers[records[i].PersonID] = number
			l.owners, l.customers = append(l.owners, id), append(l.customers, nil)
			if id == number {
				l.customers[id] = &customer{Profile: match.Profile{ID: int64(id)}, pending: true}
			}
			l.customers[id].Records = append(l.customers[id].Records, records[i])
		}
	}
	l.pending = len(l.owners)
	return l
}

// Len is the number of records.
func (l *Load) Len() int { return len(l.owners) }

// Pending is the number of records whose customers have yet to be evaluated.
func (l *Load) Pending() int { return l.pending }

// CustomerOf returns the id of a person's customer, or false if no record has that person id.
func (l *Load) CustomerOf(personID string) (int64, bool) {
	number, known := l.numbers[personID]
	if !known {
		return 0, false
	}
	return int64(l.owners[number]), true
}

// Customers yields the customers by id. They are final once nothing is pending.
func (l *Load) Customers() iter.Seq[match.Profile] {
	return func(yield func(match.Profile) bool) {
		for _, c := range l.customers {
			if c != nil && !yield(c.Profile) {
				return
			}
		}
	}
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

// remove takes a customer out. Its records must then be put into others.
func (l *Load) remove(id int64) {
	c := l.customers[id]
	l.customers[id] = nil
	if c.pending {
		l.pending -= len(c.Records)
	} else {
		l.count(c, -1)
	}
}

// put adds a pending customer.
func (l *Load) put(records []match.Record) *customer {
	numbers := make([]int32, len(records))
	for i := range records {
		numbers[i] = l.numbers[records[i].PersonID]
	}
	id := slices.Min(numbers)
	for _, number := range numbers {
		l.owners[number] = id
	}
	l.customers[id] = &customer{Profile: match.Profile{ID: int64(id), Records: records}, pending: true}
	l.pending += len(records)
	return l.customers[id]
}

// markEvaluated makes pending customers candidates for later rounds, and counts their terms.
func (l *Load) markEvaluated(customers []*customer) {
	precompute(customers)
	for _, c := range customers {
		c.pending = false
		l.pending -= len(c.Records)
		l.count(c, +1)
	}
}

func precompute(customers []*customer) {
	parallel.For(len(customers), func(i int) { customers[i].Precompute() })
}

func (l *Load) count(c *customer, change int) {
	l.counted += change
	for _, term := range c.Terms() {
		l.counts[term] += change
	}
}
