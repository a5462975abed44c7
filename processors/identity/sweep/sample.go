package sweep

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity/person"
	"github.com/tailrace/tailrace/processors/identity/sheet"
)

// Options say how to read a sample where that cannot be seen from the sample itself.
type Options struct {
	Columns   map[string]string // heading by field name; an empty one ignores the field
	Encoding  string            // of a file without a byte order mark
	DateOrder DateOrder
}

// Sample is a checked list of persons.
type Sample struct {
	// Warnings say which lines or values were ignored. They name lines and columns, never values.
	Warnings []string

	origin   string // where it came from; a sweep of the same origin resumes
	settings *config.Identity
	layout   layout
	rows     []row
}

// row holds a person's fields as one string, which takes a third of the memory.
type row struct {
	line   int
	packed string
}

type fields [fieldCount]string

// fieldSeparator is in no cell: sheet.Rows removes it.
const fieldSeparator = "\x00"

func (f *fields) pack() string { return strings.Join(f[:], fieldSeparator) }

func (r row) fields() (f fields) {
	rest := r.packed
	for i := range f {
		f[i], rest, _ = strings.Cut(rest, fieldSeparator)
	}
	return f
}

// field is fields for a caller that needs only one.
func (r row) field(wanted field) string {
	rest := r.packed
	for range wanted {
		rest = rest[strings.IndexByte(rest, fieldSeparator[0])+1:]
	}
	value, _, _ := strings.Cut(rest, fieldSeparator)
	return value
}

// Len is the number of persons.
func (s *Sample) Len() int { return len(s.rows) }

func (s *Sample) sold(r row) bool { return !s.layout.has(status) || s.settings.Sold(r.field(status)) }

// builder makes a Sample of a header and rows, which come from a file or a table.
type builder struct {
	Sample
	options  Options
	headings *headingSet
	columns  int // in the header; 0 until that is read
	notes    sheet.Lines
}

func (s *Sample) warn(lines sheet.Lines, what string) {
	s.Warnings = append(s.Warnings, lines.Warning(what)...)
}

func newBuilder(origin string, settings *config.Identity, options Options) (*builder, error) {
	if !slices.Contains([]DateOrder{"", DayFirst, MonthFirst}, options.DateOrder) {
		return nil, fmt.Errorf("--date-order is %q; it must be %s or %s", options.DateOrder, DayFirst, MonthFirst)
	}
	withPolish := *settings
	withPolish.Roles = config.Roles{
		Customers: settings.Roles.Customers,
		Orderer:   slices.Concat(settings.Roles.Orderer, []string{config.Orderer, "zamawiający", "zamawiajacy", "zamawiająca"}),
		Payer:     slices.Concat(settings.Roles.Payer, []string{config.Payer, "płatnik", "platnik"}),
	}
	known, err := newHeadingSet(settings, options.Columns)
	return &builder{Sample: Sample{origin: origin, settings: &withPolish}, options: options, headings: known}, err
}

// add takes the header first, then each row, as sheet.Rows passes them on.
func (b *builder) add(line int, cells []string) (err error) {
	if b.columns == 0 {
		b.columns = len(cells)
		b.layout, err = b.headings.layout(cells)
		return err
	}
	var f fields
	for i := range fieldCount {
		f[i] = b.layout.value(i, cells)
	}
	if isNote(&f, sheet.CountFilled(cells)) {
		b.notes.Add(line)
		return nil
	}
	if slices.ContainsFunc(requiredFields, func(f field) bool { return b.layout[f][0] >= len(cells) }) {
		return fmt.Errorf("line %d has %d cells and the header %d; is the file cut short?", line, len(cells), b.columns)
	}
	return b.addPerson(line, &f)
}

// isNote recognises a line that is no person, such as the total "Razem: 120". A row with both names is always a person.
func isNote(f *fields, filled int) bool {
	if filled > 2 || f[birthDate] != "" {
		return false
	}
	_, err := strconv.Atoi(f[personID])
	named := strings.ContainsFunc(f[firstName], unicode.IsLetter) && strings.ContainsFunc(f[lastName], unicode.IsLetter)
	return !named && err != nil
}

func (b *builder) addPerson(line int, f *fields) error {
	const maxIDBytes = 200
	if !b.layout.has(personID) {
		f[personID] = strconv.Itoa(len(b.rows) + b.notes.Count + 1) // a row taken for a note keeps its number
	}
	if !b.layout.has(role) {
		f[role] = config.Payer // not participant: two participants of one order are never merged
	}
	for _, id := range []field{personID, orderID} {
		if person.IsRounded(f[id]) || len(f[id]) > maxIDBytes {
			return fmt.Errorf("line %d: %s is %.30q, which is too long or a rounded number; save the column as text", line, id, f[id])
		}
	}
	for _, plain := range []field{orderID, orderedAt, birthDate, truth} {
		f[plain] = plainValue(f[plain])
	}
	if f[personID] == "" {
		return fmt.Errorf("line %d has no person_id; fill it in, or have the rows numbered with --column person_id=", line)
	}
	b.rows = append(b.rows, row{line, f.pack()})
	return nil
}

// plainValue turns full-width digits into ordinary ones, and drops what programs write for a missing value.
// Taken for an order id, NULL would put strangers on one order.
func plainValue(text string) string {
	switch text {
	case "NULL", "null", `\N`, "NA", "N/A", "n/a", "NaN", "nan", "None", "-", "#N/A", "#N/D", "#N/D!", "#REF!", "#VALUE!", "#DIV/0!":
		return ""
	}
	return norm.NFKC.String(text)
}

func (b *builder) checkUniqueIDs() error {
	lineOf := make(map[string]int, len(b.rows))
	for _, r := range b.rows {
		id := r.field(personID)
		if earlier, taken := lineOf[id]; taken {
			return fmt.Errorf("lines %d and %d both have person_id %q; make it unique, or have the rows numbered with --column person_id=", earlier, r.line, id)
		}
		lineOf[id] = r.line
	}
	return nil
}

func (b *builder) finish() (*Sample, error) {
	if len(b.rows) == 0 {
		return nil, errors.New("there is a header, but no persons")
	}
	if err := b.checkUniqueIDs(); err != nil {
		return nil, err
	}
	if !b.layout.has(role) {
		b.settings.Roles.Customers = nil // the sample does not say who has which role
	}
	b.warn(b.notes, "lines without a person, ignored")
	if err := b.standardiseDates(); err != nil {
		return nil, err
	}
	for _, needed := range requiredFields {
		if !slices.ContainsFunc(b.rows, func(r row) bool { return r.field(needed) != "" }) {
			b.Warnings = append(b.Warnings, fmt.Sprintf("no row has a %s, so every person is skipped; name another column with --column %[1]s=HEADING", needed))
		}
	}
	var genders sheet.Lines
	var sold, orderers int
	for _, r := range b.rows {
		if text := r.field(gender); text != "" && person.ParseGender(text) == "" {
			genders.Add(r.line)
		}
		if b.sold(r) {
			sold++
		}
		if b.settings.Roles.Of(r.field(role)) != config.Participant {
			orderers++
		}
	}
	b.warn(genders, "genders not understood, taken as missing")
	if orderers == 0 && b.layout.has(orderID) {
		b.Warnings = append(b.Warnings, "everyone is a participant; if some are orderers or payers, list their role values in identity.roles")
	}
	if sold == 0 {
		return nil, fmt.Errorf("no row has the status %q; set identity.sold_status, or ignore the column with --column status=",
			strings.Join(b.settings.SoldStatus, " or "))
	}
	sample := b.Sample
	return &sample, nil
}
