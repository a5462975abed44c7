package match

import (
	"slices"

	"github.com/tailrace/tailrace/internal/lib/parallel"
)

// Decide refreshes the customers of b.Evaluate and merges them with each other and their candidates.
// The plan does not depend on the order of anything in b, which is left unchanged.
func Decide(b Batch) Plan {
	returned, varied := b.Counts[returnedTerm], b.Counts[variedTerm]
	m := &matcher{
		scorer:     scorer{newTermFrequencies(b), sloppiness(returned, varied)},
		rulings:    newRulings(b.Rulings),
		thresholds: b.Thresholds,
	}
	plan := m.plan(b)

	// A new store has no counts yet of how sloppy the source is. If this batch shows it to be much sloppier than was assumed,
	// decide again with what it shows.
	for _, merge := range plan.Merges {
		if again, differs := (Profile{Records: merge.Records}).variation(); again {
			returned++
			if differs {
				varied++
			}
		}
	}
	if learnt := sloppiness(returned, varied); learnt-m.sloppiness > 0.2 {
		m.sloppiness = learnt
		plan = m.plan(b)
	}
	return plan
}

func (m *matcher) plan(b Batch) Plan {
	groups := slices.Concat(
		parallel.Map(b.Evaluate, func(p Profile) *group {
			g := groupOf(p)
			g.refreshed, g.active = true, !p.RefreshOnly
			return g
		}),
		parallel.Map(b.Candidates, groupOf))
	sortGroups(groups)

	var plan Plan
	for i, split := range parallel.Map(groups, m.refresh) {
		if split != nil {
			plan.Splits, groups[i] = append(plan.Splits, *split), nil
		}
	}
	groups = m.cluster(slices.DeleteFunc(groups, func(g *group) bool { return g == nil }), m.thresholds.Review, m.merge)
	if merged := slices.DeleteFunc(groups, func(g *group) bool { return len(g.customers) == 1 }); len(merged) > 0 {
		plan.Merges = parallel.Map(merged, mergeOf)
	}
	return plan
}

func groupOf(p Profile) *group {
	return &group{customers: []int64{p.ID}, records: p.newest(), keys: p.Keys(), abridged: p.Abridged}
}

func mergeOf(g *group) Merge {
	slices.SortFunc(g.records, newestFirst)
	return Merge{Customers: sortedSet(g.customers), Records: copyOf(g.records), Links: g.links, Again: g.wouldSplit}
}

// merge joins two customers, unless the next refresh would only split them again, which would go on for ever.
func (m *matcher) merge(p *pair) bool {
	lasts, progress := m.checkMerge(p)
	if !lasts && !progress {
		return false
	}
	a, b := m.valuesOf(p.a), m.valuesOf(p.b)
	link := Link{Score: tenths(p.comparison.score), Review: p.comparison.needsReview(a, b, m.thresholds), Reasons: p.comparison.reasons()}
	listed := 1
	if link.Review {
		listed = MaxSide
	}
	link.A, link.B = a.personIDs(listed), b.personIDs(listed)
	merged := m.absorb(p.a, p.b)
	merged.links, merged.wouldSplit = append(merged.links, link), !lasts
	return true
}

// checkMerge reports whether a merged customer would last through its next refresh. If not, the merge can still be
// progress: the refresh may split it in a better place, and so move a record from the wrong namesake to the right one.
// That is so if the merge lowers the number of units or of parts. These cannot fall for ever, so the work comes to an end.
func (m *matcher) checkMerge(p *pair) (lasts, progress bool) {
	if p.size > largeCustomer || p.a.abridged || p.b.abridged {
		return true, true // checking each merge of a large customer would take quadratic time
	}
	units, parts := m.countUnitsAndParts(p.a.records, p.b.records)
	if parts == 1 {
		return true, true
	}
	unitsA, partsA := m.countUnitsAndParts(p.a.records)
	unitsB, partsB := m.countUnitsAndParts(p.b.records)
	return false, units < unitsA+unitsB || parts < partsA+partsB || p.comparison.override.Bits > 0
}

// countUnitsAndParts counts the units in some records, and the parts into which a refresh would split them.
func (m *matcher) countUnitsAndParts(records ...[]*Record) (units, parts int) {
	all := slices.Concat(records...)
	slices.SortFunc(all, newestFirst)
	groups := m.units(all)
	return len(groups), len(m.recluster(groups))
}
