package match

import (
	"slices"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// termFrequencies answers how common a value is among the customers.
type termFrequencies struct {
	stored    map[Term]int
	seen      map[Term]int // people in the batch itself, which matter while the store has counted few
	customers float64
}

func newTermFrequencies(b Batch) *termFrequencies {
	c := &termFrequencies{stored: b.Counts, seen: make(map[Term]int, 4*len(b.Evaluate))}
	// The customers of a batch are not yet free of duplicates, so birth dates stand for people.
	type occurrence struct {
		term  Term
		birth person.Date
	}
	counted := make(map[occurrence]struct{}, 6*len(b.Evaluate))
	people := make(map[CoTraveller]struct{}, len(b.Evaluate))
	for _, p := range slices.Concat(b.Evaluate, b.Candidates) {
		v := &p.latest().Person
		people[coTravellerOf(v)] = struct{}{}
		for _, term := range p.Terms() {
			birth := v.Birth
			if term == birthTerm(birth) {
				birth = person.Date(coTravellerOf(v))
			}
			if _, again := counted[occurrence{term, birth}]; !again {
				counted[occurrence{term, birth}] = struct{}{}
				c.seen[term]++
			}
		}
	}
	c.customers = float64(max(b.Customers, len(people)))
	return c
}

// count is how many customers have a term that at least one has.
func (c *termFrequencies) count(term Term) float64 {
	return float64(max(c.stored[term], c.seen[term], 1))
}

// share is the chance that a stranger has the term. The added customers keep a value from
// seeming common only because few have been seen.
func (c *termFrequencies) share(term Term) float64 {
	return c.count(term) / (c.customers + 2000)
}

// shareOfOthers is share without the customer in whom the term was just found.
func (c *termFrequencies) shareOfOthers(term Term) float64 {
	return (c.count(term) - 1) / (c.customers + 2000)
}

// sloppiness runs from 0, for a source typed with ordinary care, to 1, for one in which most
// returning customers come back with another name or birth date.
func sloppiness(returned, varied int) float64 {
	const ordinary, sloppy, assumedReturns = 0.25, 0.5, 50
	share := float64(varied) / float64(returned+assumedReturns)
	return min(max((share-ordinary)/(sloppy-ordinary), 0), 1)
}
