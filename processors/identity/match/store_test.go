package match_test

import (
	"iter"
	"maps"
	"slices"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// store keeps in memory what the package asks of a store, and feeds Decide as the stages do.
type store struct {
	tb         require.TestingT
	thresholds match.Thresholds
	rulings    []match.Ruling

	lastID    int64
	customers map[int64]*customer
	owner     map[string]int64         // by person id
	identical map[person.Person]string // a person id with that data
	byKey     map[match.Key][]int64
	counts    map[match.Term]int
	counted   int
	pending   []int64
	links     []match.Link
	splits    int
}

type customer struct {
	match.Profile
	keys    []match.Key // as indexed, when it was last evaluated
	terms   []match.Term
	pending bool
}

func newStore(tb require.TestingT) *store {
	return &store{
		tb: tb, thresholds: match.DefaultThresholds(), customers: map[int64]*customer{}, owner: map[string]int64{},
		identical: map[person.Person]string{}, byKey: map[match.Key][]int64{}, counts: map[match.Term]int{},
	}
}

func recordsOf(order synth.Order) []match.Record {
	var records []match.Record
	for _, row := range order.Persons {
		if p, complete := person.Normalize(row.Raw); complete {
			records = append(records, match.Record{
				PersonID: strconv.FormatInt(row.ID, 10), OrderID: strconv.FormatInt(order.ID, 10),
				Role: match.Role(row.Role), OrderedAt: order.OrderedAt, Person: p,
			})
		}
	}
	match.SetCoTravellers(records)
	return records
}

// run takes in the orders, evaluating the pending customers after every so many.
func (s *store) run(orders iter.Seq[synth.Order], ordersPerBatch int) *store {
	waiting := 0
	for order := range orders {
		s.add(order)
		if waiting++; waiting%ordersPerBatch == 0 {
			s.evaluatePending()
		}
	}
	s.evaluatePending()
	return s
}

func (s *store) add(order synth.Order) {
	for _, r := range recordsOf(order) {
		c := s.customers[s.owner[s.identical[r.Person]]]
		if c == nil {
			c = s.create(nil)
		}
		c.Records = append(c.Records, r)
		s.owner[r.PersonID], s.identical[r.Person] = c.ID, r.PersonID
		s.markPending(c)
	}
}

func (s *store) remove(personID string) {
	c := s.customers[s.owner[personID]]
	delete(s.owner, personID)
	c.Records = slices.DeleteFunc(c.Records, func(r match.Record) bool { return r.PersonID == personID })
	if len(c.Records) == 0 {
		s.retire(c)
	} else {
		s.markPending(c)
	}
}

func (s *store) create(records []match.Record) *customer {
	s.lastID++
	c := &customer{Profile: match.Profile{ID: s.lastID, Records: records}}
	s.customers[c.ID] = c
	for _, r := range records {
		s.owner[r.PersonID] = c.ID
	}
	return c
}

func (s *store) retire(c *customer) {
	s.unindex(c)
	delete(s.customers, c.ID)
}

func (s *store) markPending(c *customer) {
	if !c.pending {
		c.pending, s.pending = true, append(s.pending, c.ID)
	}
}

func (s *store) markAllPending() {
	for _, id := range slices.Sorted(maps.Keys(s.customers)) {
		s.markPending(s.customers[id])
	}
}

func (s *store) index(c *customer) {
	s.unindex(c)
	c.keys, c.terms = c.Keys(), c.Terms()
	for _, key := range c.keys {
		s.byKey[key] = append(s.byKey[key], c.ID)
	}
	for _, term := range c.terms {
		s.counts[term]++
	}
	s.counted++
}

func (s *store) unindex(c *customer) {
	if c.keys == nil {
		return
	}
	for _, key := range c.keys {
		s.byKey[key] = slices.DeleteFunc(s.byKey[key], func(id int64) bool { return id == c.ID })
	}
	for _, term := range c.terms {
		s.counts[term]--
	}
	s.counted--
}

// evaluatePending evaluates customers until none is pending, and fails the test if that does not come about.
func (s *store) evaluatePending() {
	for round := 0; len(s.pending) > 0; round++ {
		require.Less(s.tb, round, 20, "merging and detaching do not come to rest")
		batch := s.load()
		s.apply(batch, match.Decide(batch))
	}
}

func (s *store) load() match.Batch {
	b := match.Batch{Counts: s.counts, Customers: s.counted, Rulings: s.rulings, Thresholds: s.thresholds}
	loaded := map[int64]bool{}
	for _, id := range s.pending {
		if c := s.customers[id]; c != nil {
			c.pending, loaded[id] = false, true
			b.Evaluate = append(b.Evaluate, c.Profile)
		}
	}
	s.pending = nil
	for _, p := range b.Evaluate {
		for _, key := range p.Keys() {
			ids := s.byKey[key]
			for _, id := range ids[:min(len(ids), match.FanOut)] {
				if !loaded[id] {
					loaded[id] = true
					b.Candidates = append(b.Candidates, s.customers[id].Profile)
				}
			}
		}
	}
	return b
}

func (s *store) apply(b match.Batch, plan match.Plan) {
	for _, split := range plan.Splits {
		s.splits++
		kept := s.customers[split.Kept.ID]
		kept.Records = split.Kept.Records
		s.markPending(kept)
		for _, part := range split.Detached {
			s.markPending(s.create(part.Records))
		}
	}
	for _, merge := range plan.Merges {
		for _, id := range merge.Customers {
			s.retire(s.customers[id])
		}
		merged := s.create(merge.Records)
		s.index(merged)
		s.links = append(s.links, merge.Links...)
		if merge.Again {
			s.markPending(merged)
		}
	}
	for _, p := range b.Evaluate {
		if c := s.customers[p.ID]; c != nil {
			s.index(c)
		}
	}
}

// accuracy scores the store against the orders' truth.
func (s *store) accuracy(orders []synth.Order) *match.Accuracy[int64, int64] {
	var accuracy match.Accuracy[int64, int64]
	for _, order := range orders {
		for _, row := range order.Persons {
			if id, stored := s.owner[strconv.FormatInt(row.ID, 10)]; stored {
				accuracy.Add(row.Truth, id)
			}
		}
	}
	return &accuracy
}

// agreement is the share of the pairs merged in either store that are merged in both.
func (s *store) agreement(other *store) float64 {
	var pairs match.Accuracy[int64, int64]
	for personID, id := range s.owner {
		pairs.Add(id, other.owner[personID])
	}
	return float64(pairs.Correct) / float64(pairs.True+pairs.Found-pairs.Correct)
}

// reviewed gives the customers that have a link in the review queue.
func (s *store) reviewed() map[int64]bool {
	queued := map[int64]bool{}
	for _, link := range s.links {
		if id := s.owner[link.A[0]]; link.Review && id == s.owner[link.B[0]] {
			queued[id] = true
		}
	}
	return queued
}

// wronglyMerged gives the customers that hold more than one individual.
func (s *store) wronglyMerged(orders []synth.Order) map[int64]bool {
	truths, wrong := map[int64]int64{}, map[int64]bool{}
	for _, order := range orders {
		for _, row := range order.Persons {
			id, stored := s.owner[strconv.FormatInt(row.ID, 10)]
			if truth, seen := truths[id]; stored && seen && truth != row.Truth {
				wrong[id] = true
			}
			truths[id] = row.Truth
		}
	}
	return wrong
}
