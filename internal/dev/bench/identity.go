package main

import (
	"fmt"

	"github.com/tailrace/tailrace/internal/dev/schemas"
)

// identityPipeline is the identity pipeline with its three databases, on a server of their own: on a shared
// one, each run would have to read past the log of the stores before it.
type identityPipeline struct {
	*app
	rainbow, analytics *database
	sections           string
	// unsold are the staged orders that are not in the source yet.
	unsold []int
	sold   int
}

func newIdentityPipeline(r *environment, nats *natsServers) *identityPipeline {
	server := r.server(pg)
	s := &identityPipeline{rainbow: r.database(server, schemas.Rainbow), analytics: r.database(server)}
	s.sections = fmt.Sprintf("sources: {%s}\nidentity: {source: rainbow, store: %q, analytics: %q}",
		source("rainbow", s.rainbow, true, "orders", "order_persons"), r.database(server).url, s.analytics.url)
	s.app = r.install(nats, s.sections)
	return s
}

// writeBacklog writes the people's orders to the source while tailrace is stopped, except for the last heldBack of them.
func (s *identityPipeline) writeBacklog(p people, heldBack int) {
	orders := p.stage(s.rainbow)
	s.recordPosition()
	s.sellOrders(orders[:len(orders)-heldBack])
	s.unsold = orders[s.sold:]
}

func (s *identityPipeline) expectAllOrders() {
	s.analytics.expect(s.sold, "SELECT count(*) FROM orders")
}

func (s *identityPipeline) customers() map[string]string {
	customers := map[string]string{}
	rows := must(s.analytics.Query("SELECT id::text, customer_id::text FROM order_persons"))
	for rows.Next() {
		var person, customer string
		check(rows.Scan(&person, &customer))
		customers[person] = customer
	}
	check(rows.Err())
	return customers
}

// pipeline takes a backlog of people to analytics, with further processes that run only Stage2.
func pipeline(r *environment, name string, p people, nats func(*environment) *natsServers, further int) contender {
	return withoutPreparation(name, func() result {
		r := r.inner()
		defer r.close()
		s := newIdentityPipeline(r, nats(r))
		s.writeBacklog(p, 0)

		copies := []*process{s.run()}
		for range further {
			copies = append(copies, r.install(s.nats, s.sections).run("--only", "stage2"))
		}
		measured := rate(p.count, "persons", s.wait(copies[0]))
		for _, process := range copies {
			used := process.stop()
			measured.cpu += used.cpu
			measured.memory += used.memory
		}
		s.expectAllOrders()
		return measured.notef("%s", p.score(s.customers()))
	})
}

// batch times a whole process that writes each person's customer to a file.
func batch(r *environment, name string, p people, start func(r *environment, out string) *process) contender {
	return withoutPreparation(name, func() result {
		r := r.inner()
		defer r.close()
		out := r.file("customers.csv")
		elapsed, used := start(r, out).finish()
		return rate(p.count, "persons", elapsed).using(used).notef("%s", p.scoreFile(out))
	})
}

func splink(r *environment, p people) contender {
	if *splinkFlag == "" {
		return contender{}
	}
	return batch(r, "Splink", p, func(r *environment, out string) *process {
		return r.start(shell(*splinkFlag, "BENCH_PEOPLE="+p.path, "BENCH_OUT="+out))
	})
}

// The size of the scenarios below is their number of persons.

func identityBacklog(r *environment) comparison {
	p := r.people()
	return comparison{contenders: []contender{pipeline(r, "tailrace, to analytics", p, (*environment).embeddedNATS, 0), splink(r, p)}}
}

func sweep(r *environment) comparison {
	p := r.people()
	tailrace := batch(r, "tailrace sweep", p, func(r *environment, out string) *process {
		return newIdentityPipeline(r, r.embeddedNATS()).start(nil, "sweep", p.path, "--out", out)
	})
	return comparison{contenders: []contender{tailrace, splink(r, p)}}
}

func stage2Copies(r *environment) comparison {
	p := r.people()
	return comparison{contenders: []contender{
		pipeline(r, "one copy", p, oneServer, 0),
		pipeline(r, "two copies", p, oneServer, 1),
		pipeline(r, "four copies", p, oneServer, 3),
	}}
}

// identityTenfold generates both samples, so that only their size differs.
func identityTenfold(r *environment) comparison {
	return comparison{contenders: []contender{
		pipeline(r, "a tenth of the size", r.generatedPeople(r.size/10), (*environment).embeddedNATS, 0),
		pipeline(r, "full size", r.generatedPeople(r.size), (*environment).embeddedNATS, 0),
	}}
}
