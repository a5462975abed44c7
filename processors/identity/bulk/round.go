package bulk

import (
	"slices"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// roundSize is about how many records a round evaluates. Large rounds are faster, as a returning customer is compared and merged
// less often. Small ones need less memory, and lose less work to an interruption. The number of rounds is bounded,
// because each looks through all evaluated customers for its candidates, which saves keeping an index.
func (l *Load) roundSize() int {
	const (
		fewestRounds, mostRounds = 4, 16
		smallest, usual          = 4000, 80_000
	)
	return max(smallest, min(usual, l.Len()/fewestRounds+1), l.Len()/mostRounds+1)
}

// Round evaluates the first of the pending customers. It returns the plan that it has applied,
// whose links give the reasons for each merge and split.
func (l *Load) Round() match.Plan {
	evaluated := l.nextPending()
	precompute(evaluated)
	plan := match.Decide(match.Batch{
		Evaluate: profilesOf(evaluated), Candidates: profilesOf(l.candidates(evaluated)),
		Counts: l.counts, Customers: l.counted, Thresholds: l.thresholds,
	})
	l.apply(plan, evaluated)
	return plan
}

func (l *Load) nextPending() (next []*customer) {
	room := l.roundSize()
	for _, c := range l.customers {
		if c != nil && c.pending && room > 0 {
			next, room = append(next, c), room-len(c.Records)
		}
	}
	return next
}

// candidates finds the evaluated customers that share a key with any of the given: the first match.FanOut for each key.
func (l *Load) candidates(customers []*customer) (found []*customer) {
	holders := make(map[match.Key]uint8, 8*len(customers))
	for _, c := range customers {
		for _, key := range c.Keys() {
			holders[key] = 0
		}
	}
	sharedKeys := parallel.Map(l.customers, func(c *customer) (shared []match.Key) {
		if c == nil || c.pending {
			return nil
		}
		for _, key := range c.Keys() {
			if _, wanted := holders[key]; wanted {
				shared = append(shared, key)
			}
		}
		return shared
	})
	for id, keys := range sharedKeys {
		keys = slices.DeleteFunc(keys, func(key match.Key) bool { return holders[key] == match.FanOut })
		for _, key := range keys {
			holders[key]++
		}
		if len(keys) > 0 {
			found = append(found, l.customers[id])
		}
	}
	return found
}

func profilesOf(customers []*customer) []match.Profile {
	profiles := make([]match.Profile, len(customers))
	for i, c := range customers {
		profiles[i] = c.Profile
	}
	return profiles
}

func (l *Load) apply(plan match.Plan, evaluated []*customer) {
	for _, split := range plan.Splits {
		l.remove(split.Kept.ID)
		l.put(split.Kept.Records)
		for _, group := range split.Detached {
			l.put(group.Records)
		}
	}
	var merged []*customer
	for _, merge := range plan.Merges {
		for _, id := range merge.Customers {
			l.remove(id)
		}
		if c := l.put(merge.Records); !merge.Again {
			merged = append(merged, c)
		}
		for _, link := range merge.Links {
			if link.Review {
				l.reviews = append(l.reviews, Review{l.numbersOf(link.A), l.numbersOf(link.B)})
			}
		}
	}
	unchanged := slices.DeleteFunc(evaluated, func(c *customer) bool { return l.customers[c.ID] != c })
	l.markEvaluated(append(unchanged, merged...))
}

func (l *Load) numbersOf(personIDs []string) []int32 {
	numbers := make([]int32, len(personIDs))
	for i, id := range personIDs {
		numbers[i] = l.numbers[id]
	}
	return numbers
}
