package sweep

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity/person"
	"github.com/tailrace/tailrace/processors/identity/sheet"
)

// field is one thing that a sample can say about a person.
type field int

const (
	personID field = iota
	orderID
	orderedAt
	status
	role
	firstName
	lastName
	gender
	birthDate
	email
	phone
	street
	postalCode
	city
	ldeID
	truth
	fieldCount
)

var requiredFields = []field{firstName, lastName, gender, birthDate}

// joiners lists the fields that may come in several columns, and how to make one value of those.
var joiners = map[field]func([]string) string{email: person.JoinContacts, phone: person.JoinContacts, street: person.JoinStreet}

// headings lists each field's own name, then the other headings that it is known by.
var headings = [fieldCount][]string{
	personID:   sheet.PersonIDHeadings,
	orderID:    {"order_id", "order", "id zamówienia", "zamówienie id", "zamówienie", "nr zamówienia", "numer zamówienia", "nr rezerwacji"},
	orderedAt:  {"ordered_at", "order date", "data zamówienia", "data rezerwacji", "data sprzedaży"},
	status:     {"status", "status zamówienia"},
	role:       {"role", "rola"},
	firstName:  {"first_name", "given name", "forename", "imię", "imiona"},
	lastName:   {"last_name", "surname", "family name", "nazwisko"},
	gender:     {"gender", "sex", "płeć"},
	birthDate:  {"birth_date", "date of birth", "dob", "data urodzenia", "data ur."},
	email:      {"email", "email address", "mail", "adres e-mail"},
	phone:      {"phone", "phone number", "telefon", "tel.", "nr telefonu", "numer telefonu"},
	street:     {"street", "address", "ulica", "ulica i numer", "adres"},
	postalCode: {"postal_code", "postcode", "zip", "kod pocztowy"},
	city:       {"city", "town", "miasto", "miejscowość"},
	ldeID:      {"lde_id", "lde", "id lde", "nr lde"},
	truth:      {"truth", "prawda"},
}

func (f field) String() string { return headings[f][0] }

// headingSet says by which headings a sample's columns are recognised. They are kept as sheet.Plain gives them.
type headingSet struct {
	// choices lists, for each field, the ways in which a sample may hold it, the preferred one first.
	// A choice is one heading, or several for a field that has a joiner.
	choices [fieldCount][][]string
	// named lists the fields whose headings the user gave with --column. A sample must have those.
	named []field
}

// newHeadingSet adds the source's column names to the usual headings. A heading that the user
// named replaces all others for its field, and an empty one leaves the field out.
func newHeadingSet(settings *config.Identity, named map[string]string) (*headingSet, error) {
	set, mapped := &headingSet{}, mappedColumns(settings)
	var fieldNames []string
	for f := range fieldCount {
		fieldNames = append(fieldNames, f.String())
		heading, isNamed := named[f.String()]
		switch {
		case !isNamed:
			if len(mapped[f.String()]) > 1 {
				set.addChoice(f, mapped[f.String()]...)
			}
			for _, heading := range slices.Concat(headings[f], mapped[f.String()]) {
				set.addChoice(f, heading)
			}
		case heading != "":
			set.named = append(set.named, f)
			if joiners[f] != nil {
				set.addChoice(f, strings.Split(heading, "+")...)
			}
			set.addChoice(f, heading)
		}
	}
	for name := range named {
		if !slices.Contains(fieldNames, name) {
			return nil, fmt.Errorf("--column names the field %q; the fields are %s", name, strings.Join(fieldNames, ", "))
		}
	}
	return set, nil
}

// mappedColumns gives the source's columns by the name of the field that they hold.
func mappedColumns(settings *config.Identity) map[string][]string {
	mapped := map[string][]string{"ordered_at": {settings.Orders.OrderedAt}, "status": {settings.Orders.Status}}
	if settings.Persons != nil {
		for _, column := range settings.Persons.Columns() {
			mapped[column.Key] = column.Names()
		}
	}
	mapped["person_id"] = mapped["id"]
	return mapped
}

func (s *headingSet) addChoice(f field, headings ...string) {
	if choice := sheet.Plain(headings); !slices.Contains(choice, "") {
		s.choices[f] = append(s.choices[f], choice)
	}
}

// layout holds the positions of each field's columns in a row.
type layout [fieldCount][]int

func (l *layout) has(f field) bool { return len(l[f]) > 0 }

// value reads a field from a row's cells. A row may end before its last columns.
func (l *layout) value(f field, cells []string) string {
	values := make([]string, 0, 4)
	for _, at := range l[f] {
		if at < len(cells) {
			values = append(values, cells[at])
		}
	}
	if len(values) > 1 {
		return joiners[f](slices.Clone(values))
	}
	return strings.Join(values, "")
}

// locate takes, for each field, the first choice whose headings are all in the header.
func (s *headingSet) locate(header []string) (l layout) {
	header = sheet.Plain(header)
	for f := range fieldCount {
		for _, choice := range s.choices[f] {
			positions := make([]int, len(choice))
			for i, heading := range choice {
				positions[i] = slices.Index(header, heading)
			}
			if !slices.Contains(positions, -1) {
				l[f] = positions
				break
			}
		}
	}
	return l
}

// countFields is how many fields a row would give if it were the header.
func (s *headingSet) countFields(header []string) int {
	l := s.locate(header)
	return len(slices.DeleteFunc(l[:], func(positions []int) bool { return len(positions) == 0 }))
}

// layout is locate for the real header. It refuses one that lacks a needed field, or has a field's heading twice.
func (s *headingSet) layout(header []string) (layout, error) {
	l := s.locate(header)
	for _, f := range slices.Concat(s.named, requiredFields) {
		if !l.has(f) {
			return l, fmt.Errorf("no column holds %s; the header has %q; name the right one with --column %s=HEADING", f, header, f)
		}
	}
	for f, positions := range l {
		for _, at := range positions {
			if err := sheet.CheckUnique(header, at, field(f).String()); err != nil {
				return l, err
			}
		}
	}
	return l, nil
}
