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
		groups = append(groups, &group{customers: []int64{p.ID}, records: records, keys: keysOf(records), abridged: p.Abridged})
		groups[i].refreshed = i < len(b.Look)
		groups[i].active = groups[i].refreshed && !p.RefreshOnly
	}
	sortGroups(groups)

	var plan Plan
	groups = slices.DeleteFunc(groups, func(g *group) bool {
		if !g.refreshed {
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
			plan.Merges = append(plan.Merges, Merge{
				Customers: sortedSet(g.customers), Records: copyOf(g.records), Links: g.links, Again: g.unsettled,
			})
		}
	}
	return plan
}

// merge joins two customers, unless that could keep the pipeline from coming to rest.
func (j *judge) merge(p *pair) bool {
	lasts, progress := j.foresee(p)
	if !lasts && !progress {
		return false
	}
	a, b := j.open(p.a), j.open(p.b)
	link := Link{Score: tenths(p.verdict.score), Review: p.verdict.needsReview(a, b, j.thresholds), Reasons: p.verdict.reasons()}
	listed := 1
	if link.Review {
		listed = MaxSide
	}
	link.A, link.B = a.personIDs(listed), b.personIDs(listed)
	merged := j.absorb(p.a, p.b)
	merged.links, merged.unsettled = append(merged.links, link), !lasts
	return true
}

// foresee reports whether a merge would last through the next refresh. One that would not is still
// progress if it leaves fewer units or fewer parts: the refresh may then move a record from the
// wrong namesake to the right one. Neither number can fall for ever.
func (j *judge) foresee(p *pair) (lasts, progress bool) {
	if p.size > largeCustomer || p.a.abridged || p.b.abridged {
		return true, true // unchecked, as checking every step would be quadratic; it gets no further look
	}
	units, parts := j.pieces(p.a.records, p.b.records)
	if parts == 1 {
		return true, true
	}
	unitsA, partsA := j.pieces(p.a.records)
	unitsB, partsB := j.pieces(p.b.records)
	return false, units < unitsA+unitsB || parts < partsA+partsB || p.verdict.override.Bits > 0
}

// pieces counts the units in some records, and the parts into which a refresh would split them.
func (j *judge) pieces(records ...[]*Record) (units, parts int) {
	all := slices.Concat(records...)
	slices.SortFunc(all, newestFirst)
	groups := j.units(all)
	return len(groups), len(j.recluster(groups))
}
