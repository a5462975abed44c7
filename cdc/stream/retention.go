package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// Retention discards a stream's history. JetStream's own limits cannot do that, as they ignore who has read what.
type Retention struct{ stream *Stream }

// Retention returns the stream's retention.
func (s *Stream) Retention() Retention { return Retention{s} }

// Run discards history until ctx ends. It reports a failure that lasts as a finding of the part.
func (r Retention) Run(ctx context.Context, part *Part) {
	const task, patience = "retention", 10 * time.Second
	worked := time.Now()
	_ = clock.Every(ctx, time.Second, func() error {
		switch err := r.discard(ctx); {
		case err == nil:
			worked = time.Now()
			part.SetFindings(ctx, task)
		case ctx.Err() != nil || !r.stream.Bus.Connected(): // an outage of NATS is reported by capture
			worked = time.Now()
		case time.Since(worked) > patience:
			part.SetFindings(ctx, task, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("old messages of %s cannot be discarded, so it will fill up: %v", r.stream.Name(), err),
				Fix:     retentionFix(err),
			})
		}
		return nil
	})
}

// retentionFix returns the advice for an error of discard. NATS gives no answer to a request that the user may not make.
func retentionFix(err error) string {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == codePurgeFailed {
		return "see that the stream does not have deny_purge set"
	}
	return "nothing, if NATS is only slow or short of a node, since tailrace keeps trying; `tailrace check` tells whether its user lacks a permission"
}

// codePurgeFailed is JetStream's error code for a purge that the stream's settings forbid.
const codePurgeFailed = 10110

// nearlyFull reports whether the stream is three quarters full.
func (v View) nearlyFull() bool { return int64(v.Bytes) > v.CachedInfo().Config.MaxBytes*3/4 }

// AwaitRoom waits until some messages of a full stream have been discarded, but for half a minute at most.
func (r Retention) AwaitRoom(ctx context.Context) {
	const patience = 30 * time.Second
	full, err := r.stream.View(ctx)
	for v, started := full, time.Now(); err == nil && v.nearlyFull() && v.FirstSeq == full.FirstSeq && time.Since(started) < patience; {
		if err = clock.Sleep(ctx, 100*time.Millisecond); err == nil {
			v, err = r.stream.View(ctx)
		}
	}
}

// discard purges the messages that are old enough and that every follower has read. It cuts just before a checkpoint,
// or before the earlier messages that the checkpoint needs. So capture can always resume, and no large event is cut in two.
func (r Retention) discard(ctx context.Context) error {
	v, err := r.stream.View(ctx)
	if err != nil || v.Msgs == 0 {
		return err
	}
	now, history := v.CachedInfo().TimeStamp, r.stream.Bus.Settings.History
	nearlyFull := v.nearlyFull()
	if !nearlyFull && now.Sub(v.FirstTime) < history+history/100 {
		return nil
	}

	cutoff := now.Add(-history)
	if nearlyFull {
		room, err := r.roomCutoff(ctx, v)
		if err != nil {
			return err
		}
		if room.After(cutoff) {
			cutoff = room
		}
	}
	// The checkpoint that is kept must itself be on disk, or a power loss would leave no checkpoint.
	cutoff = earliest(cutoff, now.Add(-r.stream.Bus.SyncLag()))
	cursors, err := r.stream.Cursors().all(ctx)
	if err != nil {
		return err
	}
	read := v.LastSeq
	for _, saved := range cursors { // the time counts too: after a power cut, a cursor's sequence can be beyond unread messages
		read, cutoff = min(read, saved.Cursor.Seq), earliest(cutoff, time.Unix(0, saved.Cursor.Stored))
	}

	keep, err := v.Last(ctx, r.stream.Subject(AnyCheckpoint), func(msg *jetstream.RawStreamMsg) bool {
		return msg.Sequence <= read && !msg.Time.After(cutoff)
	})
	if err != nil || keep == nil {
		return err
	}
	checkpoint, err := ParseCheckpoint(keep.Data)
	first := checkpoint.firstNeeded(keep.Sequence)
	if err != nil || first <= v.FirstSeq {
		return err
	}
	if err := r.recordLosses(ctx, v, first); err != nil {
		return err
	}
	return v.Purge(ctx, jetstream.WithPurgeSequence(first))
}

// roomCutoff returns the time before which messages may be discarded to make room, although they are younger than
// nats.history. That is the oldest third of the stream, but nothing that a durable consumer of the user's has yet to read.
func (r Retention) roomCutoff(ctx context.Context, v View) (time.Time, error) {
	// Round up to a checkpoint. If many small rows precede a few large ones, the oldest third may hold no checkpoint to cut at.
	seq := v.LastSeq - v.Msgs*2/3
	// Also go past the checkpoints that build on the stream's first message, since keeping one of those frees nothing.
	needsAll, err := v.Last(ctx, r.stream.Subject(AnyCheckpoint), func(msg *jetstream.RawStreamMsg) bool {
		checkpoint, _ := ParseCheckpoint(msg.Data)
		return checkpoint.firstNeeded(msg.Sequence) <= v.FirstSeq
	})
	if err != nil {
		return time.Time{}, err
	} else if needsAll != nil {
		seq = max(seq, needsAll.Sequence+1)
	}
	if checkpoint, err := v.Next(ctx, r.stream.Subject(AnyCheckpoint), seq); err != nil {
		return time.Time{}, err
	} else if checkpoint != nil {
		seq = checkpoint.Sequence
	}
	consumers := v.ListConsumers(ctx)
	for consumer := range consumers.Info() {
		if consumer.Config.Durable != "" && !IsOurs(consumer) && (consumer.NumPending > 0 || consumer.NumAckPending > 0) {
			seq = min(seq, FirstUnacked(consumer))
		}
	}
	if err := consumers.Err(); err != nil {
		return time.Time{}, err
	}
	msg, err := v.Next(ctx, ">", seq)
	if msg == nil {
		return time.Time{}, err
	}
	return msg.Time, nil
}

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
