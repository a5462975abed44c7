package identity

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// A backlog holds several orders of most customers. Taken a batch at a time, each would have Stage1 store a profile,
// Stage2 merge it away, and analytics rewrite the customer's earlier rows. A load avoids that. It waits until the Scanner has
// the whole backlog, and does the work of Stage1 and Stage2 on all its new orders together, so that each customer is decided
// once and only final rows are written.
//
//   - This file decides when to load.
//   - load_first.go loads a store that has no customers yet, in one transaction.
//   - Any other load is divided into steps (load_plan.go), each a transaction with the code of the two stages (load_step.go).
//
// A load has no state of its own. An order stays pending for Stage1 until the transaction that stores its persons commits.

const (
	// fewestLoaded is how many new orders a batch of Stage1 must have to start a load.
	fewestLoaded = 200
	// mostLoaded is the most persons of one load, and bytesEach the memory that one of them takes in a first load.
	mostLoaded = 3_200_000
	bytesEach  = 600
	// mostBallast bounds the memory that a load adds to spare the garbage collector.
	mostBallast = 200 << 20

	// arrivalWindow is the least time between two looks at the Scanner, and longestLook the most.
	arrivalWindow = 100 * time.Millisecond
	longestLook   = 5 * time.Second
	// longestArrival is the time after which a load starts although orders keep coming.
	longestArrival = 5 * time.Minute
)

// loader starts loads for the copy of Stage1 in this process. Its methods are not for concurrent use.
type loader struct {
	stage2
	bus    *stream.Bus
	source *stream.Stream
	// mayMerge says that this process runs Stage2 too. A copy that is only Stage1 must not merge, and so does not load.
	mayMerge *atomic.Bool
	// refusedUpTo is when the last load began that the store refused. The orders pending
	// by then are left to ordinary batches, which find the one to blame and make it a dead letter.
	refusedUpTo time.Time
	// inUse says that the store has been seen to have profiles.
	inUse bool
}

// selectWaiting lists the orders that meet a condition and are pending for Stage1 since after $1, which is loader.refusedUpTo.
// Those are loadable that have no members yet. A rewrite is left to ordinary batches,
// as it has little to decide and keeps analytics waiting. `stage + 0` keeps the planner to the index on key.
func selectWaiting(condition string) string {
	return `
		SELECT key, (SELECT true FROM identity_members WHERE order_id = w.key LIMIT 1) IS NULL
			AND (SELECT true FROM identity_held WHERE order_id = w.key LIMIT 1) IS NULL
			AND (SELECT rewrite_since IS NULL FROM identity_scanner) AS loadable
		FROM identity_owed w WHERE ` + condition + ` AND stage + 0 = 1 AND NOT parked AND since > $1 GROUP BY key`
}

// loadIfDue is called with each batch of Stage1, before that is handled. If the batch is the start
// of a backlog of new orders, it loads that, and the batch will find that little of its work is left.
func (l *loader) loadIfDue(ctx context.Context, keys []string) error {
	if !l.mayMerge.Load() || l.inUse && len(keys) < fewestLoaded {
		return nil
	}
	var loadable int
	err := l.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(selectAnyProfile), &l.inUse)
		pgdb.Scan(tx.Queue(`SELECT count(*) FROM (SELECT FROM (`+selectWaiting(`key = ANY($2)`)+`) waiting WHERE loadable LIMIT $3) orders`,
			l.refusedUpTo, keys, fewestLoaded), &loadable)
		return nil
	})
	// The first batch of a backlog may be small. An empty store must not take it alone, as a first load is the fastest.
	if err != nil || loadable == 0 || l.inUse && loadable < fewestLoaded {
		return err
	}
	defer l.part().SetProgress(ctx, nil)
	return l.write(ctx, func(tx *storeTx) error {
		defer tx.keepAlive(ctx)()
		if err := awaitOtherLoad(ctx, tx); err != nil {
			return err
		}
		if err := l.awaitBacklog(ctx); err != nil {
			return err
		}
		return l.load(ctx)
	})
}

func (l *loader) part() *stream.Part { return l.bus.Parts.Part(Stage1.String()) }

// awaitOtherLoad takes the lock that lets only one copy load at a time. It
// asks again and again, since a long wait for a lock would be reported as a problem.
func awaitOtherLoad(ctx context.Context, tx *storeTx) error {
	for {
		var locked bool
		pgdb.Scan(tx.Queue(`SELECT pg_try_advisory_xact_lock(hashtextextended('tailrace load ' || current_schema(), 0))`), &locked)
		if err := tx.flush(ctx); err != nil || locked {
			return err
		}
		if err := clock.Sleep(ctx, arrivalWindow); err != nil {
			return err
		}
	}
}

// awaitBacklog returns once the Scanner has brought all of the backlog into the store. It lets the Scanner catch up
// with the source, again and again, until that brings fewer orders than would start a load, or as many a second.
func (l *loader) awaitBacklog(ctx context.Context) error {
	var (
		newest        time.Time
		orders        int64
		began, looked = time.Now(), time.Time{}
	)
	for {
		var arrived int64
		err := l.read(ctx, func(tx *storeTx) error {
			pgdb.Scan(tx.Queue(`SELECT count(*), coalesce(max(since), $1) FROM identity_owed WHERE stage = 1 AND NOT parked AND since > $1`, newest), &arrived, &newest)
			return nil
		})
		ended := !looked.IsZero() && float64(arrived) < fewestLoaded*max(1, time.Since(looked).Seconds())
		if err != nil || ended || time.Since(began) > longestArrival {
			return err
		}
		orders, looked = orders+arrived, time.Now()
		l.part().SetProgress(ctx, &stream.TaskProgress{Doing: fmt.Sprintf("loading %s orders so far: waiting for the rest", humanize.Comma(orders))})
		l.letScannerCatchUp(ctx)
	}
}

// letScannerCatchUp returns when the Scanner has all that the source had committed, or after longestLook.
func (l *loader) letScannerCatchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, longestLook)
	defer cancel()
	_ = clock.Sleep(ctx, arrivalWindow)
	_, _ = l.source.Progress().AwaitAll(ctx, ScannerName) // what the Scanner has by then is loaded in any case
}

// load takes the loadable orders through Stage1 and Stage2: as many as fit into memory, which GOMEMLIMIT can lower.
func (l *loader) load(ctx context.Context) error {
	var (
		most           = int(min(mostLoaded, debug.SetMemoryLimit(-1)/bytesEach))
		orders, others []string
		persons        int
		began          time.Time
	)
	err := l.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`
			SELECT now(), ids, others, (SELECT count(*) FROM identity_persons WHERE order_id = ANY(ids)) FROM (
				SELECT coalesce((array_agg(key) FILTER (WHERE loadable))[:$2], '{}') AS ids, array_agg(key) FILTER (WHERE NOT loadable) AS others
				FROM (`+selectWaiting(`key >= ''`)+`) waiting) lists`, l.refusedUpTo, most), &began, &orders, &others, &persons)
		return nil
	})
	if err != nil || len(orders) < fewestLoaded {
		return err
	}
	slices.SortFunc(orders, match.CompareIDs)
	if persons += len(orders) * len(l.settings.PersonColumns); persons > most {
		orders, persons = orders[:len(orders)*most/persons], most
	}
	// A load makes garbage fast. The collector counts this as live, and so runs about half as often. The largest loads have no room for it.
	ballast := make([]byte, min(persons*bytesEach, mostBallast, (most-persons)*bytesEach/8))
	defer runtime.KeepAlive(ballast)
	before := l.refusedUpTo
	l.refusedUpTo = began // it stays so after a panic, too
	started := time.Now()
	if err = l.identifyOthers(ctx, others); err == nil {
		err = l.loadOrders(ctx, orders, persons)
	}
	if !cdc.IsPermanent(err) {
		l.refusedUpTo = before
	}
	if err == nil {
		zerolog.Ctx(ctx).Info().Int("orders", len(orders)).Str("took", time.Since(started).Round(time.Millisecond).String()).Msg("loaded a backlog")
	}
	return err
}

// identifyOthers takes the changes to stored orders through Stage1, in ordinary batches. They come before
// the load, so that a person whose order was deleted and booked again is absent by then, and gets their id back.
func (l *loader) identifyOthers(ctx context.Context, orders []string) error {
	for batch := range slices.Chunk(orders, batchSizes[Stage1]) {
		l.part().ShowProgress()
		work, err := stage1{l.database}.identify(ctx, batch)
		if err != nil {
			return err
		}
		logUnannounced(ctx, announce(ctx, l.bus, work))
	}
	return nil
}

func (l *loader) loadOrders(ctx context.Context, orders []string, persons int) error {
	loading := fmt.Sprintf("loading %s orders", humanize.Comma(int64(len(orders))))
	report := func(phase loadPhase, done, total int) {
		l.part().SetProgress(ctx, &stream.TaskProgress{Doing: loading + ": " + string(phase), Percent: 100 * min(done, total) / total})
	}
	work, err := l.loadFirst(ctx, orders, persons, report)
	logUnannounced(ctx, announce(ctx, l.bus, work))
	if !errors.Is(err, errStoreInUse) {
		return err
	}
	steps, err := l.planLoad(ctx, orders, persons, report)
	for i := 0; i < len(steps) && err == nil; i++ {
		report(takingSteps, i, len(steps))
		work, err = l.loadStep(ctx, steps[i])
		logUnannounced(ctx, announce(ctx, l.bus, work))
	}
	return err
}

// loadReport is told how much of a phase is done.
type loadReport func(phase loadPhase, done, total int)

// loadPhase is what a load is doing, as `status` shows it.
type loadPhase string

const (
	readingPersons   loadPhase = "reading their persons"
	matchingPersons  loadPhase = "matching"
	writingCustomers loadPhase = "writing customers"
	buildingIndexes  loadPhase = "building indexes"
	placingOldIDs    loadPhase = "giving out imported ids"
	planning         loadPhase = "planning"
	takingSteps      loadPhase = "matching and writing customers"
)
