package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// loadedPipeline is an identityPipeline whose backlog has already
// reached analytics. Getting there takes long, so scenarios share one.
type loadedPipeline struct {
	*identityPipeline
	running *process // during a scenario
	// ordersTimed is how many of the unsold orders a round of orderLatency takes.
	ordersTimed int
}

var loaded *loadedPipeline

// onLoadedPipeline gives a scenario the loaded pipeline, running and caught up. The size is its number of persons.
func onLoadedPipeline(setUp func(*loadedPipeline) comparison) func(*environment) comparison {
	return func(r *environment) comparison {
		if loaded == nil {
			own := &environment{size: r.size}
			s := &loadedPipeline{identityPipeline: newIdentityPipeline(own, own.embeddedNATS()), ordersTimed: max(r.size/300, 2)}
			s.writeBacklog(own.people(), s.ordersTimed*cmp.Or(*roundsFlag, 1))
			loaded = s
		}
		loaded.rainbow.server.Thaw()
		r.onClose(loaded.rainbow.server.Freeze) // so that its vacuuming disturbs no other scenario
		loaded.running = loaded.run()
		r.onClose(func() { _ = loaded.running.Stop(syscall.SIGTERM) })
		loaded.wait(loaded.running)
		loaded.expectAllOrders()
		return setUp(loaded)
	}
}

func closeLoadedPipeline() {
	if loaded != nil {
		loaded.rainbow.server.Thaw()
		loaded.environment.close()
	}
}

func (s *loadedPipeline) persons() int {
	return value[int](s.rainbow, "SELECT count(*) FROM order_persons")
}

// orderLatency sells 50 orders a second. One has arrived when all its persons have their customers.
func orderLatency(s *loadedPipeline) comparison {
	return single("tailrace", func() result {
		stored, orders := s.persons(), s.unsold[:s.ordersTimed]
		s.unsold, s.sold = s.unsold[len(orders):], s.sold+len(orders)
		inserted, stop := s.analytics.watchPersons()
		defer stop()
		committed := pace(len(orders), 50, func(i int) { s.rainbow.exec(sell(orders[i : i+1])) })
		s.wait(s.running)
		s.expectAllOrders()

		conn := must(pgx.Connect(ctx, s.analytics.url))
		defer conn.Close(ctx)
		var delays []time.Duration
		for i, order := range orders {
			persons := must(pgx.CollectRows(must(conn.Query(ctx, "SELECT id FROM order_persons WHERE order_id = $1", order)), pgx.RowTo[int]))
			if len(persons) > 0 {
				delays = append(delays, inserted.last(s.running, persons...).Sub(committed[i]))
			}
		}
		measured := latency(delays, committed)
		return measured.notef("%s; %d persons stored", measured.note, stored)
	})
}

type lineCounter int

func (c *lineCounter) Write(text []byte) (int, error) {
	*c += lineCounter(bytes.Count(text, []byte("\n")))
	return len(text), nil
}

func tail(s *loadedPipeline) comparison {
	return single("tailrace tail", func() result {
		var lines lineCounter
		elapsed, used := s.start(&lines, "tail", "rainbow", "--no-follow").finish()
		if want := s.sold + s.persons(); int(lines) != want {
			failf("tail printed %d events of %d", lines, want)
		}
		return rate(int(lines), "events", elapsed).using(used)
	})
}

func status(s *loadedPipeline) comparison {
	return single("tailrace status", func() result {
		elapsed, used := s.start(nil, "status").finish()
		return milliseconds(elapsed).using(usage{cpu: used.cpu})
	})
}

// dashboard times the requests behind its pages, and a scrape.
func dashboard(s *loadedPipeline) comparison {
	customer := value[int](s.analytics, "SELECT max(id) FROM customers")
	requests := comparison{unrelated: true}
	for _, path := range []string{
		"/", "/api/status", "/api/sources/rainbow/events", "/api/customers",
		fmt.Sprint("/api/customers/", customer), "/api/reviews", "/metrics",
	} {
		requests.contenders = append(requests.contenders, withoutPreparation("GET "+path, func() result { return s.get(path) }))
	}
	return requests
}

func (a *app) get(path string) result {
	request := must(http.NewRequest(http.MethodGet, "http://"+a.http+path, nil))
	request.Header.Set("Authorization", "Bearer "+secret)
	request.Header.Set("Search", "kowalski") // for /api/customers
	started := time.Now()
	response, err := http.DefaultClient.Do(request)
	check(err)
	defer response.Body.Close()
	body := must(io.ReadAll(response.Body))
	if response.StatusCode != http.StatusOK {
		failf("GET %s: %s: %s", path, response.Status, body)
	}
	return milliseconds(time.Since(started)).notef("%d bytes", len(body))
}

func restart(s *loadedPipeline) comparison {
	return single("tailrace run, until wait returns", func() result {
		s.running.stop()
		s.running = s.run()
		return milliseconds(s.wait(s.running))
	})
}

func identityIdle(s *loadedPipeline) comparison { return single("tailrace", s.running.idle) }

// replay times each consumer's replay of all history, until the work that it causes is done.
func replay(s *loadedPipeline) comparison {
	replays := comparison{unrelated: true}
	for _, consumer := range []string{"scanner", "stage1", "stage2", "analytics"} {
		replays.contenders = append(replays.contenders, withoutPreparation("tailrace replay "+consumer, func() result {
			args := []string{"replay", consumer, "--from-seq", "1"}
			if consumer == "stage2" { // otherwise it has nothing to do
				args = []string{"replay", consumer, "--all", "--decide"}
			}
			command := s.start(nil, args...)
			command.finish()
			s.wait(s.running)
			elapsed := time.Since(command.started)
			s.expectAllOrders()
			return rate(s.persons(), "persons", elapsed)
		}))
	}
	return replays
}

// reload empties the source's tables and writes the same rows again, in one transaction. It fails if that touches a row of analytics.
func reload(s *loadedPipeline) comparison {
	rowVersions := func() (sum int) {
		for _, table := range []string{"orders", "order_persons", "customers", "customer_aliases"} {
			sum += value[int](s.analytics, "SELECT coalesce(sum(xmin::text::bigint + xmax::text::bigint), 0)::bigint FROM "+table)
		}
		return sum
	}
	return single("tailrace, from the commit", func() result {
		before := rowVersions()
		s.rainbow.exec(`
			CREATE TEMPORARY TABLE o ON COMMIT DROP AS TABLE orders; CREATE TEMPORARY TABLE p ON COMMIT DROP AS TABLE order_persons;
			TRUNCATE orders CASCADE; INSERT INTO orders TABLE o; INSERT INTO order_persons TABLE p`)
		committed := time.Now()
		s.wait(s.running)
		elapsed := time.Since(committed)
		if rowVersions() != before {
			failf("the reload wrote to analytics")
		}
		used := s.running.stop()
		s.running = s.run()
		return milliseconds(elapsed).using(used).notef("%d persons; nothing written to analytics", s.persons())
	})
}
