package bulk

import (
	"slices"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// State is all that a Load has decided so far. It holds record numbers, and nothing about the persons.
type State struct {
	// Owners has the id of each record's customer.
	Owners []int32
	// Evaluated lists the ids of the customers that are not pending.
	Evaluated []int64
	Reviews   []Review
}

// State returns what Resume needs to go on from here.
func (l *Load) State() State {
	state := State{Owners: slices.Clone(l.owners), Reviews: slices.Clone(l.reviews)}
	for _, c := range l.customers {
		if c != nil && !c.pending {
			state.Evaluated = append(state.Evaluated, c.ID)
		}
	}
	return state
}

// Resume must get the same input as the Load that gave the state. It then ends with the same customers.
func Resume(in Input, state State) *Load {
	l := fill(in, func(number int32, _ *match.Record) int32 { return state.Owners[number] })
	evaluated := make([]*customer, len(state.Evaluated))
	for i, id := range state.Evaluated {
		evaluated[i] = l.customers[id]
	}
	l.markEvaluated(evaluated)
	l.reviews = state.Reviews
	return l
}
