package stream

import (
	"context"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// Ours is the metadata that tells tailrace's consumers from its users'.
var Ours = map[string]string{"tailrace": "true"}

// IsOurs reports whether tailrace made a consumer.
func IsOurs(consumer *jetstream.ConsumerInfo) bool { return consumer.Config.Metadata["tailrace"] != "" }

// Durables returns the stream's durable consumers, by name.
func (v View) Durables(ctx context.Context) ([]*jetstream.ConsumerInfo, error) {
	var consumers []*jetstream.ConsumerInfo
	list := v.ListConsumers(ctx)
	for consumer := range list.Info() {
		if consumer.Config.Durable != "" {
			consumers = append(consumers, consumer)
		}
	}
	slices.SortFunc(consumers, func(a, b *jetstream.ConsumerInfo) int { return strings.Compare(a.Name, b.Name) })
	return consumers, list.Err()
}

// FirstUnacked returns the first sequence that a consumer may still need.
func FirstUnacked(consumer *jetstream.ConsumerInfo) uint64 {
	if consumer.NumAckPending > 0 {
		return consumer.AckFloor.Stream + 1
	}
	return consumer.Delivered.Stream + 1
}

// Filters returns the subjects that a consumer is limited to, if any.
func Filters(consumer *jetstream.ConsumerInfo) []string {
	if subject := consumer.Config.FilterSubject; subject != "" {
		return []string{subject}
	}
	return consumer.Config.FilterSubjects
}

// EventFilters returns the subjects of the events that a consumer receives, without those of checkpoints and fragments.
func (s *Stream) EventFilters(consumer *jetstream.ConsumerInfo) []string {
	subjects := Filters(consumer)
	if len(subjects) == 0 || subjects[0] == ">" {
		return []string{s.Bus.Names.Events(s.Source)}
	}
	return slices.DeleteFunc(slices.Clone(subjects), s.Bus.Names.IsInternal)
}

// RemovedUnread counts the messages that were removed before a consumer got them, as when an operator sets a limit on the stream.
// A consumer with a filter and nothing pending has lost none: it lags only because no later message matches its filter.
func (v View) RemovedUnread(consumer *jetstream.ConsumerInfo) uint64 {
	if len(Filters(consumer)) > 0 && consumer.NumPending == 0 {
		return 0
	}
	return Range{From: consumer.Delivered.Stream + 1, To: max(v.FirstSeq, 1) - 1}.Len()
}

// Unfinished returns the number of messages that a consumer has yet to receive or to acknowledge.
func Unfinished(consumer *jetstream.ConsumerInfo) uint64 {
	return consumer.NumPending + uint64(consumer.NumAckPending)
}
