package match

import (
	"cmp"
	"slices"
)

// detachMargin is how many bits below the threshold for merging a group must fall to be detached.
// It keeps a borderline merge from coming and going as the counts drift.
const detachMargin = 1

// recluster joins a customer's units as if they were separate customers. It returns the groups that stay apart, the
// largest first. If all records still belong together, that is one group.
func (m *matcher) recluster(units []*group) []*group {
	if len(units) == 1 {
		return units
	}
	for _, unit := range units {
		unit.keys = keysOf(unit.records)
	}
	sortGroups(units)
	parts := m.cluster(units, m.thresholds.Review-detachMargin, func(p *pair) bool {
		m.absorb(p.a, p.b)
		return true
	})
	slices.SortStableFunc(parts, func(a, b *group) int { return cmp.Compare(len(b.records), len(a.records)) })
	return parts
}

// refresh returns how to split a customer, or nil if its records still fit together or it is only a candidate.
func (m *matcher) refresh(customer *group) *Split {
	if !customer.refreshed || len(customer.records) == 1 {
		return nil
	}
	divide := m.units
	if customer.abridged {
		divide = m.coarseUnits // the records that link two units may be among those left out
	}
	parts := m.recluster(divide(customer.records))
	if len(parts) == 1 {
		return nil
	}
	kept := parts[0]
	split := &Split{Kept: Profile{ID: customer.customers[0], Records: copyOf(kept.records)}}
	for _, part := range parts[1:] {
		a, b := m.valuesOf(kept), m.valuesOf(part)
		v := m.compare(a, b, m.rulings)
		link := Link{A: a.personIDs(1), B: b.personIDs(1), Score: tenths(v.score), Reasons: v.reasons()}
		split.Detached = append(split.Detached, Detachment{Records: copyOf(part.records), Link: link})
	}
	return split
}

func copyOf(records []*Record) []Record {
	copies := make([]Record, len(records))
	for i, r := range records {
		copies[i] = *r
	}
	return copies
}
