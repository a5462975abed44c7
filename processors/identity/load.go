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
	"github.com/tailrace/tailrace/cdc/consume"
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
// A load has no state of its own. An order stays pending for Stage1 until the transaction that stores its last person commits.

const (
	// fewestLoaded is how many new orders a batch of Stage1 must have to start a load.
	fewestLoaded = 200
	// mostLoaded is the most persons of one load, and bytesEach the memory that one of them takes in a first load.
	mostLoaded = 3_200_000
	bytesEach  = 600
	// mostBallast bounds the memory that a load adds to spare the garbage collector.
	mostBallast = 200 << 20

	// A backlog is still arriving while the Scanner is reading a snapshot, or has more than scannerLag messages to read, or
	// brings fewestLoaded orders that are older than backlogAge within each capturePause. Busy live traffic does none of these.
	scannerLag   = 5000
	backlogAge   = 2 * time.Second
	capturePause = 1500 * time.Millisecond
	// arrivalWindow paces the looks at the Scanner.
	arrivalWindow = 150 * time.Millisecond
	// A load starts all the same once the Scanner has stood still for scannerPatience, or after longestArrival.
	scannerPatience = 10 * time.Second
	longestArrival  = 5 * time.Minute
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

// selectWaiting lists the orders that are pending for Stage1 since after $1, which is loader.refusedUpTo.
// `stage + 0` keeps the planner to the index on key.
const selectWaiting = `SELECT DISTINCT key FROM identity_owed w WHERE key >= '' AND stage + 0 = 1 AND NOT parked AND since > $1`

// selectLoadable lists those of them that are new to Stage1, or that a load has begun. It
// leaves a rewrite to ordinary batches, as that has little to decide and keeps analytics waiting.
var selectLoadable = selectWaiting + fmt.Sprintf(`
	AND (reason = %d OR (SELECT true FROM identity_members WHERE order_id = w.key LIMIT 1) IS NULL)
	AND (SELECT true FROM identity_held WHERE order_id = w.key LIMIT 1) IS NULL
	AND (SELECT rewrite_since IS NULL FROM identity_scanner)`, partlyLoaded)

// loadIfDue is called with each batch of Stage1, before that is handled. If the batch is the start
// of a backlog of new orders, it loads that, and the batch will find that little of its work is left.
func (l *loader) loadIfDue(ctx context.Context, keys []string) error {
	if !l.mayMerge.Load() || l.inUse && len(keys) < fewestLoaded {
		return nil
	}
	var loadable int
	err := l.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(selectAnyProfile), &l.inUse)
		pgdb.Scan(tx.Queue(`SELECT count(*) FROM (`+selectLoadable+` AND key = ANY($2) LIMIT $3) orders`, l.refusedUpTo, keys, fewestLoaded), &loadable)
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

// awaitBacklog returns once the Scanner has brought all of the backlog into the store.
func (l *loader) awaitBacklog(ctx context.Context) error {
	var (
		cursor stream.Cursor
		newest time.Time
		orders int64
		// oldOrders counts those that have come since expectedUntil was last put off.
		oldOrders     int64
		expectedUntil time.Time
		began, moved  = time.Now(), time.Now()
	)
	for first := true; ; first = false {
		var (
			arrived, old int64
			inSnapshot   bool
			before       = cursor
		)
		err := l.read(ctx, func(tx *storeTx) error {
			pgdb.Scan(tx.Queue(`SELECT cursor, reading_persons OR holding ? 'reading_orders' FROM identity_scanner`), &cursor, &inSnapshot)
			pgdb.Scan(tx.Queue(`
				SELECT count(*), count(*) FILTER (WHERE committed < since - $2::interval), coalesce(max(since), $1)
				FROM identity_owed WHERE stage = 1 AND NOT parked AND since > $1`, newest, backlogAge), &arrived, &old, &newest)
			return nil
		})
		if err != nil {
			return err
		}
		view, err := l.source.View(ctx)
		if err != nil {
			return err
		}
		if orders += arrived; cursor != before {
			moved = time.Now()
		}
		if oldOrders += old; oldOrders >= fewestLoaded || old > 0 && expectedUntil.IsZero() {
			oldOrders, expectedUntil = 0, time.Now().Add(capturePause)
		}
		arriving := first || time.Now().Before(expectedUntil) || inSnapshot || view.LastSeq > cursor.Seq+scannerLag
		if !arriving || time.Since(moved) > scannerPatience || time.Since(began) > longestArrival {
			return nil
		}
		l.part().SetProgress(ctx, &stream.TaskProgress{Doing: fmt.Sprintf("loading %s orders so far: waiting for the rest", humanize.Comma(orders))})
		if err := clock.Sleep(ctx, arrivalWindow); err != nil {
			return err
		}
	}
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
			SELECT now(), ids, (SELECT count(*) FROM identity_persons WHERE order_id = ANY(ids)) FROM coalesce(ARRAY(`+selectLoadable+` LIMIT $2)) ids`,
			l.refusedUpTo, most), &began, &orders, &persons)
		pgdb.Scan(tx.Queue(`SELECT ARRAY(`+selectWaiting+` EXCEPT `+selectLoadable+`)`, l.refusedUpTo), &others)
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
	toAnalytics, work, err := l.loadFirst(ctx, orders, persons, report)
	if err == nil {
		logUnannounced(ctx, errors.Join(announce(ctx, l.bus, work), consume.QueueOf(l.bus, Analytics.String()).Send(ctx, toAnalytics)))
	}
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
