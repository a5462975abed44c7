package stream

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
)

// Loss counts the events that expired before a consumer of the user's had read them. It is recorded
// before the purge, because afterwards the server shows the consumer as having read them.
type Loss struct {
	Events uint64 `json:"events"`
	// Through is the last sequence counted, so that none is counted twice.
	Through uint64 `json:"through"`
}

func (r Retention) lossKey() string { return "lost." + r.stream.Source }

// lossID tells a consumer from an earlier one of the same name.
func lossID(consumer *jetstream.ConsumerInfo) string {
	return fmt.Sprintf("%s %d", consumer.Name, consumer.Created.UnixNano())
}

// recordLosses adds up, for each durable consumer of the user's, the unacknowledged events before the sequence keep.
func (r Retention) recordLosses(ctx context.Context, v View, keep uint64) error {
	consumers, err := v.Durables(ctx)
	if err != nil {
		return err
	}
	earlier, revision, err := Load[Losses](ctx, r.stream.Bus.state, r.lossKey())
	if err != nil {
		return err
	}
	losses := Losses{}
	for _, consumer := range slices.DeleteFunc(consumers, IsOurs) {
		lost := earlier[lossID(consumer)]
		missed, err := r.countMissed(ctx, consumer, Range{From: max(FirstUnacked(consumer), lost.Through+1), To: keep - 1})
		if err != nil {
			return err
		}
		if missed > 0 {
			zerolog.Ctx(ctx).Warn().Str("consumer", consumer.Name).Uint64("events", missed).Msg("events expire unread")
			lost = Loss{Events: lost.Events + missed, Through: keep - 1}
		}
		if lost.Events > 0 {
			losses[lossID(consumer)] = lost
		}
	}
	if len(losses) == 0 && len(earlier) == 0 {
		return nil
	}
	return Swap(ctx, r.stream.Bus.state, r.lossKey(), losses, revision)
}

func (r Retention) countMissed(ctx context.Context, consumer *jetstream.ConsumerInfo, span Range) (missed uint64, err error) {
	if span.Len() == 0 || Unfinished(consumer) == 0 {
		return 0, nil
	}
	// Another copy may purge the span meanwhile. The scan then gets later messages, or none, so it needs a time limit.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for _, subject := range r.stream.EventFilters(consumer) {
		err := r.stream.Bus.Scan(ctx, r.stream.Name(), []string{subject}, span, func(meta *jetstream.MsgMetadata, _ []byte) error {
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

// forgetLosses is called when every table is to be read again, which makes up for the lost events.
func (r Retention) forgetLosses(ctx context.Context) error {
	return r.stream.Bus.state.Delete(ctx, r.lossKey())
}

// Losses holds the Loss of each consumer that has one.
type Losses map[string]Loss

// Of returns a consumer's loss.
func (l Losses) Of(consumer *jetstream.ConsumerInfo) Loss { return l[lossID(consumer)] }

// Losses returns what the users' consumers have lost.
func (r Retention) Losses(ctx context.Context) (Losses, error) {
	losses, _, err := Load[Losses](ctx, r.stream.Bus.state, r.lossKey())
	return losses, err
}
