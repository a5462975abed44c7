package crawl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/sinks/console"
)

const (
	upkeepEvery = time.Second
	lockedEvery = 200 * time.Millisecond
	logEvery    = 10 * time.Second
	// backlogPatience is how long a start waits for capture.
	backlogPatience = 30 * time.Second
)

// Run verifies crawls as the rows arrive, until ctx ends. Further copies stand by. One that
// wrongly believes it leads does no harm, since every update is guarded.
func (j *Job) Run(ctx context.Context, bus *stream.Bus) error {
	return bus.Parts.Part(Name).Lead(ctx, func(ctx context.Context) error {
		v, err := j.start(ctx, bus)
		if err != nil {
			return err
		}
		return v.run(ctx)
	})
}

// verifier keeps a join up to date with the two streams, which may be one.
type verifier struct {
	*join
	console, analyzer feed
	oneStream         bool
	// applied is the analyzer's cursor. Only that stream's follower uses it.
	applied stream.Cursor
	// restart is where a restart has to go on from. The same holds for it.
	restart stream.Cursor
	grace   time.Duration
}

// feed is a stream, and where it ended just before the join was loaded.
type feed struct {
	*stream.Stream
	end stream.Cursor
}

// open waits for capture to have begun. A row committed between the look-ups and that moment would otherwise be in neither.
//
// It also lets capture work off a backlog, for as long as that moves and up to backlogPatience. The
// look-ups then cover the backlog, which takes far less time than reading it from the stream.
func (f *feed) open(ctx context.Context) (err error) {
	syncing, synced := context.WithCancel(ctx)
	defer synced()
	go func() {
		_, _ = f.Progress().AwaitCapture(syncing) // however it ends, there is no more to wait for
		synced()
	}()
	for started := time.Now(); ; {
		caughtUp, earlier := clock.Sleep(syncing, time.Second) != nil, f.end
		if f.end, err = f.End(ctx); err != nil {
			return err
		}
		if f.end.Seq > 0 && (caughtUp || f.end == earlier || time.Since(started) > backlogPatience) {
			return nil
		}
		if caughtUp {
			return errors.New("stream " + f.Name() + " has lost its checkpoint")
		}
	}
}

// catchUp waits until the verifier has applied all that the source has committed.
func (f feed) catchUp(ctx context.Context) error {
	captured, err := f.Progress().AwaitCapture(ctx)
	if err != nil {
		return err
	}
	_, err = f.Progress().AwaitFollower(ctx, Name, captured.Seq)
	return err
}

// start notes where the streams end, and then deals with all that the tables hold.
func (j *Job) start(ctx context.Context, bus *stream.Bus) (v *verifier, err error) {
	v = &verifier{oneStream: j.cfg.Console == j.cfg.Analyzer, grace: j.cfg.ShadowGrace}
	v.analyzer.Stream, v.console.Stream = bus.Stream(j.cfg.Analyzer), bus.Stream(j.cfg.Console)
	feeds, opening := errgroup.WithContext(ctx)
	feeds.Go(func() error { return v.analyzer.open(opening) })
	feeds.Go(func() error { return v.console.open(opening) })
	if err := feeds.Wait(); err != nil {
		return nil, err
	}
	if v.restart, err = v.analyzer.Cursors().Load(ctx, Name); err != nil {
		return nil, err
	}
	v.applied = v.analyzer.end

	if v.join, err = j.loadVisible(ctx); err != nil {
		return nil, alert(ctx, j.slack, err)
	}
	if j.cfg.Shadow {
		v.shadow = newShadow(j.slack)
		v.write = v.shadow.write
	}
	v.setAside = func(ctx context.Context, l *lane, record console.Record, cause error) error {
		return consume.DeadLettersOf(bus).Add(ctx, consume.KeyLetter(Name, letterKey(l, record), cause))
	}
	if err = v.examineAll(ctx); err == nil {
		err = v.recall(ctx, v.analyzer.Stream, v.restart, v.applied)
	}
	v.logCounts(ctx)
	return v, alert(ctx, j.slack, err)
}

// loadVisible loads a join once queries see all that the streams hold, for it will pass over those events.
func (j *Job) loadVisible(ctx context.Context) (*join, error) {
	records, err := j.console.Source().Horizon(ctx)
	if err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	rows, err := j.analyzer.Horizon(ctx)
	if err != nil {
		return nil, fmt.Errorf("analyzer: %w", err)
	}
	loaded, err := j.load(ctx, j.cfg.Types())
	if err != nil {
		return nil, err
	}
	loaded.consoleHorizon, loaded.analyzerHorizon = records, rows
	return loaded, nil
}

func (v *verifier) run(ctx context.Context) error {
	defer v.logCounts(ctx)
	ctx, reload := context.WithCancelCause(ctx)
	defer reload(nil)
	group, ctx := errgroup.WithContext(ctx)
	follow := func(f feed, follower consume.Follower) {
		follower.Unfinished = v.anyLocked
		apply := follower.Apply
		follower.Apply = func(ctx context.Context, events []cdc.Event, from, to stream.Cursor) error {
			err := apply(ctx, events, from, to)
			if errors.Is(err, errAltered) {
				reload(err)
			} else {
				err = alert(ctx, v.slack, err)
			}
			return err
		}
		group.Go(func() error { return consume.Follow(ctx, f.Stream, follower) })
	}

	follow(v.analyzer, consume.Follower{Name: Name, From: v.applied, Apply: v.applyAnalyzer, Saved: v.saved})
	if !v.oneStream {
		follow(v.console, consume.Follower{Name: Name, From: v.console.end, Apply: v.applyConsole})
	}
	every := func(interval time.Duration, do func(context.Context) error) {
		group.Go(func() error { return clock.Every(ctx, interval, func() error { return do(ctx) }) })
	}
	every(upkeepEvery, v.forget)
	every(lockedEvery, v.writeLocked)
	if v.shadow != nil {
		every(upkeepEvery, v.judge)
	}
	group.Go(func() error { return v.report(ctx) })
	_ = group.Wait()
	return context.Cause(ctx)
}

func (v *verifier) applyConsole(ctx context.Context, events []cdc.Event, _, _ stream.Cursor) error {
	return v.applyRecords(ctx, events)
}

func (v *verifier) applyAnalyzer(ctx context.Context, events []cdc.Event, from, to stream.Cursor) error {
	if v.oneStream {
		if err := v.applyRecords(ctx, events); err != nil {
			return err
		}
	}
	if err := v.applyRows(ctx, events, from); err != nil {
		return err
	}
	if err := v.makeRoom(ctx); err != nil {
		return err
	}
	v.applied = to
	return nil
}

// saved stands still while hits are put off, since a restart may need their temporary rows.
func (v *verifier) saved() stream.Cursor {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.locked) == 0 {
		v.restart = v.memory.resume(v.applied)
	}
	return v.restart
}

// writeLocked reports a lock that outlasts its patience, and leaves the record to the next call.
func (v *verifier) writeLocked(ctx context.Context) error {
	if err := alert(ctx, v.slack, v.awaitLocked(ctx)); err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("a verified record is still Crawling")
	}
	return nil
}

// makeRoom holds the analyzer's stream back while the memory is full and the console's stream lags.
func (v *verifier) makeRoom(ctx context.Context) error {
	v.mu.Lock()
	full := v.memory.full()
	v.mu.Unlock()
	if !full {
		return nil
	}
	if !v.oneStream {
		if err := v.console.catchUp(ctx); err != nil {
			return err
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.memory.makeRoom()
	return nil
}

// forget drops the temporary rows that no record still to come can need.
func (v *verifier) forget(ctx context.Context) error {
	now := time.Now()
	v.mu.Lock()
	due := v.memory.anyDue(now)
	v.mu.Unlock()
	if !due {
		return nil
	}
	if err := v.console.catchUp(ctx); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.memory.forget(now)
	return nil
}

// report keeps the gauges and the log's counts up to date until ctx ends.
func (v *verifier) report(ctx context.Context) error {
	defer indexed.Reset()
	defer remembered.Set(0)
	logged := time.Now()
	v.measure()
	return clock.Every(ctx, upkeepEvery, func() error {
		v.measure()
		if time.Since(logged) >= logEvery {
			v.logCounts(ctx)
			logged = time.Now()
		}
		return nil
	})
}

func (v *verifier) measure() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, l := range v.lanes {
		indexed.WithLabelValues(l.name).Set(float64(l.index.size()))
	}
	remembered.Set(float64(v.memory.size()))
}
