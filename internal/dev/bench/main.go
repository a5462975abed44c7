// Command bench measures the built binary against real servers, beside its baselines, and
// prints a Markdown table. docs/performance.md describes the method. It needs Linux, for /proc.
//
// main.go lists the scenarios. Each sets up an environment of servers, and returns a comparison of contenders:
// tailrace in some arrangement, and its baselines. The comparison runs each contender for a few rounds.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"

	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// scenario is one measurement. Its size is in the unit that its function names.
type scenario struct {
	name   string
	size   int
	rounds int
	setUp  func(*environment) comparison
}

const (
	pg = devdb.Postgres
	my = devdb.MySQL

	usualPersons = 300_000
)

var scenarios = []scenario{
	{"main/postgres", 500_000, 3, capture(pg, reference, outside, embedded, goPqCDC, recvlogical, ceiling)},
	{"main/mysql", 500_000, 3, capture(my, reference, outside, embedded, plainCanal, ceiling)},
	{"main/postgres-snapshot", 2_000_000, 1, capture(pg, reference, snapshot, outside, ceiling)},
	{"main/mysql-snapshot", 2_000_000, 1, capture(my, reference, snapshot, outside, ceiling)},
	{"main/crawl-backlog", 500_000, 3, crawlBacklog},
	{"main/crawl-latency", 10_000, 1, crawlLatency},
	{"main/identity-first-load", usualPersons, 1, identityFirstLoad},
	{"main/identity-backlog", usualPersons, 1, identityBacklog},
	{"main/identity-half-stored", usualPersons, 1, identityHalfStored},
	{"main/identity-latency", usualPersons, 1, onLoadedPipeline(orderLatency)},

	{"sink/copy", 500_000, 3, copyBacklog(reference)},
	{"sink/copy-updates-and-deletes", 400_000, 3, copyBacklog(updatesAndDeletes)},
	{"sink/copy-one-row-transactions", 50_000, 3, copyBacklog(oneRowTransactions)},
	{"sink/copy-200-tables", 300_000, 1, copyBacklog(manyTables)},
	{"sink/copy-one-transaction", 1_000_000, 1, copyBacklog(oneTransaction)},
	{"sink/first-copy-and-verify", 2_000_000, 1, firstCopy},
	{"sink/copy-latency", 10_000, 1, copyLatency},
	{"sink/webhook", 500_000, 3, webhookBacklog},

	{"operate/tail", usualPersons, 3, onLoadedPipeline(tail)},
	{"operate/status", usualPersons, 5, onLoadedPipeline(status)},
	{"operate/dashboard", usualPersons, 5, onLoadedPipeline(dashboard)},
	{"operate/start-up", usualPersons, 5, onLoadedPipeline(restart)},
	{"operate/identity-idle", usualPersons, 1, onLoadedPipeline(identityIdle)},
	{"operate/replay", usualPersons, 1, onLoadedPipeline(replay)},
	{"operate/reload", usualPersons, 1, onLoadedPipeline(reload)},
	{"operate/sweep", usualPersons, 1, sweep},
	{"operate/crawl-idle", 10_000, 1, crawlIdle},
	{"operate/postgres-takeover", 200, 3, takeover(pg)},
	{"operate/mysql-takeover", 200, 3, takeover(my)},

	{"shape/postgres-one-row-transactions", 50_000, 3, capture(pg, oneRowTransactions, outside, goPqCDC, recvlogical, ceiling)},
	{"shape/mysql-one-row-transactions", 50_000, 3, capture(my, oneRowTransactions, outside, plainCanal, ceiling)},
	{"shape/postgres-updates-and-deletes", 400_000, 3, capture(pg, updatesAndDeletes, outside, goPqCDC, recvlogical, ceiling)},
	{"shape/mysql-updates-and-deletes", 400_000, 3, capture(my, updatesAndDeletes, outside, plainCanal, ceiling)},
	{"shape/postgres-100-columns", 100_000, 3, capture(pg, manyColumns, outside, goPqCDC, recvlogical, ceiling)},
	{"shape/mysql-100-columns", 100_000, 3, capture(my, manyColumns, outside, plainCanal, ceiling)},
	{"shape/postgres-100kB-rows", 5_000, 3, capture(pg, largeRows, outside, goPqCDC, recvlogical, ceiling)},
	{"shape/mysql-100kB-rows", 5_000, 3, capture(my, largeRows, outside, plainCanal, ceiling)},
	{"shape/postgres-200-tables", 300_000, 3, capture(pg, manyTables, outside, goPqCDC, recvlogical, ceiling)},
	{"shape/mysql-200-tables", 300_000, 3, capture(my, manyTables, outside, plainCanal, ceiling)},
	{"shape/postgres-tls", 500_000, 3, capture(pg, overTLS, outside, recvlogical)},
	{"shape/postgres-three-replicas", 200_000, 3, capture(pg, reference, replicated, replicatedGoPqCDC, outside)},
	{"shape/crawl-burst", 500_000, 3, crawlBurst},
	{"shape/stage2-copies", 100_000, 1, stage2Copies},

	{"large/postgres-transaction", 1_000_000, 1, capture(pg, oneTransaction, outside, embedded, goPqCDC)},
	{"large/mysql-transaction", 1_000_000, 1, capture(my, oneTransaction, outside, embedded, plainCanal)},
	{"large/crawl-start-up", 1_000_000, 1, crawlStartUp},
	{"large/identity", 10 * usualPersons, 1, identityTenfold},
	{"large/identity-first-load", 10 * usualPersons, 1, identityFirstLoadTenfold},
}

var (
	runFlag     = flag.String("run", "", "run only the scenarios that match this `regexp`; ^main/ selects the main ones")
	listFlag    = flag.Bool("list", false, "list the scenarios with their sizes and rounds, and run none")
	scaleFlag   = flag.Float64("scale", 1, "multiply every size by this")
	roundsFlag  = flag.Int("rounds", 0, "runs of each contender (default: as -list shows)")
	binaryFlag  = flag.String("binary", "bin/tailrace", "the `path` of tailrace")
	peopleFlag  = flag.String("people", "", "a CSV `file` of people, plain or .gz (default: generated ones)")
	goPqCDCFlag = flag.String("go-pq-cdc", "", "a shell `command` that publishes PostgreSQL's changes with go-pq-cdc")
	splinkFlag  = flag.String("splink", "", "a shell `command` that deduplicates a file of people with Splink")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	err := attempt(func() {
		switch flag.Arg(0) {
		case "":
			runScenarios()
		case natsRole:
			serveNATS(flag.Args()[1:])
		case canalRole:
			publishWithCanal()
		default:
			failf("unexpected argument %q; select scenarios with -run", flag.Arg(0))
		}
	})
	if err != nil {
		log.Fatal(err)
	}
}

func runScenarios() {
	chosen := choose(must(regexp.Compile(*runFlag)))
	if *listFlag {
		for _, s := range chosen {
			fmt.Printf("%-40s size %-8d rounds %d\n", s.name, s.size, s.rounds)
		}
		return
	}
	printHeading()
	failed := 0
	for _, s := range chosen {
		if !s.run() {
			failed++
		}
	}
	closeLoadedPipeline()
	if failed > 0 {
		failf("%d of %d scenarios failed", failed, len(chosen))
	}
}

// choose returns the matching scenarios with -scale and -rounds applied.
func choose(pattern *regexp.Regexp) (chosen []scenario) {
	if *scaleFlag <= 0 || *roundsFlag < 0 {
		failf("-scale and -rounds must be above zero")
	}
	const step = 2 * usualTransaction
	for _, s := range scenarios {
		if pattern.MatchString(s.name) {
			s.size = max(int(float64(s.size)**scaleFlag)/step, 1) * step
			s.rounds = cmp.Or(*roundsFlag, s.rounds)
			chosen = append(chosen, s)
		}
	}
	if len(chosen) == 0 {
		failf("no scenario matches %q; -list shows them", pattern)
	}
	return chosen
}

// run prints the scenario's rows and reports whether all went well.
func (s scenario) run() bool {
	r := &environment{size: s.size}
	defer r.close()
	var entries []*contenderRuns
	if err := attempt(func() { entries = s.setUp(r).run(s.rounds) }); err != nil {
		entries = []*contenderRuns{{name: "set-up", err: err}}
	}
	ok := true
	for _, e := range entries {
		fmt.Println(e.row(s.name, entries[0]))
		if e.err != nil {
			fmt.Fprintf(os.Stderr, "%s, %s: %v\n", s.name, e.name, e.err)
			ok = false
		}
	}
	return ok
}

// failure abandons a measurement, as t.Fatal does a test: none can go on after an error.
type failure struct{ error }

func failf(format string, args ...any) { check(fmt.Errorf(format, args...)) }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// attempt returns the failure of do, if it has one.
func attempt(do func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	do()
	return nil
}
