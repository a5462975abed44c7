package crawl

import "iter"

// slot is an entry's place in the index. Slot 0 is never used, and ends a chain.
type slot uint32

// chains finds slots by a number that several may share. It goes by the number's
// low half only, which halves its size, so callers check what they are given.
type chains struct {
	first map[uint32]slot
	next  []slot
}

func (c *chains) add(number uint64, s slot) {
	if c.first == nil {
		c.first = map[uint32]slot{}
	}
	for len(c.next) <= int(s) {
		c.next = append(c.next, 0)
	}
	c.next[s], c.first[uint32(number)] = c.first[uint32(number)], s
}

// remove takes out a slot that was added under this number.
func (c *chains) remove(number uint64, s slot) {
	previous := c.first[uint32(number)]
	switch {
	case previous != s:
		for c.next[previous] != s {
			previous = c.next[previous]
		}
		c.next[previous] = c.next[s]
	case c.next[s] != 0:
		c.first[uint32(number)] = c.next[s]
	default:
		delete(c.first, uint32(number))
	}
}

func (c *chains) all(number uint64) iter.Seq[slot] {
	return func(yield func(slot) bool) {
		for s := c.first[uint32(number)]; s != 0 && yield(s); {
			s = c.next[s]
		}
	}
}
