package search

import (
	"slices"
	"strings"

	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// Query is what somebody has typed, as Parse understands it.
type Query struct {
	// OrderIDs and CustomerID are the ids that the whole text may be. No customer has the id 0.
	OrderIDs   []string
	CustomerID int64
	// Empty says that nothing was typed.
	Empty bool

	terms []term
}

// closeness says how well a value fits what was typed. Results are listed in this order.
type closeness int

const (
	shownName   closeness = iota // as typed, and if it is a name, the one that the customer has now
	asTyped                      // also an earlier name, a town, or Katarzyna for Kasia
	otherForm                    // Aleksandra for Ola, Kowalski for Kowalska
	sameStart                    // Kowalczyk for Kowal
	soundsAlike                  // Żepka for Rzepka
)

// term is one element of a query, such as a word or a date. A person must have one of its alternatives.
type term struct {
	alternatives []alternative
	// optional is set for a word such as "van" or "pani", which only the closest results need to have.
	optional bool
}

type alternative struct {
	token     string
	prefix    bool // the person's token only has to start with it
	closeness closeness
}

func (t *term) add(kind, key string, c closeness) {
	if key != "" {
		t.alternatives = append(t.alternatives, alternative{token(kind, key), false, c})
	}
}

func (t *term) addPrefix(kind, key string, c closeness) {
	if key != "" {
		t.alternatives = append(t.alternatives, alternative{token(kind, key), true, c})
	}
}

// Conditions gives the texts of up to five tsqueries, the strictest first. Each finds all that those before it find.
func (q Query) Conditions() []string {
	var conditions []string
	for c := shownName; c <= soundsAlike; c++ {
		if condition := q.condition(c); condition != "" {
			conditions = append(conditions, condition)
		}
	}
	return slices.Compact(conditions)
}

// condition is empty if no person can be this close.
func (q Query) condition(limit closeness) string {
	dropOptional := limit >= otherForm && slices.ContainsFunc(q.terms, func(t term) bool { return !t.optional })
	var all []string
	for _, t := range q.terms {
		if t.optional && dropOptional {
			continue
		}
		var either []string
		for _, a := range t.alternatives {
			switch {
			case a.closeness > limit:
			case a.prefix:
				either = append(either, quote(a.token)+":*")
			case limit == shownName && strings.HasPrefix(a.token, nameKind):
				either = append(either, quote(a.token)+":A")
			default:
				either = append(either, quote(a.token))
			}
		}
		if len(either) == 0 {
			return ""
		}
		all = append(all, "("+strings.Join(either, " | ")+")")
	}
	return strings.Join(all, " & ")
}

// Match says why a person is among the results.
type Match struct {
	Field string `json:"field"` // "surname", "phone", "order", "customer id"
	Value string `json:"value"` // as the person has it
	// Note is empty if the value is what was typed. Otherwise it says how the two are related.
	Note string `json:"note,omitempty"`
	// OrderID names an order with the value.
	OrderID string `json:"order_id,omitempty"`
	// UnsoldStatus is the status of that order if it is not sold, such as "Anulowane".
	UnsoldStatus string `json:"unsold_status,omitempty"`
}

var notes = map[closeness]string{otherForm: "another form of the name", sameStart: "starts alike", soundsAlike: "sounds alike"}

// Explain finds, for each term of the query, the value in the records that fits it best. Of equal ones it takes the first.
func (q Query) Explain(records []match.Record, name string) []Match {
	shown := person.Words(name)
	values := make([][]value, len(records))
	for i := range records {
		values[i] = valuesOf(&records[i].Person)
	}
	var matches []Match
	for _, t := range q.terms {
		best, bestCloseness := Match{}, soundsAlike+1
		for i := range records {
			for _, v := range values[i] {
				c, found := t.closenessOf(v.token)
				if !found || c >= bestCloseness {
					continue
				}
				best, bestCloseness = Match{Field: v.field, Value: v.text, Note: notes[c], OrderID: records[i].OrderID}, c
				if word, isName := strings.CutPrefix(v.token, nameKind); isName && best.Note == "" && !slices.Contains(shown, word) {
					best.Note = "on another order"
				}
			}
		}
		if best.Field != "" && !slices.Contains(matches, best) {
			matches = append(matches, best)
		}
	}
	return matches
}

func (t term) closenessOf(token string) (best closeness, found bool) {
	for _, a := range t.alternatives {
		if (token == a.token || a.prefix && strings.HasPrefix(token, a.token)) && (!found || a.closeness < best) {
			best, found = a.closeness, true
		}
	}
	return best, found
}
