package identity

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// A load into a store that has customers goes in steps. They divide its persons by birthday, and not by
// order, so that nearly all appearances of a customer are in one step. An order is read by each step that has one of its persons.

// personsInStep is about the most new persons that a step takes. With its candidates, each needs some 6 kB.
const personsInStep = 40_000

// birthGroup sorts persons so that likely duplicates are neighbours.
type birthGroup uint32

const lastBirthGroup birthGroup = math.MaxUint32

// birthGroupOf is equal for equal birth dates, and close if they differ in the year or have day and month swapped.
// Birthdays are shuffled, or else a customer's id would give theirs away.
func birthGroupOf(birth person.Date) birthGroup {
	birthday := min(birth.Month(), birth.Day())*100 + max(birth.Month(), birth.Day())
	const shuffle = 40503                                  // odd, so that different birthdays stay different
	return birthGroup(birthday*shuffle<<16 + birth.Year()) //nolint:gosec // the overflow does the shuffling
}

// loadStep is one transaction of a load. Of its orders' new persons, it takes those up to a birth group.
type loadStep struct {
	orders []string
	upTo   birthGroup
}

// plannedPerson is a person of a load. order is a place in the load's list of orders.
type plannedPerson struct {
	group birthGroup
	order int32
}

// planLoad divides a load of sorted orders, which have about the given number of persons, into steps.
func (s *database) planLoad(ctx context.Context, orders []string, persons int, report loadReport) ([]loadStep, error) {
	if persons <= s.stepSize {
		return []loadStep{{orders, lastBirthGroup}}, nil
	}
	planned := make([]plannedPerson, 0, persons)
	for first := 0; first < len(orders); first += batchSizes[Stage1] {
		report(planning, first, len(orders))
		ids := orders[first:min(first+batchSizes[Stage1], len(orders))]
		var page map[string]sourceOrder
		err := s.read(ctx, func(tx *storeTx) error {
			page = tx.readOrders(ids, true)
			return nil
		})
		if err != nil {
			return nil, err
		}
		for i, order := range parallel.Map(ids, func(id string) RawOrder { return page[id].raw(s.settings, id) }) {
			planned = order.appendPlanned(planned, int32(first+i)) //nolint:gosec // at most mostLoaded
		}
	}
	return divideLoad(orders, planned, s.stepSize), nil
}

// appendPlanned adds an entry for each person. An order with nobody gets one too, so that some step takes it.
func (o RawOrder) appendPlanned(planned []plannedPerson, place int32) []plannedPerson {
	for i := range o.Persons {
		born, _ := person.Normalize(person.Raw{BirthDate: o.Persons[i].BirthDate})
		planned = append(planned, plannedPerson{birthGroupOf(born.Birth), place})
	}
	if len(o.Persons) == 0 {
		planned = append(planned, plannedPerson{order: place})
	}
	return planned
}

// divideLoad makes steps of equal size, with no more than the given number of persons. It sorts planned.
func divideLoad(orders []string, planned []plannedPerson, most int) (steps []loadStep) {
	slices.SortFunc(planned, func(a, b plannedPerson) int {
		return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.order, b.order))
	})
	count := (len(planned)-1)/most + 1
	for persons := range slices.Chunk(planned, (len(planned)-1)/count+1) {
		places := make([]int32, len(persons))
		for i, p := range persons {
			places[i] = p.order
		}
		slices.Sort(places)
		step := loadStep{upTo: persons[len(persons)-1].group}
		for _, place := range slices.Compact(places) {
			step.orders = append(step.orders, orders[place])
		}
		steps = append(steps, step)
	}
	steps[len(steps)-1].upTo = lastBirthGroup
	return steps
}

// leaveForLater takes the new persons beyond a birth group out of a change. An order with any other change is done whole.
func (c *orderChange) leaveForLater(upTo birthGroup) {
	if upTo == lastBirthGroup || len(c.changed)+len(c.removed)+len(c.absent) > 0 {
		return
	}
	c.added = slices.DeleteFunc(c.added, func(m arrival) bool {
		later := birthGroupOf(m.decoded().Birth) > upTo
		if later {
			c.later = append(c.later, m.member)
		}
		return later
	})
}
