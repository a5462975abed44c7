// Package match decides which records belong to one customer. It does no I/O: a store keeps what this package derives,
// loads what it asks for, and applies the Plan that it returns.
//
// The store keeps:
//   - each complete person of a sold order as a Record, after SetCoTravellers on the whole order;
//   - an index from each of Profile.Keys to its customers, by which possible duplicates are found;
//   - for each Term, such as a surname, how many customers have it among their Profile.Terms;
//   - the reviewers' answers, as Rulings.
//
// A customer must be evaluated whenever one of its records is added, changed or removed, or a ruling names one of them. To
// evaluate some customers, the store fills a Batch and calls Decide. The batch holds those customers, the others that
// share a key with them (at most FanOut for each key), the counts of Batch.Terms, and the rulings that name any of their
// persons. Two customers that share a key must be in one batch at some time.
//
// Decide does two things. It refreshes each customer, which means that it checks whether the records still belong
// together, and splits off those that do not (refresh.go). Then it merges duplicates (cluster.go, merge.go). Both go by the score of
// two groups of records (score.go).
package match

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// Role is what a person is to an order. Any other value is allowed and proves nothing.
type Role string

// The roles. One person may hold all three on an order, but two participants are two people.
const (
	Orderer     Role = "orderer"
	Payer       Role = "payer"
	Participant Role = "participant"
)

// Record is one complete person on one order.
type Record struct {
	PersonID     string // unique among all records
	OrderID      string
	Role         Role
	OrderedAt    time.Time // zero if the source has no such column
	Person       person.Person
	CoTravellers []CoTraveller // from SetCoTravellers; sorted, at most MaxCoTravellers
}

// Profile is a customer with all its records, in any order. It has at least one.
type Profile struct {
	ID      int64
	Records []Record
	// Abridged says that Records holds only those that Abridge kept, and any added since. If the plan splits or merges such a
	// profile, do not apply it: load all its records and call Decide again.
	Abridged bool
	// RefreshOnly, in Batch.Evaluate, says that the profile may be split, but is not compared with its candidates. Another
	// profile that is being evaluated can still be merged with it.
	RefreshOnly bool
	// SureMerges has a profile compared with the others even if it is a candidate, or RefreshOnly. That leads only to merges whose score needs no review.
	SureMerges bool

	// keys and terms are nil unless Precompute was called.
	keys  []Key
	terms []Term
}

// Precompute makes the profile remember its Keys and Terms. Neither they nor Records may be changed afterwards.
func (p *Profile) Precompute() { p.keys, p.terms = p.Keys(), p.Terms() }

// PrecomputeKeys is Precompute for a profile whose Terms are not needed, as in a batch that is Counted.
func (p *Profile) PrecomputeKeys() { p.keys = p.Keys() }

// CoTraveller stands for another person on the same order. It is a hash of their first name and birth date, whose lowest
// bit says whether they were a participant. A customer id would not do: it changes with a merge, so each merge would
// change the evidence about other customers and could set off more.
type CoTraveller int32

// participantBit is set in the CoTraveller of a participant.
const participantBit CoTraveller = 1

// MaxCoTravellers bounds Record.CoTravellers, so that a large group costs no more per person than a family.
const MaxCoTravellers = 8

// SetCoTravellers fills in CoTravellers. It takes all the records of one order, in any order.
func SetCoTravellers(order []Record) {
	all := make([]CoTraveller, len(order))
	for i := range order {
		all[i] = CoTravellerOf(&order[i].Person)
		if order[i].Role == Participant {
			all[i] |= participantBit
		}
	}
	// An orderer who also travels is on the order twice. Keep the entry that has participantBit.
	slices.Sort(all)
	slices.Reverse(all)
	all = slices.CompactFunc(all, func(a, b CoTraveller) bool { return a|participantBit == b|participantBit })
	slices.Reverse(all)
	// Taking the lowest hashes picks the same people each time that a group travels.
	all = all[:min(len(all), MaxCoTravellers+1)]
	for i := range order {
		self := CoTravellerOf(&order[i].Person)
		others := slices.DeleteFunc(slices.Clone(all), func(f CoTraveller) bool { return f&^participantBit == self })
		order[i].CoTravellers = others[:min(len(others), MaxCoTravellers)]
	}
}

// CoTravellerOf returns what stands for a person who is not a participant.
func CoTravellerOf(p *person.Person) CoTraveller {
	return CoTraveller(hash('f', int(p.Birth), p.Keys.First)>>32) &^ participantBit
}

// newestFirst orders records by order time, then order id, then person id.
func newestFirst(a, b *Record) int {
	if c := b.OrderedAt.Compare(a.OrderedAt); c != 0 {
		return c
	}
	return cmp.Or(CompareIDs(b.OrderID, a.OrderID), CompareIDs(b.PersonID, a.PersonID))
}

// CompareIDs puts shorter ids first, which orders integers by value.
func CompareIDs(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func (p Profile) pointers() []*Record {
	records := make([]*Record, len(p.Records))
	for i := range p.Records {
		records[i] = &p.Records[i]
	}
	return records
}

// newest lists the profile's records from the newest to the oldest.
func (p Profile) newest() []*Record {
	records := p.pointers()
	slices.SortFunc(records, newestFirst)
	return records
}

// latest returns the newest record.
func (p Profile) latest() *Record {
	latest := &p.Records[0]
	for i := range p.Records {
		if newestFirst(&p.Records[i], latest) < 0 {
			latest = &p.Records[i]
		}
	}
	return latest
}
