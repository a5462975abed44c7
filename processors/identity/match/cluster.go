package match

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// group is some records that are taken to be one person: a customer, a unit of one (see units.go), or several that have
// been joined.
type group struct {
	customers  []int64
	records    []entry
	keys       []Key
	active     bool // a pair is compared only if at least one of its groups is active, or has sureMerges
	sureMerges bool // see Profile.SureMerges
	refreshed  bool // it may be split
	links      []Link
	wouldSplit bool // a refresh would split it
	abridged   bool // see Profile.Abridged
	paired     bool // it is in some pair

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
func (m *matcher) scorePair(p *pair, threshold float64) {
	if p.mustBeSure {
		threshold = m.thresholds.Merge
	}
	if size := len(p.a.records) + len(p.b.records); size != p.size {
		v := m.compareGroups(p.a, p.b)
		p.size, p.score, p.reaches = size, v.score, v.reaches(threshold)
	}
}

// cluster joins the pairs that reach the threshold, and returns the groups that remain. A pair is scored again once either
// side has grown. So if A resembles B and B resembles C, C joins only if it resembles A and B together. joinAll does the
// joining, and reports whether it did any. It is called for several lists at once, which have no group in common.
func (m *matcher) cluster(groups []*group, pairs []pair, threshold float64, joinAll func([]*pair) bool) []*group {
	const maxRounds = 4
	// The values are collected first, so that the comparisons only read them.
	parallel.For(len(groups), func(i int) {
		if groups[i].paired {
			m.valuesOf(groups[i])
		}
	})
	for round := 0; round < maxRounds && len(pairs) > 0; round++ {
		parallel.For(len(pairs), func(i int) { m.scorePair(&pairs[i], threshold) })
		if !slices.Contains(parallel.Map(independentLists(pairs, len(groups)), joinAll), true) {
			break
		}
		pairs = distinct(pairs)
	}
	return slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return g.into != nil })
}

// joinBestFirst offers join each pair that still reaches the threshold, the highest score first. It reports whether join took any.
func (m *matcher) joinBestFirst(pairs []*pair, threshold float64, join func(a, b *group, v *comparison) bool) (joined bool) {
	slices.SortStableFunc(pairs, func(p, q *pair) int { return cmp.Compare(q.score, p.score) })
	var v comparison
	for _, p := range pairs {
		if a, b := p.a.root(), p.b.root(); a != b {
			v = m.compareGroups(a, b)
			joined = v.reaches(threshold) && join(a, b, &v) || joined
		}
	}
	return joined
}

func (v *comparison) reaches(threshold float64) bool {
	if v.override.Bits != 0 {
		return v.override.Bits > 0
	}
	return v.score >= threshold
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
	a.abridged = a.abridged || b.abridged
	b.into, b.values = a, nil
	return a
}

// sortGroups sorts by name and birth date, so that the result of clustering does not depend on the order of the input.
func sortGroups(groups []*group) {
	// Most comparisons need only the names. Copying those spares each a walk through the records, which lie all over memory.
	type named struct {
		last, first string
		birth       person.Date
		*group
	}
	list := parallel.Map(groups, func(g *group) named {
		v := &g.records[0].Person
		return named{v.Keys.Last, v.Keys.First, v.Birth, g}
	})
	slices.SortFunc(list, func(g, h named) int {
		if c := strings.Compare(g.last, h.last); c != 0 {
			return c
		}
		if c := cmp.Or(strings.Compare(g.first, h.first), cmp.Compare(g.birth, h.birth)); c != 0 {
			return c
		}
		a, b := g.records[0].Record, h.records[0].Record
		return cmp.Or(cmp.Compare(a.Person.LDE, b.Person.LDE), cmp.Compare(a.Person.Email, b.Person.Email), newestFirst(a, b))
	})
	for i := range list {
		groups[i] = list[i].group
	}
}
