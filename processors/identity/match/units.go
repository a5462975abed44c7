package match

import (
	"fmt"
	"slices"
)

// largeCustomer is the number of records or units past which a customer is examined more
// coarsely, so that the work stays in proportion to its size.
const largeCustomer = 64

// kind is what records have in common when their own data cannot tell them apart.
type kind struct {
	identity
	loyaltyID string
	seat      int    // how many participants just like this came before it on its order
	ruled     string // set in a customer that a ruling names, to cut it finer
}

// units divides records, given newest first, into groups that are never taken apart: those of
// one kind that are tied by an order, a contact or a fellow traveller. Most customers have one or two.
func (j *judge) units(records []*Record) []*group {
	if units := tiedGroups(records, j.kinds(records), j.appendTies); len(units) <= largeCustomer {
		return units
	}
	return j.coarseUnits(records)
}

// coarseUnits makes one unit of each kind.
func (j *judge) coarseUnits(records []*Record) []*group {
	return tiedGroups(records, j.kinds(records), func(tokens []int64, _ *Record) []int64 { return append(tokens, 0) })
}

// tiedGroups joins the records of one kind that have a token in common.
func tiedGroups(records []*Record, kinds []int, appendTokens func([]int64, *Record) []int64) []*group {
	type tie struct {
		kind  int
		token int64
	}
	holders := make(map[tie]*group, len(records))
	units := make([]group, len(records))
	var tokens []int64
	for i, r := range records {
		tokens = appendTokens(tokens[:0], r)
		for _, token := range tokens {
			holder, held := holders[tie{kinds[i], token}]
			if !held {
				holders[tie{kinds[i], token}] = &units[i]
			} else if a, b := holder.root(), units[i].root(); a != b {
				b.into = a
			}
		}
	}
	var roots []*group
	for i, r := range records {
		root := units[i].root()
		if root.records == nil {
			root.active, roots = true, append(roots, root)
		}
		root.records = append(root.records, r)
	}
	return roots
}

// kinds numbers the kind of each record.
func (j *judge) kinds(records []*Record) []int {
	type seat struct {
		kind  int
		order string
	}
	ruled := slices.ContainsFunc(records, func(r *Record) bool { return len(j.rulings.sides[r.PersonID]) > 0 })
	numbers, taken := map[kind]int{}, map[seat]int{}
	number := func(k kind) int {
		n, known := numbers[k]
		if !known {
			n = len(numbers)
			numbers[k] = n
		}
		return n
	}
	kinds := make([]int, len(records))
	for i, r := range records {
		k := kind{identity: identityOf(&r.Person), loyaltyID: r.Person.LDE}
		if ruled {
			k.ruled = fmt.Sprint(r.Person.Encode(), j.rulings.sides[r.PersonID])
		}
		kinds[i] = number(k)
		if r.Role == Participant {
			s := seat{kinds[i], r.OrderID}
			if k.seat = taken[s]; k.seat > 0 {
				kinds[i] = number(k)
			}
			taken[s]++
		}
	}
	return kinds
}

func (j *judge) appendTies(tokens []int64, r *Record) []int64 {
	tokens = append(tokens, hash('o', 0, r.OrderID))
	for _, fellow := range r.Fellows {
		tokens = append(tokens, int64(fellow&^seated))
	}
	for _, term := range contactTerms(&r.Person) {
		if term != 0 && j.count(term) <= largeFamily {
			tokens = append(tokens, int64(term))
		}
	}
	if r.isBare() {
		tokens = append(tokens, hash('b', 0, r.Person.PostalCode, r.Person.Keys.City))
	}
	return tokens
}
