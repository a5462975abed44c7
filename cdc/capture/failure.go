package capture

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// Some errors come back in every attempt, but only after the source has been opened, such
// as a record in the log that cannot be decoded. Such an attempt must not be reported as
// running. If the error lasts, the operator is offered a snapshot to get past it.

// failureStreak is the attempts in a row that opened the source and then failed in the same way.
type failureStreak struct {
	failure
	count int
	since time.Time
	// lasted is how long the last of them ran.
	lasted time.Duration
}

// failure is an error's text, and the place in the log from which its attempt started.
type failure struct {
	text, logPosition, tx string
}

func (s *failureStreak) add(f failure, started, now time.Time) {
	if s.failure != f {
		*s = failureStreak{failure: f, since: now}
	}
	s.count, s.lasted = s.count+1, now.Sub(started)
}

// minRunTime is how long the next attempt must last to count as running.
func (s *failureStreak) minRunTime() time.Duration {
	if s.count < 2 {
		return 0
	}
	return min(2*s.lasted+time.Second, time.Minute)
}

// isStuck reports whether the operator should be offered a snapshot as the way out.
func (s *failureStreak) isStuck(now time.Time) bool {
	return s.count >= 5 && now.Sub(s.since) > 30*time.Second
}

// logError is an error of Reader.Stream.
type logError struct{ error }

func (e logError) Unwrap() error { return e.error }

func (a *attempt) readLog(ctx context.Context) error {
	err := a.reader.Stream(ctx, a.w)
	if unfit, ok := errors.AsType[*cdc.TableError](err); ok {
		// The reader could not pass over this change, so trying again would only meet it again.
		return cdc.Gap("%s", unfit.Problem)
	}
	if err == nil {
		err = errors.New("the source ended its log")
	}
	return logError{err}
}

// recordFailure takes in the error that ended an attempt after it had opened the source, and returns the error to report.
func (c *capture) recordFailure(err error, from Resume, started time.Time) error {
	if errors.Is(err, errReopen) || errors.Is(err, stream.ErrFull) {
		c.streak = failureStreak{}
		return err
	}
	c.streak.add(failure{err.Error(), from.LogPosition, from.Tx}, started, time.Now())
	if _, inLog := errors.AsType[logError](err); !inLog || cdc.IsGap(err) || !c.streak.isStuck(time.Now()) {
		return err
	}
	return &cdc.GapError{Recheck: true, Cause: fmt.Sprintf("the log cannot be read beyond %s: %v. Capture keeps trying, and loses nothing "+
		"if you remove the cause. If you cannot, the changes from there on have to be given up", cdc.ShortLogPosition(from.LogPosition), err)}
}

// reportRunningAfter reports the attempt as running once it has outlasted those that failed before it.
func (a *attempt) reportRunningAfter(ctx context.Context, minRunTime time.Duration) error {
	if err := clock.Sleep(ctx, minRunTime); err != nil {
		return err
	}
	return a.reportRunning(ctx)
}

// reportRunning clears the part's fault, and the record of a gap that has turned out not to be one.
func (a *attempt) reportRunning(ctx context.Context) error {
	if a.running.Load() {
		return nil
	}
	if err := a.stream.Requests().ClearRecheckedGap(ctx); err != nil {
		return err
	}
	a.atGap.Store(false)
	a.running.Store(true)
	a.part.SetRunning(ctx, stream.WholePart)
	return nil
}
