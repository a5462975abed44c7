package identity

import (
	"slices"
	"time"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// RawOrder is an order with its persons as the source spells them.
type RawOrder struct {
	ID        string
	OrderedAt time.Time // zero if unknown
	Persons   []RawPerson
}

// RawPerson is one person on an order. Role is config.Orderer, config.Payer or config.Participant.
type RawPerson struct {
	ID, Role string
	person.Raw
}

// Records normalises the order's persons, for Stage1 and for a sweep alike. It returns the complete ones in the
// roles that become customers, and how many were skipped as incomplete. Those in other roles still count as co-travellers.
func (o RawOrder) Records(roles config.Roles) (records []match.Record, skipped int) {
	var (
		previous   person.Raw
		normalised person.Person
		complete   bool
	)
	records = make([]match.Record, 0, len(o.Persons))
	for i := range o.Persons {
		p := &o.Persons[i]
		if p.Raw != previous { // the orderer often comes again as payer and participant
			previous = p.Raw
			normalised, complete = person.Normalize(p.Raw)
		}
		if complete {
			records = append(records, match.Record{PersonID: p.ID, OrderID: o.ID, Role: match.Role(p.Role), OrderedAt: o.OrderedAt, Person: normalised})
		} else if p.Raw != (person.Raw{}) && roles.IsCustomer(p.Role) {
			skipped++
		}
	}
	match.SetCoTravellers(records)
	return slices.DeleteFunc(records, func(r match.Record) bool { return !roles.IsCustomer(string(r.Role)) }), skipped
}

// incomplete returns the persons whom Records skips, by their ids.
func (o RawOrder) incomplete() map[string]person.Person {
	persons := map[string]person.Person{}
	for i := range o.Persons {
		if p, complete := person.Normalize(o.Persons[i].Raw); !complete {
			persons[o.Persons[i].ID] = p
		}
	}
	return persons
}
