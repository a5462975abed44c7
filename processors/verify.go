package processors

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc/stream"
)

// Verification is what `tailrace verify` gives to Processor.Verify.
type Verification struct {
	Bus *stream.Bus
	// Repair asks for the differences to be mended.
	Repair bool
	// CatchUp returns once the processor has written all that the source had committed before the call.
	// It reports false if the processor is down or too far behind, and from then on does so at once.
	CatchUp func(context.Context) bool
	// Progress is told of each further number of the source's rows that have been compared.
	Progress func(rows int64)
}

// Verifiable returns the processor that a user named to `verify`, or an error that says what can be verified.
func (s Set) Verifiable(name string) (*Processor, error) {
	var names []string
	for _, processor := range s.All {
		if last := processor.Consumers[len(processor.Consumers)-1].Name; processor.Verify != nil && last == name {
			return processor, nil
		} else if processor.Verify != nil {
			names = append(names, last)
		}
	}
	others := "the config has neither"
	if len(names) > 0 {
		others = "the config has " + strings.Join(names, ", ")
	}
	if _, err := s.Consumer(name); err != nil {
		return nil, fmt.Errorf("there is no %q to verify. That takes a PostgreSQL copy or analytics, and %s", name, others)
	}
	return nil, fmt.Errorf("there is nothing to compare: %s keeps no rows that tailrace can read back. That takes a PostgreSQL copy or analytics, and %s", name, others)
}

// Comparison is the result of verifying one table. docs/verify.md describes its JSON.
type Comparison struct {
	Table string `json:"table"`
	// Rows counts the rows that the table should have.
	Rows      int64 `json:"rows"`
	Missing   int64 `json:"missing"`
	Stray     int64 `json:"stray"`
	Different int64 `json:"different"`
	// Keys lists the first differences of each kind.
	Keys []Difference `json:"keys,omitempty"`
	// Problem is a difference that kept the rows from being compared, such as a missing column.
	Problem string `json:"problem,omitempty"`
	// Unconfirmed says that the processor could not catch up, so the differences may be changes that it has yet to write.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Repaired says that the differences were mended, and that another comparison then found none.
	Repaired bool `json:"repaired,omitempty"`
	// Error says why the table could not be compared, or not be repaired.
	Error string `json:"error,omitempty"`
}

// Differs reports whether the comparison found anything, even if that has since been repaired.
func (c Comparison) Differs() bool { return c.Missing+c.Stray+c.Different > 0 || c.Problem != "" }

// Count returns the field that counts one kind of difference.
func (c *Comparison) Count(kind DifferenceKind) *int64 {
	return map[DifferenceKind]*int64{Missing: &c.Missing, Stray: &c.Stray, Different: &c.Different}[kind]
}

// Plus joins the comparisons of two parts of one table.
func (c Comparison) Plus(other Comparison) Comparison {
	unmended := c.Differs() && !c.Repaired || other.Differs() && !other.Repaired
	confirmed := c.Differs() && !c.Unconfirmed || other.Differs() && !other.Unconfirmed
	for _, key := range other.Keys { // a row that both have found counts once, as far as the lists show
		if at := slices.IndexFunc(c.Keys, func(d Difference) bool { return d.Kind == key.Kind && maps.Equal(d.Key, key.Key) }); at < 0 {
			c.Keys = append(c.Keys, key)
		} else {
			c.Keys[at].Columns = append(c.Keys[at].Columns, key.Columns...)
			*other.Count(key.Kind)--
		}
	}
	return Comparison{
		Table: c.Table, Rows: c.Rows, Keys: c.Keys,
		Missing: c.Missing + other.Missing, Stray: c.Stray + other.Stray, Different: c.Different + other.Different,
		Problem: cmp.Or(c.Problem, other.Problem), Error: cmp.Or(c.Error, other.Error),
		Unconfirmed: (c.Unconfirmed || other.Unconfirmed) && !confirmed,
		Repaired:    (c.Repaired || other.Repaired) && !unmended && c.Error+other.Error == "",
	}
}

// Difference is a row that is not as it should be.
type Difference struct {
	Kind DifferenceKind `json:"kind"`
	// Key holds the key's values as the destination prints them. For a table without a key it has the whole row, less its NULLs.
	Key map[string]string `json:"key"`
	// Columns names those that differ, if the Kind is Different.
	Columns []string `json:"columns,omitempty"`
}

// DifferenceKind says what is wrong with a row.
type DifferenceKind string

// The destination lacks a Missing row, should not have a Stray one, and has other values in a Different one.
const (
	Missing   DifferenceKind = "missing"
	Stray     DifferenceKind = "stray"
	Different DifferenceKind = "different"
)
