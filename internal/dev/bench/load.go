package main

// The size of these scenarios is their number of persons.

// sellOrders writes some of the staged orders to the source.
func (s *identityPipeline) sellOrders(orders []int) {
	const transaction = 25 // orders, which make about 100 rows
	s.rainbow.write(len(orders), transaction, func(from, count int) string { return sell(orders[from : from+count]) })
	s.rainbow.flushTables("orders", "order_persons")
	s.sold += len(orders)
}

// timedStart times a start of tailrace. prepare fills the source, and returns how many of the persons that start has to load.
func timedStart(r *environment, name string, p people, prepare func(s *identityPipeline, orders []int) (persons int)) contender {
	return withoutPreparation(name, func() result {
		r := r.inner()
		defer r.close()
		s := newIdentityPipeline(r, r.embeddedNATS())
		persons := prepare(s, p.stage(s.rainbow))
		run := s.run()
		measured := rate(persons, "persons", s.wait(run)).using(run.stop())
		s.expectAllOrders()
		return measured.notef("%s", p.score(s.customers()))
	})
}

// firstStart finds all the people in the source's tables, and reads them by a snapshot.
func firstStart(r *environment, name string, p people) contender {
	return timedStart(r, name, p, func(s *identityPipeline, orders []int) int {
		s.sellOrders(orders)
		return p.count
	})
}

func identityFirstLoad(r *environment) comparison {
	p := r.people()
	return comparison{contenders: []contender{firstStart(r, "tailrace, to analytics", p), splink(r, p)}}
}

// identityHalfStored has the first half of the orders in the store, and the second as a backlog in the log.
func identityHalfStored(r *environment) comparison {
	p := r.people()
	tailrace := timedStart(r, "tailrace, the second half", p, func(s *identityPipeline, orders []int) (persons int) {
		half := len(orders) / 2
		s.sellOrders(orders[:half])
		s.recordPosition()
		s.sellOrders(orders[half:])
		check(s.rainbow.QueryRow("SELECT count(*) FROM order_persons WHERE order_id >= $1", orders[half]).Scan(&persons))
		return persons
	})
	return comparison{contenders: []contender{tailrace, splink(r, p)}}
}

// identityFirstLoadTenfold generates both samples, so that only their size differs.
func identityFirstLoadTenfold(r *environment) comparison {
	return comparison{contenders: []contender{
		firstStart(r, "a tenth of the size", r.generatedPeople(r.size/10)),
		firstStart(r, "full size", r.generatedPeople(r.size)),
	}}
}
