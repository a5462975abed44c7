package crawl

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

const (
	// writers is how many batches are written side by side, so that the server can sync their commits together.
	writers = mysqldb.Connections
	// lockPatience is how long a record may stay locked before that counts as an error.
	lockPatience = time.Minute
)

// lockedHit is a hit from a batch that timed out on a lock, which need not be its own.
type lockedHit struct {
	hit
	lane *lane
}

// settle writes the hits in batches. Records that the console rejects
// are set aside, and batches that meet a lock are left to awaitLocked.
func (j *join) settle(ctx context.Context, found hits) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for l, all := range found {
		slices.SortFunc(all, func(a, b hit) int { return cmp.Compare(a.ID, b.ID) })
		for batch := range slices.Chunk(all, j.batchSize) {
			group.Go(func() error {
				err := j.settleBatch(ctx, l, batch)
				if !errors.Is(err, console.ErrLocked) {
					return err
				}
				zerolog.Ctx(ctx).Warn().Str("data_type", l.name).Int("records", len(batch)).Msg("retrying the console update after a lock time-out")
				j.putOff(l, batch...)
				return nil
			})
		}
	}
	return group.Wait()
}

func (j *join) settleBatch(ctx context.Context, l *lane, batch []hit) error {
	records := make([]console.Record, len(batch))
	for i, h := range batch {
		records[i] = h.Record
	}
	changed, err := j.write(ctx, l, records)
	switch {
	case errors.Is(err, console.ErrLocked):
		return err
	case errors.Is(err, console.ErrRejected) && len(batch) > 1:
		return errors.Join(j.settleBatch(ctx, l, batch[:len(batch)/2]), j.settleBatch(ctx, l, batch[len(batch)/2:]))
	case errors.Is(err, console.ErrRejected):
		err = j.setAside(ctx, l, records[0], err)
	}
	if changed < len(batch) {
		j.release(l, batch)
	}
	for _, h := range batch {
		if changed > 0 && !h.committed.IsZero() {
			latency.Observe(time.Since(h.committed).Seconds())
		}
	}
	return err
}

// release lets hits that may not have been written match again.
func (j *join) release(l *lane, unwritten []hit) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, h := range unwritten {
		l.index.advance(h.Record, fresh)
	}
}

func (j *join) putOff(l *lane, batch ...hit) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, h := range batch {
		j.locked = append(j.locked, lockedHit{h, l})
	}
}

func (j *join) anyLocked() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.locked) > 0
}

// awaitLocked retries the hits that were put off, for up to lockPatience. Calls must not overlap.
func (j *join) awaitLocked(ctx context.Context) error {
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.Multiplier, delays.MaxInterval = 10*time.Millisecond, 2, 2*time.Second
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, j.retryLocked(ctx) },
		backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(lockPatience))
	return err
}

// retryLocked writes each hit by itself, so that only those that are locked remain.
// It leaves half of the connections to other work.
func (j *join) retryLocked(ctx context.Context) error {
	j.mu.Lock()
	round := slices.Clone(j.locked)
	j.mu.Unlock()

	var group errgroup.Group
	group.SetLimit(writers / 2)
	for _, h := range round {
		group.Go(func() error {
			err := j.settleBatch(ctx, h.lane, []hit{h.hit})
			if err != nil {
				j.putOff(h.lane, h.hit)
			}
			return err
		})
	}
	err := group.Wait()

	j.mu.Lock()
	defer j.mu.Unlock()
	j.locked = slices.Delete(j.locked, 0, len(round))
	return err
}

func (j *join) noteRejection(_ context.Context, _ *lane, _ console.Record, cause error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.rejected = cdc.Permanent(cause)
	return nil
}

// finish ends the work of a join that follows no stream, and reports what could not be written.
func (j *join) finish(ctx context.Context) error {
	err := j.awaitLocked(ctx)
	return errors.Join(err, j.rejected)
}
