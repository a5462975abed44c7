package match

import (
	"slices"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// census answers how common a value is among the customers.
type census struct {
	stored    map[Term]int
	seen      map[Term]int // people in the batch itself, which matter while the store has counted few
	customers float64
}

func newCensus(b Batch) *census {
	c := &census{stored: b.Counts, seen: make(map[Term]int, 4*len(b.Look))}
	// The customers of a batch are not yet free of duplicates, so birth dates stand for people.
	type sighting struct {
		term  Term
		birth person.Date
	}
	sighted := make(map[sighting]struct{}, 6*len(b.Look))
	people := make(map[Fellow]struct{}, len(b.Look))
	for _, p := range slices.Concat(b.Look, b.Candidates) {
		v := &p.latest().Person
		people[fellowOf(v)] = struct{}{}
		for _, term := range p.Terms() {
			birth := v.Birth
			if term == birthTerm(birth) {
				birth = person.Date(fellowOf(v))
			}
			if _, again := sighted[sighting{term, birth}]; !again {
				sighted[sighting{term, birth}] = struct{}{}
				c.seen[term]++
			}
		}
	}
	c.customers = float64(max(b.Customers, len(people)))
	return c
}

// count is how many customers have a term that at least one has.
func (c *census) count(term Term) float64 {
	return float64(max(c.stored[term], c.seen[term], 1))
}

// share is the chance that a stranger has the term. The added customers keep a value from
// seeming common only because few have been seen.
func (c *census) share(term Term) float64 {
	return c.count(term) / (c.customers + 2000)
}

// shareOfOthers is share without the customer in whom the term was just found.
func (c *census) shareOfOthers(term Term) float64 {
	return (c.count(term) - 1) / (c.customers + 2000)
}

// sloppiness runs from 0, for a source typed with ordinary care, to 1, for one in which most
// returning customers come back with another name or birth date.
func sloppiness(returned, varied int) float64 {
	const ordinary, sloppy, assumedReturns = 0.25, 0.5, 50
	share := float64(varied) / float64(returned+assumedReturns)
	return min(max((share-ordinary)/(sloppy-ordinary), 0), 1)
}
