package bulk

import (
	"cmp"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// index holds the keys of the customers that have been evaluated.
//
// The keys are a plain list, which each round reads from end to end. A map would need three times the memory.
type index struct {
	keys    []match.Key
	holders []holder // in the order of keys
	places  []int32  // by customer id: 1 + the customer's place in holders, or 0
}

// holder is a customer whose keys end at keysEnd. Its id is removed once the customer has changed.
type holder struct{ id, keysEnd int32 }

const removed = -1

func newIndex(records int) *index {
	return &index{places: make([]int32, records)}
}

func (x *index) has(id int64) bool { return x.places[id] != 0 }

func (x *index) add(id int64, keys []match.Key) {
	x.keys = append(x.keys, keys...)
	x.holders = append(x.holders, holder{int32(id), length(x.keys)}) //nolint:gosec // an id is a record's number
	x.places[id] = length(x.holders)
}

func (x *index) remove(id int64) {
	x.holders[x.places[id]-1].id, x.places[id] = removed, 0
}

// candidates finds the customers that share a key with any of the given: the first match.FanOut for each key.
func (x *index) candidates(profiles []match.Profile) (ids []int64) {
	type hit struct {
		id  int32
		key match.Key
	}
	var (
		hits   []hit
		filter keyFilter
		from   int32
	)
	taken := make(map[match.Key]uint8, 4*len(profiles))
	for _, p := range profiles {
		for _, key := range p.Keys() {
			taken[key] = 0
			filter.add(key)
		}
	}
	for _, h := range x.holders {
		for _, key := range x.keys[from:h.keysEnd] {
			if filter.mayHave(key) {
				if _, wanted := taken[key]; wanted && h.id != removed {
					hits = append(hits, hit{h.id, key})
				}
			}
		}
		from = h.keysEnd
	}
	slices.SortFunc(hits, func(a, b hit) int { return cmp.Compare(a.id, b.id) }) // a resumed load has its holders in another order
	for _, h := range hits {
		if taken[h.key] < match.FanOut {
			taken[h.key]++
			ids = append(ids, int64(h.id))
		}
	}
	return slices.Compact(ids)
}

// keyFilter has a bit for each key that was added. It is small enough for the processor's cache,
// and so rules out most other keys many times faster than a map.
type keyFilter [filterBits / 8]uint8

const filterBits = 1 << 21

func (f *keyFilter) add(key match.Key) { f[key&(filterBits-1)>>3] |= 1 << (key & 7) }

func (f *keyFilter) mayHave(key match.Key) bool { return f[key&(filterBits-1)>>3]&(1<<(key&7)) != 0 }
