package crawl

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/sinks/console"
)

// Run verifies crawls as the rows arrive, until ctx ends. One copy works and the others stand by. A copy that has
// lost its lease without knowing does no harm, since every update first compares the record's status, time and key.
func (j *Job) Run(ctx context.Context, bus *stream.Bus) error {
	part := bus.Parts.Part(Name)
	return part.Lead(ctx, func(ctx context.Context) error {
		defer part.SetFindings(ctx, stream.WholePart)
		v := &verifier{part: part, analyzer: &followedStream{Stream: bus.Stream(j.cfg.Analyzer)}}
		if v.console = v.analyzer; j.cfg.Console != j.cfg.Analyzer {
			v.console = &followedStream{Stream: bus.Stream(j.cfg.Console)}
		}
		if err := v.prepare(ctx, j); err != nil {
			return err
		}
		defer v.logCounts(ctx)
		tasks, ctx := errgroup.WithContext(ctx)
		tasks.Go(func() error { return v.writer.run(ctx) })
		tasks.Go(func() error {
			if err := v.load(ctx); err != nil {
				return j.alert(ctx, err)
			}
			return v.follow(ctx)
		})
		return tasks.Wait()
	})
}

// verifier feeds a matcher from the console's and the analyzer's stream, which may be the same.
type verifier struct {
	*matcher
	part              *stream.Part
	console, analyzer *followedStream
	// applying is held for reading while a batch of events is applied, and for writing while a data type is reloaded.
	applying sync.RWMutex
	// reporting keeps an older list of findings from replacing a newer one, and guards the following.
	reporting     sync.Mutex
	memo          memo
	delayFindings []cdc.Finding
}

// prepare notes where the streams end, and builds the matcher.
func (v *verifier) prepare(ctx context.Context, j *Job) (err error) {
	streams, opening := errgroup.WithContext(ctx)
	for _, in := range slices.Compact([]*followedStream{v.analyzer, v.console}) {
		streams.Go(func() error { return in.open(opening) })
	}
	if err := streams.Wait(); err != nil {
		return err
	}
	if v.matcher, err = j.newLiveMatcher(ctx); err != nil {
		return j.alert(ctx, err)
	}
	if j.cfg.Shadow {
		v.shadow = newShadow(j.slack)
		v.writer.mark, v.writer.dryRun = v.shadow.mark, true
	}
	if v.letters, err = loadLetters(ctx, consume.DeadLettersOf(v.analyzer.Bus), v.types); err != nil {
		return err
	}
	v.writer.refuse = v.letters.add
	v.writer.finished = func(t *dataType, records []console.Record, changed int) {
		v.reopenUnmarked(t, records, changed)
		for _, record := range records {
			v.letters.noteChange(t, record.ID)
		}
	}
	return nil
}

// newLiveMatcher returns once queries see all that the streams hold, since the followers will skip those events.
func (j *Job) newLiveMatcher(ctx context.Context) (*matcher, error) {
	types, err := j.newTypes(ctx, j.cfg.Types())
	if err != nil {
		return nil, err
	}
	m := j.newMatcher(types)
	m.writer.mark = j.markAndTellSlack
	if m.consoleVisible, err = newVisibility(ctx, j.console.Source()); err != nil {
		return nil, err
	}
	m.analyzerVisible, err = newVisibility(ctx, j.analyzer)
	return m, err
}

// load deals with all that happened before the streams' ends: the tables as they are, the temporary
// rows since the saved cursor, and the records with dead letters, which get another try.
func (v *verifier) load(ctx context.Context) error {
	defer v.logCounts(ctx)
	saved, err := v.analyzer.Cursors().Load(ctx, Name)
	if err != nil {
		return err
	}
	if err := v.loadMemo(ctx); err != nil {
		return err
	}
	if err := v.reloadAll(ctx); err != nil {
		return err
	}
	if err := v.rebuildCache(ctx, v.analyzer.Stream, saved, v.analyzer.cursor()); err != nil {
		return err
	}
	unmarked, err := v.dropObsoleteLetters(ctx)
	if err == nil && v.shadow == nil {
		err = v.writer.add(ctx, unmarked)
	}
	return errors.Join(err, v.report(ctx))
}

// follow runs the followers and the periodic tasks, until ctx ends or a follower must start again.
func (v *verifier) follow(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	for _, in := range slices.Compact([]*followedStream{v.analyzer, v.console}) {
		follower := consume.Follower{Name: Name, From: in.cursor(), Unfinished: v.unfinished}
		follower.Apply = func(ctx context.Context, events []cdc.Event, from, to stream.Cursor) error {
			return v.job.alert(ctx, v.apply(ctx, in, events, from, to))
		}
		if in == v.analyzer {
			follower.Saved = v.restartCursor
		}
		tasks.Go(func() error { return consume.Follow(ctx, in.Stream, follower) })
	}
	v.startPeriodicTasks(ctx, tasks)
	return tasks.Wait()
}

// apply handles a batch of one stream. After an error it can be called again with the same events.
func (v *verifier) apply(ctx context.Context, in *followedStream, events []cdc.Event, from, to stream.Cursor) error {
	if err := errors.Join(v.match(ctx, in, events, from), v.report(ctx)); err != nil {
		return err
	}
	if in == v.analyzer {
		if err := v.makeRoom(ctx); err != nil {
			return err
		}
	}
	in.applied.Store(&to)
	return nil
}

func (v *verifier) match(ctx context.Context, in *followedStream, events []cdc.Event, from stream.Cursor) error {
	v.applying.RLock()
	defer v.applying.RUnlock()
	if in == v.console {
		if err := v.applyRecords(ctx, events); err != nil {
			return err
		}
	}
	if in == v.analyzer {
		return v.applyRows(ctx, events, from)
	}
	return nil
}

// makeRoom drops the oldest rows of a full cache. It first lets the console's stream catch up, as its records may need them.
func (v *verifier) makeRoom(ctx context.Context) error {
	v.mu.Lock()
	full := v.cache.full()
	v.mu.Unlock()
	if !full {
		return nil
	}
	if v.console != v.analyzer {
		if err := v.console.catchUp(ctx); err != nil {
			return err
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.cache.makeRoom()
	return nil
}

// restartCursor returns where a restart would have to read the analyzer's stream from:
// before every temporary row that is in the cache, or that an unwritten record depends on.
func (v *verifier) restartCursor() stream.Cursor {
	v.mu.Lock()
	cursor := v.cache.resume(v.analyzer.cursor())
	v.mu.Unlock()
	if rereadFrom := v.writer.earliestReread(); rereadFrom != nil && rereadFrom.cursor.Seq < cursor.Seq {
		return rereadFrom.cursor
	}
	return cursor
}

// unfinished reports whether applied events have left work that `wait` must wait for. A paused data type
// has none: its finding makes `wait` fail. Work passes from a reload to the writer to the letters, so it is looked for in that order.
func (v *verifier) unfinished() bool {
	var active []*dataType
	stale := false
	v.mu.Lock()
	for _, t := range v.types {
		if !t.paused() {
			active, stale = append(active, t), stale || t.stale()
		}
	}
	v.mu.Unlock()
	if stale || v.writer.busy() {
		return true
	}
	if len(active) < len(v.types) && cdc.Refusal(v.part.Report().Findings) == nil {
		return true // the finding is about to be reported
	}
	return slices.ContainsFunc(active, func(t *dataType) bool { return len(v.letters.changesOf(t)) > 0 })
}
