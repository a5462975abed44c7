package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tailrace/tailrace/cdc"
)

const (
	firstChunkRows = 64
	maxChunkRows   = 50_000
	// chunkTime is what a chunk should take: the log waits meanwhile, and so would an ALTER TABLE.
	chunkTime = 150 * time.Millisecond
	// maxChunkTime cuts a chunk short whose rows turn out slower than those before. It counts from the first row.
	maxChunkTime = 3 * chunkTime
	// chunkTimeout gives up on a query that hangs, so that the log is read on and the problem is reported.
	chunkTimeout = 2 * time.Minute
)

// readChunk publishes a table's next rows, and moves its snapshot on if that succeeds.
func (s *snapshotter) readChunk(ctx context.Context, table *tableState) error {
	ctx, cancel := context.WithTimeout(ctx, chunkTimeout)
	defer cancel()
	var (
		started = time.Now()
		rows    int
		late    atomic.Bool
	)
	timer := time.AfterFunc(chunkTimeout, func() { late.Store(true) })
	defer timer.Stop()
	chunk := Chunk{Table: table.TableName, After: table.ResumeKey, Limit: cmp.Or(table.chunks.limit, firstChunkRows), MaxBytes: s.w.checkpointSpacing}
	if len(table.Reread) > 0 {
		chunk.After, chunk.Only, chunk.Limit = "", table.Reread[0], 1
	}
	chunk.full = func() bool { return s.w.sinceCheckpoint >= chunk.MaxBytes || late.Load() }
	next, err := s.reader.Chunk(ctx, chunk, func(layout *Table, row *Image) error {
		if rows == 0 {
			timer.Reset(maxChunkTime)
		}
		if err := s.w.addUnlogged(change{op: cdc.Read, table: layout, after: row}, started.UnixMilli()); err != nil {
			return err
		}
		rows++
		return nil
	})

	switch {
	case errors.Is(err, ErrNotVisible):
	case err != nil:
		// The next try stops short of the row that failed. Otherwise every try would publish the rows before it again.
		table.chunks.limit = max(rows, 1)
	case chunk.Only != "":
		s.w.state.tables.edit(table.TableName).Reread = table.Reread[1:]
	default:
		s.w.state.tables.edit(table.TableName)
		table.chunks.limit = nextLimit(max(rows, 1), time.Since(started), s.w.sinceCheckpoint, chunk.MaxBytes/2)
		table.ResumeKey, table.Rows = next, table.Rows+int64(rows)
		if next == "" {
			table.Phase = catchingUp
		}
	}
	return err
}

// nextLimit sizes a chunk so that it takes about chunkTime and maxBytes, given what the last one took.
//
// On a slow link or a busy server, round trips alone can take longer than chunkTime. Smaller chunks would
// be no quicker there, and the snapshot would never overtake the inserts, so time shrinks them only so far.
func nextLimit(rows int, took time.Duration, bytes, maxBytes int) int {
	const fewestForTime = 1000
	byTime := max(float64(rows)*float64(chunkTime)/float64(took+1), fewestForTime)
	bySize := float64(rows) * float64(maxBytes) / float64(bytes+1)
	return max(int(min(byTime, bySize, 4*float64(rows), maxChunkRows)), 1)
}

// chunkHistory is how a table's latest chunks went. It is not stored.
type chunkHistory struct {
	// limit is the number of rows to ask for next, or 0 at first.
	limit int
	// failures counts consecutive errors. postponedSince is when the present series of ErrNotVisible began.
	failures       int
	postponedSince time.Time
	// retryAt is when the table may be read again after a failure or a postponement.
	retryAt time.Time
}

const (
	// toleratedFailures is how often a chunk may fail, as it does when a connection is lost, before that is a finding.
	toleratedFailures = 3
	// toleratedWait is how long a chunk may be postponed before that is a warning.
	toleratedWait = 20 * time.Second
)

// record takes in a chunk's result, and schedules the next try. If known is true, problem replaces
// the finding about this table's snapshot, and is nil if there is nothing to report.
func (h *chunkHistory) record(table cdc.TableName, err error, now time.Time) (problem *cdc.Finding, known bool) {
	switch {
	case err == nil:
		*h = chunkHistory{limit: h.limit}
		return nil, true
	case errors.Is(err, ErrNotVisible):
		if h.postponedSince.IsZero() {
			h.postponedSince = now
		}
		waited := now.Sub(h.postponedSince)
		h.failures, h.retryAt = 0, now.Add(min(max(waited/4, 10*time.Millisecond), time.Second))
		if errors.Is(err, ErrNoPause) {
			return &cdc.Finding{
				Warning: true, Table: table,
				Problem: fmt.Sprintf("table %s has no key, so its snapshot must begin between two writes, and they have left no pause for that", table),
				Fix:     fmt.Sprintf("pause the writes for a second, or give it a key: ALTER TABLE %s ADD row_id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY INVISIBLE;", table),
			}, waited > toleratedWait
		}
		return &cdc.Finding{
			Warning: true, Table: table,
			Problem: fmt.Sprintf("the snapshot of %s is waiting for a lock on the table, or for a commit that queries cannot see yet", table),
			Fix:     "end the session that holds the lock, or bring back the synchronous standby for which the commit waits",
		}, waited > toleratedWait
	}
	h.failures, h.postponedSince = h.failures+1, time.Time{}
	h.retryAt = now.Add(min(100*time.Millisecond<<min(h.failures, 10), time.Minute))
	finding := cdc.Finding{Table: table, Problem: err.Error(), Fix: "remove the cause, or take the table out of the config"}
	if unfit, ok := errors.AsType[*cdc.TableError](err); ok {
		finding = unfit.Finding
	}
	finding.Problem = fmt.Sprintf("the snapshot of %s cannot go on, and is tried again every minute: %s", table, finding.Problem)
	return &finding, h.failures == toleratedFailures+1
}

// blocked reports whether the snapshot has failed often enough to be a finding, and its next try has not been brought forward.
func (h *chunkHistory) blocked() bool { return h.failures > toleratedFailures && !h.retryAt.IsZero() }

func (h *chunkHistory) retryNow() { h.retryAt = time.Time{} }
