package sweep

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// Options say how to read a sample where that cannot be seen from the sample itself.
type Options struct {
	Columns   map[string]string // heading by field name; an empty one ignores the field
	Encoding  string            // of a file without a byte order mark
	DateOrder DateOrder
}

// Sample is a checked list of persons.
type Sample struct {
	// Warnings say what was passed over. They name lines and columns, never values.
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

func (f *fields) pack() string { return strings.Join(f[:], "\x00") }

func (r row) fields() (f fields) {
	rest := r.packed
	for i := range f {
		f[i], rest, _ = strings.Cut(rest, "\x00")
	}
	return f
}

// Len is the number of persons.
func (s *Sample) Len() int { return len(s.rows) }

func (s *Sample) sold(f *fields) bool { return !s.layout.has(status) || s.settings.Sold(f[status]) }

// builder makes a Sample of a header and rows, from either kind of source.
type builder struct {
	Sample
	options    Options
	vocabulary *vocabulary
	header     []string
	lineOf     map[string]int // by person id
	notes      trouble
}

// trouble counts the rows with one kind of fault.
type trouble struct{ count, firstLine int }

func (t *trouble) add(line int) {
	if t.count++; t.count == 1 {
		t.firstLine = line
	}
}

func (s *Sample) warn(t trouble, what string) {
	if t.count > 0 {
		s.Warnings = append(s.Warnings, fmt.Sprintf("%s: %d, the first on line %d", what, t.count, t.firstLine))
	}
}

func newBuilder(origin string, settings *config.Identity, options Options) (*builder, error) {
	if !slices.Contains([]DateOrder{"", DayFirst, MonthFirst}, options.DateOrder) {
		return nil, fmt.Errorf("--date-order is %q; it must be %s or %s", options.DateOrder, DayFirst, MonthFirst)
	}
	withPolish := *settings
	withPolish.Roles = config.Roles{
		Orderer: slices.Concat(settings.Roles.Orderer, []string{config.Orderer, "zamawiający", "zamawiajacy", "zamawiająca"}),
		Payer:   slices.Concat(settings.Roles.Payer, []string{config.Payer, "płatnik", "platnik"}),
	}
	vocabulary, err := newVocabulary(settings, options.Columns)
	return &builder{Sample: Sample{origin: origin, settings: &withPolish}, options: options, vocabulary: vocabulary, lineOf: map[string]int{}}, err
}

// add takes the header first, then each row.
func (b *builder) add(line int, cells []string) (err error) {
	filled := 0
	for i := range cells {
		if cells[i] = clean(cells[i]); cells[i] != "" {
			filled++
		}
	}
	switch {
	case b.header == nil:
		b.header = slices.Clone(cells)
		b.layout, err = b.vocabulary.layout(b.header)
		return err
	case filled == 0 || slices.Equal(cells, b.header):
		return nil
	case len(cells) > len(b.header) && strings.Join(cells[len(b.header):], "") != "":
		return fmt.Errorf("line %d has %d cells and the header %d; put quotes around a cell that holds the separator", line, len(cells), len(b.header))
	}
	var f fields
	for i, at := range b.layout {
		if at >= 0 && at < len(cells) {
			f[i] = cells[at]
		}
	}
	if isNote(&f, filled) {
		b.notes.add(line)
		return nil
	}
	if len(cells) <= slices.Max(b.layout[firstName:birthDate+1]) {
		return fmt.Errorf("line %d has %d cells and the header %d; is the file cut short?", line, len(cells), len(b.header))
	}
	return b.addPerson(line, &f)
}

// isNote recognises a line such as "Razem: 120" below the persons. A row with both names is none.
func isNote(f *fields, filled int) bool {
	_, err := strconv.Atoi(f[personID])
	named := strings.ContainsFunc(f[firstName], unicode.IsLetter) && strings.ContainsFunc(f[lastName], unicode.IsLetter)
	return !named && filled <= 2 && f[birthDate] == "" && err != nil
}

// clean also unwraps ="007", by which spreadsheets keep leading zeros, and undoes 12.0 for 12.
func clean(cell string) string {
	cell = strings.TrimSpace(strings.ReplaceAll(cell, "\x00", ""))
	if len(cell) > 2 && strings.HasPrefix(cell, `="`) && strings.HasSuffix(cell, `"`) {
		return cell[2 : len(cell)-1]
	}
	if whole, ok := strings.CutSuffix(cell, ".0"); ok && strings.Trim(whole, "0123456789") == "" {
		return whole
	}
	return cell
}

func (b *builder) addPerson(line int, f *fields) error {
	const maxIDBytes = 200
	if !b.layout.has(personID) {
		f[personID] = strconv.Itoa(len(b.rows) + b.notes.count + 1) // a row taken for a note keeps its number
	}
	if !b.layout.has(role) {
		f[role] = config.Payer // as participants, an order's rows could never be one person
	}
	for _, id := range []field{personID, orderID} {
		if person.IsRounded(f[id]) || len(f[id]) > maxIDBytes {
			return fmt.Errorf("line %d: %s is %.30q, which is too long or a rounded number; save the column as text", line, id, f[id])
		}
	}
	if f[personID] == "" {
		return fmt.Errorf("line %d has no person_id; fill it in, or have the rows numbered with --column person_id=", line)
	}
	if earlier, taken := b.lineOf[f[personID]]; taken {
		return fmt.Errorf("lines %d and %d both have person_id %q; make it unique, or have the rows numbered with --column person_id=",
			earlier, line, f[personID])
	}
	packed := f.pack()
	b.lineOf[packed[:len(f[personID])]] = line
	b.rows = append(b.rows, row{line, packed})
	return nil
}

func (b *builder) finish() (*Sample, error) {
	if len(b.rows) == 0 {
		return nil, errors.New("there is a header, but no persons")
	}
	b.warn(b.notes, "lines without a person, ignored")
	if err := b.standardiseDates(); err != nil {
		return nil, err
	}
	var genders trouble
	var sold, orderers int
	for _, r := range b.rows {
		f := r.fields()
		if f[gender] != "" && person.ParseGender(f[gender]) == "" {
			genders.add(r.line)
		}
		if b.sold(&f) {
			sold++
		}
		if b.settings.Roles.Of(f[role]) != config.Participant {
			orderers++
		}
	}
	b.warn(genders, "genders not understood, taken as missing")
	if orderers == 0 && b.layout.has(orderID) {
		b.Warnings = append(b.Warnings, "everyone is a participant; if some are orderers or payers, list their role values in identity.roles")
	}
	if sold == 0 {
		return nil, fmt.Errorf("no row has the status %q; set identity.sold_status, or ignore the column with --column status=", b.settings.SoldStatus)
	}
	sample := b.Sample
	return &sample, nil
}
