package main

import (
	"fmt"
	"time"

	"github.com/go-mysql-org/go-mysql/canal"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
)

const (
	queued  = "TIMESTAMP '2026-01-01 10:00:00'"
	crawled = "TIMESTAMP '2026-01-01 10:05:00'"

	countSuccesses = "SELECT COUNT(*) FROM summary_wishlist_products WHERE crawl_status = 2"
)

// products inserts analyzer rows. Both arguments are expressions in n: the product, and when it was crawled.
func products(product, at string) statement {
	return insertInto("products", fmt.Sprintf(`n + 1, 1, CONCAT('B', LPAD(%[1]s, 9, '0')), 4900000000000 + %[1]s, 'asin',
		CONCAT('1_asin_', LPAD(n, 9, '0')), %[2]s`, product, at))
}

// newConsole creates a console with that many Crawling records. With every set to 10, they are for every tenth product.
func newConsole(r *environment, server *devdb.Server, records, every int) *database {
	console := r.database(server, numbers(), schemas.Console)
	console.write(records, longestStatement, insertInto("summary_wishlist_products",
		fmt.Sprintf("n + 1, 1, 'asin', CONCAT('B', LPAD(n * %d, 9, '0')), 0, 1, 0, %s", every, queued)))
	return console
}

func newAnalyzer(r *environment) *database {
	return r.database(r.server(my), numbers(), schemas.Analyzer)
}

func analyzerSource(analyzer *database) string {
	return source("analyzer", analyzer, false, "products", "reviews", "t_category_rankings", "t_sq_rankings")
}

func installCrawl(r *environment, analyzer, console *database) *app {
	consoleSource := source("console", console, true,
		"summary_wishlist_products", "summary_wishlist_product_reviews", "summary_wishlist_categories", "summary_wishlist_search_queries")
	return r.install(r.embeddedNATS(),
		fmt.Sprintf("sources: {%s, %s}\ncrawl: {analyzer: analyzer, console: console}", analyzerSource(analyzer), consoleSource))
}

// catchUp times tailrace from its start until it has dealt with all that is committed.
func (a *app) catchUp() (time.Duration, usage) {
	run := a.run()
	return a.wait(run), run.stop()
}

// crawlBacklog times a backlog of analyzer rows, of which one in ten matches a record. The size is the number of rows.
func crawlBacklog(r *environment) comparison {
	const every = 10
	analyzer := newAnalyzer(r)
	drain := func(app *app) result {
		elapsed, used := app.catchUp()
		return rate(r.size, "rows", elapsed).using(used)
	}
	verifier := contender{"tailrace, to Success", func() measurement {
		console := newConsole(r, analyzer.server, r.size/every, every)
		app := installCrawl(r, analyzer, console)
		app.recordPosition()
		return func() result {
			measured := drain(app)
			console.expect(r.size/every, countSuccesses)
			return measured
		}
	}}
	captureAlone := contender{"tailrace, capture alone", func() measurement {
		app := r.install(r.embeddedNATS(), "sources: {"+analyzerSource(analyzer)+"}")
		app.recordPosition()
		return func() result { return drain(app) }
	}}
	return comparison{contenders: []contender{verifier, captureAlone}, backlog: func() {
		analyzer.write(r.size, usualTransaction, products("n", crawled))
		analyzer.flushTables("products")
	}}
}

// crawlBurst commits crawlBacklog's rows in one transaction, while tailrace runs, so that each must pass through the verifier.
func crawlBurst(r *environment) comparison {
	const every = 10
	burst := func(install func(r *environment, analyzer *database) (*app, func())) measurement {
		return func() result {
			r := r.inner()
			defer r.close()
			analyzer := newAnalyzer(r)
			app, verify := install(r, analyzer)
			run := app.run()
			app.wait(run)
			analyzer.write(r.size, r.size, products("n", crawled))
			committed := time.Now()
			app.wait(run)
			measured := rate(r.size, "rows", time.Since(committed)).using(run.stop())
			verify()
			return measured
		}
	}
	return comparison{contenders: []contender{
		withoutPreparation("tailrace, to Success", burst(func(r *environment, analyzer *database) (*app, func()) {
			console := newConsole(r, analyzer.server, r.size/every, every)
			return installCrawl(r, analyzer, console), func() { console.expect(r.size/every, countSuccesses) }
		})),
		withoutPreparation("tailrace, capture alone", burst(func(r *environment, analyzer *database) (*app, func()) {
			return r.install(r.embeddedNATS(), "sources: {"+analyzerSource(analyzer)+"}"), func() {}
		})),
	}}
}

// onLiveCrawl measures a running verifier that has no analyzer rows. The size is the number of records.
func onLiveCrawl(r *environment, measure func(run *process, analyzer, console *database) result) comparison {
	return single("tailrace", func() result {
		r := r.inner()
		defer r.close()
		analyzer := newAnalyzer(r)
		console := newConsole(r, analyzer.server, r.size, 1)
		app := installCrawl(r, analyzer, console)
		run := app.run()
		app.wait(run)
		return measure(run, analyzer, console)
	})
}

func crawlIdle(r *environment) comparison {
	return onLiveCrawl(r, func(run *process, _, _ *database) result { return run.idle() })
}

// crawlLatency commits a matching row for each record, one a transaction, and sees Success in the binlog.
func crawlLatency(r *environment) comparison {
	return onLiveCrawl(r, func(run *process, analyzer, console *database) result {
		updated := newArrivals()
		watcher := newCanal(console.url, func(e *canal.RowsEvent) {
			for _, row := range e.Rows {
				updated.see(int(row[0].(uint64)))
			}
		})
		defer watcher.Close()
		go watcher.RunFrom(parsePosition(console.binlogEnd())) //nolint:errcheck // rows that it misses fail the run

		committed := pace(r.size, 1000, func(i int) {
			analyzer.exec(fmt.Sprintf("INSERT INTO products (mall_id, mall_product_id, crawl_created_at) VALUES (1, 'B%09d', %s)", i, crawled))
		})
		delays := make([]time.Duration, r.size)
		for i := range delays {
			delays[i] = updated.last(run, i+1).Sub(committed[i])
		}
		console.expect(r.size, countSuccesses)
		return latency(delays, committed)
	})
}

// crawlStartUp times a first start. The size is the number of records.
// Each has five analyzer rows, and one record in ten a fresh one.
func crawlStartUp(r *environment) comparison {
	analyzer := newAnalyzer(r)
	analyzer.write(5*r.size, longestStatement, products("n DIV 5", fmt.Sprintf("IF(n %% 50 = 0, %s, %s - INTERVAL 1 DAY)", crawled, queued)))
	analyzer.flushTables("products")
	return single("tailrace", func() result {
		run := r.inner()
		defer run.close()
		console := newConsole(run, analyzer.server, r.size, 1)
		console.flushTables("summary_wishlist_products")
		elapsed, used := installCrawl(run, analyzer, console).catchUp()
		console.expect(r.size/10, countSuccesses)
		return result{value: elapsed.Seconds(), unit: "s"}.using(used).notef("%d records, %d analyzer rows", r.size, 5*r.size)
	})
}
