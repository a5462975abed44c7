package synth

import (
	"fmt"
	"strings"
	"time"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// clerk writes people down, not always correctly.
type clerk struct {
	dice
	noise float64
}

func (c clerk) slips(p float64) bool { return c.chance(p * c.noise) }

// takeOrder gives the rows of one order.
func (c clerk) takeOrder(party []*individual, at time.Time) []Person {
	leader := party[0]
	orderer := c.identify(leader, at)
	c.addContacts(&orderer.Raw, leader, at)
	rows := []Person{orderer.as("orderer")}
	if c.chance(0.6) {
		rows = append(rows, orderer.as("payer"))
	}
	sharesContacts := c.chance(0.35)
	for _, m := range party {
		row := c.identify(m, at)
		switch {
		case m == leader && c.chance(0.7):
			row = orderer
		case sharesContacts:
			row.Email, row.Phone = orderer.Email, orderer.Phone
			row.Street, row.PostalCode, row.City = orderer.Street, orderer.PostalCode, orderer.City
		case at.Year()-m.born.Year() > 18 && c.chance(0.15):
			c.addContacts(&row.Raw, m, at)
		}
		rows = append(rows, row.as("participant"))
	}
	if c.chance(0.1) {
		restyle(rows, pick(c.dice, strings.ToUpper, strings.ToLower, person.Fold))
	}
	return rows
}

func (p Person) as(role string) Person {
	p.Role = role
	return p
}

func restyle(rows []Person, style func(string) string) {
	for i := range rows {
		r := &rows[i]
		r.FirstName, r.LastName, r.Street, r.City = style(r.FirstName), style(r.LastName), style(r.Street), style(r.City)
	}
}

func (c clerk) identify(m *individual, at time.Time) Person {
	r := person.Raw{FirstName: c.givenNames(m), LastName: c.lastName(m.last.at(at)), BirthDate: c.birthDate(m.born)}
	if c.slips(0.008) {
		r.FirstName, r.LastName = r.LastName, r.FirstName
	}
	switch {
	case c.slips(0.006):
	case m.female != c.slips(0.003):
		r.Gender = pick(c.dice, "K", "K", "K", "F", "kobieta")
	default:
		r.Gender = pick(c.dice, "M", "M", "M", "m", "mężczyzna")
	}
	if c.chance(0.55) {
		r.LDE = m.loyaltyID
	} else if c.slips(0.01) {
		r.LDE = "0"
	}
	return Person{Raw: r, Truth: m.truth}
}

func (c clerk) givenNames(m *individual) string {
	name := m.first
	if forms := diminutives[name]; forms != nil && m.informal && c.chance(0.4) {
		name = pick(c.dice, forms...)
	}
	if c.slips(0.015) {
		name = c.typo(name)
	}
	if m.middle != "" && c.chance(0.15) {
		name += " " + m.middle
	}
	return name
}

var misspellings = [][2]string{{"rz", "ż"}, {"ż", "rz"}, {"ó", "u"}, {"u", "ó"}, {"ch", "h"}, {"ą", "on"}, {"ę", "en"}, {"w", "v"}}

func (c clerk) lastName(name string) string {
	if maiden, married, double := strings.Cut(name, "-"); double {
		name = pick(c.dice, name, name, name, maiden+" "+married, married, maiden)
	}
	if c.slips(0.03) {
		change := pick(c.dice, misspellings...)
		name = strings.Replace(name, change[0], change[1], 1)
	}
	if c.slips(0.02) {
		name = c.typo(name)
	}
	return name
}

// typo drops, doubles, replaces or swaps a letter.
func (d dice) typo(text string) string {
	letters := []rune(text)
	if len(letters) < 3 {
		return text
	}
	at := d.IntN(len(letters) - 1)
	switch d.IntN(4) {
	case 0:
		return string(letters[:at+1]) + string(letters[at+2:])
	case 1:
		return string(letters[:at+1]) + string(letters[at:])
	case 2:
		letters[at] = 'a' + d.Int32N(26)
	default:
		letters[at], letters[at+1] = letters[at+1], letters[at]
	}
	return string(letters)
}

func (c clerk) birthDate(born time.Time) string {
	switch {
	case c.slips(0.0125):
		return pick(c.dice, "", "1900-01-01")
	case c.slips(0.002):
		return "1970-01-01"
	case c.slips(0.008) && born.Day() <= 12:
		return fmt.Sprintf("%d-%02d-%02d", born.Year(), born.Day(), born.Month())
	case c.slips(0.012):
		born = c.wrongDigit(born)
	}
	return born.Format(time.DateOnly)
}

// wrongDigit gives another real date that differs in one digit.
func (d dice) wrongDigit(date time.Time) time.Time {
	for {
		digits := []byte(date.Format(time.DateOnly))
		digits[pick(d, 2, 3, 5, 6, 8, 9)] = pick(d, []byte("0123456789")...)
		if wrong, err := time.Parse(time.DateOnly, string(digits)); err == nil && !wrong.Equal(date) {
			return wrong
		}
	}
}

func (c clerk) addContacts(r *person.Raw, m *individual, at time.Time) {
	r.Email, r.Phone = m.email.at(at), m.phone.at(at)
	switch {
	case c.chance(0.08):
		agent := 1 + c.skewed(30)
		r.Email, r.Phone = fmt.Sprintf("rezerwacje@biuro%d.example", agent), fmt.Sprintf("2255010%02d", agent)
	case c.slips(0.03):
		r.Email, r.Phone = pick(c.dice, "", "brak@brak.pl", "brak"), pick(c.dice, "", "000000000", r.Phone)
	case c.slips(0.02):
		r.Email = c.typo(r.Email)
	}
	if p := r.Phone; p != "" {
		r.Phone = pick(c.dice, p, p, "+48"+p, "0048"+p, p[:3]+" "+p[3:6]+" "+p[6:], "+48 "+p[:3]+"-"+p[3:6]+"-"+p[6:])
	}
	if c.chance(0.85) {
		home := m.home.at(at)
		r.Street, r.PostalCode, r.City = c.street(home), home.postal, home.city
	}
}

func (c clerk) street(a address) string {
	name := a.street
	if c.slips(0.03) {
		name = c.typo(name)
	}
	text := fmt.Sprintf("%s%s %d", pick(c.dice, "ul. ", "ul. ", "ul.", "ulica ", ""), name, a.house)
	if a.flat > 0 {
		text += fmt.Sprint(pick(c.dice, "/", "/", " m. ", " lok. "), a.flat)
	}
	return text
}
