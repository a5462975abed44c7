package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/processors"
)

// batchSize is how many events or keys are handed to a processor at once.
const batchSize = 5000

// Span is the messages of one stream that a replay reads.
type Span struct {
	Stream string
	stream.Range

	// source is empty for a worker's queue.
	source string
}

// Plan finds what a replay would read, and fails if some of that has expired.
// source, if not empty, picks one stream of a consumer that follows several.
func (k Kit) Plan(ctx context.Context, consumer *processors.Consumer, source string, from stream.Offset) ([]Span, error) {
	sources := slices.Sorted(slices.Values(consumer.Sources))
	switch {
	case source != "" && !slices.Contains(sources, source):
		return nil, fmt.Errorf("%s does not read a source named %q", consumer.Name, source)
	case source != "":
		sources = []string{source}
	case len(sources) == 0:
		queue := consume.QueueOf(k.Bus, consumer.Name)
		kept, err := queue.Range(ctx, from)
		return []Span{{Stream: queue.Name(), Range: kept}}, explainExpiry(consumer.Name, err)
	case from.Seq > 1:
		sources = consumer.Sources[:1] // a sequence means something in one stream only
	}
	var spans []Span
	for _, name := range sources {
		s := k.Bus.Stream(name)
		kept, err := s.History().Range(ctx, from)
		if err != nil {
			return nil, explainExpiry(consumer.Name, err)
		}
		spans = append(spans, Span{Stream: s.Name(), Range: kept, source: name})
	}
	return spans, nil
}

func explainExpiry(consumer string, err error) error {
	if errors.Is(err, stream.ErrExpired) {
		return fmt.Errorf("%w. Start there, or do without history: tailrace replay %s --all", err, consumer)
	}
	return err
}

// Replay has the consumer process again the rows or keys that the span's messages name. reached is told each sequence read.
func (k Kit) Replay(ctx context.Context, consumer *processors.Consumer, span Span, reached func(seq uint64)) error {
	if span.source == "" {
		return k.replayQueue(ctx, consumer, span.Range, reached)
	}
	replay := consumer.Replay.Events(k.Bus)
	events := batch[cdc.Event]{handle: func(events []cdc.Event) error {
		defer reached(events[len(events)-1].Seq)
		return replay(ctx, events)
	}}
	return events.finish(k.Bus.Stream(span.source).History().Scan(ctx, span.Range, func(event cdc.Event) error {
		return events.add(len(event.Raw), event)
	}))
}

func (k Kit) replayQueue(ctx context.Context, consumer *processors.Consumer, span stream.Range, reached func(seq uint64)) error {
	if span.From == 1 { // from the beginning means all keys, and some may never have been in a message
		return consumer.Replay.All(ctx, k.Bus)
	}
	keys := batch[string]{handle: func(keys []string) error { return consumer.Replay.Keys(ctx, k.Bus, keys) }}
	return keys.finish(consume.QueueOf(k.Bus, consumer.Name).Scan(ctx, span, func(seq uint64, some []string) error {
		reached(seq)
		return keys.add(0, some...)
	}))
}

// batch gathers items until there are enough to be worth handling.
type batch[T any] struct {
	handle func([]T) error
	items  []T
	bytes  int
}

func (b *batch[T]) add(bytes int, items ...T) error {
	const maxBytes = 16 << 20
	if b.items, b.bytes = append(b.items, items...), b.bytes+bytes; len(b.items) < batchSize && b.bytes < maxBytes {
		return nil
	}
	return b.finish(nil)
}

// finish handles what is left, unless the gathering failed.
func (b *batch[T]) finish(gathering error) error {
	items := b.items
	if b.items, b.bytes = nil, 0; gathering != nil || len(items) == 0 {
		return gathering
	}
	return b.handle(items)
}
