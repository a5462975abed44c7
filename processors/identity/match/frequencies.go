package match

import (
	"slices"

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
	profiles := slices.Concat(b.Evaluate, b.Candidates)
	c := &termFrequencies{stored: b.Counts, ofBatch: make(map[Term]int, 2*len(profiles))}
	// The batch still has duplicates, which would make their own names look common. So a term counts once for each birth date
	// that it occurs with, and a birth date once for each first name.
	counted := make(map[int64]struct{}, 4*len(profiles))
	people := make(map[CoTraveller]struct{}, len(profiles))
	for _, p := range profiles {
		v := &p.latest().Person
		people[coTravellerOf(v)] = struct{}{}
		ownDate := birthTerm(v.Birth)
		for _, term := range p.Terms() {
			birth := v.Birth
			if term == ownDate {
				birth = person.Date(coTravellerOf(v))
			}
			before := len(counted)
			if counted[combine(int64(term), birth)] = struct{}{}; len(counted) > before {
				c.ofBatch[term]++
			}
		}
	}
	for term, count := range c.ofBatch {
		if stored := b.Counts[term]; stored > count {
			c.ofBatch[term] = stored
		}
	}
	c.customers = float64(max(b.Customers, len(people)))
	return c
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
