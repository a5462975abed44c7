package crawl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/wake"
	"github.com/tailrace/tailrace/sinks/console"
)

// This file is what the writer does with records whose first update has failed.

// reportAfter is how long a verified record may be delayed before that is a finding.
const reportAfter = 3 * time.Second

// refusedRecord is a verified record that cannot be marked, and why.
type refusedRecord struct {
	typedRecord
	cause error
}

// describe returns the error with the record's data type and id, which a dead letter's error leaves out.
func (r refusedRecord) describe() error {
	return fmt.Errorf("%s, record %d, is still Crawling: %w", r.t.records(), r.ID, r.cause)
}

// isolateRefused halves each refused batch until the records to blame are found. The others are written on the way.
// It takes only the newest few batches at a time, so that a good record in a new batch does not wait for all the older ones.
func (w *writer) isolateRefused(ctx context.Context, writes []*write) {
	if older := len(writes) - 2*retryConnections*w.batchSize; older > 0 {
		w.mu.Lock()
		w.refused.writes = slices.Concat(writes[:older], w.refused.writes)
		wake.Up(w.refused.filled)
		w.mu.Unlock()
		writes = writes[older:]
	}
	causes := map[*write]error{}
	inBatches(writes, w.batchSize, retryConnections, func(batch []*write) {
		_ = consume.Bisect(batch, func(subset []*write) error { // neither function returns any other error
			err := w.writeBatch(ctx, subset)
			if err != nil && !cdc.IsPermanent(err) {
				w.requeue(subset, err)
				return nil
			}
			return err
		}, func(write *write, cause error) error {
			w.mu.Lock()
			defer w.mu.Unlock()
			causes[write] = cause
			return nil
		})
	})
	if len(causes) == 0 {
		return
	}

	var refused []refusedRecord
	for write, cause := range causes {
		refused = append(refused, refusedRecord{write.typedRecord, cause})
	}
	if err := w.refuse(ctx, refused); err != nil {
		w.requeue(slices.Collect(maps.Keys(causes)), err)
		return
	}
	for blamed := range causes {
		w.finish([]*write{blamed}, 0)
	}
}

// delayedRetrier returns the handler of the delayed queue. The pauses between its rounds grow exponentially, up to two seconds.
func (w *writer) delayedRetrier() func(context.Context, []*write) {
	pauses, lastRound := clock.RetryPauses(), time.Now()
	return func(ctx context.Context, writes []*write) {
		if time.Since(lastRound) > time.Second {
			pauses.Reset()
		}
		next := time.Now().Add(pauses.NextBackOff())
		w.retryDelayed(ctx, writes)
		_ = clock.Sleep(ctx, time.Until(next)) // serve notices the end of ctx
		lastRound = time.Now()
	}
}

// retryDelayed asks the server which records are still locked, and writes the others.
// That takes no waiting, so a record is soon written after its lock ends, however many stay locked.
//
// It then spends about a second on single updates that queue for a lock. They serve a record that one
// transaction after another keeps locked, and one whose update needs a lock elsewhere, as a trigger's may.
func (w *writer) retryDelayed(ctx context.Context, writes []*write) {
	var free, locked, blockedElsewhere []*write
	inBatches(writes, lookUpSize, 1, func(batch []*write) {
		freeNow, lockedNow := w.splitLocked(ctx, batch)
		free, locked = append(free, freeNow...), append(locked, lockedNow...)
	})
	w.mu.Lock()
	free = slices.DeleteFunc(free, func(write *write) bool {
		if write.timeouts > 0 {
			blockedElsewhere = append(blockedElsewhere, write)
		}
		return write.timeouts > 0
	})
	for _, write := range locked {
		write.failure, write.timeouts = console.ErrLocked, 0
	}
	slices.SortFunc(blockedElsewhere, func(a, b *write) int { return cmp.Or(cmp.Compare(a.timeouts, b.timeouts), b.added.Compare(a.added)) })
	w.mu.Unlock()

	inBatches(free, w.batchSize, retryConnections, func(batch []*write) { w.attemptUnlocked(ctx, batch) })
	singles, deadline := slices.Concat(blockedElsewhere, locked), time.Now().Add(time.Second)
	for len(singles) > 0 && time.Now().Before(deadline) && ctx.Err() == nil {
		next := min(len(singles), retryConnections)
		attempt := w.attempt
		if len(singles) > len(locked) {
			attempt = w.attemptUnlocked
		}
		inBatches(singles[:next], 1, retryConnections, func(single []*write) { attempt(ctx, single) })
		singles = singles[next:]
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.delayed.push(singles...)
}

// attemptUnlocked is attempt for records that are not locked themselves. It counts the times that they time out even so.
func (w *writer) attemptUnlocked(ctx context.Context, batch []*write) {
	err := w.writeBatch(ctx, batch)
	if errors.Is(err, console.ErrLocked) {
		w.mu.Lock()
		for _, write := range batch {
			write.timeouts++
		}
		w.mu.Unlock()
	}
	if err != nil {
		w.requeue(batch, err)
	}
}

// splitLocked divides records of one data type by whether another transaction has locked them.
// If the server cannot tell, all count as free, and their update finds out what is wrong.
func (w *writer) splitLocked(ctx context.Context, batch []*write) (free, locked []*write) {
	if w.dryRun {
		return batch, nil
	}
	isLocked, err := batch[0].t.records().Locked(ctx, idsOf(recordsOf(batch)))
	for _, write := range batch {
		if err == nil && isLocked[write.ID] {
			locked = append(locked, write)
		} else {
			free = append(free, write)
		}
	}
	return free, locked
}

// findings says, for each data type, why records have been delayed for longer than reportAfter.
// The texts have no counts or ids, so that a lasting problem is reported only once.
func (w *writer) findings() (findings []cdc.Finding) {
	oldest := map[*dataType]*write{}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, write := range w.unwritten {
		if known := oldest[write.t]; write.failure != nil && time.Since(write.added) > reportAfter && (known == nil || write.added.Before(known.added)) {
			oldest[write.t] = write
		}
	}
	for t, write := range oldest {
		finding := cdc.Finding{
			Problem: fmt.Sprintf("verified records of %s are still Crawling, because another transaction keeps them locked", t.records()),
			Fix:     "end that transaction; SELECT * FROM information_schema.innodb_trx lists the open ones. The records are then marked within seconds",
		}
		if !errors.Is(write.failure, console.ErrLocked) {
			finding.Problem = fmt.Sprintf("verified records of %s are still Crawling: %v", t.records(), write.failure)
			finding.Fix = "remove that cause, which `tailrace check` may say more about. The records are then marked within seconds"
		}
		findings = append(findings, finding)
	}
	slices.SortFunc(findings, func(a, b cdc.Finding) int { return cmp.Compare(a.Problem, b.Problem) })
	return findings
}

// earliestReread returns the earliest place in the analyzer's stream that an unwritten record depends on, or nil.
func (w *writer) earliestReread() (earliest *streamPlace) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, write := range w.unwritten {
		if write.rereadFrom != nil && (earliest == nil || write.rereadFrom.cursor.Seq < earliest.cursor.Seq) {
			earliest = write.rereadFrom
		}
	}
	return earliest
}

var errDelayedTooLong = errors.New("a verified record has been locked or unwritable for so long that its crawl is leaving the stream; it is marked as soon as it can be")

// releaseStream lets the stream discard all before a byte offset. Delayed records that depend on those
// bytes are passed to store, which must keep them through a restart. They also stay in their queue.
func (w *writer) releaseStream(ctx context.Context, beforeByte int64, store func(context.Context, []refusedRecord) error) error {
	var writes []*write
	var records []refusedRecord
	w.mu.Lock()
	for _, write := range w.unwritten {
		if write.failure != nil && write.rereadFrom != nil && write.rereadFrom.bytes < beforeByte {
			writes, records = append(writes, write), append(records, refusedRecord{write.typedRecord, errDelayedTooLong})
		}
	}
	w.mu.Unlock()
	if len(writes) == 0 {
		return nil
	}
	if err := store(ctx, records); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, write := range writes {
		write.rereadFrom = nil
	}
	return nil
}
