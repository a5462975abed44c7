package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// A first load leaves AnalyticsSync one key, allOrdersKey, in place of a key for each order. All orders are then written in one
// transaction. What changes meanwhile has keys of its own, which are handled afterwards.

// writeAllOrders does the work of allOrdersKey, if that is pending. If any order
// cannot be written just now, each gets a key of its own, so that it can wait or become a dead letter.
func (s analyticsSync) writeAllOrders(ctx context.Context, sink *analytics.Sink, progress func(*stream.TaskProgress), report func(syncOutcome) error) error {
	work, keys, err := s.listAllOrders(ctx)
	if err != nil || len(work) == 0 {
		return err
	}
	defer progress(nil)
	doing := fmt.Sprintf("writing %s orders", humanize.Comma(int64(len(keys))))
	write := pagedWrite{
		analyticsSync: s, firstLoad: len(keys) >= s.rebuildFrom,
		progress: func(percent int) { progress(&stream.TaskProgress{Doing: doing, Percent: percent}) },
		chooseKeys: func(tx *storeTx) ([]string, error) {
			if pending, _, err := tx.peekUnlessRewrite(ctx, []string{allOrdersKey}); err != nil || len(pending) == 0 { // another copy may have done it
				return nil, err
			}
			return keys, nil
		},
	}
	write.progress(0) // it may first have to wait for another copy
	result, err := write.run(ctx, sink)
	if cdc.IsPermanent(err) || errors.Is(err, errRewriteUnderWay) || err == nil && (len(write.held) > 0 || len(result.Orders) > 0) {
		err = s.resendAll(ctx)
	}
	if err != nil {
		return err
	}
	return s.settle(ctx, work, result, report)
}

// listAllOrders returns the pending work of allOrdersKey. If there is any, it also
// returns the keys of the orders, but for those that will come by themselves.
func (s analyticsSync) listAllOrders(ctx context.Context) (work workList, keys []string, err error) {
	err = s.read(ctx, func(tx *storeTx) error {
		tx.peek(Analytics, []string{allOrdersKey}, &work)
		if err := tx.flush(ctx); err != nil || len(work) == 0 {
			return err
		}
		pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT '`+orderPrefix+`' || id FROM (SELECT id FROM identity_orders EXCEPT (`+selectArriving+`)) orders)`), &keys)
		return nil
	})
	slices.SortFunc(keys, match.CompareIDs)
	return work, keys, err
}
