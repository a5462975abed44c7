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
			g := m.groupOf(p)
			g.refreshed, g.active = true, !p.RefreshOnly
			return g
		}),
		parallel.Map(b.Candidates, m.groupOf))
	sortGroups(groups)

	var plan Plan
	for i, split := range parallel.Map(groups, m.refresh) {
		if split != nil {
			plan.Splits, groups[i] = append(plan.Splits, *split), nil
		}
	}
	groups = slices.DeleteFunc(groups, func(g *group) bool { return g == nil })
	groups = m.cluster(groups, m.pairs(groups), m.thresholds.Review, m.mergeAll)
	if merged := slices.DeleteFunc(groups, func(g *group) bool { return len(g.customers) == 1 }); len(merged) > 0 {
		plan.Merges = parallel.Map(merged, mergeOf)
	}
	return plan
}

func (m *matcher) groupOf(p Profile) *group {
	return &group{customers: []int64{p.ID}, records: m.entries(p.Records), keys: p.Keys(), abridged: p.Abridged, sureMerges: p.SureMerges}
}

func mergeOf(g *group) Merge {
	slices.SortFunc(g.records, newestEntryFirst)
	return Merge{Customers: sortedSet(g.customers), Records: recordsOf(g.records), Links: g.links, Again: g.wouldSplit}
}
