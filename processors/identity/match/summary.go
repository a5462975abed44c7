package match

import (
	"cmp"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// Summary is what is shown of a customer.
type Summary struct {
	FirstName, LastName      string
	Gender                   person.Gender
	Birth                    person.Date
	Emails, Phones           []string // sorted, never nil
	Street, PostalCode, City string
	LDE                      string
}

// Summary takes each value from the newest record that has one, and unites e-mails and phones.
// A name typed without its diacritics does not displace the same name with them.
func (p Profile) Summary() Summary {
	s := Summary{Emails: []string{}, Phones: []string{}}
	records := p.newest()
	s.FirstName, s.LastName = bestNames(records)
	for _, r := range records {
		v := &r.Person
		s.Gender = cmp.Or(s.Gender, v.Gender)
		s.Birth = cmp.Or(s.Birth, v.Birth)
		s.Street = cmp.Or(s.Street, v.Street)
		s.PostalCode = cmp.Or(s.PostalCode, v.PostalCode)
		s.City = bestSpelling(s.City, v.City)
		s.LDE = cmp.Or(s.LDE, v.LDE)
		if v.Email != "" {
			s.Emails = append(s.Emails, v.Email)
		}
		if v.Phone != "" {
			s.Phones = append(s.Phones, v.Phone)
		}
		if v.HasMoreContacts() {
			s.Emails, s.Phones = append(s.Emails, v.MoreEmails()...), append(s.Phones, v.MorePhones()...)
		}
	}
	s.Emails, s.Phones = sortedSet(s.Emails), sortedSet(s.Phones)
	return s
}

// bestNames takes the names from the newest record that does not have them swapped. If that has a diminutive such as Ola
// and an older one has the formal name, it takes the formal name.
func bestNames(newest []*Record) (first, last string) {
	var firstKey string
	for _, r := range newest {
		v := &r.Person
		if v.Swapped() {
			continue
		}
		if first == "" || person.IsDiminutive(firstKey, v.Gender) && person.SameName(firstKey, v.Keys.First) {
			first, firstKey = v.FirstName, v.Keys.First
		}
		first, last = bestSpelling(first, v.FirstName), bestSpelling(last, v.LastName)
	}
	if first == "" && len(newest) > 0 {
		return newest[0].Person.FirstName, newest[0].Person.LastName
	}
	return first, last
}

// bestSpelling returns the newer text, unless the older is the same with more diacritics, which shows in its taking more
// bytes.
func bestSpelling(newer, older string) string {
	if newer == "" || len(older) > len(newer) && person.Fold(older) == person.Fold(newer) {
		return older
	}
	return newer
}
