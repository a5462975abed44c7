package match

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
