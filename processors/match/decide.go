package match

import (
	"slices"
)

// Decide refreshes the customers of b.Look and merges them with each other and their candidates.
// The plan does not depend on the order of anything in b, which is left unchanged.
func Decide(b Batch) Plan {
	returned, varied := b.Counts[returnedTerm], b.Counts[variedTerm]
	j := &judge{
		scales:     scales{newCensus(b), sloppiness(returned, varied)},
		rulings:    newRulings(b.Rulings),
		thresholds: b.Thresholds,
	}
	plan := j.plan(b)

	// A young store learns how sloppy the source is from this very batch.
	for _, merge := range plan.Merges {
		if again, differs := (Profile{Records: merge.Records}).variation(); again {
			returned++
			if differs {
				varied++
			}
		}
	}
	if learnt := sloppiness(returned, varied); learnt-j.sloppiness > 0.2 {
		j.sloppiness = learnt
		plan = j.plan(b)
	}
	return plan
}

func (j *judge) plan(b Batch) Plan {
	groups := make([]*group, 0, len(b.Look)+len(b.Candidates))
	for i, p := range slices.Concat(b.Look, b.Candidates) {
		records := p.newest()
		groups = append(groups, &group{customers: []int64{p.ID}, records: records, keys: keysOf(records), active: i < len(b.Look)})
	}
	sortGroups(groups)

	var plan Plan
	groups = slices.DeleteFunc(groups, func(g *group) bool {
		if !g.active {
			return false
		}
		split, needed := j.refresh(g)
		if needed {
			plan.Splits = append(plan.Splits, split)
		}
		return needed
	})
	for _, g := range j.cluster(groups, j.thresholds.Review, j.merge) {
		if len(g.customers) > 1 {
			slices.SortFunc(g.records, newestFirst)
			plan.Merges = append(plan.Merges, Merge{Customers: sortedSet(g.customers), Records: copyOf(g.records), Links: g.links})
		}
	}
	return plan
}

// merge joins two customers, unless the next refresh would part them again. That is why merging
// and detaching come to rest.
func (j *judge) merge(p *pair) bool {
	const maxChecked = 64 // records; past it, checking at every step would be quadratic
	if p.verdict.override.Bits == 0 && p.size <= maxChecked {
		records := slices.Concat(p.a.records, p.b.records)
		slices.SortFunc(records, newestFirst)
		if j.parts(records, slack/2) != nil {
			return false
		}
	}
	a, b := j.open(p.a), j.open(p.b)
	link := Link{Score: tenths(p.verdict.score), Review: p.verdict.needsReview(a, b, j.thresholds), Reasons: p.verdict.reasons()}
	listed := 1
	if link.Review {
		listed = MaxSide
	}
	link.A, link.B = a.personIDs(listed), b.personIDs(listed)
	merged := j.absorb(p.a, p.b)
	merged.links = append(merged.links, link)
	return true
}
