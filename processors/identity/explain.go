package identity

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// Stored reasons hold no personal values, and speak of records as they were. An explanation
// is therefore made when it is read, from the records as they are, and so cannot contradict them.

// Observation is one thing that two groups of records have in common or not, in words and with the values.
type Observation struct {
	Field  string `json:"field"`
	Weighs Weight `json:"weighs"`
	Text   string `json:"text"`
}

// Weight says whether an observation speaks for one person or for two.
type Weight string

// The weights.
const (
	For     Weight = "for"
	Against Weight = "against"
	Neither Weight = "neither"
)

// coreFields are those that a namesake could share. Every other field links two records by more than chance.
var coreFields = []string{"first name", "surname", "birth date"}

// bothHave starts the text of an observation on a value that both groups have.
const bothHave = "Both have "

// explainer is an inspection with the source's rows of all the profiles' orders. Apart from explain, this file does no I/O.
type explainer struct {
	*inspection
	orders map[string]sourceOrder
	// onOrder caches personsOn.
	onOrder map[string][]writtenPerson
}

func (s *database) explain(ctx context.Context, tx *storeTx, numbers []int64) (*explainer, error) {
	in, err := s.inspect(ctx, tx, numbers, "")
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, p := range in.evaluated {
		ids = append(ids, orderIDs(p.Records)...)
	}
	e := &explainer{inspection: in, orders: tx.readOrders(ids, true), onOrder: map[string][]writtenPerson{}}
	return e, tx.flush(ctx)
}

func (e *explainer) personsOn(orderID string) []writtenPerson {
	persons, known := e.onOrder[orderID]
	if !known {
		persons = e.orders[orderID].writtenPersons(e.settings, orderID)
		e.onOrder[orderID] = persons
	}
	return persons
}

// written returns a record's row in the source, or nil if that has changed and Stage1 has yet to see it.
func (e *explainer) written(r *match.Record) *writtenPerson {
	persons := e.personsOn(r.OrderID)
	if at := slices.IndexFunc(persons, func(w writtenPerson) bool { return w.id == r.PersonID }); at >= 0 && persons[at].Person == r.Person {
		return &persons[at]
	}
	return nil
}

// spelling returns a record's names as the source has them: Kasia, where the record has Katarzyna.
func (e *explainer) spelling(r *match.Record) (first, last string) {
	if w := e.written(r); w != nil {
		return w.firstName, w.lastName
	}
	return r.Person.FirstName, r.Person.LastName
}

// spellings names a group by the ways in which it is written, and by its orders.
func (e *explainer) spellings(records []match.Record) string {
	names := valuesOf(records, func(r *match.Record) []string {
		first, last := e.spelling(r)
		return []string{first + " " + last}
	})
	orders := orderIDs(records)
	slices.SortFunc(orders, match.CompareIDs)
	noun := "orders"
	if len(orders) == 1 {
		noun = "order"
	}
	return fmt.Sprintf("%s (%s %s)", some(names, " / "), noun, some(orders, ", "))
}

// observe compares two groups field by field. reasons must be the Comparer's for these very groups.
func (e *explainer) observe(a, b []match.Record, reasons []match.Reason) []Observation {
	one := func(value func(*person.Person) string) func(*match.Record) []string {
		return func(r *match.Record) []string { return []string{value(&r.Person)} }
	}
	fields := []struct {
		name   string // as in match.Reason
		values func(*match.Record) []string
	}{
		{"first name", func(r *match.Record) []string { first, _ := e.spelling(r); return []string{first} }},
		{"surname", func(r *match.Record) []string { _, last := e.spelling(r); return []string{last} }},
		{"birth date", one(func(p *person.Person) string { return p.Birth.String() })},
		{"gender", one(func(p *person.Person) string { return string(p.Gender) })},
		{"loyalty id", one(func(p *person.Person) string { return p.LDE })},
		{"e-mail", func(r *match.Record) []string { return append([]string{r.Person.Email}, r.Person.MoreEmails()...) }},
		{"phone", func(r *match.Record) []string { return append([]string{r.Person.Phone}, r.Person.MorePhones()...) }},
		{"address", one(addressOf)},
	}
	observations := []Observation{}
	for _, field := range fields {
		o := observeValues(field.name, valuesOf(a, field.values), valuesOf(b, field.values), reasons)
		if o.Text != "" && (field.name != "gender" || o.Weighs != For) { // the first name has said as much
			observations = append(observations, o)
		}
	}
	if middle, weighed := reasonFor(reasons, "second given name"); weighed && middle.Bits < 0 {
		observations = append(observations, Observation{middle.Field, Against, "The second given names differ."})
	}
	return slices.Concat(observations, e.observeCoTravellers(a, b), observeOrders(a, b))
}

// observeValues compares one field's values on two sides. It says nothing if a side has no value.
func observeValues(field string, a, b []string, reasons []match.Reason) Observation {
	if len(a) == 0 || len(b) == 0 {
		return Observation{}
	}
	reason, weighed := reasonFor(reasons, field)
	if shared := common(a, b); len(shared) > 0 {
		o := Observation{field, For, bothHave + some(shared, " and ")}
		if strings.Contains(reason.Finding, "many customers") {
			o.Weighs, o.Text = Neither, o.Text+", but so do many other customers"
		}
		if others := slices.DeleteFunc(slices.Concat(a, b), func(v string) bool { return slices.Contains(shared, v) }); len(others) > 0 {
			o.Text += "; some records have " + some(others, " or ")
		}
		o.Text += "."
		return o
	}
	if !weighed && field == "address" {
		reason, weighed = reasonFor(reasons, "place")
	}
	o := Observation{Field: field, Weighs: Against}
	switch {
	case !weighed:
		reason.Finding = "different"
	case reason.Finding == "same":
		o.Weighs, reason.Finding = For, "the same, written differently"
	case reason.Bits > 0:
		o.Weighs = Neither // alike enough to be a mistake, but not the same
	}
	separator := " and "
	if len(a)+len(b) > 2 || field == "address" {
		separator = " against "
	}
	o.Text = some(a, " or ") + separator + some(b, " or ") + ": " + reason.Finding + "."
	return o
}

func (e *explainer) observeCoTravellers(a, b []match.Record) []Observation {
	type traveller struct {
		first string
		birth person.Date
	}
	themselves, names := map[traveller]bool{}, map[traveller]string{}
	for _, r := range slices.Concat(a, b) {
		themselves[traveller{r.Person.Keys.First, r.Person.Birth}] = true
	}
	ofA, ofB := orderIDs(a), orderIDs(b)
	var shared []string
	for i, order := range slices.Concat(ofA, ofB) {
		for _, w := range e.personsOn(order) {
			switch t := (traveller{w.Keys.First, w.Birth}); {
			case !w.complete || themselves[t]:
			case i < len(ofA):
				names[t] = fmt.Sprintf("%s %s (born %s)", w.FirstName, w.LastName, w.Birth)
			case names[t] != "":
				shared = appendNew(shared, names[t])
			}
		}
	}
	if len(shared) == 0 || len(common(ofA, ofB)) > 0 { // on one order they have all others in common
		return nil
	}
	return []Observation{{"fellow travellers", For, "Both travelled with " + some(shared, " and ") + "."}}
}

func observeOrders(a, b []match.Record) []Observation {
	asParticipant := func(r *match.Record) []string {
		if r.Role != match.Participant {
			return nil
		}
		return []string{r.OrderID}
	}
	if shared := common(valuesOf(a, asParticipant), valuesOf(b, asParticipant)); len(shared) > 0 {
		return []Observation{{"order", Against, "Each has a place of their own as a participant on order " + shared[0] + "."}}
	}
	if shared := common(orderIDs(a), orderIDs(b)); len(shared) > 0 {
		return []Observation{{"order", For, "Both are on order " + shared[0] + ", in different roles."}}
	}
	return nil
}

func addressOf(p *person.Person) string {
	town := strings.TrimSpace(p.PostalCode + " " + p.City)
	if p.Street == "" || town == "" {
		return cmp.Or(p.Street, town)
	}
	return p.Street + ", " + town
}

func reasonFor(reasons []match.Reason, field string) (match.Reason, bool) {
	at := slices.IndexFunc(reasons, func(r match.Reason) bool { return r.Field == field })
	if at < 0 {
		return match.Reason{}, false
	}
	return reasons[at], true
}

// valuesOf lists each value once, and leaves out the empty one.
func valuesOf(records []match.Record, of func(*match.Record) []string) (values []string) {
	seen := map[string]bool{"": true}
	for i := range records {
		for _, value := range of(&records[i]) {
			if !seen[value] {
				seen[value], values = true, append(values, value)
			}
		}
	}
	return values
}

func orderIDs(records []match.Record) []string {
	return valuesOf(records, func(r *match.Record) []string { return []string{r.OrderID} })
}

func common(a, b []string) []string {
	if len(a) < len(b) {
		a, b = b, a
	}
	wanted := make(map[string]bool, len(b))
	for _, value := range b {
		wanted[value] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(value string) bool { return !wanted[value] })
}

// some lists the first few values, and counts the rest.
func some(values []string, separator string) string {
	const shown = 4
	if len(values) <= shown+1 {
		return strings.Join(values, separator)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(values[:shown], separator), len(values)-shown)
}
