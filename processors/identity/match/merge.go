package match

import "slices"

// mergeAll merges the customers of some pairs, and reports whether it merged any. It makes no merge that the next refresh
// would only split again, which would go on for ever.
//
// Checking that takes longer than merging, and nearly all merges pass. So it first checks only the customers that result.
// If one of them fails, it starts again and checks each step.
func (m *matcher) mergeAll(pairs []*pair) bool {
	before := copyGroups(pairs)
	merged := m.joinBestFirst(pairs, m.thresholds.Review, m.merge)
	if !slices.ContainsFunc(before, func(c groupCopy) bool { return c.hasGrown() && !m.lasts(c.original) }) {
		return merged
	}
	for _, c := range before {
		*c.original = c.group
		c.original.values = m.collectValues(c.records)
	}
	return m.joinBestFirst(pairs, m.thresholds.Review, m.mergeWithCare)
}

// groupCopy is a group as it was before some merges.
type groupCopy struct {
	group
	original *group
}

func (c groupCopy) hasGrown() bool {
	return c.original.into == nil && len(c.original.records) > len(c.records)
}

// copyGroups copies each group of the pairs once.
func copyGroups(pairs []*pair) []groupCopy {
	groups := make([]*group, 0, 32)
	for _, p := range pairs {
		groups = append(groups, p.a, p.b)
	}
	slices.SortFunc(groups, func(a, b *group) int { return a.rank - b.rank })
	groups = slices.Compact(groups)
	copies := make([]groupCopy, len(groups))
	for i, g := range groups {
		copies[i] = groupCopy{*g, g}
	}
	return copies
}

// merge joins two customers, and keeps the reasons.
func (m *matcher) merge(a, b *group, v *comparison) bool {
	link := Link{Score: tenths(v.score), Review: v.needsReview(m.valuesOf(a), m.valuesOf(b), m.thresholds), Reasons: v.reasons()}
	listed := 1
	if link.Review {
		listed = MaxSide
	}
	link.A, link.B = m.personIDs(a, listed), m.personIDs(b, listed)
	merged := m.absorb(a, b)
	merged.links, merged.wouldSplit = append(merged.links, link), false
	return true
}

// personIDs lists the ids of a group's newest records, at most limit of them.
func (m *matcher) personIDs(g *group, limit int) []string {
	if limit == 1 {
		return []string{m.valuesOf(g).newest.PersonID}
	}
	records := slices.SortedFunc(slices.Values(g.records), newestEntryFirst)
	ids := make([]string, min(limit, len(records)))
	for i := range ids {
		ids[i] = records[i].PersonID
	}
	return ids
}

// mergeWithCare merges two customers if the result lasts through its next refresh, or else if that is progress: the refresh
// may split it in a better place, and so move a record from the wrong namesake to the right one. That is so if the
// merge lowers the number of units or of parts. These cannot fall for ever, so the work comes to an end.
func (m *matcher) mergeWithCare(a, b *group, v *comparison) bool {
	const mostRecords = 500 // checking each merge of a larger customer would take quadratic time
	if len(a.records)+len(b.records) > mostRecords || a.abridged || b.abridged {
		return m.merge(a, b, v)
	}
	units, parts := m.countUnitsAndParts(a.records, b.records)
	if parts > 1 && v.override.Bits <= 0 {
		unitsA, partsA := m.countUnitsAndParts(a.records)
		unitsB, partsB := m.countUnitsAndParts(b.records)
		if units >= unitsA+unitsB && parts >= partsA+partsB {
			return false
		}
	}
	m.merge(a, b, v)
	a.root().wouldSplit = parts > 1
	return true
}

// lasts reports whether a merged customer would stay whole at its next refresh.
func (m *matcher) lasts(g *group) bool {
	if g.abridged {
		return true // the store decides again, with all the records
	}
	_, parts := m.countUnitsAndParts(g.records)
	return parts == 1
}

// countUnitsAndParts counts the units in some records, and the parts into which a refresh would split them.
func (m *matcher) countUnitsAndParts(records ...[]entry) (units, parts int) {
	all := slices.Concat(records...)
	slices.SortFunc(all, newestEntryFirst)
	groups := m.units(all)
	return len(groups), len(m.recluster(groups))
}
