package cdc

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
)

// loss is what one of the users' consumers never got because its history ran out. It has to be
// written down beforehand: a purge moves the server's consumers on as if they had read everything.
type loss struct {
	Events uint64 `json:"events"`
	// Through is the last sequence counted, so that none is counted twice.
	Through uint64 `json:"through"`
}

func (s *Stream) lossKey() string { return "lost." + s.source }

// lossID tells a consumer from an earlier one of the same name.
func lossID(consumer *jetstream.ConsumerInfo) string {
	return fmt.Sprintf("%s %d", consumer.Name, consumer.Created.UnixNano())
}

// recordLosses counts the events before keep that the users' durable consumers have not finished.
func (s *Stream) recordLosses(ctx context.Context, v view, keep uint64) error {
	consumers, err := v.durables(ctx)
	if err != nil {
		return err
	}
	earlier, revision, err := load[map[string]loss](ctx, s.bus.state, s.lossKey())
	if err != nil {
		return err
	}
	losses := map[string]loss{}
	for _, consumer := range slices.DeleteFunc(consumers, isOurs) {
		lost := earlier[lossID(consumer)]
		missed, err := s.countMissed(ctx, consumer, Range{From: max(firstUnsettled(consumer), lost.Through+1), To: keep - 1})
		if err != nil {
			return err
		}
		if missed > 0 {
			zerolog.Ctx(ctx).Warn().Str("consumer", consumer.Name).Uint64("events", missed).Msg("events expire unread")
			lost = loss{Events: lost.Events + missed, Through: keep - 1}
		}
		if lost.Events > 0 {
			losses[lossID(consumer)] = lost
		}
	}
	if len(losses) == 0 && len(earlier) == 0 {
		return nil
	}
	return swap(ctx, s.bus.state, s.lossKey(), losses, revision)
}

func (s *Stream) countMissed(ctx context.Context, consumer *jetstream.ConsumerInfo, span Range) (missed uint64, err error) {
	if span.Len() == 0 || factsOf(consumer).Pending == 0 {
		return 0, nil
	}
	// Another copy may purge the span meanwhile. The scan then runs past its end, or waits for what never comes.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for _, subject := range s.eventFilters(consumer) {
		err := s.bus.scan(ctx, s.Name(), []string{subject}, span, func(meta *jetstream.MsgMetadata, _ []byte) error {
			if meta.Sequence.Stream <= span.To {
				missed++
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	return missed, nil
}

// forgetLosses is for when every table is to be read afresh, which makes up for them.
func (s *Stream) forgetLosses(ctx context.Context) error { return s.bus.state.Delete(ctx, s.lossKey()) }

// overtaken counts the messages that a limit set on the stream by somebody else has removed ahead of a
// consumer. One with a filter and nothing pending has merely had no reason to move.
func (v view) overtaken(consumer *jetstream.ConsumerInfo) uint64 {
	if len(filters(consumer)) > 0 && consumer.NumPending == 0 {
		return 0
	}
	return Range{From: consumer.Delivered.Stream + 1, To: max(v.FirstSeq, 1) - 1}.Len()
}
