package crawl

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// keptDisagreements is how many of shadow mode's disagreements are kept. They must fit in a NATS message of 64 KiB.
const keptDisagreements = 100

// memo is what the verifier keeps in NATS beside its cursor: for its next start, and for the dashboard of every copy.
type memo struct {
	Offsets savedOffsets `json:"offsets,omitempty"`
	// Trial is nil unless the verifier is in shadow mode.
	Trial *trial `json:"trial,omitempty"`
}

// trial is shadow mode's results since it was turned on.
type trial struct {
	Since time.Time `json:"since"`
	// Counts says how many records were verified by both, tailrace_only and other_only.
	Counts map[string]int `json:"counts"`
	// Latest holds the latest disagreements, oldest first.
	Latest []disagreement `json:"latest"`
}

// disagreement is a record that only one side has verified. It holds no key, since a key is a user's text.
type disagreement struct {
	DataType string `json:"data_type"`
	ID       uint64 `json:"id"`
	// Queued is kept because the cron job overwrites it when it marks the record.
	Queued     mysqldb.Instant `json:"queued"`
	At         time.Time       `json:"at"`
	VerifiedBy string          `json:"verified_by"`
	Verdict    string          `json:"verdict"`
}

// add counts and keeps a disagreement, unless it is known. A restart finds again the records that only tailrace has verified.
func (t *trial) add(d disagreement) {
	same := func(known disagreement) bool {
		return known.DataType == d.DataType && known.ID == d.ID && known.Queued == d.Queued
	}
	if slices.ContainsFunc(t.Latest, same) {
		return
	}
	t.Counts[d.VerifiedBy]++
	t.Latest = append(t.Latest[max(0, len(t.Latest)+1-keptDisagreements):], d)
}

func (t *trial) clone() *trial {
	return &trial{Since: t.Since, Counts: maps.Clone(t.Counts), Latest: slices.Clone(t.Latest)}
}

func (j *Job) readMemo(ctx context.Context, bus *stream.Bus) (memo, error) {
	return stream.LoadMemo[memo](ctx, bus.Stream(j.cfg.Analyzer).Cursors(), Name)
}

// loadMemo takes up the time offsets and shadow mode's results where the last verifier left them.
// A start without shadow mode ends the trial, so that the next one counts from zero.
func (v *verifier) loadMemo(ctx context.Context) (err error) {
	if v.memo, err = v.job.readMemo(ctx, v.analyzer.Bus); err != nil {
		return err
	}
	switch {
	case v.shadow != nil && v.memo.Trial == nil:
		err = v.saveMemo(ctx, memo{v.memo.Offsets, &trial{Since: time.Now(), Counts: map[string]int{}}})
	case v.shadow == nil && v.memo.Trial != nil:
		err = v.saveMemo(ctx, memo{Offsets: v.memo.Offsets})
	}
	if err != nil {
		return err
	}
	if v.shadow != nil {
		v.shadow.mu.Lock()
		v.shadow.trial = *v.memo.Trial.clone()
		v.shadow.mu.Unlock()
	}
	v.eachDetector(func(key string, detector *offsetDetector) { detector.offsetState = v.memo.Offsets[key] })
	return v.probeOffsets(ctx)
}

// saveMemo stores the memo. Once the verifier has loaded, the caller must hold v.reporting.
func (v *verifier) saveMemo(ctx context.Context, next memo) error {
	if err := stream.SaveMemo(ctx, v.analyzer.Cursors(), Name, next); err != nil {
		return err
	}
	v.memo = next
	return nil
}

// saveTrial stores shadow mode's results if there are new ones.
func (v *verifier) saveTrial(ctx context.Context) error {
	v.shadow.mu.Lock()
	now := v.shadow.trial.clone()
	v.shadow.mu.Unlock()
	v.reporting.Lock()
	defer v.reporting.Unlock()
	if maps.Equal(now.Counts, v.memo.Trial.Counts) {
		return nil
	}
	return v.saveMemo(ctx, memo{v.memo.Offsets, now})
}
