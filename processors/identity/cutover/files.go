// Package cutover reads the customer ids and the verdicts of the system that tailrace replaces, and
// makes the decisions about them that need no database. Package identity stores and applies them.
package cutover

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
	"github.com/tailrace/tailrace/processors/identity/sheet"
)

// maxID has the 15 digits that a spreadsheet keeps. It leaves room for all the ids that are issued above the old ones.
const maxID = 999_999_999_999_999

// OldID says which customer the old system took a person for.
type OldID struct {
	Person   string
	Customer int64
}

// OldIDs is a checked file of person_id,customer_id.
type OldIDs struct {
	// Rows has each person once, in order of person id.
	Rows []OldID
	// Highest is the highest customer id in the file, including those on lines without a person.
	Highest  int64
	Warnings []string
}

// Verdict is a line of a file of person_a,person_b,verdict.
type Verdict struct {
	Line int
	A, B string
	Same bool
}

// ReadOldIDs reads a file in any form that package sheet accepts. personColumn is the source's name for the person's id.
func ReadOldIDs(path, encoding, personColumn string) (*OldIDs, error) {
	personHeadings := sheet.PersonIDHeadings
	if !strings.EqualFold(personColumn, "id") { // in an export from a CRM, that is more likely the customer's
		personHeadings = append(slices.Clone(personHeadings), personColumn)
	}
	type seen struct {
		line     int
		customer int64
	}
	var (
		ids                         OldIDs
		notes, noCustomer, noPerson sheet.Lines
		earlier                     = map[string]seen{}
	)
	columns := [][]string{personHeadings, {"customer_id", "id klienta", "klient id", "nr klienta"}}
	err := readColumns(path, encoding, columns, func(line int, cells []string) error {
		if isNote(cells) {
			notes.Add(line)
			return nil
		}
		if isMissing(cells[1]) {
			noCustomer.Add(line)
			return nil
		}
		customer, err := customerID(cells[1])
		if err != nil {
			return err
		}
		ids.Highest = max(ids.Highest, customer)
		if isMissing(cells[0]) {
			noPerson.Add(line)
			return nil
		}
		id, err := personID(cells[0])
		if err != nil {
			return err
		}
		if before, repeated := earlier[id]; !repeated {
			earlier[id], ids.Rows = seen{line, customer}, append(ids.Rows, OldID{id, customer})
		} else if before.customer != customer {
			return fmt.Errorf("person %q has customer_id %d, but %d on line %d; keep one of the two lines", id, customer, before.customer, before.line)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(ids.Rows) == 0 {
		return nil, fmt.Errorf("%s: no line has both a person_id and a customer_id", path)
	}
	slices.SortFunc(ids.Rows, func(a, b OldID) int { return match.CompareIDs(a.Person, b.Person) })
	ids.Warnings = slices.Concat(notes.Warning("totals and notes, ignored"), noCustomer.Warning("lines without a customer_id, ignored"),
		noPerson.Warning("lines without a person_id, whose ids will lead to nobody"))
	return &ids, nil
}

// ReadVerdicts reads a file in any form that package sheet accepts.
func ReadVerdicts(path, encoding string) (verdicts []Verdict, warnings []string, err error) {
	var unanswered sheet.Lines
	columns := [][]string{{"person_a", "osoba a"}, {"person_b", "osoba b"}, {"verdict", "werdykt", "decyzja"}}
	err = readColumns(path, encoding, columns, func(line int, cells []string) error {
		answer := strings.ToLower(cells[2])
		switch {
		case isMissing(answer) || isNote(cells):
			unanswered.Add(line)
			return nil
		case answer != "same" && answer != "different":
			return fmt.Errorf("verdict is %.30q; it must be same or different", cells[2])
		case isMissing(cells[0]) || isMissing(cells[1]):
			return errors.New("a verdict needs both person_a and person_b")
		}
		a, errA := personID(cells[0])
		b, errB := personID(cells[1])
		verdicts = append(verdicts, Verdict{line, a, b, answer == "same"})
		return errors.Join(errA, errB)
	})
	if err == nil && len(verdicts) == 0 {
		err = fmt.Errorf("%s: no line has a verdict", path)
	}
	return verdicts, unanswered.Warning("lines without a verdict, ignored"), err
}

// readColumns passes each row's cells in the given columns to visit. A column is a list of
// the headings by which it is known, of which the first is its name.
func readColumns(path, encoding string, columns [][]string, visit func(line int, cells []string) error) error {
	names := make([]string, len(columns))
	for i := range columns {
		names[i] = columns[i][0]
	}
	format := sheet.Format{
		Encoding: encoding, Needed: "the columns " + strings.Join(names, ", "),
		CountKnown: func(header []string) int {
			return len(slices.DeleteFunc(locate(columns, header), func(at int) bool { return at < 0 }))
		},
	}
	var positions []int
	picked := make([]string, len(columns))
	return format.Read(path, func(line int, cells []string) error {
		if positions == nil {
			positions = locate(columns, cells)
			return checkHeader(cells, positions, names)
		}
		for i, at := range positions {
			if picked[i] = ""; at < len(cells) {
				picked[i] = cells[at]
			}
		}
		if err := visit(line, picked); err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
		return nil
	})
}

// locate gives each column's position in a header, or -1.
func locate(columns [][]string, header []string) []int {
	header = sheet.Plain(header)
	positions := make([]int, len(columns))
	for i, headings := range columns {
		for _, heading := range sheet.Plain(headings) {
			if positions[i] = slices.Index(header, heading); positions[i] >= 0 && heading != "" {
				break
			}
			positions[i] = -1
		}
	}
	return positions
}

func checkHeader(header []string, positions []int, names []string) error {
	for i, at := range positions {
		if at < 0 {
			return fmt.Errorf("no column is headed %s; the header has %q", names[i], header)
		}
		if err := sheet.CheckUnique(header, at, names[i]); err != nil {
			return err
		}
	}
	return nil
}

// isMissing also knows how database tools export NULL.
func isMissing(cell string) bool {
	return cell == "" || cell == `\N` || strings.EqualFold(cell, "null")
}

// totalLabel matches the first cell of a line that sums up the others, such as "Razem: 120" or "(120 rows)".
var totalLabel = regexp.MustCompile(`(?i)^((razem|suma|łącznie|ogółem|total|grand total|sum|count)\b|\(\d+ \pL+\)$)`)

func isNote(cells []string) bool {
	return totalLabel.MatchString(cells[0])
}

// grouped matches a number that a spreadsheet has written with spaces between the thousands.
var grouped = regexp.MustCompile(`^\d{1,3}(\p{Zs}\d{3})+$`)

func ungroup(cell string) string {
	if grouped.MatchString(cell) {
		return strings.Join(strings.Fields(cell), "")
	}
	return cell
}

// formatted matches a whole number in a spreadsheet's number format, such as 1,234 or 17,00.
var formatted = regexp.MustCompile(`^(\d{1,3}(,\d{3})+(\.0+)?|\d+[.,]00+)$`)

func personID(cell string) (string, error) {
	if person.IsRounded(cell) || formatted.MatchString(cell) || len(cell) > 200 {
		return "", fmt.Errorf("person id %.30q is too long, or a spreadsheet has rounded or formatted it; export the column again as text", cell)
	}
	return ungroup(strings.TrimPrefix(cell, "'")), nil // the apostrophe keeps a spreadsheet from changing a cell
}

func customerID(cell string) (int64, error) {
	id, err := strconv.ParseInt(ungroup(strings.TrimPrefix(cell, "'")), 10, 64)
	if err != nil || id < 1 || id > maxID {
		return 0, fmt.Errorf("customer_id is %.30q; it must be a whole number above 0, of up to 15 plain digits, or empty for a person without one", cell)
	}
	return id, nil
}
