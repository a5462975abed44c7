package identity

import (
	"context"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/disjoint"
	"github.com/tailrace/tailrace/internal/lib/parallel"
)

// A load into a store that has customers goes in steps, and a customer is decided again by each step that has one of their orders.
// So orders stay together if they seem to share a person: somebody with the same surname and birth date. That is only a guess, and a wrong one costs only time.

// personsInStep is about the most new persons that a step takes. With its candidates, each needs some 6 kB.
const personsInStep = 40_000

// planLoad divides a load of sorted orders, which have about the given number of persons, into steps.
func (s *database) planLoad(ctx context.Context, orders []string, persons int, report loadReport) (steps [][]string, err error) {
	if persons <= s.stepSize {
		return [][]string{orders}, nil
	}
	parties := make([][]uint64, 0, len(orders))
	for ids := range slices.Chunk(orders, batchSizes[Stage1]) {
		report(planning, len(parties), len(orders))
		var page map[string]sourceOrder
		err := s.read(ctx, func(tx *storeTx) error {
			page = tx.readOrders(ids, true)
			return nil
		})
		if err != nil {
			return nil, err
		}
		parties = append(parties, parallel.Map(ids, func(id string) []uint64 { return page[id].party(s.settings) })...)
	}
	return divideLoad(orders, parties, s.stepSize), nil
}

// party returns a hash of each person's surname and birth date, or 0 for a person without the date.
func (o sourceOrder) party(settings *config.Identity) (party []uint64) {
	add := func(row cdc.Row, columns *config.PersonFields) {
		var hash uint64
		if born := textOf(row.Get(columns.BirthDate)); born != "" {
			hash = xxhash.Sum64String(born + strings.ToLower(textOf(row.Get(columns.LastName))))
		}
		party = append(party, hash)
	}
	for i := range settings.PersonColumns {
		add(o.row, &settings.PersonColumns[i].PersonFields)
	}
	if settings.Persons != nil {
		for _, p := range o.persons {
			add(p.row, &settings.Persons.PersonFields)
		}
	}
	return party
}

// divideLoad makes steps of about equal size, as few as can have most persons each. A step's orders keep their sequence.
func divideLoad(orders []string, parties [][]uint64, most int) [][]string {
	linked, lastOrderOf := disjoint.New(len(orders)), map[uint64]int{}
	places, total := make([]int, len(orders)), 0
	size := func(place int) int { return max(len(parties[place]), 1) } // an order with nobody takes memory too
	for place, party := range parties {
		places[place], total = place, total+size(place)
		for _, person := range party {
			if earlier, seen := lastOrderOf[person]; seen && person != 0 {
				linked.Join(earlier, place)
			}
			lastOrderOf[person] = place
		}
	}
	steps, stepOf, before := make([][]string, (total-1)/most+1), make([]int, len(orders)), 0
	for _, place := range slices.Concat(disjoint.Partition(places, linked.Leader)...) {
		stepOf[place], before = before*len(steps)/total, before+size(place)
	}
	for place, step := range stepOf {
		steps[step] = append(steps[step], orders[place])
	}
	return steps
}
