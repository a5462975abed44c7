package main

import (
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// writers is the most transactions that the function pace has open at once.
const writers = 32

// pace makes commits on a schedule, whether or not earlier ones have returned, and returns when each returned.
func pace(count, perSecond int, commit func(i int)) []time.Time {
	committed := make([]time.Time, count)
	var group errgroup.Group
	group.SetLimit(writers)
	started := time.Now()
	for i := range count {
		time.Sleep(time.Until(started.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		group.Go(func() error {
			err := attempt(func() { commit(i) })
			committed[i] = time.Now()
			return err
		})
	}
	check(group.Wait())
	return committed
}

// arrivals records when the rows of a destination were first seen, by id.
type arrivals struct {
	mu    sync.Mutex
	times map[int]time.Time
}

func newArrivals() *arrivals { return &arrivals{times: map[int]time.Time{}} }

func (a *arrivals) see(id int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, seen := a.times[id]; !seen {
		a.times[id] = time.Now()
	}
}

// last waits for the rows and returns when the last of them arrived.
func (a *arrivals) last(run *process, ids ...int) (last time.Time) {
	for _, id := range ids {
		run.await("every row is seen at the destination", func() bool {
			a.mu.Lock()
			defer a.mu.Unlock()
			at, seen := a.times[id]
			if at.After(last) {
				last = at
			}
			return seen
		})
	}
	return last
}

// latency sums up the delays of commits, and gives the rate at which they were really made.
func latency(delays []time.Duration, committed []time.Time) result {
	var values []float64
	for _, delay := range delays {
		values = append(values, milliseconds(delay).value)
	}
	achieved := rate(len(committed)-1, "commits", committed[len(committed)-1].Sub(committed[0]))
	return result{value: quantile(values, 0.5), unit: "ms"}.notef("p99 %s ms, worst %s ms; %d commits at %s a second",
		figure(quantile(values, 0.99)), figure(quantile(values, 1)), len(values), figure(achieved.value))
}

// watchPersons has the database announce each row of order_persons as its transaction commits.
func (db *database) watchPersons() (inserted *arrivals, stop func()) {
	db.exec(`
		CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_notify('persons', NEW.id::text); RETURN NULL; END $$;
		CREATE TRIGGER announce AFTER INSERT ON order_persons FOR EACH ROW EXECUTE FUNCTION announce()`)
	conn := must(pgx.Connect(ctx, db.url))
	must(conn.Exec(ctx, "LISTEN persons"))
	inserted = newArrivals()
	go func() {
		for notice, err := conn.WaitForNotification(ctx); err == nil; notice, err = conn.WaitForNotification(ctx) {
			id, _ := strconv.Atoi(notice.Payload)
			inserted.see(id)
		}
	}()
	return inserted, func() {
		_ = conn.PgConn().Conn().Close()
		db.exec("DROP FUNCTION announce CASCADE")
	}
}
