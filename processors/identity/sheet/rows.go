package sheet

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// PersonIDHeadings are the headings by which a column of person ids is known.
var PersonIDHeadings = []string{"person_id", "id osoby", "osoba id", "nr osoby"}

// Rows cleans the rows of a file or a table.
type Rows struct {
	// Visit gets the header first. It must copy the slice of cells to keep it.
	Visit  func(line int, cells []string) error
	header []string
}

// Add takes the header first, then each row. It leaves out empty rows and repeats of the header.
func (r *Rows) Add(line int, cells []string) error {
	for i := range cells {
		cells[i] = clean(cells[i])
	}
	switch {
	case r.header == nil:
		r.header = slices.Clone(cells)
	case CountFilled(cells) == 0 || slices.Equal(cells, r.header):
		return nil
	case len(cells) > len(r.header) && CountFilled(cells[len(r.header):]) > 0:
		return fmt.Errorf("line %d has %d cells and the header %d; put quotes around a cell that holds the separator", line, len(cells), len(r.header))
	}
	return r.Visit(line, cells)
}

// CountFilled counts the cells that are not empty.
func CountFilled(cells []string) (filled int) {
	for _, cell := range cells {
		if cell != "" {
			filled++
		}
	}
	return filled
}

// clean trims a cell. It also unwraps ="007", by which spreadsheets keep leading zeros, and turns 12.0 back into 12.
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

// Plain reduces headings to their letters and digits, so that "Data urodzenia" equals "DATA_URODZENIA".
func Plain(headings []string) []string {
	plain := make([]string, len(headings))
	for i, heading := range headings {
		plain[i] = strings.Map(func(r rune) rune {
			if unicode.IsLetter(r) || unicode.IsDigit(r) {
				return r
			}
			return -1
		}, person.Fold(heading))
	}
	return plain
}

// CheckUnique refuses a header in which a later column has the same heading as the one at a position.
func CheckUnique(header []string, at int, field string) error {
	if plain := Plain(header); slices.Contains(plain[at+1:], plain[at]) {
		return fmt.Errorf("two columns are headed %q; rename the one that does not hold %s", header[at], field)
	}
	return nil
}

// Lines counts the lines that have something in common, such as one kind of fault.
type Lines struct{ Count, First int }

// Add counts a line.
func (l *Lines) Add(line int) {
	if l.Count++; l.Count == 1 {
		l.First = line
	}
}

// Warning says what the lines have in common, how many they are and where the first is. It is nil if there are none.
func (l *Lines) Warning(what string) []string {
	if l.Count == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%s: %d, the first on line %d", what, l.Count, l.First)}
}
