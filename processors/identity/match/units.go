package match

import (
	"fmt"
	"slices"
)

// largeCustomer is the number of records or units past which a customer is examined more
// coarsely, so that the work stays in proportion to its size.
const largeCustomer = 64

// signature is what the records of one unit have in common.
type signature struct {
	identity
	furtherNames    string
	loyaltyID       string
	namesakesBefore int    // earlier participants of its order with the same data, who are other people
	ruled           string // all the record's data and rulings, if a ruling names the customer: it may divide any two versions
}

// units divides a customer's records, given newest first, into the pieces that a refresh never takes apart. A unit is
// records with one signature that are linked by a shared order, contact or co-traveller. Most customers have one or two.
func (m *matcher) units(records []*Record) []*group {
	if units := tiedGroups(records, m.signatures(records), m.appendTies); len(units) <= largeCustomer {
		return units
	}
	return m.coarseUnits(records)
}

// coarseUnits makes one unit of all records with one signature, whether or not they are linked.
func (m *matcher) coarseUnits(records []*Record) []*group {
	return tiedGroups(records, m.signatures(records), func(tokens []int64, _ *Record) []int64 { return append(tokens, 0) })
}

// tiedGroups joins the records of one signature that have a token in common.
func tiedGroups(records []*Record, signatures []int, appendTokens func([]int64, *Record) []int64) []*group {
	holders := make(map[int64]*group, 3*len(records))
	units := make([]group, len(records))
	tokens := make([]int64, 0, 16)
	for i, r := range records {
		tokens = appendTokens(tokens[:0], r)
		for _, token := range tokens {
			tie := combine(token, signatures[i])
			holder, held := holders[tie]
			if !held {
				holders[tie] = &units[i]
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

// signatures numbers the distinct signatures, and returns each record's number.
func (m *matcher) signatures(records []*Record) []int {
	type onOrder struct {
		signature int
		order     string
	}
	ruled := slices.ContainsFunc(records, func(r *Record) bool { return len(m.rulings.sides[r.PersonID]) > 0 })
	numbers, taken := map[signature]int{}, map[onOrder]int{}
	number := func(k signature) int {
		n, known := numbers[k]
		if !known {
			n = len(numbers)
			numbers[k] = n
		}
		return n
	}
	signatures := make([]int, len(records))
	for i, r := range records {
		k := signature{identity: identityOf(&r.Person), furtherNames: r.Person.Keys.Middle, loyaltyID: r.Person.LDE}
		if ruled {
			k.ruled = fmt.Sprint(r.Person.Encode(), m.rulings.sides[r.PersonID])
		}
		signatures[i] = number(k)
		if r.Role == Participant {
			s := onOrder{signatures[i], r.OrderID}
			if k.namesakesBefore = taken[s]; k.namesakesBefore > 0 {
				signatures[i] = number(k)
			}
			taken[s]++
		}
	}
	return signatures
}

// appendTies adds a token for each thing that can link a record to another: its order, its co-travellers, and contacts
// that few customers have.
func (m *matcher) appendTies(tokens []int64, r *Record) []int64 {
	tokens = append(tokens, hash('o', 0, r.OrderID))
	for _, other := range r.CoTravellers {
		tokens = append(tokens, int64(other&^participantBit))
	}
	for _, term := range contactTerms(&r.Person) {
		if m.count(term) <= largeFamily {
			tokens = append(tokens, int64(term))
		}
	}
	if r.hasOnlyPlace() {
		tokens = append(tokens, hash('b', 0, r.Person.PostalCode, r.Person.Keys.City))
	}
	return tokens
}
