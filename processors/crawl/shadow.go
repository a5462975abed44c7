package crawl

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
	"github.com/tailrace/tailrace/sinks/slack"
)

// Who verified a record, as metrics and logs name it.
const (
	byBoth     = "both"
	byTailrace = "tailrace_only"
	byOther    = "other_only"
)

// shadowFinding makes `status` and `check` say that nothing is written.
var shadowFinding = cdc.Finding{
	Warning: true,
	Problem: "shadow mode is on: crawls are compared with the cron job's results, and no record is marked",
	Fix:     "look into the disagreements on the dashboard's Crawls page; to start marking, remove crawl.shadow and restart",
}

// shadow is shadow mode. It takes the place of the update, and compares the records
// that tailrace would mark (ours) with those that the cron job marks (theirs).
type shadow struct {
	slack *slack.Notifier

	mu sync.Mutex
	// ours and theirs each hold the verifications that only that side has made so far, and when it made them.
	ours, theirs map[verification]time.Time
	trial        trial
}

// verification says that a record is verified. Once the record is queued again, it needs a new verification.
type verification struct {
	t      *dataType
	id     uint64
	queued mysqldb.Instant
}

func newShadow(notifier *slack.Notifier) *shadow {
	return &shadow{slack: notifier, ours: map[verification]time.Time{}, theirs: map[verification]time.Time{}}
}

// mark takes the place of the update. It counts the records that the update would change.
func (s *shadow) mark(ctx context.Context, t *dataType, records []console.Record) (int, error) {
	due, err := t.unchanged(ctx, records)
	for _, record := range due {
		s.pair(verification{t, record.ID, record.Queued}, s.ours, s.theirs)
	}
	return len(due), err
}

// sawSuccess notes that the cron job marked a Crawling record.
func (s *shadow) sawSuccess(t *dataType, record console.Record) {
	s.pair(verification{t, record.ID, record.Queued}, s.theirs, s.ours)
}

// pair notes one side's verification, or counts an agreement if the other side has made it too.
func (s *shadow) pair(v verification, side, otherSide map[verification]time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, shared := otherSide[v]; shared {
		delete(otherSide, v)
		s.count(v, byBoth)
	} else if _, known := side[v]; !known {
		side[v] = time.Now()
	}
}

// before returns the verifications of one side that are older than a time.
func (s *shadow) before(side map[verification]time.Time, limit time.Time) (old []verification) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for v, since := range side {
		if since.Before(limit) {
			old = append(old, v)
		}
	}
	return old
}

// conclude counts and removes one side's verification, unless the other side has agreed meanwhile.
func (s *shadow) conclude(ctx context.Context, side map[verification]time.Time, v verification, verifiedBy, verdict string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := side[v]; !open {
		return
	}
	delete(side, v)
	s.count(v, verifiedBy)
	if verifiedBy != byBoth {
		s.trial.add(disagreement{DataType: v.t.name, ID: v.id, Queued: v.queued, At: time.Now(), VerifiedBy: verifiedBy, Verdict: verdict})
		zerolog.Ctx(ctx).Warn().Str("data_type", v.t.name).Uint64("id", v.id).Str("verified_by", verifiedBy).
			Stringer("queued", v.queued).Str("verdict", verdict).Msg("shadow mode disagrees with the other job")
	}
}

func (s *shadow) count(v verification, verifiedBy string) {
	verdicts.WithLabelValues(v.t.name, verifiedBy).Inc()
	if verifiedBy == byBoth {
		s.trial.Counts[byBoth]++
	}
	s.slack.Count(v.t.name+" in shadow mode, verified by "+verifiedBy, 1)
}

// reportDisagreements reports the verifications that only one side has made. A lagging stream would
// look like a disagreement, so it first waits for the stream that could bring the other side's.
func (v *verifier) reportDisagreements(ctx context.Context) error {
	s, now := v.shadow, time.Now()
	if theirs := s.before(s.theirs, now); len(theirs) > 0 {
		if err := v.analyzer.catchUp(ctx); err != nil {
			return err
		}
		for _, t := range v.types {
			if v.isPaused(t) {
				continue
			}
			if err := v.pauseUnlessOutage(t, v.checkTheirs(ctx, t, theirs)); err != nil {
				return err
			}
		}
	}
	if ours := s.before(s.ours, now.Add(-v.job.cfg.ShadowGrace)); len(ours) > 0 {
		if err := v.console.catchUp(ctx); err != nil {
			return err
		}
		for _, one := range ours {
			s.conclude(ctx, s.ours, one, byTailrace, "a crawl verified it, but the cron job had not marked it after crawl.shadow_grace")
		}
	}
	return v.saveTrial(ctx)
}

// checkTheirs applies the rule to those of a data type's records that the cron job has marked.
func (v *verifier) checkTheirs(ctx context.Context, t *dataType, theirs []verification) error {
	theirs = slices.DeleteFunc(slices.Clone(theirs), func(one verification) bool { return one.t != t })
	ids := make([]uint64, len(theirs))
	for i, one := range theirs {
		ids[i] = one.id
	}
	stored, err := t.records().Fetch(ctx, ids)
	if err != nil {
		return err
	}
	candidates := make([]candidate, len(theirs))
	for i, one := range theirs {
		// The cron job's update may have changed updated_at, so the time comes from the verification.
		candidates[i].Record = console.Record{ID: one.id, Parent: stored[one.id].Parent, Key: stored[one.id].Key, Queued: one.queued}
	}
	verified, err := v.examine(ctx, t, candidates)
	if err != nil {
		return err
	}
	for _, h := range verified {
		v.shadow.conclude(ctx, v.shadow.theirs, verification{t, h.ID, h.Queued}, byBoth, "")
	}
	var unverified []console.Stored
	for _, c := range candidates {
		if v.shadow.awaits(verification{t, c.ID, c.Queued}) {
			unverified = append(unverified, t.records().AsCrawling(c.Record))
		}
	}
	reasons, err := v.job.verdicts(ctx, t, unverified)
	for i, reason := range reasons {
		v.shadow.conclude(ctx, v.shadow.theirs, verification{t, unverified[i].ID, unverified[i].Queued}, byOther, reason)
	}
	return err
}

// awaits reports whether the cron job's verification still lacks tailrace's.
func (s *shadow) awaits(v verification) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, open := s.theirs[v]
	return open
}
