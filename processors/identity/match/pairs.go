package match

import (
	"cmp"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/disjoint"
)

// pair is two groups worth comparing.
type pair struct {
	a, b    *group
	size    int // how many records they had when last compared; 0 before that
	score   float64
	reaches bool // the threshold
	// mustBeSure says that neither group is active, so the score must reach Thresholds.Merge.
	mustBeSure bool
}

// pairs lists the pairs to compare, in the order of their ranks: each active group with those that share a key or a confirmation with it.
func (m *matcher) pairs(groups []*group) []pair {
	// A holder is one group under one key. The holders of a key form a chain, from the latest back to the unused holders[0].
	type holder struct{ rank, previous int }
	var (
		keys    int
		pairs   []pair
		earlier []int
	)
	for _, g := range groups {
		keys += len(g.keys)
	}
	holders, latest := make([]holder, 1, keys+1), make(map[Key]int, keys)
	for rank, g := range groups {
		g.rank, earlier = rank, earlier[:0]
		for _, key := range append(slices.Clip(g.keys), m.confirmationKeys(g)...) {
			previous := latest[key]
			latest[key], holders = len(holders), append(holders, holder{rank, previous})
			// If many groups share a key, each is paired only with the FanOut before it. Groups are sorted by name
			// and birth date, so those are the likeliest duplicates.
			for taken := 0; previous != 0 && taken < FanOut; taken, previous = taken+1, holders[previous].previous {
				earlier = append(earlier, holders[previous].rank)
			}
		}
		slices.Sort(earlier)
		for _, other := range slices.Compact(earlier) {
			if h := groups[other]; h.active || g.active || h.sureMerges || g.sureMerges {
				h.paired, g.paired, pairs = true, true, append(pairs, pair{a: h, b: g, mustBeSure: !h.active && !g.active})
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

// independentLists divides the pairs that reach the threshold into lists that have no group in common. So joining
// the pairs of one list changes nothing in another. Each list keeps the order of the pairs.
func independentLists(pairs []pair, groups int) [][]*pair {
	reaching := make([]*pair, 0, len(pairs))
	for i := range pairs {
		if pairs[i].reaches {
			reaching = append(reaching, &pairs[i])
		}
	}
	sets := disjoint.New(len(reaching))
	latest := make([]int, groups) // by a group's rank: 1 + the index of the latest pair that has it
	for i, p := range reaching {
		for _, rank := range [...]int{p.a.rank, p.b.rank} {
			if latest[rank] > 0 {
				sets.Join(latest[rank]-1, i)
			}
			latest[rank] = 1 + i
		}
	}
	return disjoint.Partition(reaching, sets.Leader)
}
