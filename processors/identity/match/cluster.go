package match

import (
	"cmp"
	"slices"
)

// group is some records on their way to being one customer.
type group struct {
	customers  []int64
	records    []*Record
	keys       []Key
	active     bool // it seeks partners; other groups only wait to be found
	refreshed  bool // it may be split
	links      []Link
	wouldSplit bool // a refresh would split it
	abridged   bool // see Profile.Abridged

	values *groupValues // built when first compared
	into   *group       // set once it has been absorbed
	rank   int          // its place in the input, which settles ties
}

func (g *group) root() *group {
	for g.into != nil {
		if g.into.into != nil {
			g.into = g.into.into // keeps the way short for next time
		}
		g = g.into
	}
	return g
}

// pair is two groups worth comparing.
type pair struct {
	a, b       *group
	size       int // their records when they were compared; 0 before that
	comparison *comparison
}

// matcher compares and joins groups.
type matcher struct {
	scorer
	rulings    *rulings
	thresholds Thresholds
}

func (m *matcher) valuesOf(g *group) *groupValues {
	if g.values == nil {
		g.values = m.collectValues(g.records)
	}
	return g.values
}

// scorePair compares the pair unless that was done since either side last grew.
func (m *matcher) scorePair(p *pair) {
	p.a, p.b = p.a.root(), p.b.root()
	if size := len(p.a.records) + len(p.b.records); size != p.size {
		v := m.compare(m.valuesOf(p.a), m.valuesOf(p.b), m.rulings)
		p.size, p.comparison = size, &v
	}
}

// cluster joins groups, the surest pair first, and returns those that remain. Each step compares
// the groups as they have become, so a chain of weak links joins nobody. join may refuse.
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

// pairs matches each active group with those that share a key or a confirmation with it.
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
		// Under a crowded key only neighbours meet. Groups are sorted by name and birth date,
		// so those are the likeliest.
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

// sortGroups gives groups an order that depends on their records alone.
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
