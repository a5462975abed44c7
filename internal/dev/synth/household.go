package synth

import (
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// individual is somebody as they really are.
type individual struct {
	truth         int64
	female        bool
	first, middle string
	last          changing[string]
	born          time.Time
	email, phone  changing[string]
	loyaltyID     string
	informal      bool // often gives a diminutive
	home          *changing[address]
}

// changing is a value that may be replaced once.
type changing[T any] struct {
	before, after T
	when          time.Time
}

func (c changing[T]) at(t time.Time) T {
	if t.Before(c.when) {
		return c.before
	}
	return c.after
}

type address struct {
	street       string
	house, flat  int
	postal, city string
}

// household is a family at one address. It is generated again from its number for each of its orders, so none is kept in memory.
type household struct {
	random
	number  int64
	home    changing[address]
	members []*individual
}

const maxMembers = 16

func newHousehold(seed uint64, number int64) *household {
	h := &household{random: newRandom(seed, number), number: number}
	h.home = changing[address]{h.address(), h.address(), h.changeTime(0.25)}
	surname, born := h.surname(), h.between(1945, 1999)
	if h.chance(0.25) {
		h.add(h.chance(0.55), surname, h.day(born))
		return h
	}
	father := h.add(false, surname, h.day(born))
	if number > 1 && h.chance(0.001) { // a stranger elsewhere has his very name and birth date
		if double := newHousehold(seed, 1+h.Int64N(number-1)).members[0]; !double.female {
			father.first, father.last, father.born = double.first, double.last, double.born
			surname, born = double.last.before, double.born.Year()
		}
	}
	mother := h.add(true, surname, h.day(min(born+h.between(-2, 6), 2000)))
	h.marry(mother)
	for range pick(h.random, 0, 0, 1, 1, 2, 2, 3) {
		if born := mother.born.Year() + h.between(20, 40); born < firstOrder.Year() {
			h.addChild(father, surname, h.day(born))
		}
	}
	return h
}

func (h *household) marry(wife *individual) {
	maiden := feminine(h.surname())
	if h.chance(0.1) {
		wife.last.after = maiden + "-" + wife.last.after
	}
	wife.last.before = maiden
	switch {
	case wife.born.Year() > 1984:
		wife.last.when = h.changeTime(0.5)
	case h.chance(0.88):
		wife.last.when = time.Time{} // long married
	}
}

func (h *household) addChild(father *individual, surname string, born time.Time) {
	child := h.add(h.chance(0.5), surname, born)
	nameTaken := slices.ContainsFunc(h.members[2:], func(m *individual) bool { return m.first == father.first })
	if !child.female && !nameTaken && h.chance(0.06) {
		child.first = father.first
	}
	if h.chance(0.025) {
		h.add(h.chance(0.5), surname, born)
	}
}

func (h *household) add(female bool, surname string, born time.Time) *individual {
	if female {
		surname = feminine(surname)
	}
	m := &individual{
		truth: h.number*maxMembers + int64(len(h.members)), female: female, born: born, home: &h.home,
		last: changing[string]{surname, surname, h.changeTime(0)}, informal: h.chance(0.2),
	}
	for m.first == "" || slices.ContainsFunc(h.members, func(other *individual) bool { return other.first == m.first }) {
		m.first = h.firstName(female, born.Year())
	}
	if h.chance(0.4) {
		m.middle = h.firstName(female, 1970)
	}
	if h.chance(0.12) {
		m.loyaltyID = fmt.Sprintf("LDE%08d", m.truth)
	}
	m.email = changing[string]{h.email(m), h.email(m), h.changeTime(0.2)}
	m.phone = changing[string]{h.phone(), h.phone(), h.changeTime(0.15)}
	h.members = append(h.members, m)
	return m
}

func (d random) email(m *individual) string {
	first, last := person.Fold(m.first), person.Fold(m.last.before)
	mailbox := pick(d, first+"."+last, first[:1]+last, last+"."+first, first+"_"+last[:min(3, len(last))])
	return fmt.Sprintf("%s%d@%s", mailbox, d.IntN(1000), pick(d, mailDomains...))
}

func (d random) phone() string {
	return fmt.Sprintf("%d%07d", pick(d, 50, 51, 53, 57, 60, 66, 69, 72, 78, 79, 88), d.IntN(10_000_000))
}

func (d random) address() address {
	a := address{street: pick(d, streets...), house: 1 + d.skewed(150)}
	var area int
	if d.chance(0.55) {
		city := d.skewed(len(cities))
		a.city, a.flat, area = cities[city], d.between(1, 80), 1000+city*4000+d.IntN(600)
	} else {
		stem, ending := d.IntN(len(villageStems)), d.IntN(len(villageEndings))
		a.city, area = villageStems[stem]+villageEndings[ending], 2000+stem*3200+ending*100+d.IntN(4)
	}
	a.postal = fmt.Sprintf("%02d-%03d", area/1000, area%1000)
	return a
}

// party picks who travels. The first is an adult, who places the order.
func (h *household) party(d random, at time.Time) []*individual {
	age := func(m *individual) int { return at.Year() - m.born.Year() }
	adults := slices.DeleteFunc(slices.Clone(h.members), func(m *individual) bool { return age(m) < 19 })
	leader := adults[d.skewed(len(adults))]
	party := []*individual{leader}
	if d.chance(0.12) {
		return party
	}
	for _, m := range h.members {
		grownChild := m.truth%maxMembers >= 2 && age(m) > 20
		if m != leader && d.chance(0.88) && (!grownChild || d.chance(0.25)) {
			party = append(party, m)
		}
	}
	return party
}
