package sweep

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity/person"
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

// headings lists each field's own name, then the other headings that it is known by.
var headings = [fieldCount][]string{
	personID:   {"person_id", "id osoby", "osoba id", "nr osoby"},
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

// plain reduces a heading to its letters and digits, so that "Data urodzenia" equals "DATA_URODZENIA".
func plain(heading string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, person.Fold(heading))
}

// vocabulary holds the headings for each field in plain form, the most telling first.
type vocabulary struct {
	headings [fieldCount][]string
	chosen   []field // by the user, so they must be found
}

// newVocabulary adds the source's column names to the usual headings. A heading that the user
// chose replaces all others for its field, and an empty one leaves the field out.
func newVocabulary(settings *config.Identity, chosen map[string]string) (*vocabulary, error) {
	v := &vocabulary{}
	mapped := map[string]string{"ordered_at": settings.Orders.OrderedAt, "status": settings.Orders.Status}
	if settings.Persons != nil {
		for _, column := range settings.Persons.Columns() {
			mapped[column.Key] = *column.Name
		}
	}
	mapped["person_id"] = mapped["id"]
	var names []string
	for f := range fieldCount {
		names = append(names, f.String())
		known := append(slices.Clone(headings[f]), mapped[f.String()])
		if heading, given := chosen[f.String()]; given {
			known = []string{heading}
			if heading != "" {
				v.chosen = append(v.chosen, f)
			}
		}
		for _, heading := range known {
			if plain(heading) != "" {
				v.headings[f] = append(v.headings[f], plain(heading))
			}
		}
	}
	for name := range chosen {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("--column names the field %q; the fields are %s", name, strings.Join(names, ", "))
		}
	}
	return v, nil
}

// layout holds the position of each field in a row, or -1.
type layout [fieldCount]int

func (l *layout) has(f field) bool { return l[f] >= 0 }

func (v *vocabulary) locate(header []string) (l layout) {
	plains := make([]string, len(header))
	for i, heading := range header {
		plains[i] = plain(heading)
	}
	for f := range fieldCount {
		l[f] = -1
		for _, heading := range v.headings[f] {
			if l[f] = slices.Index(plains, heading); l.has(f) {
				break
			}
		}
	}
	return l
}

// recognised is how many fields a row would give as the header.
func (v *vocabulary) recognised(header []string) int {
	l := v.locate(header)
	return len(slices.DeleteFunc(l[:], func(at int) bool { return at < 0 }))
}

// layout insists on the fields that are needed, and on no doubt about which column holds each.
func (v *vocabulary) layout(header []string) (layout, error) {
	l := v.locate(header)
	for _, f := range slices.Concat(v.chosen, requiredFields) {
		if !l.has(f) {
			return l, fmt.Errorf("no column holds %s; the header has %q; name the right one with --column %s=HEADING", f, header, f)
		}
	}
	for f, at := range l {
		if at >= 0 && slices.ContainsFunc(header[at+1:], func(other string) bool { return plain(other) == plain(header[at]) }) {
			return l, fmt.Errorf("two columns are headed %q; rename the one that does not hold %s", header[at], field(f))
		}
	}
	return l, nil
}
