package crawl

import (
	"context"
	"slices"
	"time"
)

// It takes a few commits to prove a time offset, and a Success cannot be taken back. So while the latest commits
// suggest an offset, a record is held back if that offset would make its crawl stale.

// doubtLasts is how long after such a commit the next may still prove the offset. It
// is short because a row that was back-dated by a round number of minutes looks the same.
const doubtLasts = 5 * time.Second

// suspected returns the offset that the latest commits suggest, and whether that is still in doubt.
func (d *offsetDetector) suspected(now time.Time) (ahead time.Duration, inDoubt bool) {
	if d.streak.known() && d.streak.Ahead != d.Ahead && now.Sub(d.observedAt) < doubtLasts {
		return d.streak.Ahead, true
	}
	return d.Ahead, false
}

// suspectedMargin returns what t.margin would be if the offsets in doubt were proven. The caller must hold the matcher's mutex.
func (t *dataType) suspectedMargin(now time.Time) time.Duration {
	records, recordsInDoubt := t.recordOffset.suspected(now)
	rows, rowsInDoubt := t.rowOffset.suspected(now)
	if !recordsInDoubt && !rowsInDoubt {
		return t.margin
	}
	return max(t.margin, rows-records)
}

// holdsWith reports whether a candidate's crawl is later than its record by more than a margin.
func (c candidate) holdsWith(margin time.Duration) bool {
	return c.crawled.Add(-margin).After(c.Queued)
}

// submit hands records that events have verified to the writer, except those in doubt.
func (m *matcher) submit(ctx context.Context, found matches) error {
	m.mu.Lock()
	for t, all := range found {
		if margin := t.suspectedMargin(time.Now()); margin > 0 {
			found[t] = slices.DeleteFunc(all, func(c candidate) bool {
				if !c.holdsWith(margin) {
					t.doubted = append(t.doubted, c)
				}
				return !c.holdsWith(margin)
			})
		}
	}
	m.mu.Unlock()
	return m.writer.add(ctx, found)
}

// settleDoubts writes or drops the records that were held back, once their offset is proven or no longer suspected.
func (m *matcher) settleDoubts(ctx context.Context) error {
	for _, t := range m.types {
		m.mu.Lock()
		held, margin := len(t.doubted), t.margin
		if held == 0 || t.suspectedMargin(time.Now()) > margin {
			m.mu.Unlock()
			continue
		}
		verified := slices.DeleteFunc(slices.Clone(t.doubted), func(c candidate) bool { return !c.holdsWith(margin) })
		t.staleLookUps = t.staleLookUps || len(verified) < held // a later crawl may have passed over a record that was held
		m.mu.Unlock()
		if err := m.writer.add(ctx, matches{t: verified}); err != nil {
			return err
		}
		m.mu.Lock()
		t.doubted = slices.Delete(t.doubted, 0, held) // only now, so that `wait` finds the records in one place or the other
		m.mu.Unlock()
	}
	return nil
}
