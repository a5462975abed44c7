package match

import (
	"cmp"
	"slices"
)

// Comparer answers a person's questions about the records of a batch, by the same scores as Decide.
type Comparer struct{ m *matcher }

// NewComparer takes the frequencies and rulings from the batch.
func NewComparer(b Batch) Comparer {
	rates := sloppiness(b.Counts[returnedTerm], b.Counts[variedTerm])
	return Comparer{&matcher{scorer: scorer{newTermFrequencies(b), rates}, rulings: newRulings(b.Rulings), thresholds: b.Thresholds}}
}

// Compare weighs two groups of records, neither of which may be empty. The link lists no person ids.
func (c Comparer) Compare(a, b []Record) Link {
	v := c.m.compare(c.m.collectValues(c.m.entries(a)), c.m.collectValues(c.m.entries(b)), c.m.rulings)
	return Link{Score: tenths(v.score), Reasons: v.reasons()}
}

// Divide shares out all of a customer's records among sides, each of which is given by some person ids.
// A record that no side names goes to the side with identical data, or else to the one that it fits best.
// A side that names none of the records stays empty.
func (c Comparer) Divide(records []Record, sides [][]string) [][]Record {
	groups, rest := seedSides(c.m.entries(records), sides)
	seeded := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return len(g.records) == 0 })
	if len(rest) > 0 && len(seeded) > 0 {
		c.shareOut(c.m.units(rest), seeded)
	}
	parts := make([][]Record, len(groups))
	for i, g := range groups {
		slices.SortFunc(g.records, newestEntryFirst)
		parts[i] = recordsOf(g.records)
	}
	return parts
}

// seedSides gives each side the records that it names, and those whose data only that side has.
func seedSides(records []entry, sides [][]string) (groups []*group, rest []entry) {
	named := map[string]*group{}
	for _, side := range sides {
		g := &group{}
		groups = append(groups, g)
		for _, id := range side {
			named[id] = cmp.Or(named[id], g)
		}
	}
	byData := map[string]*group{} // nil where several sides have the data
	for _, r := range records {
		if g := named[r.PersonID]; g != nil {
			data := r.Person.Encode()
			if other, seen := byData[data]; seen && other != g {
				g = nil
			}
			byData[data] = g
		}
	}
	for _, r := range records {
		if g := cmp.Or(named[r.PersonID], byData[r.Person.Encode()]); g != nil {
			g.records = append(g.records, r)
		} else {
			rest = append(rest, r)
		}
	}
	return groups, rest
}

// shareOut adds each unit to the side that it fits best. The surest go first, as they may lead to the others.
func (c Comparer) shareOut(units, sides []*group) {
	best := func(unit *group) (side *group, score float64) {
		for _, g := range sides {
			if v := c.m.compare(c.m.valuesOf(g), c.m.valuesOf(unit), c.m.rulings); side == nil || v.score > score {
				side, score = g, v.score
			}
		}
		return side, score
	}
	scores := make(map[*group]float64, len(units))
	for _, unit := range units {
		_, scores[unit] = best(unit)
	}
	slices.SortStableFunc(units, func(a, b *group) int { return cmp.Compare(scores[b], scores[a]) })
	for _, unit := range units {
		side, _ := best(unit)
		for _, r := range unit.records {
			c.m.addRecord(c.m.valuesOf(side), r)
		}
		side.records = append(side.records, unit.records...)
	}
}
