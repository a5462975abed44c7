package identity

import (
	"context"
	"maps"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// withdrawals counts the customers who have gone and not come back, by the minute (since 1970) in which they went.
type withdrawals map[int64]int64

func minuteOf(t time.Time) int64 { return t.Unix() / 60 }

// withinHour drops the older counts.
func (w withdrawals) withinHour(now time.Time) {
	maps.DeleteFunc(w, func(minute, count int64) bool { return minute < minuteOf(now)-60 || count == 0 })
}

// add takes a negative number for customers who are back. They are taken to be those who went last.
func (w withdrawals) add(now time.Time, gone int64) {
	if gone > 0 {
		w[minuteOf(now)] += gone
	}
	for minute := minuteOf(now) + 1; gone < 0 && minute >= minuteOf(now)-60; minute-- {
		back := min(-gone, w[minute])
		w[minute], gone = w[minute]-back, gone+back
	}
	w.withinHour(now)
}

// massive reports whether more than a tenth of the customers have gone within the hour. A single one never is.
func (w withdrawals) massive(now time.Time, customers int64) bool {
	w.withinHour(now)
	var gone int64
	for _, count := range w {
		gone += count
	}
	return gone > 1 && 10*gone > customers+gone
}

// findMassWithdrawal returns a warning if there is one. Its text has no counts, so that it is alerted only once.
func (s stage2) findMassWithdrawal(ctx context.Context) ([]cdc.Finding, error) {
	var (
		recent    withdrawals
		customers int64
		now       time.Time
	)
	err := s.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`SELECT withdrawals, customers, now() FROM identity_totals`), &recent, &customers, &now)
		return nil
	})
	if err != nil || !recent.massive(now, customers) {
		return nil, err
	}
	limit := "deleted rows must be back within " + s.settings.RememberFor().String() + " (identity.remember)"
	if s.settings.RememberFor() == 0 {
		limit = "but not for deleted rows, as identity.remember is 0"
	}
	return []cdc.Finding{{
		Warning: true,
		Problem: "more than a tenth of the customers have gone within an hour, as their orders were deleted or are no longer sold",
		Fix:     "if that was a mistake, undo it in the source: restoring the rows restores the ids, aliases and reviews; " + limit,
	}}, nil
}

func (s stage2) reportMassWithdrawal(ctx context.Context, bus *stream.Bus) error {
	findings, err := s.findMassWithdrawal(ctx)
	if err == nil {
		bus.Parts.Part(Stage2.String()).SetFindings(ctx, "withdrawals", findings...)
	}
	return err
}

// addExpired makes the profiles pending that have an absent member to forget. It deletes
// the other things that are kept for identity.remember itself: edits, lapsed reviews, keys of notes, and claims whose persons have left.
func (s stage2) addExpired(ctx context.Context) error {
	return s.write(ctx, func(tx *storeTx) error {
		for table, column := range map[string]string{"identity_edits": "at", "identity_reviews": "lapsed_at", "identity_claims": "left_at"} {
			tx.Queue(`DELETE FROM `+table+` WHERE ctid = ANY(ARRAY(SELECT ctid FROM `+table+` WHERE `+column+` < now() - $1::interval FOR UPDATE SKIP LOCKED))`,
				s.settings.RememberFor())
		}
		s.deleteExpiredNoteKeys(tx)
		tx.Queue(`
			INSERT INTO identity_owed (stage, key, reason)
			SELECT $1::smallint, key, $2::smallint
			FROM (SELECT DISTINCT profile::text AS key FROM (SELECT profile FROM identity_absent WHERE deleted_at < now() - $3::interval LIMIT $4) rows) expired
			WHERE (SELECT count(*) FROM identity_owed o WHERE o.key = expired.key AND o.stage = $1) = 0`,
			int16(Stage2), int16(sameData), s.settings.RememberFor(), pageSize)
		return nil
	})
}
