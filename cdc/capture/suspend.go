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

// A table that cannot be captured is suspended: its changes are left out of the stream, it is reported as a finding,
// and the other tables go on. The checkpoint records that. Once Source.Check finds the table fit and the log has been read
// past the trouble, capture opens a new Reader, and the table is cleared and read again to make up for what was left out.

// suspendedChanges is what becomes of the changes that a reader hands over for a suspended table.
type suspendedChanges string

const (
	// dropped: they are left out. Trouble in the log, such as a change that is too large, has that effect at once.
	dropped suspendedChanges = ""
	// draining: they are published until the log has reached the present, and dropped after that. Trouble in
	// the catalog, such as a missing table, is seen while the log may still hold good changes from before it.
	draining suspendedChanges = "draining"
	// kept: they are published, since they are right as far as they go. See cdc.Finding.LogIncomplete.
	kept suspendedChanges = "kept"
)

// checkEvery is the time between two calls of Source.Check while all is well.
const checkEvery = 10 * time.Second

// Suspend suspends the table that a cdc.TableError names, and returns nil, so that the reader can go on with the next
// change. It returns any other error as it is. It is called from Stream's goroutine, within a transaction or between two.
func (w *Writer) Suspend(err error) error {
	unfit, err := cdc.SplitTableErrors(err)
	if err != nil || len(unfit) == 0 {
		return err
	}
	return w.locked(func() error {
		if w.behindCheckpoint() { // the suspension was recorded the first time, and may be over
			return nil
		}
		for _, finding := range unfit {
			w.state.suspend(finding, dropped)
		}
		if len(w.state.tables.changed) == 0 {
			return nil
		}
		return w.checkpoint()
	})
}

// Suspended reports whether a table's changes are left out, so that a reader can save itself decoding them.
// It must still call Step for their log records. Any goroutine may ask.
func (w *Writer) Suspended(name cdc.TableName) bool {
	table := w.saved.get(name)
	return table.leftOut()
}

// worsenedBy reports whether a finding suspends the table, or ends the publishing of its changes sooner than earlier findings did.
func (t *tableState) worsenedBy(why cdc.Finding, changes suspendedChanges) bool {
	return t.Suspended == nil || !why.LogIncomplete && t.Changes != dropped && t.Changes != changes
}

// suspend records a table's suspension, and abandons its snapshot if it has one.
func (s *streamState) suspend(why cdc.Finding, changes suspendedChanges) {
	if table := s.tables.get(why.Table); table == nil || !table.worsenedBy(why, changes) {
		return
	}
	if why.LogIncomplete {
		changes = kept
	}
	table := s.tables.edit(why.Table)
	table.Suspended, table.Changes, table.snapshotState = &why, changes, snapshotState{}
}

// suspendOnceDrained suspends tables whose trouble was seen in the catalog.
func (s *streamState) suspendOnceDrained(unfit []cdc.Finding) {
	for _, finding := range unfit {
		s.suspend(finding, draining)
	}
}

func (a *attempt) suspendFromCatalog(unfit []cdc.Finding) error {
	if !slices.ContainsFunc(unfit, func(f cdc.Finding) bool {
		table := a.w.saved.get(f.Table)
		return table.worsenedBy(f, draining)
	}) {
		return nil
	}
	return a.w.between(func() error {
		a.w.state.suspendOnceDrained(unfit)
		return a.w.checkpoint()
	})
}

// errCheckFailed wraps an error of Source.Check while capture runs. It does not end the attempt:
// the log may be flowing although, for example, the server has no connection to spare.
var errCheckFailed = errors.New("the source cannot be checked")

// keepChecking applies the rules of `tailrace check` while capture runs. It checks
// sooner while something is wrong, and spends no more than a tenth of the time on it.
//
// A migration may drop a table and create it again a moment later. The log covers that, and suspending the
// table would have it read again for nothing. So new trouble counts only if it is still there at the next check.
func (a *attempt) keepChecking(ctx context.Context) error {
	unconfirmed := false
	for waited, took := time.Duration(0), time.Duration(0); ; {
		if err := clock.Sleep(ctx, time.Second); err != nil {
			return err
		}
		interval := checkEvery
		if unconfirmed || a.problems.exist() {
			interval = 2 * time.Second
		}
		// A table that a pattern matches should not wait long, so for that it may spend a third.
		if waited += time.Second; waited < max(interval, 10*took) && (waited < 2*took || !a.w.catalogChanged.Swap(false)) {
			continue
		}
		err := a.checkSourceIf(ctx, func(findings []cdc.Finding) bool {
			unconfirmed = !unconfirmed && slices.ContainsFunc(findings, a.wouldSuspend)
			return !unconfirmed
		})
		if err != nil && !errors.Is(err, errCheckFailed) {
			return err
		}
		waited, took = 0, a.problems.checkDuration()
	}
}

// checkSource runs Source.Check, suspends the tables that are unfit, and ends the suspension of those that are fit again.
func (a *attempt) checkSource(ctx context.Context) error {
	return a.checkSourceIf(ctx, func([]cdc.Finding) bool { return true })
}

// wouldSuspend reports whether a finding suspends a table that is being captured now.
func (a *attempt) wouldSuspend(finding cdc.Finding) bool {
	return finding.Suspends() && a.w.saved.get(finding.Table).Suspended == nil
}

// checkSourceIf is checkSource, but does nothing with the findings unless accept says so.
func (a *attempt) checkSourceIf(ctx context.Context, accept func([]cdc.Finding) bool) error {
	a.checking.Lock()
	defer a.checking.Unlock()
	// A table that is suspended during the check may have become unfit after the check had examined it.
	suspended := a.w.saved.where(func(t tableState) bool { return t.Suspended != nil })
	children, started := a.w.saved.where(tableState.hasCascades), time.Now()
	found, err := a.source.Examine(ctx)
	findings := found.Findings
	if err == nil && !accept(findings) {
		return nil
	}
	a.problems.setCheckResult(findings, err, time.Since(started))
	a.reportFindings(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", errCheckFailed, err)
	}
	a.snapshots.wakeUp()
	if err := a.suspendFromCatalog(a.problems.unfitTables()); err != nil {
		return err
	}

	if err := a.followPatterns(ctx, found); err != nil {
		return err
	}
	if !anyAboutWholeSource(findings) {
		a.part.SetFindings(ctx, "cascades", leftOutParents(a.settings, children, found.Matched)...)
	}
	fit := a.recoveries.due(suspended, findings, time.Now())
	a.problems.setLasting(suspended, fit)
	drained := a.w.saved.where(func(t tableState) bool { return t.Changes == draining })
	if len(fit) == 0 && len(drained) == 0 {
		return nil
	}
	if err := a.reader.Barrier(ctx); err != nil {
		return err
	}
	return a.w.between(func() error {
		for _, table := range drained {
			a.w.state.tables.edit(table.TableName).Changes = dropped
		}
		for _, name := range fit {
			zerolog.Ctx(ctx).Info().Stringer("table", name).Msg("the table can be captured again, so it is cleared and read afresh")
			a.w.state.startTableOver(name)
			a.w.resyncChildren(name)
			a.recoveries.add(name, time.Now())
		}
		if err := a.w.checkpoint(); err != nil || len(fit) == 0 {
			return err
		}
		return errReopen
	})
}

// recoveries remembers when suspensions ended. A table whose trouble shows only in the log passes
// Source.Check at once. If that trouble keeps coming back, the table must not be read again every few seconds.
type recoveries map[cdc.TableName]recovery

type recovery struct {
	count int
	last  time.Time
}

const (
	// immediateRecoveries is how many suspensions of a table in a row end without a pause.
	immediateRecoveries  = 3
	longestRecoveryPause = 5 * time.Minute
)

// due returns the suspended tables that can be captured again now, given the findings of Source.Check.
func (c recoveries) due(suspended []tableState, findings []cdc.Finding, now time.Time) (fit []cdc.TableName) {
	if anyAboutWholeSource(findings) { // the check may not have got as far as the tables, and a new attempt would be refused
		return nil
	}
	unfit := map[cdc.TableName]bool{}
	for _, finding := range findings {
		if finding.Suspends() {
			unfit[finding.Table] = true
			delete(c, finding.Table)
		}
	}
	for _, table := range suspended {
		if earlier := c[table.TableName]; !unfit[table.TableName] && now.Sub(earlier.last) >= earlier.pause() {
			fit = append(fit, table.TableName)
		}
	}
	return fit
}

func (c recovery) pause() time.Duration {
	if c.count < immediateRecoveries {
		return 0
	}
	return min(5*time.Second<<min(c.count-immediateRecoveries, 10), longestRecoveryPause)
}

func (c recoveries) add(name cdc.TableName, now time.Time) {
	earlier := c[name]
	if now.Sub(earlier.last) > 2*longestRecoveryPause {
		earlier.count = 0
	}
	c[name] = recovery{earlier.count + 1, now}
}

// anyAboutWholeSource reports whether a finding that is not a warning is about the source as a whole.
func anyAboutWholeSource(findings []cdc.Finding) bool {
	return slices.ContainsFunc(findings, func(f cdc.Finding) bool { return !f.Warning && f.Table == cdc.TableName{} })
}
