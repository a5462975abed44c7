package match

import (
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/disjoint"
)

// largeCustomer is the number of units past which a customer is examined more
// coarsely, so that the work stays in proportion to its size.
const largeCustomer = 64

// units divides a customer's records, given newest first, into the pieces that a refresh never takes apart. A unit is
// records with one signature that are linked by a shared order, contact or co-traveller. Most customers have one or two.
func (m *matcher) units(records []entry) []*group {
	if units := tiedGroups(records, m.signatures(records), true); len(units) <= largeCustomer {
		return units
	}
	return m.coarseUnits(records)
}

// coarseUnits makes one unit of all records with one signature, whether or not they are linked.
func (m *matcher) coarseUnits(records []entry) []*group {
	return tiedGroups(records, m.signatures(records), false)
}

// tiedGroups joins the records of one signature. If byTies is set, they must also have a tie in common.
func tiedGroups(records []entry, signatures []int64, byTies bool) []*group {
	sets := disjoint.New(len(records))
	holders := make(map[int64]int, 2*len(records))
	ties := make([]int64, 1, 16)
	var onlyPlace bool // all of the customer's records on the current order have nothing else
	for i, r := range records {
		if i == 0 || r.order != records[i-1].order {
			onlyPlace = hasOnlyPlaceOnOrder(records[i:])
		}
		if byTies {
			ties = appendTies(ties[:0], r, onlyPlace)
		}
		for _, tie := range ties {
			if holder, held := holders[tie+signatures[i]]; held {
				sets.Join(holder, i)
			} else {
				holders[tie+signatures[i]] = i
			}
		}
	}
	var units []*group
	for _, members := range disjoint.Partition(records, sets.Leader) {
		units = append(units, &group{records: members, active: true})
	}
	return units
}

// signatures gives each record a hash of what the records of one unit have in common: the names, birth date, gender and
// loyalty id. Two participants of one order never have the same, since they are two people.
func (m *matcher) signatures(records []entry) []int64 {
	ruled := slices.ContainsFunc(records, func(r entry) bool { return len(m.rulings.sides[r.PersonID]) > 0 })
	signatures := make([]int64, len(records))
	namesakes := map[int64]int{} // participants so far, by order and signature
	for i, r := range records {
		signatures[i] = r.signature
		if ruled { // a ruling may divide any two versions
			signatures[i] = hash('r', 0, r.Person.Encode(), fmt.Sprint(m.rulings.sides[r.PersonID]))
		}
		if r.Role == Participant {
			onOrder := r.order + signatures[i]
			signatures[i] = combine(signatures[i], namesakes[onOrder])
			namesakes[onOrder]++
		}
	}
	return signatures
}

// appendTies adds a hash of each thing that can link a record to another: its order, its co-travellers, and contacts
// that few customers have. The place, even a missing one, is a tie only if the order has nothing better. Otherwise two namesakes
// who each travelled alone would be tied by their bare rows as participants, whatever their rows as orderers say.
func appendTies(ties []int64, r entry, onlyPlace bool) []int64 {
	ties = append(ties, r.order)
	for _, other := range r.CoTravellers {
		ties = append(ties, int64(other&^participantBit))
	}
	for _, c := range r.contacts {
		if c.private {
			ties = append(ties, int64(c.term))
		}
	}
	if onlyPlace {
		ties = append(ties, hash('b', 0, r.Person.PostalCode, r.Person.Keys.City))
	}
	return ties
}

// hasOnlyPlaceOnOrder reports whether the first record, and those after it on the same order, have no e-mail, phone or co-traveller.
func hasOnlyPlaceOnOrder(records []entry) bool {
	for _, r := range records {
		if r.order != records[0].order {
			break
		}
		if !r.hasOnlyPlace() {
			return false
		}
	}
	return true
}
