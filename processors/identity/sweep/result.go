package sweep

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/processors/identity/bulk"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// Result says which customer each person of a sample is.
type Result struct {
	Summary Summary
	sample  *Sample
	// customers has the customer of each of the sample's rows, or 0 for a person who was left out.
	// Customers are numbered as they first appear, so that two runs with the same matching write the same file.
	customers []int
}

// Summary counts what became of the sample's persons.
type Summary struct {
	Persons int `json:"persons"`
	NotSold int `json:"not_sold"`
	// OtherRole counts the persons whose role is not in identity.roles.customers.
	OtherRole  int `json:"other_role"`
	Incomplete int `json:"incomplete"`
	Customers  int `json:"customers"`
	// Reviews is the number of merges that would wait in the review queue.
	Reviews int `json:"reviews"`
	// Columns names the fields that the sample has.
	Columns []string `json:"columns"`
	// Quality is nil unless the sample has a truth column.
	Quality *Quality `json:"quality,omitempty"`
}

// Quality compares the customers with the truth, pair by pair, over the persons who have both.
type Quality struct {
	TruePairs   int64   `json:"true_pairs"`
	FalsePairs  int64   `json:"false_pairs"`
	MissedPairs int64   `json:"missed_pairs"`
	Precision   float64 `json:"precision"`
	Recall      float64 `json:"recall"`
	F1          float64 `json:"f1"`
}

func (s *Sample) result(load *bulk.Load) *Result {
	r := &Result{Summary: Summary{Persons: len(s.rows), Reviews: load.OpenReviews()}, sample: s, customers: make([]int, len(s.rows))}
	numbers := map[int64]int{}
	var pairs match.Accuracy[string, int64]
	labelled := false
	for i, row := range s.rows {
		switch id, matched := load.CustomerOf(row.field(personID)); {
		case !s.sold(row):
			r.Summary.NotSold++
		case !s.settings.Roles.IsCustomer(s.settings.Roles.Of(row.field(role))):
			r.Summary.OtherRole++
		case !matched:
			r.Summary.Incomplete++
		default:
			if numbers[id] == 0 {
				numbers[id] = len(numbers) + 1
			}
			r.customers[i] = numbers[id]
			if label := row.field(truth); label != "" {
				labelled = true
				pairs.Add(label, id)
			}
		}
	}
	r.Summary.Customers = len(numbers)
	for f := range fieldCount {
		if s.layout.has(f) {
			r.Summary.Columns = append(r.Summary.Columns, f.String())
		}
	}
	if labelled {
		r.Summary.Quality = &Quality{pairs.True, pairs.False(), pairs.Missed(), pairs.Precision(), pairs.Recall(), pairs.F1()}
	}
	return r
}

// WriteCSV writes person_id,customer_id in the sample's order. A person who was left out has no customer_id.
func (r *Result) WriteCSV(to io.Writer) error {
	out := csv.NewWriter(to)
	_ = out.Write([]string{"person_id", "customer_id"}) // Error reports any failure
	for i, row := range r.sample.rows {
		customer := ""
		if r.customers[i] != 0 {
			customer = strconv.Itoa(r.customers[i])
		}
		_ = out.Write([]string{escapeFormula(row.field(personID)), customer})
	}
	out.Flush()
	return out.Error()
}

// escapeFormula keeps a spreadsheet from running an id as a formula. A Polish one splits the line at
// semicolons, whatever the quotes, so a cell can also start after one.
func escapeFormula(id string) string {
	if _, err := strconv.ParseInt(id, 10, 64); err == nil {
		return id
	}
	cells := strings.Split(id, ";")
	for i, cell := range cells {
		if strings.IndexAny(strings.TrimLeft(cell, " \t\r\n\""), "=+-@") == 0 {
			cells[i] = "'" + cell
		}
	}
	return strings.Join(cells, ";")
}
