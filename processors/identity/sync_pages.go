package identity

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// keysInPage is how many keys AnalyticsSync holds the rows of at a time.
const keysInPage = 4000

// pagedWrite is one transaction in analytics. It reads each page of its keys while analytics is writing the one before.
// All pages show the store at the same moment, so a customer is read and written once, however many of them name it.
type pagedWrite struct {
	analyticsSync
	// chooseKeys returns the keys to write, in the view that they are then read in. It is called again if the transaction starts over.
	chooseKeys func(*storeTx) ([]string, error)
	// firstLoad is analytics.Changes.FirstLoad. progress, if set, is told before each page how much has been read.
	firstLoad bool
	progress  func(percent int)

	// reading belongs to the latest attempt.
	*reading
}

// reading is a view of the store, with what a pagedWrite has read in it.
type reading struct {
	view *storeView
	keys []string
	sent customersByProfile
	// held and takenAlong are those of all pages: see syncPage. covered has the keys of takenAlong.
	held, covered map[string]bool
	takenAlong    workList
	// ahead reads the next page.
	ahead errgroup.Group
}

func (w *pagedWrite) run(ctx context.Context, sink *analytics.Sink) (analytics.Result, error) {
	defer w.stop(ctx)
	return sink.Write(ctx, func() (analytics.Changes, error) {
		w.stop(ctx)
		view, err := w.openView(ctx)
		if err != nil {
			return analytics.Changes{}, err
		}
		w.reading = &reading{view: view, sent: customersByProfile{}, held: map[string]bool{}, covered: map[string]bool{}}
		if w.keys, err = w.chooseKeys(view.storeTx); err != nil {
			return analytics.Changes{}, pgdb.Redact(err)
		}
		changes, err := w.readPage(ctx, 0)
		if err != nil {
			return changes, err
		}
		return w.withNext(ctx, changes, keysInPage), nil
	})
}

// stop waits for a page that is being read, but is no longer wanted, and ends the view.
func (w *pagedWrite) stop(ctx context.Context) {
	if w.reading != nil && w.view != nil {
		_ = w.ahead.Wait()
		w.view.close(ctx)
		w.view = nil
	}
}

// readPage reads the page at a place in keys. Even one without keys names the store.
func (w *pagedWrite) readPage(ctx context.Context, from int) (analytics.Changes, error) {
	if w.progress != nil {
		w.progress(100 * from / max(len(w.keys), 1))
	}
	keys := slices.Clone(w.keys[from:min(from+keysInPage, len(w.keys))])
	page, err := w.readState(ctx, w.view.storeTx, slices.DeleteFunc(keys, func(key string) bool { return w.covered[key] }), w.sent)
	maps.Copy(w.held, page.held)
	for _, item := range page.takenAlong {
		w.covered[item.key], w.takenAlong = true, append(w.takenAlong, item)
	}
	page.FirstLoad = w.firstLoad
	return page.Changes, pgdb.Redact(err)
}

// withNext starts to read the page at a place in keys, if there is one, and has changes lead to it.
func (w *pagedWrite) withNext(ctx context.Context, changes analytics.Changes, from int) analytics.Changes {
	if from >= len(w.keys) {
		return changes
	}
	var next analytics.Changes
	w.ahead.Go(func() (err error) {
		next, err = w.readPage(ctx, from)
		return err
	})
	changes.Next = func() (analytics.Changes, error) {
		if err := w.ahead.Wait(); err != nil {
			return analytics.Changes{}, err
		}
		return w.withNext(ctx, next, from+keysInPage), nil
	}
	return changes
}
