package synth

import (
	"fmt"
	"strings"
	"time"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// typist enters people into orders, and makes mistakes in doing so. noise is Options.Noise.
type typist struct {
	random
	noise float64
}

// errs decides whether to make a mistake whose usual probability is p.
func (t typist) errs(p float64) bool { return t.chance(p * t.noise) }

// takeOrder gives the rows of one order.
func (t typist) takeOrder(party []*individual, at time.Time) []Person {
	leader := party[0]
	orderer := t.describePerson(leader, at)
	t.addContacts(&orderer.Raw, leader, at)
	rows := []Person{orderer.as("orderer")}
	if t.chance(0.6) {
		rows = append(rows, orderer.as("payer"))
	}
	sharesContacts := t.chance(0.35)
	for _, m := range party {
		row := t.describePerson(m, at)
		switch {
		case m == leader && t.chance(0.7):
			row = orderer
		case sharesContacts:
			row.Email, row.Phone = orderer.Email, orderer.Phone
			row.Street, row.PostalCode, row.City = orderer.Street, orderer.PostalCode, orderer.City
		case at.Year()-m.born.Year() > 18 && t.chance(0.15):
			t.addContacts(&row.Raw, m, at)
		}
		rows = append(rows, row.as("participant"))
	}
	if t.chance(0.1) {
		restyle(rows, pick(t.random, strings.ToUpper, strings.ToLower, person.Fold))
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

func (t typist) describePerson(m *individual, at time.Time) Person {
	r := person.Raw{FirstName: t.givenNames(m), LastName: t.lastName(m.last.at(at)), BirthDate: t.birthDate(m.born)}
	if t.errs(0.008) {
		r.FirstName, r.LastName = r.LastName, r.FirstName
	}
	switch {
	case t.errs(0.006):
	case m.female != t.errs(0.003):
		r.Gender = pick(t.random, "K", "K", "K", "F", "kobieta")
	default:
		r.Gender = pick(t.random, "M", "M", "M", "m", "mężczyzna")
	}
	if t.chance(0.55) {
		r.LDE = m.loyaltyID
	} else if t.errs(0.01) {
		r.LDE = "0"
	}
	return Person{Raw: r, Truth: m.truth}
}

func (t typist) givenNames(m *individual) string {
	name := m.first
	if forms := diminutives[name]; forms != nil && m.informal && t.chance(0.4) {
		name = pick(t.random, forms...)
	}
	if t.errs(0.015) {
		name = t.typo(name)
	}
	if m.middle != "" && t.chance(0.15) {
		name += " " + m.middle
	}
	return name
}

var misspellings = [][2]string{{"rz", "ż"}, {"ż", "rz"}, {"ó", "u"}, {"u", "ó"}, {"ch", "h"}, {"ą", "on"}, {"ę", "en"}, {"w", "v"}}

func (t typist) lastName(name string) string {
	if maiden, married, double := strings.Cut(name, "-"); double {
		name = pick(t.random, name, name, name, maiden+" "+married, married, maiden)
	}
	if t.errs(0.03) {
		change := pick(t.random, misspellings...)
		name = strings.Replace(name, change[0], change[1], 1)
	}
	if t.errs(0.02) {
		name = t.typo(name)
	}
	return name
}

// typo drops, doubles, replaces or swaps a letter.
func (d random) typo(text string) string {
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

func (t typist) birthDate(born time.Time) string {
	switch {
	case t.errs(0.0125):
		return pick(t.random, "", "1900-01-01")
	case t.errs(0.002):
		return "1970-01-01"
	case t.errs(0.008) && born.Day() <= 12:
		return fmt.Sprintf("%d-%02d-%02d", born.Year(), born.Day(), born.Month())
	case t.errs(0.012):
		born = t.wrongDigit(born)
	}
	return born.Format(time.DateOnly)
}

// wrongDigit gives another real date that differs in one digit.
func (d random) wrongDigit(date time.Time) time.Time {
	for {
		digits := []byte(date.Format(time.DateOnly))
		digits[pick(d, 2, 3, 5, 6, 8, 9)] = pick(d, []byte("0123456789")...)
		if wrong, err := time.Parse(time.DateOnly, string(digits)); err == nil && !wrong.Equal(date) {
			return wrong
		}
	}
}

func (t typist) addContacts(r *person.Raw, m *individual, at time.Time) {
	r.Email, r.Phone = m.email.at(at), m.phone.at(at)
	switch {
	case t.chance(0.08):
		agent := 1 + t.skewed(30)
		r.Email, r.Phone = fmt.Sprintf("rezerwacje@biuro%d.example", agent), fmt.Sprintf("2255010%02d", agent)
	case t.errs(0.03):
		r.Email, r.Phone = pick(t.random, "", "brak@brak.pl", "brak"), pick(t.random, "", "000000000", r.Phone)
	case t.errs(0.02):
		r.Email = t.typo(r.Email)
	}
	if p := r.Phone; p != "" {
		r.Phone = pick(t.random, p, p, "+48"+p, "0048"+p, p[:3]+" "+p[3:6]+" "+p[6:], "+48 "+p[:3]+"-"+p[3:6]+"-"+p[6:])
	}
	if t.chance(0.85) {
		home := m.home.at(at)
		r.Street, r.PostalCode, r.City = t.street(home), home.postal, home.city
	}
}

func (t typist) street(a address) string {
	name := a.street
	if t.errs(0.03) {
		name = t.typo(name)
	}
	text := fmt.Sprintf("%s%s %d", pick(t.random, "ul. ", "ul. ", "ul.", "ulica ", ""), name, a.house)
	if a.flat > 0 {
		text += fmt.Sprint(pick(t.random, "/", "/", " m. ", " lok. "), a.flat)
	}
	return text
}
