package match

import "slices"

// side names one side of one ruling. It is never zero.
type side int32

func sideOf(ruling int, second bool) side {
	s := side(2 * (ruling + 1))
	if second {
		s++
	}
	return s
}

func (s side) opposite() side { return s ^ 1 }
func (s side) ruling() int    { return int(s)/2 - 1 }

// rulings indexes the reviewers' answers by person.
type rulings struct {
	all   []Ruling
	sides map[string][]side
}

func newRulings(all []Ruling) *rulings {
	r := &rulings{all: all, sides: map[string][]side{}}
	for i, ruling := range all {
		for _, id := range ruling.A {
			r.sides[id] = append(r.sides[id], sideOf(i, false))
		}
		for _, id := range ruling.B {
			r.sides[id] = append(r.sides[id], sideOf(i, true))
		}
	}
	return r
}

// between reports what reviewers have said about two groups.
func (r *rulings) between(a, b *groupValues) (rejected, confirmed bool) {
	for _, s := range a.sides {
		if b.sides.has(s.opposite()) {
			same := r.all[s.ruling()].Same
			rejected, confirmed = rejected || !same, confirmed || same
		}
	}
	return rejected, confirmed
}

// compareGroups is compare for two groups that may hold a confirmation. A person can join records that look nothing alike,
// such as ten of Maria Nowak and one of Marysia Okoń. Taken together they are mostly Maria Nowak, and Marysia's next order
// would not fit. So if the whole groups fall short, each confirmed side is also compared alone, and the best result counts.
func (m *matcher) compareGroups(a, b *group) comparison {
	wholeA, wholeB := m.valuesOf(a), m.valuesOf(b)
	best := m.compare(wholeA, wholeB, m.rulings)
	if len(wholeA.sides)+len(wholeB.sides) == 0 || best.override.Bits != 0 || best.score >= m.thresholds.Review {
		return best
	}
	consider := func(x, y *groupValues) {
		if v := m.compare(x, y, m.rulings); v.score > best.score {
			best = v
		}
	}
	for _, values := range m.confirmedSides(a) {
		consider(values, wholeB)
	}
	for _, values := range m.confirmedSides(b) {
		consider(wholeA, values)
	}
	return best
}

// confirmedSides returns the values of each side of the confirmations whose two sides are both in the group.
func (m *matcher) confirmedSides(g *group) (sides []*groupValues) {
	present := m.valuesOf(g).sides
	for _, s := range present {
		if m.rulings.all[s.ruling()].Same && present.has(s.opposite()) {
			onSide := slices.DeleteFunc(slices.Clone(g.records), func(r entry) bool { return !slices.Contains(m.rulings.sides[r.PersonID], s) })
			sides = append(sides, m.collectValues(onSide))
		}
	}
	return sides
}
