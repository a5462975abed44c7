package identity

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/sinks/analytics"
)

// keysInPage is how many keys AnalyticsSync reads in one view of the store.
const keysInPage = 4000

// pagedWrite is one transaction in analytics. It reads each page of its keys while analytics is writing the one before.
type pagedWrite struct {
	keys []string
	// readPage is given some of the keys, and how many come before them. If the transaction starts over, that is 0 again.
	readPage func(keys []string, before int) (analytics.Changes, error)

	// ahead reads the next page into next.
	ahead *errgroup.Group
	next  analytics.Changes
}

// run has no call of readPage under way when it returns.
func (w *pagedWrite) run(ctx context.Context, sink *analytics.Sink) (analytics.Result, error) {
	defer w.stop()
	return sink.Write(ctx, func() (analytics.Changes, error) {
		w.stop()
		changes, err := w.read(0)
		if err != nil {
			return changes, err
		}
		return w.withNext(changes, keysInPage), nil
	})
}

func (w *pagedWrite) read(from int) (analytics.Changes, error) {
	return w.readPage(w.keys[from:min(from+keysInPage, len(w.keys))], from)
}

// stop waits for a page that is being read, but is no longer wanted.
func (w *pagedWrite) stop() {
	if w.ahead != nil {
		_ = w.ahead.Wait()
	}
}

// withNext starts to read the page at a place in keys, if there is one, and has changes lead to it.
func (w *pagedWrite) withNext(changes analytics.Changes, from int) analytics.Changes {
	if from >= len(w.keys) {
		return changes
	}
	w.ahead = new(errgroup.Group)
	w.ahead.Go(func() (err error) {
		w.next, err = w.read(from)
		return err
	})
	changes.Next = func() (analytics.Changes, error) {
		if err := w.ahead.Wait(); err != nil {
			return analytics.Changes{}, err
		}
		return w.withNext(w.next, from+keysInPage), nil
	}
	return changes
}
