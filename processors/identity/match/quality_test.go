package match_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/processors/identity/match"
)

func shuffled[T any](values []T, seed uint64) []T {
	values = slices.Clone(values)
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
	return values
}

func TestQualityOnPolishHouseholds(t *testing.T) {
	orders := slices.Collect(synth.Orders(synth.Options{Seed: 2027, Persons: 50_000}))
	s := newStore(t).run(slices.Values(orders), 300)
	accuracy, reviewed, wrong := s.accuracy(orders), s.reviewed(), s.wronglyMerged(orders)
	unnoticed := maps.Clone(wrong)
	maps.DeleteFunc(unnoticed, func(id int64, _ bool) bool { return reviewed[id] })
	agreement := s.agreement(newStore(t).run(slices.Values(shuffled(orders, 1)), 7))
	t.Logf("precision %.4f, recall %.4f; %d of %d customers for review; %d wrong, %d of them unnoticed; agreement %.4f",
		accuracy.Precision(), accuracy.Recall(), len(reviewed), len(s.customers), len(wrong), len(unnoticed), agreement)

	assert.GreaterOrEqual(t, accuracy.Precision(), 0.999)
	assert.GreaterOrEqual(t, accuracy.Recall(), 0.997)
	assert.LessOrEqual(t, len(reviewed), len(s.customers)/50)
	assert.LessOrEqual(t, len(unnoticed), len(wrong)/2)
	assert.GreaterOrEqual(t, agreement, 0.999)
}

func TestQualityOnNoisyRecords(t *testing.T) {
	orders := slices.Collect(synth.NoisyRecords(synth.Options{Seed: 2027, Persons: 10_000}))
	for _, perBatch := range []int{50, len(orders)} {
		accuracy := newStore(t).run(slices.Values(orders), perBatch).accuracy(orders)
		t.Logf("%d orders a batch: precision %.4f, recall %.4f", perBatch, accuracy.Precision(), accuracy.Recall())
		assert.GreaterOrEqual(t, accuracy.Precision(), 0.995)
		assert.GreaterOrEqual(t, accuracy.Recall(), 0.95)
	}
}

// lookalikes draws orders from so few values that nearly every pair is borderline.
func lookalikes(t *rapid.T) []synth.Order {
	one := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "value") }
	texts := make([]string, rapid.IntRange(1, 15).Draw(t, "orders"))
	for i := range texts {
		rows := make([]string, rapid.IntRange(1, 3).Draw(t, "rows"))
		for j := range rows {
			rows[j] = fmt.Sprint("A ", one("Olga ", "Ola ", "Aleksandra ", "Olag "), one("Lis ", "Lis ", "Liss ", "Wrona "), "K ",
				one("1990-05-17", "1990-05-17", "1990-05-18", "1960-05-17"), one("", home, away), one("", orders), one("", "", "", "", " lde=1", " lde=2"))
		}
		texts[i] = strings.Join(rows, ";")
	}
	return parseOrders(texts...)
}

func TestMergingAndDetachingComeToRest(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := newStore(rt)
		var present []string
		anyPerson := func() string { return rapid.SampledFrom(present).Draw(rt, "person") }
		for _, order := range lookalikes(rt) {
			s.add(order)
			present = slices.Sorted(maps.Keys(s.owner))
			switch a, b := anyPerson(), anyPerson(); rapid.IntRange(0, 7).Draw(rt, "event") {
			case 0:
				s.remove(a)
			case 1:
				if a != b {
					s.rulings = append(s.rulings, match.Ruling{Same: rapid.Bool().Draw(rt, "same"), A: []string{a}, B: []string{b}})
					s.markAllPending()
				}
			case 2, 3, 4, 5:
				s.evaluatePending()
			}
		}
		s.evaluatePending()

		holders := map[string]int64{}
		for id, c := range s.customers {
			for _, r := range c.Records {
				require.NotContains(rt, holders, r.PersonID)
				holders[r.PersonID] = id
			}
		}
		require.Equal(rt, s.owner, holders)
		for _, r := range s.rulings {
			if a, b := s.owner[r.A[0]], s.owner[r.B[0]]; !r.Same && a != 0 {
				require.NotEqual(rt, a, b, "a rejected pair is one customer")
			}
		}
	})
}

func TestPlanIgnoresTheOrderOfItsInput(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := newStore(rt)
		for _, order := range lookalikes(rt) {
			s.add(order)
		}
		b := s.load()
		plan := match.Decide(b)
		b.Evaluate = shuffled(b.Evaluate, 1)
		for i := range b.Evaluate {
			b.Evaluate[i].Records = shuffled(b.Evaluate[i].Records, 2)
		}
		require.Equal(rt, plan, match.Decide(b))
	})
}

func TestASecondEvaluationChangesNothing(t *testing.T) {
	s := newStore(t).run(synth.Orders(synth.Options{Seed: 3, Persons: 5000}), 100)
	s.markAllPending()
	assert.Zero(t, match.Decide(s.load()))
}

func day(n int) string { return time.Date(1940, 1, 1+n, 0, 0, 0, 0, time.UTC).Format(time.DateOnly) }

// stranger gives a name, gender and birth date unlike those for other numbers.
func stranger(n int) string {
	letters := strings.Map(func(r rune) rune { return 'a' + r%26 }, fmt.Sprintf("%x", rand.New(rand.NewPCG(uint64(n), 0)).Uint64()))
	return fmt.Sprint(letters[:6], " ", letters[6:], " M ", day(n*7))
}

// Memory allocated stands for work done: unlike time, it does not depend on the machine.
func TestCrowdsCauseNoQuadraticWork(t *testing.T) {
	separately := func(row func(int) string) func(int) []string {
		return func(n int) []string {
			texts := make([]string, n)
			for i := range texts {
				texts[i] = row(i)
			}
			return texts
		}
	}
	together := func(row func(int) string) func(int) []string {
		return func(n int) []string { return []string{strings.Join(separately(row)(n), ";")} }
	}
	for name, crowd := range map[string]func(n int) []string{
		"namesakes":            separately(func(i int) string { return "A Anna Nowak K " + day(i) }),
		"an agent's customers": separately(func(i int) string { return "A " + stranger(i) + home }),
		"one loyalty id":       separately(func(i int) string { return "A " + stranger(i) + " lde=7" }),
		"one busy customer":    separately(func(i int) string { return fmt.Sprint(jan, " email=", i, "@example.com") }),
		"a large group":        together(func(i int) string { return "A " + stranger(i) + home }),
		"a group of one name":  together(func(int) string { return jan }),
	} {
		t.Run(name, func(t *testing.T) {
			work := func(n int) uint64 {
				orders := parseOrders(crowd(n)...)
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				newStore(t).run(slices.Values(orders), n)
				runtime.ReadMemStats(&after)
				return after.TotalAlloc - before.TotalAlloc
			}
			// Work per person grows until the crowded keys are full, which takes about a thousand.
			assert.Less(t, work(2000), 3*work(1000))
		})
	}
}

func BenchmarkPipeline(b *testing.B) {
	const persons = 50_000
	orders := slices.Collect(synth.Orders(synth.Options{Seed: 1, Persons: persons}))
	for b.Loop() {
		newStore(b).run(slices.Values(orders), 300)
	}
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N)/persons, "µs/person")
}
