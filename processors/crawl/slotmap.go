package crawl

import "iter"

// slot is an entry's place in the index. Slot 0 is never used, so it can mean "none".
type slot uint32

// slotMap maps a number, such as an id or a hash, to the slots that have it, which form a linked list.
// To save memory it keeps only the number's low 32 bits, so callers must check each slot that it gives them.
type slotMap struct {
	first map[uint32]slot
	next  []slot
}

func (m *slotMap) add(number uint64, s slot) {
	if m.first == nil {
		m.first = map[uint32]slot{}
	}
	for len(m.next) <= int(s) {
		m.next = append(m.next, 0)
	}
	m.next[s], m.first[uint32(number)] = m.first[uint32(number)], s
}

// remove takes out a slot that was added under this number.
func (m *slotMap) remove(number uint64, s slot) {
	previous := m.first[uint32(number)]
	switch {
	case previous != s:
		for m.next[previous] != s {
			previous = m.next[previous]
		}
		m.next[previous] = m.next[s]
	case m.next[s] != 0:
		m.first[uint32(number)] = m.next[s]
	default:
		delete(m.first, uint32(number))
	}
}

func (m *slotMap) all(number uint64) iter.Seq[slot] {
	return func(yield func(slot) bool) {
		for s := m.first[uint32(number)]; s != 0 && yield(s); {
			s = m.next[s]
		}
	}
}
