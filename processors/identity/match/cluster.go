package match

import (
	"cmp"
	"slices"
)

// group is some records that are taken to be one person: a customer, a unit of one (see units.go), or several that have
// been joined.
type group struct {
	customers  []int64
	records    []*Record
	keys       []Key
	active     bool // a pair is compared only if at least one of its groups is active
	refreshed  bool // it may be split
	links      []Link
	wouldSplit bool // a refresh would split it
	abridged   bool // see Profile.Abridged

	values *groupValues // built when first compared
	into   *group       // the group that has absorbed this one, if any
	rank   int          // its place in the input, which decides between equal scores
}

// root returns the group that now holds the records of g.
func (g *group) root() *group {
	for g.into != nil {
		if g.into.into != nil {
			g.into = g.into.into // shortens the chain for the next call
		}
		g = g.into
	}
	return g
}

// pair is two groups worth comparing.
type pair struct {
	a, b       *group
	size       int // how many records they had when last compared; 0 before that
	comparison *comparison
}

// matcher compares and joins groups.
type matcher struct {
	scorer
	rulings    *rulings
	thresholds Thresholds
}

// valuesOf returns the group's values, and collects them on first use.
func (m *matcher) valuesOf(g *group) *groupValues {
	if g.values == nil {
		g.values = m.collectValues(g.records)
	}
	return g.values
}

// scorePair compares the two groups, unless neither has grown since they were last compared.
func (m *matcher) scorePair(p *pair) {
	p.a, p.b = p.a.root(), p.b.root()
	if size := len(p.a.records) + len(p.b.records); size != p.size {
		v := m.compareGroups(p.a, p.b)
		p.size, p.comparison = size, &v
	}
}

// cluster joins the pairs that reach the threshold, the highest score first, and returns the groups that remain. A pair is
// scored again once either side has grown. So if A resembles B and B resembles C, C joins only if it resembles A and B
// together. join does the joining, and may refuse.
func (m *matcher) cluster(groups []*group, threshold float64, join func(*pair) bool) []*group {
	const maxRounds = 4
	pairs := m.pairs(groups)
	for range maxRounds {
		for i := range pairs {
			m.scorePair(&pairs[i])
		}
		slices.SortStableFunc(pairs, func(p, q pair) int { return cmp.Compare(q.comparison.score, p.comparison.score) })
		joined := false
		for i := range pairs {
			p := &pairs[i]
			if !p.comparison.reaches(threshold) {
				break
			}
			if p.a.root() != p.b.root() {
				m.scorePair(p)
				joined = p.comparison.reaches(threshold) && join(p) || joined
			}
		}
		if !joined {
			break
		}
		pairs = distinct(pairs)
	}
	return slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return g.into != nil })
}

func (v *comparison) reaches(threshold float64) bool {
	if v.override.Bits != 0 {
		return v.override.Bits > 0
	}
	return v.score >= threshold
}

// pairs lists the pairs to compare: each active group with those that share a key or a confirmation with it.
func (m *matcher) pairs(groups []*group) []pair {
	type entry struct {
		key  Key
		rank int
	}
	var entries []entry
	for rank, g := range groups {
		g.rank = rank
		for _, key := range slices.Concat(g.keys, m.confirmationKeys(g)) {
			entries = append(entries, entry{key, rank})
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.key, b.key), a.rank-b.rank) })
	var pairs []pair
	for i, e := range entries {
		// If many groups share a key, each is paired only with the next FanOut. Groups are sorted by name and birth date, so those
		// are the likeliest duplicates.
		for _, next := range entries[i+1 : min(i+1+FanOut, len(entries))] {
			if next.key != e.key {
				break
			}
			if a, b := groups[e.rank], groups[next.rank]; a.active || b.active {
				pairs = append(pairs, pair{a: a, b: b})
			}
		}
	}
	return distinct(pairs)
}

// confirmationKeys gives both sides of each confirmation a key in common, so that they are compared.
func (m *matcher) confirmationKeys(g *group) []Key {
	if len(m.rulings.all) == 0 {
		return nil
	}
	var keys []Key
	for _, r := range g.records {
		for _, s := range m.rulings.sides[r.PersonID] {
			if m.rulings.all[s.ruling()].Same {
				keys = append(keys, Key(hash('r', s.ruling())))
			}
		}
	}
	return sortedSet(keys)
}

// distinct leaves one pair for every two groups that are still apart, in the order of their ranks.
func distinct(pairs []pair) []pair {
	for i := range pairs {
		p := &pairs[i]
		if p.a, p.b = p.a.root(), p.b.root(); p.a.rank > p.b.rank {
			p.a, p.b = p.b, p.a
		}
	}
	pairs = slices.DeleteFunc(pairs, func(p pair) bool { return p.a == p.b })
	slices.SortFunc(pairs, func(p, q pair) int { return cmp.Or(p.a.rank-q.a.rank, p.b.rank-q.b.rank) })
	return slices.CompactFunc(pairs, func(p, q pair) bool { return p.a == q.a && p.b == q.b })
}

// absorb moves the smaller group into the larger, and returns that.
func (m *matcher) absorb(a, b *group) *group {
	if len(a.records) < len(b.records) {
		a, b = b, a
	}
	for _, r := range b.records {
		m.addRecord(m.valuesOf(a), r)
	}
	a.records = append(a.records, b.records...)
	a.customers = append(a.customers, b.customers...)
	a.links = append(a.links, b.links...)
	b.into, b.values = a, nil
	return a
}

// sortGroups sorts by name and birth date, so that the result of clustering does not depend on the order of the input.
func sortGroups(groups []*group) {
	slices.SortFunc(groups, func(g, h *group) int {
		a, b := &g.records[0].Person, &h.records[0].Person
		if a.Keys.Last != b.Keys.Last {
			return cmp.Compare(a.Keys.Last, b.Keys.Last)
		}
		return cmp.Or(cmp.Compare(a.Keys.First, b.Keys.First), cmp.Compare(a.Birth, b.Birth), cmp.Compare(a.LDE, b.LDE),
			cmp.Compare(a.Email, b.Email), newestFirst(g.records[0], h.records[0]))
	})
}
