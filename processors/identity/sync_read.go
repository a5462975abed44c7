package identity

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/sinks/analytics"
)

// keysInPage is how many keys AnalyticsSync reads in one view of the store.
const keysInPage = 4000

// syncReader reads the keys of one batch of AnalyticsSync, each page while analytics is writing the one before.
type syncReader struct {
	analyticsSync
	keys []string
	// pending is the work of the pages read so far, apart from that of held orders.
	pending workList
	// rewrite is set if a page has met errRewriteUnderWay.
	rewrite pgtype.Timestamptz
	// ahead reads the next page into next. Wait for it before using any of the above.
	ahead *errgroup.Group
	next  analytics.Changes
}

// first starts at the first page, again if need be.
func (r *syncReader) first(ctx context.Context) (analytics.Changes, error) {
	r.stop()
	r.pending = nil
	changes, err := r.readPage(ctx, 0)
	if err != nil {
		return changes, err
	}
	return r.withNext(ctx, changes, keysInPage), nil
}

// stop waits for a page that is being read, but is no longer wanted.
func (r *syncReader) stop() {
	if r.ahead != nil {
		_ = r.ahead.Wait()
	}
}

// withNext starts to read the page at a place in keys, if there is one, and has changes lead to it.
func (r *syncReader) withNext(ctx context.Context, changes analytics.Changes, from int) analytics.Changes {
	if from >= len(r.keys) {
		return changes
	}
	r.ahead = new(errgroup.Group)
	r.ahead.Go(func() (err error) {
		r.next, err = r.readPage(ctx, from)
		return err
	})
	changes.Next = func() (analytics.Changes, error) {
		if err := r.ahead.Wait(); err != nil {
			return analytics.Changes{}, err
		}
		return r.withNext(ctx, r.next, from+keysInPage), nil
	}
	return changes
}

// readPage reads the pending work of some keys in the same view as their state.
func (r *syncReader) readPage(ctx context.Context, from int) (changes analytics.Changes, err error) {
	err = r.read(ctx, func(tx *storeTx) error {
		var pending workList
		tx.queueRewrite(&r.rewrite)
		tx.peek(Analytics, r.keys[from:min(from+keysInPage, len(r.keys))], &pending)
		if err := tx.flush(ctx); err != nil {
			return err
		}
		if r.rewrite.Valid {
			return errRewriteUnderWay
		}
		var held map[string]bool
		changes, held, err = r.readState(ctx, tx, pending.keys(Analytics))
		r.pending = append(r.pending, slices.DeleteFunc(pending, func(work workItem) bool { return held[work.key] })...)
		return err
	})
	return changes, err
}
