// Package repair holds what an operator does to an installation, from a command or the dashboard:
// replays, retries of dead letters, snapshots and teardown.
//
// Replays and retries work from the calling process and move no consumer. They apply no old data,
// and only have the processors look at the present state of what the old messages name.
package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/crawl"
	"github.com/tailrace/tailrace/processors/identity"
)

// batchSize is how many events or keys are handed to a processor at once.
const batchSize = 5000

// Consumers names all that can be replayed.
var Consumers = []string{identity.ScannerName, identity.Stage1.String(), identity.Stage2.String(), identity.Analytics.String(), crawl.Name}

// Kit holds what repairs need. Store and Crawl are nil if the config has no such section.
type Kit struct {
	Config *config.Config
	Bus    *stream.Bus
	Store  *identity.Store
	Crawl  *crawl.Job
}

// Leg is the part of a replay that reads one stream.
type Leg struct {
	Stream string
	stream.Range

	consumer, source string
}

func stageNamed(consumer string) (identity.Stage, bool) {
	i := slices.IndexFunc(identity.Stages, func(stage identity.Stage) bool { return stage.String() == consumer })
	return identity.Stages[max(i, 0)], i >= 0
}

// Check fails for a consumer that does not exist, is not configured or may write nothing.
// Plan and ReplayAll take only one that has passed.
func (k Kit) Check(consumer string) error {
	switch {
	case !slices.Contains(Consumers, consumer):
		return fmt.Errorf("there is no consumer %q; there are %s", consumer, strings.Join(Consumers, ", "))
	case consumer == crawl.Name && k.Crawl == nil:
		return config.ErrNoCrawl
	case consumer == crawl.Name && k.Config.Crawl.Shadow:
		return errors.New("crawl.shadow is set, so nothing may be written; `tailrace sync-crawl-success --dry-run` lists what would be")
	case consumer != crawl.Name && k.Store == nil:
		return config.ErrNoIdentity
	}
	return nil
}

// Plan finds what a replay would read, and fails if some of that has expired.
// source, if not empty, picks one of the crawl verifier's two streams.
func (k Kit) Plan(ctx context.Context, consumer, source string, from stream.Offset) ([]Leg, error) {
	if _, isStage := stageNamed(consumer); isStage && source == "" {
		queue := consume.QueueOf(k.Bus, consumer)
		span, err := queue.Range(ctx, from)
		return []Leg{{Stream: queue.Name(), Range: span, consumer: consumer}}, explainExpiry(consumer, err)
	}

	if consumer == crawl.Name && source == "" && from.Seq > 1 {
		source = k.Config.Crawl.Analyzer // a sequence means something in one stream only
	}
	var legs []Leg
	for _, name := range k.Config.SourceNames() {
		if !slices.Contains(k.Config.Followers(name), consumer) || source != "" && source != name {
			continue
		}
		stream := k.Bus.Stream(name)
		span, err := stream.History().Range(ctx, from)
		if err != nil {
			return nil, explainExpiry(consumer, err)
		}
		legs = append(legs, Leg{Stream: stream.Name(), Range: span, consumer: consumer, source: name})
	}
	if len(legs) == 0 {
		return nil, fmt.Errorf("%s does not read a source named %q", consumer, source)
	}
	return legs, nil
}

func explainExpiry(consumer string, err error) error {
	if errors.Is(err, stream.ErrExpired) {
		return fmt.Errorf("%w. Start there, or do without history: tailrace replay %s --all", err, consumer)
	}
	return err
}

// Replay has the leg's consumer look again at all that its messages name. reached is told each sequence read.
func (k Kit) Replay(ctx context.Context, leg Leg, reached func(seq uint64)) error {
	if stage, isStage := stageNamed(leg.consumer); isStage {
		if leg.From == 1 { // keys that were owed but never announced are in no message
			return k.Store.ReplayAll(ctx, k.Bus, stage)
		}
		keys := batch[string]{handle: func(keys []string) error { return k.Store.ReplayKeys(ctx, k.Bus, stage, keys) }}
		return keys.finish(consume.QueueOf(k.Bus, leg.consumer).Scan(ctx, leg.Range, func(seq uint64, some []string) error {
			reached(seq)
			return keys.add(0, some...)
		}))
	}
	verifier := k.Crawl.Replayer()
	events := batch[cdc.Event]{handle: func(events []cdc.Event) error {
		defer reached(events[len(events)-1].Seq)
		if leg.consumer == crawl.Name {
			return verifier.Replay(ctx, events)
		}
		return k.Store.ReplayEvents(ctx, k.Bus, events)
	}}
	return events.finish(k.Bus.Stream(leg.source).History().Scan(ctx, leg.Range, func(event cdc.Event) error {
		return events.add(len(event.Raw), event)
	}))
}

// ReplayAll has a consumer look again at everything there is now. It needs no history.
func (k Kit) ReplayAll(ctx context.Context, consumer string) error {
	if stage, isStage := stageNamed(consumer); isStage {
		return k.Store.ReplayAll(ctx, k.Bus, stage)
	}
	if consumer == crawl.Name {
		_, err := k.Crawl.Pass(ctx, "")
		return err
	}
	return errors.Join(k.Bus.Stream(k.Config.Identity.Source).Requests().Snapshot(ctx), k.Store.ReplayAll(ctx, k.Bus, identity.Stage1))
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
