// Package processors is the contract between tailrace's commands and whatever consumes its streams.
//
// A processor is a job such as customer deduplication, or a sink that writes a source's rows elsewhere.
// It describes itself as a [Processor]. From that description alone, `run`, `check`, `wait`, `status`,
// `replay`, dead letters, metrics, alerts and the dashboard all work with it.
//
// To add one, write its package with a [Kind], give it a section in package config, and add the
// Kind to the list in cmd/tailrace/kinds.go. processors/crawl/processor.go is a short example. A
// sink for Kafka, say, would have one Consumer whose Run calls consume.Follow inside Part.Lead.
package processors

import (
	"context"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/sinks/slack"
)

// Kind builds the processors that one section of the config describes.
type Kind struct {
	// Section is the section's key, such as "crawl".
	Section string
	// Consumers lists the consumers' names for help texts, unless the config chooses them.
	Consumers []string
	// Open returns no processor if the config lacks the section. It connects to nothing.
	Open func(context.Context, Env) ([]*Processor, error)
}

// Env is what processors are built from.
type Env struct {
	Config *config.Config
	// Sources gives access to each source's catalog, by the source's name.
	Sources map[string]capture.Source
	// Alerts reaches the operators. Without a webhook it is nil, and discards what it is given.
	Alerts *slack.Notifier
}

// Processor is one configured job or sink.
type Processor struct {
	// Name is the heading of the processor's findings in `check`, and of its totals in `status`.
	Name string
	// Consumers are listed in the order in which work passes through them.
	Consumers []*Consumer
	// Check tests all that the consumers need, and changes nothing. `run` calls it too, and
	// refuses to start on any finding but a warning. An error means that Check could not tell.
	Check func(context.Context) ([]cdc.Finding, error)
	// Survey, if set, runs the checks that read rows, which may take long.
	// Only `check` calls it, so no finding of it keeps `run` from starting.
	Survey func(context.Context) (notes []string, findings []cdc.Finding, err error)
	// Locks, if set, reports other sessions whose locks are in the consumers' way; pgdb.DB.Locks finds them.
	// `check` calls it, and `status` does while a consumer is held up. It must not itself wait for a lock.
	Locks func(context.Context) ([]cdc.Finding, error)
	// Verify, if set, compares what the processor has written with its source. `verify` knows it by the name of the last consumer.
	Verify func(context.Context, Verification) ([]Comparison, error)
	// Store is set if the processor has workers.
	Store *Store
	// Exclusive is set if a second installation must be kept out of a database that the processor writes.
	Exclusive *Exclusive
	// Close ends its connections.
	Close func()
}

// Consumer is one of a processor's parts, which `run --only` can name. It is either a
// follower, which reads sources' streams in order, or a worker, which reads a queue.
type Consumer struct {
	// Name is how commands, reports, cursors and dead letters know it. A worker's queue has the same name.
	Name string
	// Job says what it does in two or three words, for the dashboard.
	Job string
	// Sources names the sources whose streams it follows, and is empty for a worker. A sequence
	// given to `replay` refers to the first source's stream, unless --source says otherwise.
	Sources []string
	// Run works until ctx ends. It retries outages by itself.
	Run func(context.Context, *stream.Bus) error
	// Retry hands a dead letter's work back. If the work fails again, the consumer stores a new letter.
	Retry  func(context.Context, *stream.Bus, consume.DeadLetter) error
	Replay Replay
}

// Replay has a consumer process again the rows or keys that past messages name. It runs in
// the process of the command, beside any `run`, and must never apply old data over new.
type Replay struct {
	// Refusal, if set, says why the config allows neither replays nor retries.
	Refusal error
	// Events, for a follower, begins a replay. The function that it returns is given each batch in turn.
	Events func(*stream.Bus) func(context.Context, []cdc.Event) error
	// Keys, for a worker, is given each batch of keys.
	Keys func(context.Context, *stream.Bus, []string) error
	// All processes everything that exists now, and needs no history.
	All func(context.Context, *stream.Bus) error
	// Decide, if set, is All for `replay --decide`, which may change earlier decisions.
	Decide func(context.Context, *stream.Bus) error
}

// Store is the database in which a processor records the work that is pending for its
// workers. Their queues only announce that work, so `wait` and `status` ask the store.
type Store struct {
	// Title names it in messages, such as "the customer store".
	Title string
	// Observe must be cheap enough to call every second, and must not wait behind the workers.
	Observe func(context.Context) (Observation, error)
	// Wait returns once the work that was pending before the call has been through every worker.
	// It rides out outages. If ctx ends first, it returns an error.
	Wait func(context.Context) error
}

// Observation is a Store at one moment.
type Observation struct {
	// Backlogs holds each worker's pending work, by its name. Dead letters are not counted.
	Backlogs map[string]Backlog
	Totals   []Total
	// Summary gives the totals in one line for people, such as "12 customers, 1 merge to review".
	Summary string
}

// Backlog is a worker's pending work.
type Backlog struct {
	Keys int64
	// Age is the time since the oldest of it entered the processor.
	Age time.Duration
}

// Total is a count that `status --json` shows as PROCESSOR.NAME, and Prometheus as tailrace_PROCESSOR_NAME.
type Total struct {
	Name, Help string
	// Label is its caption on the dashboard, which gives a tile to each processor's totals.
	Label string
	Value int64
}
