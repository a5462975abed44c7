package crawl

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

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

type verdict struct {
	lane   *lane
	record console.Record
}

func newShadow(notifier *slack.Notifier) *shadow {
	return &shadow{slack: notifier, ours: map[verdict]time.Time{}, theirs: map[verdict]time.Time{}}
}

// write stands in for the guarded update.
func (s *shadow) write(ctx context.Context, l *lane, records []console.Record) (int, error) {
	due, err := l.unchanged(ctx, records)
	for _, record := range due {
		s.pair(verdict{l, record}, s.ours, s.theirs)
	}
	return 0, err
}

// sawSuccess notes that the other job marked a Crawling record.
func (s *shadow) sawSuccess(l *lane, record console.Record) {
	s.pair(verdict{l, record}, s.theirs, s.ours)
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
		zerolog.Ctx(ctx).Warn().Str("data_type", v.lane.name).Uint64("id", v.record.ID).Str("verified_by", verifiedBy).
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
		if err := v.judgeTheirs(ctx, theirs); err != nil {
			return err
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

func (v *verifier) judgeTheirs(ctx context.Context, theirs []verdict) error {
	candidates := hits{}
	for _, one := range theirs {
		candidates[one.lane] = append(candidates[one.lane], hit{entry: &entry{Record: one.record}})
	}
	for l, all := range candidates {
		if _, err := v.examine(ctx, l, all); err != nil {
			return err
		}
		for _, c := range all {
			verifiedBy := byOther
			if c.progress == matched {
				verifiedBy = byBoth
			}
			v.shadow.close(ctx, v.shadow.theirs, verdict{l, c.Record}, verifiedBy)
		}
	}
	return nil
}
