package crawl

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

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

// shadow compares the verifier's verdicts, which it keeps from being written,
// with the Successes that another job writes.
type shadow struct {
	slack *slack.Notifier

	mu sync.Mutex
	// Each holds the verdicts that the other side has not shared so far, and since when.
	ours, theirs map[verdict]time.Time
}

// verdict is about a record as it was queued at one time.
type verdict struct {
	lane   *lane
	id     uint64
	queued mysqldb.Instant
}

func newShadow(notifier *slack.Notifier) *shadow {
	return &shadow{slack: notifier, ours: map[verdict]time.Time{}, theirs: map[verdict]time.Time{}}
}

// write stands in for the guarded update.
func (s *shadow) write(ctx context.Context, l *lane, records []console.Record) (int, error) {
	due, err := l.unchanged(ctx, records)
	for _, record := range due {
		s.pair(verdict{l, record.ID, record.Queued}, s.ours, s.theirs)
	}
	return len(due), err
}

// sawSuccess notes that the other job marked a Crawling record.
func (s *shadow) sawSuccess(l *lane, record console.Record) {
	s.pair(verdict{l, record.ID, record.Queued}, s.theirs, s.ours)
}

func (s *shadow) pair(v verdict, side, otherSide map[verdict]time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, shared := otherSide[v]; shared {
		delete(otherSide, v)
		s.count(v, byBoth)
	} else if _, known := side[v]; !known {
		side[v] = time.Now()
	}
}

// before returns the verdicts of one side that are older than a time.
func (s *shadow) before(side map[verdict]time.Time, limit time.Time) (old []verdict) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for v, since := range side {
		if since.Before(limit) {
			old = append(old, v)
		}
	}
	return old
}

// close reports a verdict, unless it has been paired meanwhile.
func (s *shadow) close(ctx context.Context, side map[verdict]time.Time, v verdict, verifiedBy string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := side[v]; !open {
		return
	}
	delete(side, v)
	s.count(v, verifiedBy)
	if verifiedBy != byBoth {
		zerolog.Ctx(ctx).Warn().Str("data_type", v.lane.name).Uint64("id", v.id).Str("verified_by", verifiedBy).
			Msg("shadow mode disagrees with the other job")
	}
}

func (s *shadow) count(v verdict, verifiedBy string) {
	verdicts.WithLabelValues(v.lane.name, verifiedBy).Inc()
	s.slack.Count(v.lane.name+" in shadow mode, verified by "+verifiedBy, 1)
}

// judge reports the disagreements. A stream that lags must not pass for one,
// so each side is judged only once the stream that could bear it out has caught up.
func (v *verifier) judge(ctx context.Context) error {
	s, now := v.shadow, time.Now()
	if theirs := s.before(s.theirs, now); len(theirs) > 0 {
		if err := v.analyzer.catchUp(ctx); err != nil {
			return err
		}
		for _, l := range v.lanes {
			if err := v.judgeTheirs(ctx, l, theirs); err != nil {
				return err
			}
		}
	}
	if ours := s.before(s.ours, now.Add(-v.grace)); len(ours) > 0 {
		if err := v.console.catchUp(ctx); err != nil {
			return err
		}
		for _, one := range ours {
			s.close(ctx, s.ours, one, byTailrace)
		}
	}
	return nil
}

// judgeTheirs applies the rule to the lane's records that the other job has marked.
func (v *verifier) judgeTheirs(ctx context.Context, l *lane, theirs []verdict) error {
	theirs = slices.DeleteFunc(slices.Clone(theirs), func(one verdict) bool { return one.lane != l })
	ids := make([]uint64, len(theirs))
	for i, one := range theirs {
		ids[i] = one.id
	}
	stored, err := l.records.Fetch(ctx, ids)
	if err != nil {
		return err
	}
	candidates := make([]hit, len(theirs))
	for i, one := range theirs {
		// Their update may have changed the record's time.
		candidates[i].Record = console.Record{ID: one.id, Key: stored[one.id].Key, Queued: one.queued}
	}
	verified, err := v.examine(ctx, l, candidates)
	if err != nil {
		return err
	}
	for _, h := range verified {
		v.shadow.close(ctx, v.shadow.theirs, verdict{l, h.ID, h.Queued}, byBoth)
	}
	for _, one := range theirs {
		v.shadow.close(ctx, v.shadow.theirs, one, byOther)
	}
	return nil
}
