package match

import (
	"cmp"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// groupValues holds the distinct values in a group of records. With it, comparing two groups takes about the same time
// however many records they have.
type groupValues struct {
	newest *Record
	period period // of all the orders

	first, middle, last  variants[string]
	birth                variants[person.Date]
	street, postal, city variants[string]
	houses               set[string]
	genders              set[person.Gender]
	loyaltyIDs           set[string]
	contacts             [contactKinds]set[Term]
	// own is, for each kind of contact, the period in which the person gave one that is probably their own. A participant's
	// row does not count, as it may repeat the orderer's contact. Nor does a contact that many customers have.
	own [contactKinds]period

	orders, participantOrders set[int64]       // all orders, and those as a participant
	ownHashes                 set[CoTraveller] // how this person appears among the co-travellers of others
	coTravellers              set[CoTraveller]
	coParticipants            set[CoTraveller] // who was a participant when this person was one too
	mostCoTravellers          int              // on any one order
	sides                     set[side]
}

// newGroupValues makes room for the values that most groups have. One allocation is much faster than one for each field.
func newGroupValues() *groupValues {
	room := new(struct {
		groupValues
		texts  [5]variant[string]
		birth  [1]variant[person.Date]
		house  [1]string
		gender [1]person.Gender
		terms  [contactKinds]Term
		orders [2][4]int64
		own    [2]CoTraveller
		others [2][6]CoTraveller
	})
	d := &room.groupValues
	d.birth, d.houses, d.genders = room.birth[:0], room.house[:0], room.gender[:0]
	for i, field := range [...]*variants[string]{&d.first, &d.last, &d.street, &d.postal, &d.city} {
		*field = room.texts[i : i : i+1]
	}
	for kind := range d.contacts {
		d.contacts[kind] = room.terms[kind : kind : kind+1]
	}
	d.orders, d.participantOrders = room.orders[0][:0], room.orders[1][:0]
	d.ownHashes, d.coTravellers, d.coParticipants = room.own[:0], room.others[0][:0], room.others[1][:0]
	return d
}

func (m *matcher) collectValues(records []entry) *groupValues {
	d := newGroupValues()
	for _, r := range records {
		m.addRecord(d, r)
	}
	return d
}

// addRecord adds a record's values to those of a group.
func (m *matcher) addRecord(d *groupValues, r entry) {
	if d.newest == nil || newestFirst(r.Record, d.newest) < 0 {
		d.newest = r.Record
	}
	d.addPerson(&r.Person, r.order)
	d.ownHashes.add(r.self)
	d.period.include(r.OrderedAt.Unix())
	for _, c := range r.contacts {
		d.contacts[c.kind].add(c.term)
		if r.Role != Participant && c.private {
			d.own[c.kind].include(r.OrderedAt.Unix())
		}
	}
	d.orders.add(r.order)
	if r.Role == Participant {
		d.participantOrders.add(r.order)
	}
	for _, other := range r.CoTravellers {
		d.coTravellers.add(other &^ participantBit)
		if r.Role == Participant && other&participantBit != 0 {
			d.coParticipants.add(other &^ participantBit)
		}
	}
	d.mostCoTravellers = max(d.mostCoTravellers, len(r.CoTravellers))
	for _, s := range m.rulings.sides[r.PersonID] {
		d.sides.add(s)
	}
}

func (d *groupValues) addPerson(v *person.Person, order int64) {
	d.first.add(v.Keys.First, order)
	d.middle.add(v.Keys.Middle, order)
	d.last.add(v.Keys.Last, order)
	d.birth.add(v.Birth, order)
	d.street.add(v.Keys.Street, order)
	d.postal.add(v.PostalCode, order)
	d.city.add(v.Keys.City, order)
	d.houses.add(v.Keys.House)
	d.genders.add(v.Gender)
	d.loyaltyIDs.add(v.LDE)
}

// period is a stretch of time, in Unix seconds.
type period struct {
	known    bool
	from, to int64
}

func (p *period) include(t int64) {
	if !p.known {
		*p = period{true, t, t}
	}
	p.from, p.to = min(p.from, t), max(p.to, t)
}

func (p period) overlaps(q period) bool { return p.from < q.to && q.from < p.to }

// gap is the time between two periods, or 0 if they overlap.
func (p period) gap(q period) int64 { return max(p.from-q.to, q.from-p.to, 0) }

// set is a sorted slice that never holds the zero value.
type set[T cmp.Ordered] []T

func (s *set[T]) add(value T) {
	var missing T
	if value == missing {
		return
	}
	if at, found := slices.BinarySearch(*s, value); !found {
		*s = slices.Insert(*s, at, value)
	}
}

func (s set[T]) has(value T) bool {
	_, found := slices.BinarySearch(s, value)
	return found
}

// common yields the values in both sets, at a cost that follows the smaller.
func (s set[T]) common(other set[T]) func(func(T) bool) {
	if len(s) > len(other) {
		s, other = other, s
	}
	return func(yield func(T) bool) {
		for _, value := range s {
			if other.has(value) && !yield(value) {
				return
			}
		}
	}
}

func (s set[T]) intersects(other set[T]) bool {
	for range s.common(other) {
		return true
	}
	return false
}

const (
	maxVariants = 16 // how many values of a field are kept
	maxCompared = 6  // how many of those are compared
	maxSupport  = 4  // the number of orders beyond which more add no trust in a value
)

// variant is one value of a field. Its support counts orders, not records, because the roles of
// one order are usually copied from each other, mistakes included.
type variant[T cmp.Ordered] struct {
	value   T
	support int
	orders  [maxSupport]int64
}

// variants lists the values that a field has had, the one on most orders first.
type variants[T cmp.Ordered] []variant[T]

func (t *variants[T]) add(value T, order int64) {
	var missing T
	if value == missing {
		return
	}
	at := slices.IndexFunc(*t, func(v variant[T]) bool { return v.value == value })
	if at < 0 {
		*t = append((*t)[:min(len(*t), maxVariants-1)], variant[T]{value: value})
		at = len(*t) - 1
	}
	v := &(*t)[at]
	if v.support == maxSupport || slices.Contains(v.orders[:v.support], order) {
		return
	}
	v.orders[v.support] = order
	v.support++
	if len(*t) == 1 {
		return
	}
	slices.SortFunc(*t, func(a, b variant[T]) int {
		return cmp.Or(cmp.Compare(b.support, a.support), cmp.Compare(a.value, b.value))
	})
}

func (t variants[T]) compared() variants[T] { return t[:min(len(t), maxCompared)] }
