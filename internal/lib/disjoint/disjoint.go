// Package disjoint finds which items are linked, directly or through others.
package disjoint

// Sets divides the numbers from 0 into sets. Each set is known by its leader, which is its lowest number.
type Sets []int

// New puts each number below n into a set of its own.
func New(n int) Sets {
	sets := make(Sets, n)
	for i := range sets {
		sets[i] = i
	}
	return sets
}

// Leader returns the leader of the set that has i.
func (s Sets) Leader(i int) int {
	for s[i] != i {
		s[i] = s[s[i]] // shortens the chain for the next call
		i = s[i]
	}
	return i
}

// Join makes one set of those that have a and b.
func (s Sets) Join(a, b int) {
	a, b = s.Leader(a), s.Leader(b)
	s[max(a, b)] = min(a, b)
}

// Partition divides items by their leaders, and keeps their order. leader takes an item's index, and gives the index of
// the first item of its part.
func Partition[T any](items []T, leader func(int) int) (parts [][]T) {
	sizes := make([]int, len(items))
	for i := range items {
		sizes[leader(i)]++
	}
	room, places := make([]T, len(items)), make([]int, len(items))
	for i, item := range items {
		if size := sizes[i]; size > 0 {
			places[i], parts, room = len(parts), append(parts, room[:0:size]), room[size:]
		}
		part := &parts[places[leader(i)]]
		*part = append(*part, item)
	}
	return parts
}
