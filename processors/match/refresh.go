package match

import (
	"cmp"
	"fmt"
	"slices"
)

// slack is how many bits below the threshold for merging a group must fall to be detached.
// It keeps a borderline merge from coming and going as the counts drift.
const slack = 2

// parts takes a customer's records apart and clusters them afresh. It returns the groups that
// do not fit together, the largest first, or nothing if all do. records are sorted newest first.
func (j *judge) parts(records []*Record, slack float64) []*group {
	units := j.units(records)
	if len(units) == 1 {
		return nil
	}
	for _, unit := range units {
		unit.keys = keysOf(unit.records)
	}
	sortGroups(units)
	parts := j.cluster(units, j.thresholds.Review-slack, func(p *pair) bool {
		j.absorb(p.a, p.b)
		return true
	})
	if len(parts) == 1 {
		return nil
	}
	slices.SortStableFunc(parts, func(a, b *group) int { return cmp.Compare(len(b.records), len(a.records)) })
	return parts
}

// unit is what records have in common when nothing could tell them apart.
type unit struct {
	identity
	loyaltyID string
	seat      int    // how many participants just like this came before it on its order
	ruled     string // set in a customer that a ruling names, to cut it finer
}

func (j *judge) units(records []*Record) []*group {
	type seat struct {
		unit
		order string
	}
	ruled := slices.ContainsFunc(records, func(r *Record) bool { return len(j.rulings.sides[r.PersonID]) > 0 })
	var units []*group
	groups, taken := map[unit]*group{}, map[seat]int{}
	for _, r := range records {
		u := unit{identity: identityOf(&r.Person), loyaltyID: r.Person.LDE}
		if ruled {
			u.ruled = fmt.Sprint(r.Person.Encode(), j.rulings.sides[r.PersonID])
		}
		if r.Role == Participant {
			s := seat{u, r.OrderID}
			u.seat = taken[s]
			taken[s]++
		}
		g := groups[u]
		if g == nil {
			g = &group{active: true}
			groups[u] = g
			units = append(units, g)
		}
		g.records = append(g.records, r)
	}
	return units
}

// refresh returns how to split a customer, if its records no longer fit together.
func (j *judge) refresh(customer *group) (Split, bool) {
	if len(customer.records) == 1 {
		return Split{}, false
	}
	parts := j.parts(customer.records, slack)
	if parts == nil {
		return Split{}, false
	}
	kept := parts[0]
	split := Split{Kept: Profile{ID: customer.customers[0], Records: copyOf(kept.records)}}
	for _, part := range parts[1:] {
		a, b := j.open(kept), j.open(part)
		v := j.compare(a, b, j.rulings)
		link := Link{A: a.personIDs(1), B: b.personIDs(1), Score: tenths(v.score), Reasons: v.reasons()}
		split.Detached = append(split.Detached, Detachment{Records: copyOf(part.records), Link: link})
	}
	return split, true
}

func copyOf(records []*Record) []Record {
	copies := make([]Record, len(records))
	for i, r := range records {
		copies[i] = *r
	}
	return copies
}
