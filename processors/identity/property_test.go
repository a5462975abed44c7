package identity

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// churn makes random changes to a small source whose persons are spellings of a few people.
type churn struct {
	*rig
	random *rand.Rand
	people []person.Raw
	orders int64
}

func newChurn(r *rig, seed uint64, orders int64) *churn {
	spellings := map[int64][]person.Raw{}
	for order := range synth.Orders(synth.Options{Seed: seed, Persons: 1500, Noise: 3}) {
		for _, p := range order.Persons {
			spellings[p.Truth] = append(spellings[p.Truth], p.Raw)
		}
	}
	c := &churn{rig: r, random: rand.New(rand.NewPCG(seed, 0)), orders: orders}
	for _, truth := range slices.Sorted(maps.Keys(spellings)) {
		if len(spellings[truth]) >= 4 && len(c.people) < 4*int(orders) {
			c.people = append(c.people, spellings[truth]...)
		}
	}
	return c
}

// newChurnOfRegulars has so few people, and so low a limit, that their profiles get archives.
func newChurnOfRegulars(r *rig, seed uint64) *churn {
	r.large = 2
	c := newChurn(r, seed, 150)
	c.people = append(c.people[:2], jan, janek)
	for id := range c.orders {
		c.sell(id+1, pick(c.random, c.people...))
	}
	c.runAll()
	require.NotZero(r.t, c.archived())
	return c
}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func (c *churn) change() {
	order, id := 1+c.random.Int64N(c.orders), 1+c.random.Int64N(3*c.orders)
	switch n := c.random.IntN(200); {
	case n < 50:
		c.putOrder(order, pick(c.random, "Sprzedana", "Sprzedana", "Sprzedana", "Anulowane"))
	case n < 165:
		c.putPerson(id, order, pick(c.random, "orderer", "payer", "participant"), pick(c.random, c.people...))
	case n < 178:
		c.deletePerson(id)
	case n < 186:
		c.deleteOrder(order)
	case n < 196:
		c.renumber(order, 1+c.random.Int64N(c.orders))
	case n < 199:
		c.snapshotWithout(id)
	default:
		clear(c.status)
		c.emit(cdc.Truncate, ordersTable, 0, nil)
	}
}

func (c *churn) renumber(from, to int64) {
	status, exists := c.status[from]
	if _, taken := c.status[to]; taken || !exists {
		return
	}
	delete(c.status, from)
	c.emit(cdc.Delete, ordersTable, from, nil).Moved = true
	c.putOrder(to, status).OldKey = keyOf(from)
	for id, p := range c.persons {
		if p.order == from && c.cascades {
			p.order = to
			c.persons[id] = p
		}
	}
}

// snapshotWithout reads the persons afresh, after a gap in which one was deleted.
func (c *churn) snapshotWithout(missing int64) {
	delete(c.persons, missing)
	c.emit(cdc.SnapshotBegin, personsTable, 0, nil)
	for _, id := range slices.Sorted(maps.Keys(c.persons)) {
		p := c.persons[id]
		c.putPerson(id, p.order, p.role, p.Raw).Op = cdc.Read
	}
	c.emit(cdc.SnapshotEnd, personsTable, 0, nil)
}

func (c *churn) deleteAll() {
	for order := range c.orders {
		c.deleteOrder(order + 1)
	}
}

// Stages run in any sequence on any part of their work, and no announcement ever arrives.
func TestAnyInterleavingEndsAsTheSourceDoes(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			var c *churn
			if seed < 4 {
				c = newChurn(newRig(t, ""), seed, 10)
			} else {
				c = newChurnOfRegulars(newRig(t, []string{"", doubtful}[seed/2%2]), seed)
			}
			c.cascades = seed%2 == 1
			c.step(Analytics, 0) // creates the tables
			for range 8 {
				for range 40 {
					c.change()
					c.change()
					if turn := c.random.IntN(4); turn == 0 {
						c.scan(1 + c.random.IntN(30))
					} else if c.step(Stage(turn), 1+c.random.IntN(8)); Stage(turn) == Analytics {
						c.requireNoDangling()
					}
				}
				c.runAll()
				c.requireConsistent()
			}
			require.NotZero(t, c.store.Int(`SELECT count(*) FROM identity_decisions`), "nothing was ever merged")

			c.deleteAll()
			c.runAll()
			c.requireEmpty()
		})
	}
}

func TestReplayChangesNothingAndRebuildsAnalytics(t *testing.T) {
	r := newRig(t, "")
	for order := range synth.Orders(synth.Options{Seed: 1, Persons: 4000}) {
		if r.sellGenerated(order); order.ID%100 == 0 {
			r.runAll()
		}
	}
	r.runAll()
	r.requireConsistent()
	before := r.dump()
	require.NotEmpty(t, before[3], "no id was retired")

	r.replayEverything()
	require.Equal(t, before, r.dump())
	r.analytics.Exec(`DROP TABLE orders; TRUNCATE order_persons, customers, customer_aliases`)
	r.replayEverything()
	require.Equal(t, before, r.dump())
}

// awaitStatistics waits for the sessions of a closed pipeline, which report what they read as they end.
func awaitStatistics(t *testing.T, db *testkit.DB) {
	testkit.EventuallyEqual(t, 0, func() int {
		return db.Int(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tailrace identity'`)
	})
}

// Plans are made while statistics say that every table is empty, and then serve hundreds of small
// batches. A statement that read a whole table each time would read hundreds of rows per person.
func TestWorkFollowsTheBatchAndNotTheTables(t *testing.T) {
	const persons, batch = 2000, 4
	r := newRig(t, "")
	r.step(Analytics, 0)
	for _, db := range []*testkit.DB{r.store, r.analytics} {
		db.Exec(`VACUUM ANALYZE`)
	}
	var pass func(workList)
	pass = func(work workList) {
		for _, stage := range Stages {
			for keys := range slices.Chunk(work.keys(stage), 4*batch) {
				next, err := r.handle(r.ctx, stage, keys)
				require.NoError(t, err)
				pass(next)
			}
		}
	}
	for order := range synth.Orders(synth.Options{Seed: 3, Persons: persons}) {
		if r.sellGenerated(order); order.ID%batch != 0 {
			continue
		}
		r.deleteOrder(order.ID / 2)
		r.putPerson(order.Persons[0].ID/2, order.ID-1, "participant", order.Persons[0].Raw)
		pass(r.scan(len(r.events)))
		if order.ID == 10*batch { // a backlog that nobody asks for
			r.store.Exec(`INSERT INTO identity_owed (stage, key, since) SELECT 1 + n % 3, 'other ' || n, now() FROM generate_series(1, 3000) n`)
		}
	}

	r.Close()
	for _, db := range []*testkit.DB{r.store, r.analytics} {
		awaitStatistics(t, db)
		read := db.Rows(`
			SELECT relname, seq_tup_read + coalesce((SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid), 0) AS n
			FROM pg_stat_user_tables t ORDER BY n DESC LIMIT 1`)[0]
		rows, err := strconv.Atoi(read[1])
		require.NoError(t, err)
		require.Greater(t, rows, persons/10)
		require.Less(t, rows, 15*persons, read[0])
	}
}
