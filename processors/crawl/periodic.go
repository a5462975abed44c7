package crawl

import (
	"context"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// startPeriodicTasks starts the verifier's work that no event drives. None of it queries a database unless something is due.
// A task that fails shows as a fault of its own, and is tried again.
func (v *verifier) startPeriodicTasks(ctx context.Context, tasks *errgroup.Group) {
	every := func(interval time.Duration, name string, do func(context.Context) error) {
		tasks.Go(func() error {
			failed := false
			return clock.Every(ctx, interval, func() error {
				err := do(ctx)
				if err != nil && ctx.Err() == nil {
					v.part.SetFault(ctx, name, v.job.alert(ctx, err))
					failed = true
					return clock.Sleep(ctx, time.Second)
				}
				if failed && err == nil {
					v.part.SetRunning(ctx, name)
					failed = false
				}
				return nil
			})
		})
	}
	const often = 100 * time.Millisecond
	every(often, "reload", v.reloader())
	every(often, "dead letters", func(ctx context.Context) error {
		_, err := v.dropObsoleteLetters(ctx)
		return err
	})
	every(time.Second, "row cache", v.expireCache)
	every(time.Second, "delayed records", v.reportDelays)
	if v.shadow != nil {
		every(time.Second, "shadow mode", v.reportDisagreements)
	}
	tasks.Go(func() error { return v.keepMetrics(ctx) })
}

// reloader returns the task that reloads stale data types. A reload holds up the events of all data types, so the next
// waits four times as long as it took. A data type that is paused is tried once a second.
func (v *verifier) reloader() func(context.Context) error {
	notBefore := map[*dataType]time.Time{}
	return func(ctx context.Context) error {
		for _, t := range v.staleTypes() {
			started := time.Now()
			if started.Before(notBefore[t]) {
				continue
			}
			v.letters.noteChangeOfAll(t)
			if err := v.reload(ctx, t, &v.applying); err != nil {
				return err
			}
			notBefore[t] = time.Now().Add(max(time.Second, 4*time.Since(started)))
			if err := v.report(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

// dropObsoleteLetters drops the dead letters of records that have moved on. Of the records
// that it has read for that, it returns those that are still to be marked.
func (v *verifier) dropObsoleteLetters(ctx context.Context) (matches, error) {
	unmarked := matches{}
	for _, t := range v.types {
		changes := v.letters.changesOf(t)
		if len(changes) == 0 || v.isPaused(t) {
			continue
		}
		err := v.consoleVisible.await(ctx)
		if err == nil {
			unmarked[t], err = v.letters.dropObsolete(ctx, t, changes)
		}
		if err := v.pauseUnlessOutage(t, err); err != nil {
			return nil, err
		}
	}
	return unmarked, nil
}

func (m *matcher) isPaused(t *dataType) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return t.paused()
}

// expireCache drops the temporary rows whose time is up, once the console's stream has shown that no record needs them.
// While a data type with temporary rows is not up to date, its records may be missing from the index or be in doubt, so nothing expires.
func (v *verifier) expireCache(ctx context.Context) error {
	now := time.Now()
	due := func() bool {
		return v.cache.anyExpired(now) && !slices.ContainsFunc(v.types, func(t *dataType) bool { return (t.staleIndex || t.heldBack) && t.rows().temporary })
	}
	v.mu.Lock()
	wanted := due()
	v.mu.Unlock()
	if !wanted {
		return nil
	}
	zerolog.Ctx(ctx).Debug().Msg("temporary rows expire once the console's stream has caught up")
	if err := v.console.catchUp(ctx); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if due() {
		v.cache.expire(now)
	}
	return nil
}

// reportDelays reports records that stay unwritten. If a temporary row verified such a record, the stream must be kept from
// that row on, and could fill up. So once that keeps twice as many bytes as the cache may, the record becomes a dead letter.
func (v *verifier) reportDelays(ctx context.Context) error {
	v.reporting.Lock()
	v.delayFindings = v.writer.findings()
	v.reporting.Unlock()
	if err := v.report(ctx); err != nil || v.shadow != nil {
		return err
	}
	v.mu.Lock()
	limit := v.cache.bytesRead - 2*v.cache.maxBytes
	v.mu.Unlock()
	return v.writer.releaseStream(ctx, limit, v.letters.add)
}

// report publishes the findings, and saves the time offsets if they have changed.
func (v *verifier) report(ctx context.Context) error {
	v.reporting.Lock()
	defer v.reporting.Unlock()
	findings := append(v.findings(), v.delayFindings...)
	if v.shadow != nil {
		findings = append(findings, shadowFinding)
	}
	v.part.SetFindings(ctx, stream.WholePart, findings...)
	return v.saveOffsets(ctx)
}

// keepMetrics updates the gauges every second and logs the counts every ten, until ctx ends.
func (v *verifier) keepMetrics(ctx context.Context) error {
	defer indexed.Reset()
	defer remembered.Set(0)
	defer func() {
		for _, t := range v.types {
			v.withdrawAge(t)
		}
	}()
	logged := time.Now()
	v.setGauges()
	return clock.Every(ctx, time.Second, func() error {
		v.setGauges()
		if time.Since(logged) >= 10*time.Second {
			v.logCounts(ctx)
			logged = time.Now()
		}
		return nil
	})
}

func (v *verifier) setGauges() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, t := range v.types {
		indexed.WithLabelValues(t.name).Set(float64(t.index.size()))
		v.publishAge(t)
	}
	remembered.Set(float64(v.cache.size()))
}

// oldestLabel follows a data type's name in Slack's digest.
const oldestLabel = " oldest Crawling record"

// publishAge gives the age of the oldest Crawling record to the metric and to Slack's digest. The caller must hold v.mu.
func (v *verifier) publishAge(t *dataType) {
	if t.paused() { // its index may be out of date
		v.withdrawAge(t)
		return
	}
	age, known := ageAt(v.job.consoleClock(t, time.Now()), t.index.firstQueued())
	oldestAge.WithLabelValues(t.name).Set(age.Seconds())
	text := ""
	if known {
		text = AgeText(age)
	}
	v.job.slack.Note(t.name+oldestLabel, text)
}

func (v *verifier) withdrawAge(t *dataType) {
	oldestAge.DeleteLabelValues(t.name)
	v.job.slack.Note(t.name+oldestLabel, "")
}
