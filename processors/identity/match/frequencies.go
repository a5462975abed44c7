package match

import (
	"cmp"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// termFrequencies says how common a name, a contact or a place is among the customers. Agreeing on a rare one proves more.
type termFrequencies struct {
	stored map[Term]int
	// ofBatch has the terms of the batch. Each has its stored count or, if that is higher, its count
	// within the batch, which matters while the store has few customers.
	ofBatch   map[Term]int
	customers float64
}

func newTermFrequencies(b Batch) *termFrequencies {
	if b.Counted {
		return &termFrequencies{stored: b.Counts, customers: float64(b.Customers)}
	}
	counts, customers := EstimateCounts(slices.Concat(b.Evaluate, b.Candidates))
	for term, count := range counts {
		if stored := b.Counts[term]; stored > count {
			counts[term] = stored
		}
	}
	return &termFrequencies{stored: b.Counts, ofBatch: counts, customers: float64(max(b.Customers, customers))}
}

// EstimateCounts gives Batch.Counts and Batch.Customers for profiles that still have duplicates, which would make their
// own names look common. So a term counts once for each birth date that it occurs with, and a birth date once for each
// first name. The results for profiles of different birth dates can be added up. Profile.Habits are left out.
func EstimateCounts(profiles []Profile) (counts map[Term]int, customers int) {
	type born struct {
		birth   person.Date
		self    CoTraveller
		profile *Profile
	}
	list := make([]born, len(profiles))
	parallel.For(len(list), func(i int) {
		v := &profiles[i].latest().Person
		list[i] = born{v.Birth, CoTravellerOf(v), &profiles[i]}
	})
	slices.SortFunc(list, func(a, b born) int { return cmp.Or(cmp.Compare(a.birth, b.birth), cmp.Compare(a.self, b.self)) })

	counts = make(map[Term]int, len(profiles))
	var terms []Term // of one birth date
	for i, b := range list {
		terms = append(terms, b.profile.Terms()...)
		lastOfDate := i+1 == len(list) || list[i+1].birth != b.birth
		ownDate := birthTerm(b.birth)
		if lastOfDate || list[i+1].self != b.self {
			customers++
			if ownDate != 0 {
				counts[ownDate]++
			}
		}
		if lastOfDate {
			for _, term := range sortedSet(terms) {
				if term != ownDate && term != returnedTerm && term != variedTerm {
					counts[term]++
				}
			}
			terms = terms[:0]
		}
	}
	return counts, customers
}

// count is how many customers have a term. It is at least 1, since the term was found in a record.
func (c *termFrequencies) count(term Term) float64 {
	if count, found := c.ofBatch[term]; found {
		return float64(count)
	}
	return float64(max(c.stored[term], 1))
}

// share is the chance that a stranger has the term. It adds 2,000 imagined customers who do not, so that a name is not
// taken for common just because it is one of the first ten.
func (c *termFrequencies) share(term Term) float64 {
	return c.count(term) / (c.customers + 2000)
}

// shareOfOthers is share without the customer in whom the term was just found.
func (c *termFrequencies) shareOfOthers(term Term) float64 {
	return (c.count(term) - 1) / (c.customers + 2000)
}

// sloppiness says how carelessly the source is typed. It takes the number of customers with several orders, and how many
// of them had another name or birth date on their newest. It is 0 up to a quarter of them, and 1 from a half.
func sloppiness(returned, varied int) float64 {
	const ordinary, sloppy, assumedReturns = 0.25, 0.5, 50
	share := float64(varied) / float64(returned+assumedReturns)
	return min(max((share-ordinary)/(sloppy-ordinary), 0), 1)
}
