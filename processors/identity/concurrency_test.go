package identity

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// Both copies read their candidates before either has written: the test holds up the end of every round.
func TestDuplicatesInTwoCopiesAtOnceStillMeet(t *testing.T) {
	r := newRig(t, "")
	r.sell(1, jan)
	r.sell(2, janek)
	r.scan(4)
	r.step(Stage1, 2)
	keys, err := r.Pending.unannounced(r.ctx, Stage2)
	require.NoError(t, err)
	require.Len(t, keys, 2)

	gate, err := r.store.SQL.Begin()
	require.NoError(t, err)
	_, err = gate.Exec(`SELECT FROM identity_totals FOR UPDATE`)
	require.NoError(t, err)
	var copies sync.WaitGroup
	for _, key := range keys {
		copies.Go(func() {
			_, err := r.stage2.resolve(r.ctx, []string{key})
			assert.NoError(t, err)
		})
	}
	testkit.EventuallyEqual(t, 2, func() int {
		return r.store.Int(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`)
	})
	require.NoError(t, gate.Rollback())
	copies.Wait()

	r.runAll()
	require.Equal(t, r.customerOf(1), r.customerOf(2))
	r.requireConsistent()
}

func TestALargeBatchPutsOffOnlyWhatIsLocked(t *testing.T) {
	r := newRig(t, "")
	for order := range synth.Orders(synth.Options{Seed: 2, Persons: 1500}) {
		r.sellGenerated(order)
	}
	r.sell(9001, jan)
	r.runAll()
	r.putPerson(9001, 9001, "orderer", janek)
	r.scan(1)
	r.step(Stage1, 1)
	r.sell(9002, janek)
	r.scan(2)

	gate, err := r.store.SQL.Begin()
	require.NoError(t, err)
	defer gate.Rollback()
	_, err = gate.Exec(`SELECT FROM identity_profiles WHERE profile = (SELECT profile FROM identity_members WHERE order_id = '9001') FOR UPDATE`)
	require.NoError(t, err)
	for _, stage := range []Stage{Stage1, Stage2} {
		r.makeAllPending(stage)
		r.step(stage, 5000)
		left, err := r.Pending.unannounced(r.ctx, stage)
		require.NoError(t, err)
		require.Len(t, left, 1)
	}
	require.NoError(t, gate.Rollback())
	r.runAll()
	require.Equal(t, r.customerOf(9001), r.customerOf(9002))
	r.requireConsistent()
}

func TestCopiesOfEveryStageOnTheSameCustomers(t *testing.T) {
	t.Run("ordinary", func(t *testing.T) { runCopies(t, newChurn(newRig(t, ""), 7, 25)) })
	t.Run("archived", func(t *testing.T) { runCopies(t, newChurnOfRegulars(newRig(t, ""), 7)) })
}

func runCopies(t *testing.T, c *churn) {
	c.step(Analytics, 0)
	running, stop := context.WithCancel(c.ctx)
	var copies sync.WaitGroup
	defer copies.Wait()
	defer stop()
	for range 3 {
		p := c.open(t)
		for _, stage := range Stages {
			copies.Go(func() {
				for running.Err() == nil {
					keys, err := p.Pending.unannounced(c.ctx, stage)
					rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
					if len(keys) == 0 {
						time.Sleep(5 * time.Millisecond)
					} else if err == nil {
						_, err = p.handle(c.ctx, stage, keys[:min(len(keys), 4)])
					}
					assert.NoError(t, err)
				}
			})
		}
	}

	for range 5 {
		for range 40 {
			for range 5 {
				c.change()
			}
			c.scan(len(c.events))
			c.requireNoDangling()
		}
		var moment time.Time
		testkit.Eventually(t, "nothing is pending", func() bool {
			anySince, err := c.Pending.anySince(c.ctx, &moment)
			return err == nil && !anySince
		})
		c.requireConsistent()
	}
	require.Zero(t, c.store.Int(`SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()`))
	c.deleteAll()
	c.runAll()
	c.requireEmpty()
}

// The server ends the frozen copy's session, as it does by itself after a while.
func TestAFrozenCopyOverwritesNothing(t *testing.T) {
	r := newRig(t, "")
	r.sell(1, jan)
	r.runAll()

	other := r.open(t)
	_, err := other.sink.Write(r.ctx, func() (changes analytics.Changes, err error) {
		err = r.read(r.ctx, func(tx *storeTx) error {
			page, err := r.sync.readState(r.ctx, tx, []string{orderKey("1")}, customersByProfile{})
			changes = page.Changes
			return err
		})
		r.analytics.Exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'`)
		r.deleteOrder(1)
		r.runAll()
		return changes, err
	})
	require.Error(t, err)
	r.requireEmpty()
}

func TestWaitingIgnoresLaterTraffic(t *testing.T) {
	r := newRig(t, "")
	_, err := r.handle(r.ctx, Analytics, []string{tablesKey}) // creating them later would make everything pending again
	require.NoError(t, err)
	r.sell(1, jan)
	r.scan(2)
	var moment time.Time
	for _, stage := range Stages {
		anySince, err := r.Pending.anySince(r.ctx, &moment)
		require.NoError(t, err)
		require.True(t, anySince)
		ended, end := context.WithCancel(r.ctx)
		end()
		behind, err := r.Pending.Wait(ended)
		require.ErrorIs(t, err, context.Canceled)
		require.Len(t, behind, 1)
		require.Equal(t, stage.String(), behind[0].Stage)
		r.step(stage, 1)
	}
	r.sell(2, maria)
	r.scan(2)
	anySince, err := r.Pending.anySince(r.ctx, &moment)
	require.NoError(t, err)
	require.False(t, anySince)
}

// The cost of a further person is bounded when what a round loads is.
func TestLargeShapesLoadLittle(t *testing.T) {
	r := newRig(t, "")
	born := time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC)
	namesake := func(n int64) person.Raw {
		return person.Raw{
			FirstName: "Anna", LastName: "Nowak", Gender: "K", BirthDate: born.AddDate(int(n%7)*5, 0, int(n/7)).Format(time.DateOnly),
			Email: "biuro@agent.example", LDE: fmt.Sprint("LDE", n),
		}
	}
	for id := int64(1); id <= 10_000; id++ {
		r.sell(id, namesake(id))
	}
	for id := int64(10_001); id <= 15_000; id++ {
		r.sell(id, jan)
	}
	r.putOrder(20_000, "Sprzedana")
	for n := range int64(500) {
		traveller := maria
		traveller.BirthDate = born.AddDate(0, 0, 20*int(n)).Format(time.DateOnly)
		r.putPerson(20_000+n, 20_000, "participant", traveller)
	}
	r.runAll()
	require.Equal(t, 10_000+1+500, r.analytics.Int(`SELECT count(*) FROM customers`))
	require.LessOrEqual(t, r.store.Int(`SELECT max(n) FROM (SELECT count(*) n FROM identity_keys GROUP BY key) t`), match.FanOut)

	// A merge into a large customer leaves its members where they are.
	const rewritten = `SELECT count(*) FROM identity_members WHERE age(xmin) <= age($1::text::xid)`
	mark := r.store.String(`SELECT pg_current_xact_id()::xid`)
	r.sell(30_000, janek)
	r.runAll()
	require.Equal(t, r.customerOf(10_001), r.customerOf(30_000))
	require.Equal(t, 2, r.store.Int(rewritten, mark), "the new member, and the one that it pushes into the archive")
	r.requireConsistent()
}
