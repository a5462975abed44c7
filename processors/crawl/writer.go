package crawl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/internal/lib/wake"
	"github.com/tailrace/tailrace/sinks/console"
)

const (
	// retryConnections is how many connections the refused records get, and how many the delayed ones get.
	retryConnections = 2
	// writeConnections is how many new batches are written at once. The server then syncs their commits together.
	writeConnections = mysqldb.Connections - 2*retryConnections
	// maxReady is how many records may await their first attempt before add waits.
	maxReady = 50_000
)

// writer marks verified records in the background, so that no stream waits for the console's locks.
// Each unwritten record is in one of three queues, and each queue has connections of its own:
//
//   - ready: not tried yet. Most records leave from here.
//   - refused: the console refused its batch. The batch is halved until the records to blame are found.
//   - delayed: it met a lock, an outage or a problem with the whole table. It is retried without end.
type writer struct {
	batchSize int
	// mark writes a batch, or pretends to, with the results of console.Table.Mark.
	mark func(context.Context, *dataType, []console.Record) (int, error)
	// dryRun is set if mark only pretends. The writer then takes no locks either.
	dryRun bool
	// finished is told of records that leave the writer, and of how many of them were changed.
	finished func(t *dataType, records []console.Record, changed int)
	// refuse takes the records that the console refuses one by one. Calls do not overlap.
	refuse func(context.Context, []refusedRecord) error

	mu sync.Mutex
	// unwritten holds the records in the queues, and those being written.
	unwritten               map[typedRecord]*write
	ready, refused, delayed queue
	// lastLocked is when each data type last met a lock.
	lastLocked map[*dataType]time.Time
}

type typedRecord struct {
	t *dataType
	console.Record
}

// write is a verified record on its way to the console.
type write struct {
	typedRecord
	committed, added time.Time

	// The writer's mutex guards the rest.
	rereadFrom *streamPlace
	// failure is why the record was last delayed, and timeouts how often it has waited for a lock in vain.
	failure  error
	timeouts int
	// addedAgain is set if the record matched again while it was being written.
	addedAgain bool
}

type queue struct {
	writes []*write
	filled chan struct{}
}

// push appends to the queue and wakes its goroutine. The caller must hold the writer's mutex.
func (q *queue) push(writes ...*write) {
	q.writes = append(q.writes, writes...)
	wake.Up(q.filled)
}

func newWriter(batchSize int) *writer {
	w := &writer{batchSize: batchSize, unwritten: map[typedRecord]*write{}, lastLocked: map[*dataType]time.Time{}}
	for _, q := range []*queue{&w.ready, &w.refused, &w.delayed} {
		q.filled = make(chan struct{}, 1)
	}
	return w
}

// add queues verified records. It waits only while the console is too slow for the records that it accepts.
func (w *writer) add(ctx context.Context, found matches) error {
	now := time.Now()
	w.mu.Lock()
	for t, candidates := range found {
		for _, c := range candidates {
			record := typedRecord{t, c.Record}
			if known := w.unwritten[record]; known != nil {
				known.addedAgain = true
				continue
			}
			added := &write{typedRecord: record, committed: c.committed, added: now, rereadFrom: c.rereadFrom}
			w.unwritten[record] = added
			w.ready.push(added)
		}
	}
	for len(w.ready.writes) > maxReady {
		w.mu.Unlock()
		if err := clock.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
		w.mu.Lock()
	}
	w.mu.Unlock()
	return nil
}

// run works on the three queues until ctx ends.
func (w *writer) run(ctx context.Context) error {
	var queues sync.WaitGroup
	queues.Go(func() { w.serve(ctx, &w.ready, w.writeReady) })
	queues.Go(func() { w.serve(ctx, &w.refused, w.isolateRefused) })
	queues.Go(func() { w.serve(ctx, &w.delayed, w.delayedRetrier()) })
	queues.Wait()
	return context.Cause(ctx)
}

// serve passes all that is in a queue to handle, again and again.
func (w *writer) serve(ctx context.Context, q *queue, handle func(context.Context, []*write)) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-q.filled:
			w.mu.Lock()
			writes := q.writes
			q.writes = nil
			w.mu.Unlock()
			if len(writes) > 0 {
				handle(ctx, writes)
			}
		}
	}
}

// inBatches divides writes into batches of one data type, and calls do for several at a time.
// Ids ascend, so that transactions take their locks in the same order.
func inBatches(writes []*write, size, atOnce int, do func(batch []*write)) {
	byType := map[*dataType][]*write{}
	for _, write := range writes {
		byType[write.t] = append(byType[write.t], write)
	}
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, ofType := range byType {
		slices.SortFunc(ofType, func(a, b *write) int { return cmp.Compare(a.ID, b.ID) })
		for batch := range slices.Chunk(ofType, size) {
			group.Go(func() error {
				do(batch)
				return nil
			})
		}
	}
	_ = group.Wait() // do has no error
}

// writeReady gives each record its first attempt. A batch with a locked record waits a second in vain,
// so once a data type has met a lock, its locked records are taken out beforehand.
func (w *writer) writeReady(ctx context.Context, writes []*write) {
	inBatches(writes, w.batchSize, writeConnections, func(batch []*write) {
		w.mu.Lock()
		expectLocks := time.Since(w.lastLocked[batch[0].t]) < time.Minute
		w.mu.Unlock()
		if expectLocks {
			var locked []*write
			batch, locked = w.splitLocked(ctx, batch)
			w.requeue(locked, console.ErrLocked)
		}
		w.attempt(ctx, batch)
	})
}

// attempt writes a batch, and queues it again if that fails.
func (w *writer) attempt(ctx context.Context, batch []*write) {
	if len(batch) == 0 {
		return
	}
	if err := w.writeBatch(ctx, batch); err != nil {
		w.requeue(batch, err)
	}
}

// writeBatch writes records of one data type. If it succeeds, they leave the writer.
func (w *writer) writeBatch(ctx context.Context, batch []*write) error {
	changed, err := w.mark(ctx, batch[0].t, recordsOf(batch))
	if err != nil {
		return err
	}
	for _, write := range batch {
		if changed > 0 && !write.committed.IsZero() {
			latency.Observe(time.Since(write.committed).Seconds())
		}
	}
	w.finish(batch, changed)
	return nil
}

func (w *writer) finish(batch []*write, changed int) {
	w.finished(batch[0].t, recordsOf(batch), changed)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, write := range batch {
		if write.addedAgain && changed < len(batch) { // it may have changed, and changed back since the update
			write.addedAgain = false
			w.ready.push(write)
		} else {
			delete(w.unwritten, write.typedRecord)
		}
	}
}

// requeue puts records whose update has failed into the queue for that kind of failure.
func (w *writer) requeue(writes []*write, failure error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if cdc.IsPermanent(failure) {
		w.refused.push(writes...)
		return
	}
	locked := errors.Is(failure, console.ErrLocked)
	for _, write := range writes {
		if write.failure = failure; locked {
			w.lastLocked[write.t] = time.Now()
		}
	}
	w.delayed.push(writes...)
}

func recordsOf(writes []*write) []console.Record {
	records := make([]console.Record, len(writes))
	for i, write := range writes {
		records[i] = write.Record
	}
	return records
}

func (w *writer) busy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.unwritten) > 0
}

// drain waits until all is written. It gives up once only delayed records are left: after a minute
// if they are locked, and otherwise after a few seconds.
func (w *writer) drain(ctx context.Context) error {
	for {
		w.mu.Lock()
		var failure error
		for _, write := range w.unwritten {
			patience := reportAfter
			if errors.Is(write.failure, console.ErrLocked) {
				patience = time.Minute
			}
			if write.failure == nil || time.Since(write.added) < patience {
				failure = nil
				break
			}
			failure = fmt.Errorf("%s %d is still Crawling: %w", write.t.name, write.ID, write.failure)
		}
		done := len(w.unwritten) == 0
		w.mu.Unlock()
		if done || failure != nil {
			return failure
		}
		if err := clock.Sleep(ctx, 2*time.Millisecond); err != nil {
			return err
		}
	}
}
