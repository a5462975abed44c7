package match

import (
	"slices"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// Abridge picks a sample of a large profile that can be compared in place of all its records. A version is one exact
// spelling of the person's data. The sample has the given number of recent records, a few for each version, one for each
// side of a ruling, and one for each neighbour (a customer with a key in common) that shares an order with the profile. An
// order is kept whole or not at all.
//
// The sample has the same Summary and Terms as the profile, and the same Keys except those of past co-travellers. That
// stays true as records are added, and the result may be abridged again. Once a record is removed or altered, or a ruling
// is made, the store must start again from all the records.
func (p Profile) Abridge(recent int, rulings []Ruling, neighbours []Profile) Profile {
	records, kept := p.newest(), orderSet{}
	for _, r := range records[:min(recent, len(records))] {
		kept[r.OrderID] = true
	}
	kept.addVersions(records)
	kept.addRuled(records, newRulings(rulings))
	kept.addShared(records, neighbours)

	abridged := slices.DeleteFunc(records, func(r *Record) bool { return !kept[r.OrderID] })
	return Profile{ID: p.ID, Records: copyOf(abridged), Abridged: p.Abridged || len(abridged) < len(p.Records)}
}

func copyOf(records []*Record) []Record {
	copies := make([]Record, len(records))
	for i, r := range records {
		copies[i] = *r
	}
	return copies
}

// orderSet holds order ids. Its methods take records newest first.
type orderSet map[string]bool

// addVersions takes up to maxSupport orders of each version, since further ones add no evidence. It also takes the oldest
// and newest order of each version in each role, so that the period in which a contact was used stays the same.
func (s orderSet) addVersions(records []*Record) {
	type use struct {
		version   person.Person
		role      Role
		onlyPlace bool
	}
	support, oldest := map[person.Person][]string{}, map[use]string{}
	for _, r := range records {
		if orders := support[r.Person]; len(orders) < maxSupport && !slices.Contains(orders, r.OrderID) {
			support[r.Person], s[r.OrderID] = append(orders, r.OrderID), true
		}
		u := use{r.Person, r.Role, r.hasOnlyPlace()}
		if _, seen := oldest[u]; !seen {
			s[r.OrderID] = true
		}
		oldest[u] = r.OrderID
	}
	for _, order := range oldest {
		s[order] = true
	}
}

// addRuled takes one order for each version on each side of a ruling.
func (s orderSet) addRuled(records []*Record, rulings *rulings) {
	type versionOnSide struct {
		version person.Person
		side    side
	}
	seen := map[versionOnSide]bool{}
	for _, r := range records {
		for _, side := range rulings.sides[r.PersonID] {
			if at := (versionOnSide{r.Person, side}); !seen[at] {
				seen[at], s[r.OrderID] = true, true
			}
		}
	}
}

// addShared takes one order in common with each neighbour, and one on which both were participants.
func (s orderSet) addShared(records []*Record, neighbours []Profile) {
	type sharedOrder struct {
		neighbour        int64
		bothParticipants bool
	}
	sharedOrders := map[string][]sharedOrder{}
	for _, p := range neighbours {
		for _, r := range p.pointers() {
			sharedOrders[r.OrderID] = append(sharedOrders[r.OrderID], sharedOrder{p.ID, r.Role == Participant})
		}
	}
	seen := map[sharedOrder]bool{}
	for _, r := range records {
		for _, m := range sharedOrders[r.OrderID] {
			if m.bothParticipants = m.bothParticipants && r.Role == Participant; !seen[m] {
				seen[m], s[r.OrderID] = true, true
			}
		}
	}
}
