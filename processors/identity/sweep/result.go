package sweep

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/parallel"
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

// outcome is what became of one row.
type outcome struct {
	notSold, otherRole, matched bool
	customer                    int64
	truth                       string
}

func (s *Sample) result(load *bulk.Load) *Result {
	outcomes := parallel.Map(s.rows, func(r row) outcome {
		o := outcome{notSold: !s.sold(r), otherRole: !s.settings.Roles.IsCustomer(s.settings.Roles.Of(r.field(role))), truth: r.field(truth)}
		o.customer, o.matched = load.CustomerOf(r.field(personID))
		return o
	})
	r := &Result{Summary: Summary{Persons: len(s.rows), Reviews: load.OpenReviews()}, sample: s, customers: make([]int, len(s.rows))}
	numbers := make([]int, load.Len()) // by the customer's id
	var pairs match.Accuracy[string, int64]
	labelled := false
	for i, o := range outcomes {
		switch {
		case o.notSold:
			r.Summary.NotSold++
		case o.otherRole:
			r.Summary.OtherRole++
		case !o.matched:
			r.Summary.Incomplete++
		default:
			if numbers[o.customer] == 0 {
				r.Summary.Customers++
				numbers[o.customer] = r.Summary.Customers
			}
			r.customers[i] = numbers[o.customer]
			if o.truth != "" {
				labelled = true
				pairs.Add(o.truth, o.customer)
			}
		}
	}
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
