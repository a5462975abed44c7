// Package sweep tries customer matching on a sample. It reads the sample from a CSV file or a
// table, and matches it in memory by the live pipeline's own rules.
package sweep

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/processors/identity/bulk"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// Job says how to run a sweep.
type Job struct {
	// ResumeDir is an existing folder that keeps the progress until Save succeeds, so that a later Run
	// of the same sample resumes. If it is empty, nothing is kept.
	ResumeDir string
	// Version is the program's. Progress that another version kept is not used, as it may match differently.
	Version string
	// Progress is called with the number of persons done, after each round of matching.
	Progress func(done int)
	Save     func(*Result) error
}

// Run matches the sample's persons, and hands the result to job.Save.
func (s *Sample) Run(ctx context.Context, job Job) error {
	thresholds, err := identity.ThresholdsOf(s.settings)
	if err != nil {
		return err
	}
	file := s.resumeFile(job, thresholds)
	input := bulk.Input{Orders: s.records(), Size: len(s.rows), Thresholds: thresholds}
	var load *bulk.Load
	if state, found := file.read(ctx); found {
		load = bulk.Resume(input, state)
		zerolog.Ctx(ctx).Info().Int("done", s.done(load)).Msg("resuming an interrupted sweep")
	} else {
		load = bulk.New(input)
	}
	const saves = 10 // each takes longer the larger the sample is, so their number is fixed
	pendingWhenSaved := load.Pending()
	for job.Progress(s.done(load)); load.Pending() > 0; job.Progress(s.done(load)) {
		if ctx.Err() != nil {
			file.write(ctx, load)
			return file.explain(errors.New("interrupted"))
		}
		if load.Round(); pendingWhenSaved-load.Pending() > load.Len()/saves {
			file.write(ctx, load)
			pendingWhenSaved = load.Pending()
		}
	}
	if err := job.Save(s.result(load)); err != nil {
		file.write(ctx, load)
		return file.explain(err)
	}
	return file.remove()
}

// done gives the load's progress in rows of the sample, of which some have no record.
func (s *Sample) done(load *bulk.Load) int {
	return len(s.rows) - len(s.rows)*load.Pending()/max(load.Len(), 1)
}

// records yields the records of each order. It normalises some thousand orders at a time, on all cores.
func (s *Sample) records() iter.Seq[[]match.Record] {
	return func(yield func([]match.Record) bool) {
		for orders := range slices.Chunk(s.soldOrders(), 4096) {
			for _, records := range parallel.Map(orders, s.recordsOf) {
				if !yield(records) {
					return
				}
			}
		}
	}
}

func (s *Sample) recordsOf(rows []row) []match.Record {
	records, _ := s.rawOrder(rows).Records(s.settings.Roles)
	return records
}

// soldOrders brings each order's rows together, as they are apart in a sheet sorted by name.
func (s *Sample) soldOrders() (orders [][]row) {
	places := make(map[string]int, len(s.rows)/2)
	for _, r := range s.rows {
		if !s.sold(r) {
			continue
		}
		id := orderOf(r)
		place, known := places[id]
		if !known {
			place, places[id], orders = len(orders), len(orders), append(orders, nil)
		}
		orders[place] = append(orders[place], r)
	}
	return orders
}

// orderOf gives a person without an order one of their own.
func orderOf(r row) string {
	if id := r.field(orderID); id != "" {
		return id
	}
	return "of person " + r.field(personID)
}

// rawOrder takes the order's date from the last row that has one.
func (s *Sample) rawOrder(rows []row) identity.RawOrder {
	order := identity.RawOrder{ID: orderOf(rows[0]), Persons: make([]identity.RawPerson, len(rows))}
	var date string
	for i, r := range rows {
		f := r.fields()
		date = cmp.Or(f[orderedAt], date)
		order.Persons[i] = identity.RawPerson{ID: f[personID], Role: s.settings.Roles.Of(f[role]), Raw: person.Raw{
			FirstName: f[firstName], LastName: f[lastName], Gender: f[gender], BirthDate: f[birthDate], Email: f[email],
			Phone: f[phone], Street: f[street], PostalCode: f[postalCode], City: f[city], LDE: f[ldeID],
		}}
	}
	order.OrderedAt, _ = time.Parse(time.RFC3339, date) // zero if there is none
	return order
}
