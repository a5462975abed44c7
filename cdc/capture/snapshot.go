package capture

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/wake"
)

// One mechanism serves first, resumed and requested snapshots. Between two transactions of the log, a chunk of rows is
// read as it is now and published, followed by a checkpoint with its resume key. The log may then deliver changes
// that are older than the chunk, but it ends on the newest, so applying the stream still gives the table.

// logProgressEvery paces the log lines about a long snapshot.
const logProgressEvery = 5 * time.Second

// snapshotter takes an attempt's snapshots, one table at a time. What is left to do is in the tables' states.
type snapshotter struct {
	*attempt
	wake chan struct{}
	// current is the index of the table that is being read.
	current int
	logged  time.Time
	// estimates holds the server's guess at each table's rows.
	estimates atomic.Pointer[map[cdc.TableName]int64]
}

func newSnapshotter(a *attempt) *snapshotter {
	s := &snapshotter{attempt: a, wake: make(chan struct{}, 1), logged: time.Now()}
	s.estimates.Store(&map[cdc.TableName]int64{})
	return s
}

// wakeUp tells the snapshot loop that there may be work.
func (s *snapshotter) wakeUp() { wake.Up(s.wake) }

func (s *snapshotter) run(ctx context.Context) error {
	// A table's note and shape must be in the stream before any of its rows, or a change in between would go unseen.
	if err := s.inspect(ctx); err != nil {
		return err
	}
	if err := s.takeRequest(ctx); err != nil {
		return err
	}
	for {
		retryAt, err := s.readAll(ctx)
		if err != nil {
			return err
		}
		var retry <-chan time.Time
		if !retryAt.IsZero() {
			retry = time.After(time.Until(retryAt))
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.wake:
		case <-retry:
		}
	}
}

// snapshotWork is what the snapshot loop can do next.
type snapshotWork struct {
	// read is a table with rows to read now. If it is nil, the other fields are filled in.
	read *tableState
	// whole says that this table has no key. See whole.go.
	whole bool
	// finish names the tables that are read, and wait only for the log to catch up.
	finish []cdc.TableName
	// retryAt is when a chunk that failed or was postponed is next due, or zero if there is none.
	retryAt time.Time
}

// findWork picks what the snapshot loop does next. The caller must hold the transaction
// lock. Reading comes before finishing, so that one wait for the log can end many snapshots.
func (s *snapshotter) findWork() (work snapshotWork) {
	tables, now := s.w.state.tables.all, time.Now()
	if s.w.state.OpenTx != "" { // the stream ends within a transaction, whose other events must come first
		return snapshotWork{retryAt: now.Add(50 * time.Millisecond)}
	}
	for i := range tables {
		at := (s.current + i) % len(tables)
		switch table := tables[at]; {
		case table.Phase == live || s.problems.names(table.TableName):
		case table.Phase == catchingUp && len(table.Reread) == 0:
			work.finish = append(work.finish, table.TableName)
		case !now.Before(table.chunks.retryAt):
			s.current = at
			return snapshotWork{read: table, whole: table.Shape.keyless()}
		case work.retryAt.IsZero() || table.chunks.retryAt.Before(work.retryAt):
			work.retryAt = table.chunks.retryAt
		}
	}
	s.current = 0
	return work
}

// readAll takes snapshots until there is nothing that can be done now. It returns when to try again, if ever.
func (s *snapshotter) readAll(ctx context.Context) (retryAt time.Time, err error) {
	for {
		var (
			work    snapshotWork
			started time.Time
			long    bool
		)
		err := s.w.between(func() error {
			if work, started = s.findWork(), time.Now(); work.read == nil || work.whole {
				return nil
			}
			err := s.publishNext(ctx, work.read)
			long = work.read.ResumeKey != ""
			return err
		})
		switch {
		case err != nil:
		case work.whole:
			err = s.readWhole(ctx, work.read)
		case work.read != nil:
			if long { // with thousands of tables, the estimates cost more than reading a small one
				s.loadEstimate(ctx, work.read.TableName)
			}
			err = s.yieldToLog(ctx, time.Since(started))
		case work.finish != nil:
			err = s.finish(ctx, work.finish)
		default:
			s.report()
			return work.retryAt, nil
		}
		if err != nil {
			return time.Time{}, err
		}
	}
}

// loadEstimate reads all tables' estimates if this one's is not yet known. They serve only to show progress.
func (s *snapshotter) loadEstimate(ctx context.Context, name cdc.TableName) {
	if _, known := (*s.estimates.Load())[name]; known {
		return
	}
	estimates := map[cdc.TableName]int64{}
	for _, name := range cdc.TableNames(s.w.settings) {
		estimates[name] = 0
	}
	tables, _ := s.source.Describe(ctx)
	for _, table := range tables {
		estimates[table.Name] = table.Rows
	}
	s.estimates.Store(&estimates)
}

// publishNext publishes the next piece of a table's snapshot. The caller must hold the transaction lock.
func (s *snapshotter) publishNext(ctx context.Context, table *tableState) (err error) {
	if s.w.sinceCheckpoint > 0 { // after a crash, a snapshot's events would not tell how far the log was read
		if err := s.w.checkpoint(); err != nil {
			return err
		}
	}
	name := table.TableName
	if table.Phase == clearing {
		s.w.state.tables.edit(name).Phase = reading
		err = s.w.addUnlogged(change{op: cdc.Truncate, table: s.w.tableWithoutColumns(name), resync: true}, time.Now().UnixMilli())
	} else {
		err = s.readChunk(ctx, table)
	}
	if fatal := s.recordRead(ctx, table, err); err != nil || fatal != nil {
		return fatal
	}
	return s.w.checkpointWithoutWaiting()
}

// recordRead takes in the result of reading a table. It returns an error only if that must end the attempt.
func (s *snapshotter) recordRead(ctx context.Context, table *tableState, err error) error {
	name := table.TableName
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case cdc.IsGap(err):
		return err
	}
	if problem, known := table.chunks.record(name, err, time.Now()); known {
		s.problems.setSnapshot(name, problem)
	}
	if err != nil && !errors.Is(err, ErrNotVisible) { // the table may be gone
		s.w.CatalogChanged()
	}
	s.logProgress(ctx, table, err)
	return nil
}

// finish ends snapshots once the log has caught up with their last chunks. From that
// checkpoint on, applying the stream gives the table at every transaction's end.
func (s *snapshotter) finish(ctx context.Context, tables []cdc.TableName) error {
	if err := s.reader.Barrier(ctx); err != nil {
		return err
	}
	s.estimates.Store(&map[cdc.TableName]int64{})
	return s.w.between(func() error {
		for names := range slices.Chunk(tables, maxNamesPerNotice) {
			for _, name := range names {
				if table := s.w.state.tables.edit(name); table.Phase == catchingUp && len(table.Reread) == 0 {
					s.w.endSnapshot(ctx, name)
				}
			}
			if err := s.w.checkpoint(); err != nil {
				return err
			}
		}
		return nil
	})
}

// await returns once every snapshot is done or is a finding. Those that are findings get another try first.
func (s *snapshotter) await(ctx context.Context) error {
	unfinished := func(table *tableState) bool {
		return table.Phase != live && !s.problems.names(table.TableName) && !table.chunks.blocked()
	}
	for first, waiting := true, true; ; first = false {
		err := s.w.between(func() error {
			for i := 0; first && i < len(s.w.state.tables.all); i++ {
				s.w.state.tables.all[i].chunks.retryNow()
			}
			waiting = slices.ContainsFunc(s.w.state.tables.all, unfinished)
			return nil
		})
		if err != nil || !waiting {
			s.report()
			return err
		}
		s.wakeUp()
		if err := clock.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

// yieldToLog lets the log run for as long as it is busy, up to as long as the last chunk took.
func (s *snapshotter) yieldToLog(ctx context.Context, took time.Duration) error {
	for started := time.Now(); time.Since(started) < took; {
		before := s.w.transactions.Load()
		if err := clock.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
		if s.w.transactions.Load() == before && len(s.w.txLock) == 0 {
			break
		}
	}
	return nil
}

func (s *snapshotter) logProgress(ctx context.Context, table *tableState, chunkErr error) {
	if time.Since(s.logged) < logProgressEvery {
		return
	}
	s.logged = time.Now()
	switch log := zerolog.Ctx(ctx).With().Stringer("table", table.TableName).Logger(); {
	case chunkErr == nil:
		log.Info().Int64("rows", table.Rows).Int64("of_about", (*s.estimates.Load())[table.TableName]).Msg("snapshot in progress")
	case errors.Is(chunkErr, ErrNotVisible):
		log.Info().Msg("snapshot is waiting for open transactions to end")
	}
}

// report shows the unfinished snapshots in `tailrace status`, with those that are being read first.
func (s *snapshotter) report() {
	const most = 20 // the report is one message, and is written every second
	tables := s.w.saved.where(func(t tableState) bool { return t.Phase != live })
	rank := func(t tableState) int {
		switch {
		case t.unread():
			return 1
		case t.Phase == catchingUp:
			return 2
		}
		return 0
	}
	slices.SortStableFunc(tables, func(a, b tableState) int { return rank(a) - rank(b) })
	var snapshots []stream.SnapshotProgress
	for _, table := range tables[:min(len(tables), most)] {
		snapshots = append(snapshots, stream.SnapshotProgress{Table: table.String(), Rows: table.Rows, Estimate: (*s.estimates.Load())[table.TableName]})
	}
	s.part.UpdateCapture(func(r *stream.CaptureReport) { r.Snapshots = snapshots })
}
