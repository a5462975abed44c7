// Package synth makes up travellers and their orders, spelled as carelessly as real ones, and
// says who each of them truly is. The same options always give the same orders, and memory
// does not grow with their number. Every rate in it is an estimate, not a measurement.
package synth

import (
	"cmp"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// Order is one order with the people on it. Ids count from 1.
type Order struct {
	ID        int64
	OrderedAt time.Time
	Persons   []Person
}

// Person is one row of an order. Ids count from 1 across all orders.
type Person struct {
	ID   int64
	Role string // orderer, payer or participant
	person.Raw
	Truth int64 // equal for the rows of one individual
}

// Options say what to generate. BirthDate is always yyyy-mm-dd or empty.
type Options struct {
	Seed uint64
	// Persons is the number of rows after which the orders end, spread over seven years from
	// 2019. With zero they never end, and about 25 are dated to each day.
	Persons int
	// Noise multiplies the rate of every mistake. Zero means 1.
	Noise float64
}

var firstOrder = time.Date(2019, time.January, 1, 8, 0, 0, 0, time.UTC)

const (
	year = 365 * 24 * time.Hour
	span = 7 * year
)

// Orders yields the orders of Polish households, oldest first. They include twins, sons named
// after their fathers, full namesakes, married names, diminutives, typing errors, swapped names, travel agents'
// contacts, placeholders and loyalty ids. About 2% of the rows are incomplete.
func Orders(o Options) iter.Seq[Order] {
	return o.generate(func(t typist) func(time.Time) []Person {
		var households int64
		return func(at time.Time) []Person {
			number := households + 1
			if households > 0 && t.chance(0.62) {
				number = 1 + t.Int64N(households)
			} else {
				households++
			}
			party := newHousehold(o.Seed, number).party(t.random, at)
			if t.chance(0.08) { // friends come along: the next household, so that they can come again
				party = append(party, newHousehold(o.Seed, number+1).party(t.random, at)...)
			}
			return t.takeOrder(party, at)
		}
	})
}

// generate yields orders with their ids and times. start is called once, and returns the function that makes each order's persons.
func (o Options) generate(start func(typist) func(time.Time) []Person) iter.Seq[Order] {
	return func(yield func(Order) bool) {
		next := start(typist{random: newRandom(o.Seed, 0), noise: cmp.Or(o.Noise, 1)})
		step := span / time.Duration(cmp.Or(o.Persons, 200_000))
		order := Order{OrderedAt: firstOrder}
		for rows := int64(0); o.Persons == 0 || rows < int64(o.Persons); {
			order.ID++
			order.Persons = next(order.OrderedAt.Truncate(time.Second))
			for i := range order.Persons {
				rows++
				order.Persons[i].ID = rows
			}
			if !yield(Order{order.ID, order.OrderedAt.Truncate(time.Second), order.Persons}) {
				return
			}
			order.OrderedAt = order.OrderedAt.Add(step * time.Duration(len(order.Persons)))
		}
	}
}

// random is a seeded source of choices.
type random struct{ *rand.Rand }

func newRandom(seed uint64, stream int64) random {
	const spread = 0x9e3779b97f4a7c15 // so that neighbouring streams start far apart
	return random{rand.New(rand.NewPCG(seed, uint64(stream)*spread))}
}

func (d random) chance(p float64) bool { return d.Float64() < p }

func (d random) between(low, high int) int { return low + d.IntN(high-low+1) }

// skewed gives a number below n, small ones far more often.
func (d random) skewed(n int) int {
	x := d.Float64()
	return int(x * x * x * float64(n))
}

func (d random) day(year int) time.Time {
	return time.Date(year, time.January, 1+d.IntN(365), 0, 0, 0, 0, time.UTC)
}

// changeTime returns when a value such as an address changes: with
// probability p during the span of the orders, and otherwise long after.
func (d random) changeTime(p float64) time.Time {
	if d.chance(p) {
		return firstOrder.Add(time.Duration(d.Int64N(int64(span))))
	}
	return firstOrder.AddDate(5000, 0, 0)
}

func pick[T any](d random, choices ...T) T { return choices[d.IntN(len(choices))] }
