// Package monitor tells what is behind, why, and what repairs it: for `tailrace status` and `wait`, Prometheus,
// health probes and the dashboard. It asks the servers only on demand, and never reads a source's tables.
//
// A [Status] is made in three steps: observe.go and suspects.go ask the servers, assess.go fills
// in the fields, and diagnose.go lists the problems. Its JSON is what `status --json` prints. A
// processor adds a figure of its own there through processors.Total, with no change to this package.
package monitor

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
)

// The states that the monitor adds to those that parts report.
const (
	// Down is a part that no process runs.
	Down stream.State = "down"
	// Stalled is a part that says it is running, but gets nothing done: its work waits, or its source is silent.
	Stalled stream.State = "stalled"
	// Unknown is any part while NATS cannot be asked.
	Unknown stream.State = "unknown"
	// External is a consumer of the user's own.
	External stream.State = "external"
)

// Status is a whole installation, every copy included, at one moment. It holds no personal data.
type Status struct {
	At time.Time `json:"at"`
	// Healthy says that there are no problems other than warnings.
	Healthy   bool       `json:"healthy"`
	Problems  []Problem  `json:"problems"`
	Sources   []Source   `json:"sources"`
	Consumers []Consumer `json:"consumers"`
	// Totals leaves out those of a store that does not answer.
	Totals []Total `json:"totals"`

	natsErr  error
	starting bool
	locks    []cdc.Finding
	stores   []storeStatus
	// orphanLetters are those of consumers that the config no longer has.
	orphanLetters []consume.Cause
}

// Total is one of a processor's counts.
type Total struct {
	Processor string `json:"processor"`
	Name      string `json:"name"`
	Label     string `json:"label"`
	Value     int64  `json:"value"`
}

// storeStatus is what a processor's store answered.
type storeStatus struct {
	processor, title string
	storeObservation
}

// MarshalJSON adds each processor's totals under its name, as in "identity": {"customers": 12}.
// A processor whose store does not answer is left out.
func (s Status) MarshalJSON() ([]byte, error) {
	type fields Status
	object, err := json.Marshal(fields(s))
	if err != nil {
		return nil, err
	}
	for _, store := range s.stores {
		if store.err != nil {
			continue
		}
		totals := map[string]int64{}
		for _, total := range store.Totals {
			totals[total.Name] = total.Value
		}
		encoded, _ := json.Marshal(totals) // numbers always encode
		object = fmt.Appendf(cdc.AppendString(append(object[:len(object)-1], ','), store.processor), ":%s}", encoded)
	}
	return object, nil
}

// Activity is what the copies that run a part say of it. If they differ, the worst state counts.
type Activity struct {
	State stream.State `json:"state"`
	Since time.Time    `json:"since,omitzero"`
	Error string       `json:"error,omitempty"`
	// Copies names the working processes, as host:pid:tag.
	Copies []string `json:"copies"`
	// Rate is in events or keys a second.
	Rate float64 `json:"rate"`
	// Progress is set while a copy is in a long task, such as a load of customers.
	Progress *stream.TaskProgress `json:"progress,omitempty"`

	progressed time.Time
	gap        *cdc.GapError
	findings   []cdc.Finding
}

// Source is a database's capture and its stream.
type Source struct {
	Name   string `json:"name"`
	Engine string `json:"engine"`
	Activity
	Position string `json:"position"`
	// LagSeconds is the age of the changes being read. While capture is not working, it is the time since it last did.
	LagSeconds float64 `json:"lag_seconds"`
	// RetainedBytes is the log that the server holds for tailrace. It is nil if that is not known.
	RetainedBytes *int64                    `json:"retained_bytes"`
	Snapshots     []stream.SnapshotProgress `json:"snapshots,omitempty"`
	Stream        Stream                    `json:"stream"`

	// silent says that the server was asked, and did not answer.
	silent bool
}

// Stream is a source's stream in JetStream.
type Stream struct {
	Name string `json:"name"`
	consume.StreamFacts
	MaxBytes int64 `json:"max_bytes"`
}

// Consumer is a reader of one stream. For a worker, Pending counts keys and LagSeconds
// runs from when the oldest of them entered its processor.
type Consumer struct {
	consume.ConsumerFacts
	Stream string `json:"stream"`
	// Source is empty for a worker.
	Source string `json:"source,omitempty"`
	// Processor names the consumer's processor, and Job says what the
	// consumer does. They are empty for a consumer of the user's own.
	Processor string `json:"processor,omitempty"`
	Job       string `json:"job,omitempty"`
	Activity
	DeadLetters int `json:"dead_letters"`

	causes []consume.Cause
}

// Problem is something that needs attention.
type Problem struct {
	Kind Kind `json:"kind"`
	// Warning is set for a problem that leaves the installation healthy.
	Warning bool   `json:"warning"`
	Summary string `json:"summary"`
	Cause   string `json:"cause,omitempty"`
	// Advice says what to do. Command does it, or helps to find the cause if no command can.
	Advice  string `json:"advice,omitempty"`
	Command string `json:"command,omitempty"`
}

// Kind is the class of a problem. Problems are listed by kind in the order below, since one often causes those after it.
type Kind string

// The kinds of problem.
const (
	Unreachable Kind = "unreachable"
	NotRunning  Kind = "not_running"
	Failing     Kind = "failing"
	Lost        Kind = "lost"
	DeadLetters Kind = "dead_letters"
	Behind      Kind = "behind"
)

var urgency = []Kind{Unreachable, NotRunning, Failing, Lost, DeadLetters, Behind}

// OnlyDeadLetters reports whether nothing else keeps the installation from being healthy.
func (s Status) OnlyDeadLetters() bool {
	return !s.Healthy && !slices.ContainsFunc(s.Problems, func(p Problem) bool { return !p.Warning && p.Kind != DeadLetters })
}
