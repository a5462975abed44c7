package match

import (
	"cmp"
	"iter"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// Term is a hash of a value, such as a surname or a phone number, whose customers the store counts.
type Term int64

// Two terms describe the source rather than a value. returnedTerm counts the customers with several orders, and variedTerm
// those of them whose name or birth date differs between the last two. See sloppiness.
var (
	returnedTerm = Term(hash('R', 0))
	variedTerm   = Term(hash('V', 0))
)

// textTerm is zero for a missing value.
func textTerm(kind byte, text string) Term {
	if text == "" {
		return 0
	}
	return Term(hash(kind, 0, text))
}

func firstNameTerm(key string) Term { return textTerm('F', key) }
func surnameTerm(part string) Term  { return textTerm('L', part) }
func postalTerm(code string) Term   { return textTerm('Z', code) }
func cityTerm(key string) Term      { return textTerm('C', key) }

// birthTerm is zero except for a first of January. Other dates are about equally common, and need no count. That one is
// often a form's default, or written when only the year is known.
func birthTerm(birth person.Date) Term {
	if birth.Month() != 1 || birth.Day() != 1 {
		return 0
	}
	return Term(hash('B', int(birth)))
}

// The kinds of contact.
const (
	byEmail = iota
	byPhone
	byAddress
	contactKinds
)

// contactTerms yields the kind and the term of each contact that the person has.
func contactTerms(v *person.Person) iter.Seq2[uint8, Term] {
	return func(yield func(uint8, Term) bool) {
		for kind, term := range [contactKinds]Term{byEmail: textTerm('E', v.Email), byPhone: textTerm('P', v.Phone), byAddress: addressTerm(v)} {
			if term != 0 && !yield(uint8(kind), term) {
				return
			}
		}
		if !v.HasMoreContacts() {
			return
		}
		for _, email := range v.MoreEmails() {
			if !yield(byEmail, textTerm('E', email)) {
				return
			}
		}
		for _, phone := range v.MorePhones() {
			if !yield(byPhone, textTerm('P', phone)) {
				return
			}
		}
	}
}

func addressTerm(v *person.Person) Term {
	area := cmp.Or(v.PostalCode, v.Keys.City)
	if v.Keys.House == "" || area == "" {
		return 0
	}
	return Term(hash('A', 0, v.Keys.Street, v.Keys.House, area))
}

// Terms gives the profile's terms, sorted and distinct: two for a bare name, about seven with
// full contact details.
func (p Profile) Terms() []Term {
	if p.terms != nil {
		return p.terms
	}
	terms := make([]Term, 0, 16)
	for i := range p.Records {
		v := &p.Records[i].Person
		if i > 0 && *v == p.Records[i-1].Person {
			continue
		}
		last := surnameParts(v.Keys.Last)
		terms = append(terms, firstNameTerm(v.Keys.First), surnameTerm(last[0]), surnameTerm(last[1]),
			birthTerm(v.Birth), postalTerm(v.PostalCode), cityTerm(v.Keys.City))
		for _, term := range contactTerms(v) {
			terms = append(terms, term)
		}
	}
	return slices.DeleteFunc(sortedSet(append(terms, p.Habits()...)), func(t Term) bool { return t == 0 })
}

// Habits gives those of Terms that describe how carefully the source is typed, rather than a value.
func (p Profile) Habits() []Term {
	switch returned, varied := p.variation(); {
	case varied:
		return []Term{returnedTerm, variedTerm}
	case returned:
		return []Term{returnedTerm}
	}
	return nil
}

// variation reports whether the customer has several orders, and whether the name, birth date or gender differs between
// the newest two. Older orders are left out, since a regular would otherwise always differ somewhere.
func (p Profile) variation() (returned, varied bool) {
	if len(p.Records) < 2 {
		return false, false
	}
	newest := p.latest()
	var before *Record
	for i := range p.Records {
		if r := &p.Records[i]; r.OrderID != newest.OrderID && (before == nil || newestFirst(r, before) < 0) {
			before = r
		}
	}
	return before != nil, before != nil && identityOf(&before.Person) != identityOf(&newest.Person)
}

// Terms gives every term whose count Decide reads, sorted and distinct: those of the profiles,
// and two that describe the whole source.
func (b Batch) Terms() []Term {
	terms := []Term{returnedTerm, variedTerm}
	for _, p := range slices.Concat(b.Evaluate, b.Candidates) {
		terms = append(terms, p.Terms()...)
	}
	return sortedSet(terms)
}

// identity is the names, birth date and gender of a person.
type identity struct {
	first, last string
	birth       person.Date
	gender      person.Gender
}

func identityOf(v *person.Person) identity {
	return identity{v.Keys.First, v.Keys.Last, v.Birth, v.Gender}
}
