package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// replicas is a PostgreSQL backlog, and a second server on which each run gets a database to copy it to.
type replicas struct {
	*backlog
	second *devdb.Server
}

// A backlog ends with a row in this table. Both contenders apply transactions in order, so its arrival ends their clock.
const endTable, endSchema = "finished", "CREATE TABLE finished (id int PRIMARY KEY);"

func newReplicas(r *environment, shape func(devdb.Engine, int) workload) replicas {
	w := shape(pg, r.size)
	w.schema, w.tables = endSchema+w.schema, append(slices.Clone(w.tables), endTable)
	return replicas{newBacklog(r, pg, w), r.server(pg)}
}

func (c replicas) write() {
	c.backlog.write()
	c.db.exec("INSERT INTO " + endTable + " VALUES (1)")
}

// install configures a copy into a new database.
func (c replicas) install(run *environment) (*app, *database) {
	name, destination := uniqueName(), run.database(c.second)
	return run.install(run.embeddedNATS(),
		fmt.Sprintf("sources: {%s}\nsinks: {copy: {postgres: %q}}", source(name, c.db, true, c.tables...), destination.url)), destination
}

// subscriber returns a database with the source's tables. Like tailrace's, they have no index but the primary key.
func (c replicas) subscriber() *database {
	return c.database(c.second, c.schema, "DROP INDEX IF EXISTS order_persons_order_id_idx")
}

// subscribe has PostgreSQL copy the present rows, and then follow the log. It returns the subscription's name.
func (c replicas) subscribe(destination *database) string {
	name := uniqueName()
	destination.exec(fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION %s", name, c.db.url, peerPublication))
	poll(func() bool {
		return value[bool](destination, "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel")
	})
	return name
}

// finish times a copy from its start until the end of the backlog has arrived.
func (c replicas) finish(started time.Time, destination *database) result {
	poll(func() bool { return value[int](destination, "SELECT count(*) FROM "+endTable) == 1 })
	return rate(c.size, "changes", time.Since(started))
}

// expectEqual compares the numbers of rows. It then flushes the second server, so that the next run does not pay for this one.
func (c replicas) expectEqual(destination *database) {
	count := "SELECT (SELECT count(*) FROM " + strings.Join(c.tables, ") + (SELECT count(*) FROM ") + ")"
	destination.expect(value[int](c.db, count), count)
	destination.flushTables(c.tables...)
}

// poll waits until done, and asks about a hundred times meanwhile.
func poll(done func() bool) {
	for started := time.Now(); !done(); time.Sleep(max(time.Since(started)/100, 5*time.Millisecond)) {
		if time.Since(started) > 5*time.Minute {
			failf("the destination did not catch up")
		}
	}
}

const subscription = "PostgreSQL's subscription"

// copyBacklog times changes from the log into a copy that was up to date before them.
func copyBacklog(shape func(devdb.Engine, int) workload) func(*environment) comparison {
	return func(r *environment) comparison {
		c := newReplicas(r, shape)
		ours := contender{"tailrace", func() measurement {
			run := r.inner()
			app, destination := c.install(run)
			app.recordPosition()
			return func() result {
				defer run.close()
				process := app.run()
				measured := c.finish(process.started, destination).using(process.stop())
				c.expectEqual(destination)
				return measured
			}
		}}
		theirs := contender{subscription, func() measurement {
			destination := c.subscriber()
			name := c.subscribe(destination)
			poll(func() bool {
				return value[bool](destination, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")
			})
			destination.exec("ALTER SUBSCRIPTION " + name + " DISABLE")
			running := fmt.Sprintf("SELECT pid IS NOT NULL FROM pg_stat_subscription WHERE subname = '%s'", name)
			poll(func() bool { return !value[bool](destination, running) })
			return func() result {
				destination.exec("ALTER SUBSCRIPTION " + name + " ENABLE")
				poll(func() bool { return value[bool](destination, running) }) // the server may put off starting it
				measured := c.finish(time.Now(), destination)
				c.expectEqual(destination)
				return measured
			}
		}}
		return comparison{contenders: []contender{ours, theirs}, backlog: c.write}
	}
}

// firstCopy times a copy of rows that are there already, and then `verify` of that copy.
func firstCopy(r *environment) comparison {
	c := newReplicas(r, reference)
	var (
		run     = r.inner()
		app     *app
		running *process
	)
	ours := withoutPreparation("tailrace", func() result {
		var destination *database
		app, destination = c.install(run)
		running = app.run()
		measured := rate(c.size, "rows", app.wait(running))
		c.expectEqual(destination)
		return measured.using(running.used())
	})
	verify := withoutPreparation("tailrace verify", func() result {
		defer run.close()
		elapsed, used := app.start(nil, "verify", "copy").finish()
		return rate(c.size, "rows", elapsed).using(used)
	})
	theirs := withoutPreparation(subscription, func() result {
		destination, started := c.subscriber(), time.Now()
		c.subscribe(destination)
		measured := rate(c.size, "rows", time.Since(started))
		c.expectEqual(destination)
		return measured
	})
	return comparison{contenders: []contender{ours, verify, theirs}, backlog: c.write}
}

// copyLatency commits 1,000 one-row transactions a second, and hears of each from a trigger in the copy.
func copyLatency(r *environment) comparison {
	return single("tailrace", func() result {
		r := r.inner()
		defer r.close()
		c := newReplicas(r, reference)
		app, destination := c.install(r)
		run := app.run()
		app.wait(run)
		inserted, stop := destination.watchPersons()
		defer stop()

		committed := pace(r.size, 1000, func(i int) { c.db.exec(c.statement(i, 1)) })
		delays := make([]time.Duration, r.size)
		for i := range delays {
			delays[i] = inserted.last(run, i+1).Sub(committed[i])
		}
		return latency(delays, committed)
	})
}

// webhookBacklog times a backlog to a receiver that only counts, beside its capture alone.
func webhookBacklog(r *environment) comparison {
	b := newBacklog(r, pg, reference(pg, r.size))
	var received atomic.Int64
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		received.Add(int64(bytes.Count(body, []byte(`{"op":`))))
	}))
	r.onClose(receiver.Close)
	reader := func(name, sinks string, events int) contender {
		return contender{name, func() measurement {
			run := r.inner()
			app := run.install(run.embeddedNATS(), fmt.Sprintf("sources: {%s}\nsinks: {%s}", source(uniqueName(), b.db, false, b.tables...), sinks))
			app.recordPosition()
			return func() result {
				defer run.close()
				elapsed, used := app.catchUp()
				if got := received.Swap(0); got != int64(events) {
					failf("the receiver got %d events, not %d", got, events)
				}
				return rate(r.size, "changes", elapsed).using(used)
			}
		}}
	}
	return comparison{backlog: b.write, contenders: []contender{
		reader("tailrace, to a webhook", fmt.Sprintf("hook: {webhook: %q, secret: whsec_YmVuY2htYXJr}", receiver.URL), r.size),
		reader("tailrace, capture alone", "", 0),
	}}
}
