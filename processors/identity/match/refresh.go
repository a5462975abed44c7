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
	sortGroups(units)
	threshold := m.thresholds.Review - detachMargin
	parts := m.cluster(units, m.pairsOfUnits(units), threshold, func(pairs []*pair) bool {
		return m.joinBestFirst(pairs, threshold, func(a, b *group, _ *comparison) bool {
			m.absorb(a, b)
			return true
		})
	})
	slices.SortStableFunc(parts, func(a, b *group) int { return cmp.Compare(len(b.records), len(a.records)) })
	return parts
}

// pairsOfUnits pairs each unit with each, unless they are many.
func (m *matcher) pairsOfUnits(units []*group) []pair {
	const few = 8
	if len(units) > few {
		for _, unit := range units {
			unit.keys = Profile{Records: recordsOf(unit.records)}.Keys()
		}
		return m.pairs(units)
	}
	pairs := make([]pair, 0, len(units)*(len(units)-1)/2)
	for rank, a := range units {
		a.rank, a.paired = rank, true
		for _, b := range units[rank+1:] {
			pairs = append(pairs, pair{a: a, b: b})
		}
	}
	return pairs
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
	split := &Split{Kept: Profile{ID: customer.customers[0], Records: recordsOf(kept.records)}}
	for _, part := range parts[1:] {
		v := m.compare(m.valuesOf(kept), m.valuesOf(part), m.rulings)
		link := Link{A: m.personIDs(kept, 1), B: m.personIDs(part, 1), Score: tenths(v.score), Reasons: v.reasons()}
		split.Detached = append(split.Detached, Detachment{Records: recordsOf(part.records), Link: link})
	}
	return split
}
