package crawl

import (
	"context"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// This file looks for time offsets where there are no events to show them: at the start, and in the commands that follow no stream.
// A row does not say when it was committed. But the server knows when a table was last written, which is the commit of one of them.

// probeOffsets looks at each table that has no proven offset. No events may be applied meanwhile.
func (m *matcher) probeOffsets(ctx context.Context) error {
	for _, t := range m.types {
		records, rows := m.job.timeColumns(t.tables.Load())
		for _, err := range []error{t.recordOffset.probe(ctx, records), t.rowOffset.probe(ctx, rows)} {
			if err != nil && mysqldb.CauseOf(err) == mysqldb.Outage { // the reload that follows reports what else is wrong with a table
				return err
			}
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.compareOffsets()
	return nil
}

// probe observes the time that the table's last write has most likely stored.
func (d *offsetDetector) probe(ctx context.Context, c timeColumn) error {
	if d.Ahead != 0 || !c.table.Usable() {
		return nil
	}
	times, err := c.table.NewestTimes(ctx, c.Column, 1000)
	if err != nil {
		return err
	}
	lastWrite, known, err := c.table.LastWrite(ctx)
	if err != nil || !known && d.Doubt.known() { // the clock alone must not end a doubt, as it catches up with any future time
		return err
	}
	sample := pickSample(times, lastWrite)
	if sample.After(mysqldb.InstantOf(lastWrite.Add(looseFit - minOffset))) {
		d.observeTable(sample, lastWrite)
		return nil
	}
	if !known { // a time in the past says nothing then
		return nil
	}
	if c.database == "console" { // any old record may be the last one queued; the analyzer's tables are too large to read through
		if sample, err = c.table.LatestTime(ctx, c.Column); err != nil {
			return err
		}
	}
	// The last write may have been one that stores no time, such as a delete. So only a close fit counts.
	if sample != mysqldb.NoTime {
		if ahead, misfit := nearestOffset(sample.Time().Sub(lastWrite)); ahead <= 0 && misfit <= tightFit {
			d.observeTable(sample, lastWrite)
		}
	}
	return nil
}

// pickSample returns the time that stands for the last write, or NoTime. It takes the times of a table's newest rows, newest first.
// A time in the future must be the newest row's, or one of several.
func pickSample(times []mysqldb.Instant, lastWrite time.Time) mysqldb.Instant {
	times = slices.DeleteFunc(slices.Clone(times), func(at mysqldb.Instant) bool {
		return at == mysqldb.NoTime || at.Time().Sub(lastWrite) >= maxOffset
	})
	if len(times) == 0 {
		return mysqldb.NoTime
	}
	newest, latest := times[0], slices.Max(times)
	future := slices.DeleteFunc(times, func(at mysqldb.Instant) bool { return at.Time().Sub(lastWrite) < minOffset })
	if newest.Time().Sub(lastWrite) < -minOffset && (len(future) == 0 || len(future) >= enoughCommits) { // old rows are being updated
		return latest
	}
	return newest
}

// observeTable observes a time that was read from the table. It begins no streak, since its commit may be observed again.
func (d *offsetDetector) observeTable(written mysqldb.Instant, lastWrite time.Time) {
	d.observe(written.Time(), lastWrite)
	d.streak = streak{}
}
