package identity

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// analyticsSync is the last stage. It copies orders and customers from the store to analytics.
type analyticsSync struct{ *database }

// syncOutcome is what became of the keys of one batch.
type syncOutcome struct {
	written  []string
	refused  map[string]error
	findings []cdc.Finding
}

// synchronize is AnalyticsSync: it copies the present state of the given orders and customers. Their pending work is
// read in the same view as that state. Once analytics has committed, report is called, and then the work of written
// keys is cleared and that of refused keys is parked. Keys that analytics postponed stay pending, and so do held orders.
func (s analyticsSync) synchronize(ctx context.Context, sink *analytics.Sink, keys []string, progress func(*stream.TaskProgress), report func(syncOutcome) error) error {
	if slices.Contains(keys, allOrdersKey) {
		if err := s.writeAllOrders(ctx, sink, progress, report); err != nil {
			return err
		}
		if keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == allOrdersKey }); len(keys) == 0 {
			return nil
		}
	}
	var (
		pending workList
		rewrite pgtype.Timestamptz
	)
	write := pagedWrite{analyticsSync: s, chooseKeys: func(tx *storeTx) (_ []string, err error) {
		pending, rewrite, err = tx.peekUnlessRewrite(ctx, keys)
		return slices.SortedFunc(slices.Values(pending.keys(Analytics)), match.CompareIDs), err
	}}
	result, err := write.run(ctx, sink)
	if errors.Is(err, errRewriteUnderWay) {
		if err = s.writeRewrite(ctx, sink, rewrite); err == nil {
			result, err = write.run(ctx, sink)
		}
	}
	if errors.Is(err, errRewriteUnderWay) {
		return nil // the keys stay pending, and the queue sends them again
	}
	if err != nil {
		return err
	}
	pending = slices.DeleteFunc(pending, func(item workItem) bool { return write.held[item.key] })
	return s.settle(ctx, append(pending, write.takenAlong...), result, report)
}

// settle reports what analytics has made of some pending work, and then clears or parks that.
func (s analyticsSync) settle(ctx context.Context, pending workList, result analytics.Result, report func(syncOutcome) error) error {
	reasons := map[string]error{}
	for id, reason := range result.Orders {
		reasons[orderKey(id)] = reason
	}
	for id, reason := range result.Customers {
		reasons[customerKey(id)] = reason
	}
	var written, refused workList
	outcome := syncOutcome{refused: map[string]error{}, findings: result.Findings}
	for _, work := range pending {
		if reason := reasons[work.key]; reason == nil {
			written = append(written, work)
		} else if cdc.IsPermanent(reason) {
			refused, outcome.refused[work.key] = append(refused, work), reason
		}
	}
	outcome.written = written.keys(Analytics)
	if err := report(outcome); err != nil || len(written)+len(refused) == 0 {
		return err
	}

	for key, from := range written.origins() {
		if from.committed.Valid && strings.HasPrefix(key, orderPrefix) {
			analyticsLatency.Observe(time.Since(from.committed.Time).Seconds())
		}
	}
	return s.write(ctx, func(tx *storeTx) error {
		tx.Queue(`SET LOCAL synchronous_commit = off`) // if this is lost, the same rows are written again
		tx.clear(Analytics, written)
		if len(refused) > 0 {
			tx.parkPeeked(Analytics, refused)
		}
		return nil
	})
}

// failOnRefusal is the report of a caller that keeps no dead letters.
func failOnRefusal(outcome syncOutcome) error {
	return errors.Join(slices.Collect(maps.Values(outcome.refused))...)
}

// analyticsWorker makes dead letters of the keys that analytics refuses, and shows the problems with its tables.
func (p *Pipeline) analyticsWorker(bus *stream.Bus) consume.Worker {
	var written atomic.Bool
	return consume.Worker{
		Batch: batchSizes[Analytics],
		Handle: func(ctx context.Context, keys []string, letters consume.KeyLetters) error {
			if _, err := p.refillIfLost(ctx, false); err != nil { // afterwards, an emptied table would have rows again
				return err
			}
			defer written.Store(true)
			part := bus.Parts.Part(Analytics.String())
			progress := func(progress *stream.TaskProgress) { part.SetProgress(ctx, progress) }
			return p.sync.synchronize(ctx, p.sink, keys, progress, func(outcome syncOutcome) error {
				part.SetFindings(ctx, tablesKey, outcome.findings...)
				return errors.Join(letters.Refuse(ctx, outcome.refused), letters.Succeed(ctx, outcome.written))
			})
		},
		Pending: func(ctx context.Context) ([]string, error) {
			if _, err := p.refillIfLost(ctx, written.Swap(false)); err != nil {
				return nil, err
			}
			keys, err := p.Pending.unannounced(ctx, Analytics)
			if p.sink.NeedsWrite() {
				keys = append(keys, tablesKey)
			}
			return keys, err
		},
		Park: func(ctx context.Context, key string) error { return p.Pending.park(ctx, Analytics, key) },
	}
}

// selectArriving lists the orders that have no members yet, and are on their way to Stage1: pending, or early in a snapshot (see scan).
const selectArriving = `
	SELECT key AS id FROM identity_owed w
	WHERE stage = 1 AND NOT parked AND NOT EXISTS (SELECT FROM identity_members WHERE order_id = w.key)
	UNION ALL SELECT id FROM identity_orders o
	WHERE (SELECT reading_persons AND NOT holding ? 'resync' FROM identity_scanner) AND NOT EXISTS (SELECT FROM identity_persons WHERE order_id = o.id)`

// resendAll makes every order and customer pending, but for the orders that will come by themselves.
// They count as old as the oldest pending work, so that a `wait` for that waits for them too.
func (s analyticsSync) resendAll(ctx context.Context) error {
	return s.write(ctx, func(tx *storeTx) error {
		tx.Queue(`
			INSERT INTO identity_owed (stage, since, key)
			SELECT $1, (SELECT least(min(since), now()) FROM identity_owed WHERE stage = $1 AND NOT parked), * FROM (
				`+allKeys[Analytics]+` EXCEPT SELECT '`+orderPrefix+`' || id FROM (`+selectArriving+`) orders) keys`, int16(Analytics))
		return nil
	})
}
