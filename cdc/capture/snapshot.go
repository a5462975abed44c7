package capture

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// One mechanism serves first, resumed and requested snapshots. Between two transactions of the log,
// a chunk of rows is read as it is now and published, followed by a mark with its cursor. The log
// may then replay changes older than the chunk, but it ends on the newest, so the stream converges.

const (
	firstChunkRows = 64
	maxChunkRows   = 50_000
	// chunkTime is what a chunk should take: the log waits meanwhile, and so would an ALTER TABLE.
	chunkTime = 150 * time.Millisecond
	// progressEvery paces the log lines about a long snapshot.
	progressEvery = 5 * time.Second
)

// snapshotter is the state that the snapshot loop keeps from chunk to chunk.
type snapshotter struct {
	*capture
	table  cdc.TableName
	limit  int
	logged time.Time
}

func (c *capture) readSnapshots(ctx context.Context) error {
	s := &snapshotter{capture: c, logged: time.Now()}
	// What the reader notes of a table must be in the stream before any of its rows.
	if err := c.inspect(ctx); err != nil {
		return err
	}
	if err := c.takeRequest(ctx); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.wake:
		}
		if err := s.finishAll(ctx); err != nil {
			return err
		}
	}
}

// snapshotting reports whether the last mark had an unfinished snapshot.
func (c *capture) snapshotting() bool { return len(c.part.Report().Snapshots) > 0 }

func (s *snapshotter) finishAll(ctx context.Context) error {
	if err := s.estimate(ctx); err != nil {
		return err
	}
	for s.snapshotting() {
		var (
			started  time.Time
			toJoin   []cdc.TableName
			postpone bool
		)
		err := s.w.between(func() (err error) {
			started = time.Now()
			toJoin, err = s.step(ctx)
			if postpone = errors.Is(err, ErrNotVisible); postpone {
				return nil
			}
			return err
		})
		switch {
		case err != nil:
		case postpone:
			s.progress(ctx, 0, "snapshot is waiting for open transactions to end")
			err = clock.Sleep(ctx, max(10*time.Millisecond, time.Since(started)))
		case toJoin != nil:
			err = s.join(ctx, toJoin)
		default:
			err = s.yield(ctx, time.Since(started))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *snapshotter) estimate(ctx context.Context) error {
	tables, err := s.source.Describe(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.estimates = map[cdc.TableName]int64{}
	for _, table := range tables {
		s.estimates[table.Name] = table.Rows
	}
	return err
}

// step publishes the next piece of a snapshot. If there is none, it returns the tables that wait for the log.
func (s *snapshotter) step(ctx context.Context) (toJoin []cdc.TableName, err error) {
	table := s.w.state.pending()
	if table == nil {
		return nil, nil
	}
	if table.Phase == joining && len(table.Reread) == 0 {
		for _, table := range s.w.state.Tables {
			if table.Phase == joining {
				toJoin = append(toJoin, table.TableName)
			}
		}
		return toJoin, nil
	}

	if s.w.unmarked > 0 { // a snapshot's events say nothing of the log, so a mark must
		if err := s.w.mark(); err != nil {
			return nil, err
		}
	}
	switch {
	case table.Phase == clearing:
		table.Phase = reading
		err = s.w.unlogged(change{op: cdc.Truncate, table: s.w.bareTable(table.TableName), resync: true}, time.Now().UnixMilli())
	case len(table.Reread) > 0:
		if _, _, err = s.read(ctx, Chunk{Table: table.TableName, Only: table.Reread[0], Limit: 1}); err == nil {
			table.Reread = table.Reread[1:]
		}
	default:
		err = s.readNext(ctx, table)
	}
	if err != nil {
		return nil, err
	}
	return nil, s.w.markAhead()
}

func (s *snapshotter) readNext(ctx context.Context, table *tableState) error {
	if s.table != table.TableName {
		s.table, s.limit = table.TableName, firstChunkRows
	}
	started := time.Now()
	next, rows, err := s.read(ctx, Chunk{Table: table.TableName, After: table.Cursor, Limit: s.limit})
	if err != nil {
		return err
	}
	s.limit = nextLimit(s.limit, time.Since(started), s.w.unmarked, s.w.checkpointSpacing)
	table.Cursor, table.Rows = next, table.Rows+rows
	if next == "" {
		table.Phase = joining
	}
	s.progress(ctx, table.Rows, "snapshot in progress")
	return nil
}

// nextLimit sizes a chunk so that it takes about chunkTime and fits between two marks.
//
// On a slow link or a busy server, round trips alone can take longer than chunkTime. Smaller chunks would
// be no quicker there, and the snapshot would never overtake the inserts, so time shrinks them only so far.
func nextLimit(rows int, took time.Duration, bytes, maxBytes int) int {
	const fewestForTime, fewest = 1000, 8
	byTime := max(float64(rows)*float64(chunkTime)/float64(took+1), fewestForTime)
	bySize := float64(rows) * float64(maxBytes) / float64(bytes+1)
	return max(int(min(byTime, bySize, 4*float64(rows), maxChunkRows)), fewest)
}

func (s *snapshotter) read(ctx context.Context, chunk Chunk) (next string, rows int64, err error) {
	now := time.Now().UnixMilli()
	next, err = s.reader.Chunk(ctx, chunk, func(table *Table, row *Image) error {
		rows++
		return s.w.unlogged(change{op: cdc.Read, table: table, after: row}, now)
	})
	if err != nil {
		return "", 0, fmt.Errorf("snapshot %s: %w", chunk.Table, err)
	}
	return next, rows, nil
}

// join ends snapshots once the log has caught up with their last chunks. From
// that mark on, applying the stream gives the table at every transaction's end.
func (s *snapshotter) join(ctx context.Context, tables []cdc.TableName) error {
	if err := s.reader.Barrier(ctx); err != nil {
		return err
	}
	return s.w.between(func() error {
		for i := range s.w.state.Tables {
			table := &s.w.state.Tables[i]
			if table.Phase == joining && len(table.Reread) == 0 && slices.Contains(tables, table.TableName) {
				zerolog.Ctx(ctx).Info().Stringer("table", table.TableName).Int64("rows", table.Rows).Msg("snapshot done")
				table.Phase, table.Rows = live, 0
				s.w.state.End = append(s.w.state.End, table.TableName)
			}
		}
		return s.w.mark()
	})
}

// yield lets the log run for as long as it is busy, up to as long as the last chunk took.
func (s *snapshotter) yield(ctx context.Context, took time.Duration) error {
	for started := time.Now(); time.Since(started) < took; {
		before := s.w.transactions.Load()
		if err := clock.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
		if s.w.transactions.Load() == before && len(s.w.turn) == 0 {
			break
		}
	}
	return nil
}

func (s *snapshotter) progress(ctx context.Context, rows int64, message string) {
	if time.Since(s.logged) < progressEvery {
		return
	}
	s.logged = time.Now()
	line := zerolog.Ctx(ctx).Info().Stringer("table", s.table)
	if rows > 0 {
		line = line.Int64("rows", rows).Int64("of_about", s.estimates[s.table])
	}
	line.Msg(message)
}
