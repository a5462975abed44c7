package webhook

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/wake"
)

// staleTables are those of which the endpoint may hold rows that a cascade has deleted or changed. A resync puts them right.
// The memo lists them until it is done, so that a restart asks for it again.
type staleTables struct {
	mu sync.Mutex
	// waiting and resyncing give, for each table, the sequence of the first event that made it stale.
	waiting, resyncing map[cdc.TableName]uint64
	// unseen tables stay stale, since a parent of theirs is not captured. They are resynced once it is.
	unseen []cdc.TableName
	// hurry ends the pause between two resyncs.
	hurry chan struct{}
}

// due reports whether a resync has yet to make up for an event up to a sequence. The caller must hold mu.
func (s *staleTables) due(upTo uint64) bool {
	for _, tables := range []map[cdc.TableName]uint64{s.waiting, s.resyncing} {
		for table, since := range tables {
			if since <= upTo && !slices.Contains(s.unseen, table) {
				return true
			}
		}
	}
	return false
}

// mindsCascades reports whether the sink has stale tables sent again. Without snapshots the endpoint is not meant to have all rows.
func (s *sink) mindsCascades() bool {
	snapshots := s.source.Snapshots()
	return s.source.Engine() == config.MySQL && *cmp.Or(s.settings.Cascades, &snapshots)
}

// loadCascades reads the foreign keys that are in force at the cursor, and the tables that were stale there.
func (f *follower) loadCascades(ctx context.Context) (err error) {
	if f.descriptions, err = f.stream.History().Descriptions(ctx, f.cursor.Seq); err != nil {
		return err
	}
	f.stale = &staleTables{waiting: map[cdc.TableName]uint64{}, hurry: make(chan struct{}, 1)}
	if err := f.markStale(ctx, 0, f.memo.Stale); err != nil {
		return err
	}
	return f.linkTables(ctx, 0)
}

// noteCascades takes in a batch of events. It must be called before the cursor passes them.
func (f *follower) noteCascades(ctx context.Context, events []cdc.Event) (err error) {
	for i := 0; i < len(events) && err == nil; i++ {
		event := &events[i]
		if event.Op != cdc.Describe {
			err = f.markStale(ctx, event.Seq, f.cascades.reachedBy(event))
			continue
		}
		f.descriptions[event.Table] = event.Description
		if i+1 == len(events) || events[i+1].Op != cdc.Describe { // thousands of tables may be described in a row
			err = f.linkTables(ctx, event.Seq)
		}
	}
	return err
}

// linkTables applies f.descriptions, which hold from a sequence on.
func (f *follower) linkTables(ctx context.Context, seq uint64) error {
	f.cascades = newCascades(f.descriptions, f.wants)
	unseen, findings := f.cascades.unseen(f.sink)
	f.sender.part.SetFindings(ctx, "cascades", findings...)
	f.stale.mu.Lock()
	f.stale.unseen = unseen
	f.stale.mu.Unlock()
	return f.markStale(ctx, seq, unseen)
}

func (f *follower) markStale(ctx context.Context, seq uint64, tables []cdc.TableName) error {
	if len(tables) == 0 {
		return nil
	}
	f.stale.mu.Lock()
	defer f.stale.mu.Unlock()
	for _, table := range tables {
		if _, known := f.stale.waiting[table]; known {
			continue
		}
		if err := f.changeMemo(ctx, func(m *memo) { m.Stale = withTable(m.Stale, table) }); err != nil {
			return err
		}
		f.stale.waiting[table] = seq
	}
	return nil
}

// keepResyncing has the stale tables read again until ctx ends. Unless somebody waits for that, it spends at most a tenth of the time on it.
func (f *follower) keepResyncing(ctx context.Context) {
	const task, shortestPause = "stale tables", 5 * time.Second
	for pause := time.Second; ; {
		select {
		case <-ctx.Done():
			return
		case <-f.stale.hurry:
		case <-time.After(pause):
		}
		tables, started := f.stale.beginResync(), time.Now()
		if pause = time.Second; len(tables) == 0 {
			continue
		}
		zerolog.Ctx(ctx).Info().Int("tables", len(tables)).Stringer("first", tables[0]).Msg("a change may have cascaded into tables, so they are sent again")
		if consume.Retry(ctx, func() error { return f.resync(ctx, tables) }, func(err error) { f.sender.part.SetFault(ctx, task, err) }) != nil {
			return
		}
		f.sender.part.SetRunning(ctx, task)
		pause = max(shortestPause, 9*time.Since(started))
	}
}

func (s *staleTables) beginResync() []cdc.TableName {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resyncing = map[cdc.TableName]uint64{}
	for table, since := range s.waiting {
		if !slices.Contains(s.unseen, table) {
			s.resyncing[table] = since
			delete(s.waiting, table)
		}
	}
	return slices.SortedFunc(maps.Keys(s.resyncing), cdc.TableName.Compare)
}

// resync returns once the endpoint has the tables' rows.
func (f *follower) resync(ctx context.Context, tables []cdc.TableName) error {
	if err := f.stream.Requests().Resync(ctx, tables...); err != nil {
		return err
	}
	end, err := f.stream.Progress().AwaitCapture(ctx)
	for err == nil && f.delivered.Load() < end.Seq {
		err = clock.Sleep(ctx, 10*time.Millisecond)
	}
	if err != nil {
		return err
	}
	f.stale.mu.Lock()
	defer f.stale.mu.Unlock()
	f.stale.resyncing = nil
	return f.changeMemo(ctx, func(m *memo) { m.Stale = slices.SortedFunc(maps.Keys(f.stale.waiting), cdc.TableName.Compare) })
}

// awaitResyncs waits until the endpoint has what the events up to a sequence did through cascades.
func (s *staleTables) awaitResyncs(ctx context.Context, upTo uint64) (err error) {
	for ; err == nil; err = clock.Sleep(ctx, 10*time.Millisecond) {
		s.mu.Lock()
		due, idle := s.due(upTo), len(s.resyncing) == 0
		s.mu.Unlock()
		if !due {
			return nil
		}
		if idle {
			wake.Up(s.hurry)
		}
	}
	return err
}
