package cdc

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

// retain discards history until ctx ends. JetStream's own limits cannot do it, as they ignore who has read what.
func (s *Stream) retain(ctx context.Context) {
	_ = clock.Every(ctx, time.Second, func() error {
		if err := s.discard(ctx); err != nil {
			zerolog.Ctx(ctx).Debug().Err(err).Msg("history was not discarded") // capture reports what ails NATS
		}
		return nil
	})
}

func (v view) crowded() bool { return int64(v.Bytes) > v.CachedInfo().Config.MaxBytes*3/4 }

// awaitRoom returns when a full stream is worth another try: once history has been discarded, or after a while.
func (s *Stream) awaitRoom(ctx context.Context) {
	const patience = 30 * time.Second
	full, err := s.bus.open(ctx, s.Name())
	for v, started := full, time.Now(); err == nil && v.crowded() && v.FirstSeq == full.FirstSeq && time.Since(started) < patience; {
		if err = clock.Sleep(ctx, 100*time.Millisecond); err == nil {
			v, err = s.bus.open(ctx, s.Name())
		}
	}
}

// discard purges up to a mark, so that what remains starts with a checkpoint and with whole events.
func (s *Stream) discard(ctx context.Context) error {
	v, err := s.bus.open(ctx, s.Name())
	if err != nil || v.Msgs == 0 {
		return err
	}
	now, history := v.CachedInfo().TimeStamp, s.bus.settings.History
	crowded := v.crowded()
	if !crowded && now.Sub(v.FirstTime) < history+history/100 {
		return nil
	}

	cutoff := now.Add(-history)
	if crowded {
		room, err := s.roomCutoff(ctx, v)
		if err != nil {
			return err
		}
		cutoff = latest(cutoff, room)
	}
	// The mark that is kept must itself be on disk, or a power loss would leave no checkpoint.
	cutoff = earliest(cutoff, now.Add(-s.bus.syncLag()))
	places, err := loadAll[place](ctx, s.bus.state, s.placeKey("*"))
	if err != nil {
		return err
	}
	read := v.LastSeq
	for _, place := range places { // by time too, since a lost tail leaves a cursor's sequence too high
		read, cutoff = min(read, place.Cursor.Seq), earliest(cutoff, time.Unix(0, place.Cursor.Stored))
	}

	keep, err := v.last(ctx, s.subject(anyMarkKind), func(msg *jetstream.RawStreamMsg) bool {
		return msg.Sequence <= read && !msg.Time.After(cutoff)
	})
	if err != nil || keep == nil || keep.Sequence <= v.FirstSeq {
		return err
	}
	if err := s.recordLosses(ctx, v, keep.Sequence); err != nil {
		return err
	}
	return v.Purge(ctx, jetstream.WithPurgeSequence(keep.Sequence))
}

// roomCutoff returns the time before which a crowded stream's messages may go early: the oldest
// third of them, less what the users' durable consumers have yet to read. Those are owed the full history.
func (s *Stream) roomCutoff(ctx context.Context, v view) (time.Time, error) {
	// Up to the next mark: where small rows precede large ones, a third of the messages may not span two marks.
	seq := v.LastSeq - v.Msgs*2/3
	if mark, err := v.next(ctx, s.subject(anyMarkKind), seq); err != nil {
		return time.Time{}, err
	} else if mark != nil {
		seq = mark.Sequence
	}
	consumers := v.ListConsumers(ctx)
	for consumer := range consumers.Info() {
		if consumer.Config.Durable != "" && !isOurs(consumer) && (consumer.NumPending > 0 || consumer.NumAckPending > 0) {
			seq = min(seq, firstUnsettled(consumer))
		}
	}
	if err := consumers.Err(); err != nil {
		return time.Time{}, err
	}
	msg, err := v.next(ctx, ">", seq)
	if msg == nil {
		return time.Time{}, err
	}
	return msg.Time, nil
}

// firstUnsettled returns the first sequence that a consumer may still need.
func firstUnsettled(consumer *jetstream.ConsumerInfo) uint64 {
	if consumer.NumAckPending > 0 {
		return consumer.AckFloor.Stream + 1
	}
	return consumer.Delivered.Stream + 1
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
