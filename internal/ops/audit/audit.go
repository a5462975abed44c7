// Package audit keeps the audit log: who did what to an installation, by a command or on the dashboard.
package audit

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc/stream"
)

// Kept is how many entries the log holds. A new one then overwrites the oldest.
const Kept = 10_000

const (
	countKey    = "audit_count"
	entryPrefix = "audit."
	// longestAction bounds an entry, however many ids a command was given.
	longestAction = 300
)

// Entry is one action. It names things by their ids, and holds no personal data of customers.
type Entry struct {
	At time.Time `json:"at"`
	// By is a dashboard user's name, or the system user who ran a command.
	By string `json:"by"`
	// Via is "dashboard" or "command".
	Via    string `json:"via"`
	Action string `json:"action"`
}

// Record adds an action that has been done to the audit log. bus is nil if NATS cannot be reached.
// The action cannot be taken back, so a failure to store the entry is only logged.
func Record(ctx context.Context, bus *stream.Bus, entry Entry) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stream.RequestTimeout)
	defer cancel()
	entry.At = time.Now()
	if len(entry.Action) > longestAction {
		entry.Action = entry.Action[:longestAction] + "…"
	}
	if bus == nil || store(ctx, bus, entry) != nil {
		zerolog.Ctx(ctx).Warn().Str("by", entry.By).Str("action", entry.Action).Msg("NATS does not answer, so the audit log lacks this action")
	}
}

func store(ctx context.Context, bus *stream.Bus, entry Entry) error {
	for {
		count, revision, err := stream.Load[int](ctx, bus.State(), countKey)
		if err == nil {
			err = stream.Swap(ctx, bus.State(), countKey, count+1, revision)
		}
		if err == nil {
			return stream.Store(ctx, bus.State(), entryPrefix+strconv.Itoa(count%Kept), entry)
		}
		if !stream.IsConflict(err) {
			return err
		}
	}
}

// List returns the entries, newest first.
func List(ctx context.Context, bus *stream.Bus) ([]Entry, error) {
	entries, err := stream.LoadAll[Entry](ctx, bus.JetStream, bus.State(), entryPrefix+"*")
	slices.SortFunc(entries, func(a, b Entry) int { return b.At.Compare(a.At) })
	return append([]Entry{}, entries...), err
}
