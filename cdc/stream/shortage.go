package stream

import (
	"context"
	"encoding/json"
	"time"
)

// Shortage is what capture learned when NATS last refused a message for lack of storage.
// It is kept in the stream's metadata, since a server that is full takes no message and no bucket entry either.
type Shortage struct {
	At time.Time `json:"at"`
	// Skipped, if not zero, is a sequence that may hold a later message than the one that was meant for it.
	Skipped uint64 `json:"skipped,omitempty"`
	// StartedAfter is the sequence after which the attempt that sent that message started.
	StartedAfter uint64 `json:"started_after,omitempty"`
}

const shortageKey = "tailrace.shortage"

// Shortage returns the last one that was recorded, or the zero value.
func (v View) Shortage() (last Shortage) {
	_ = json.Unmarshal([]byte(v.CachedInfo().Config.Metadata[shortageKey]), &last)
	return last
}

// RecordShortage stores a shortage for the next attempt, which may be that of another process.
func (s *Stream) RecordShortage(ctx context.Context, shortage Shortage) error {
	text, err := json.Marshal(shortage)
	if err != nil {
		return err
	}
	settings := s.settings()
	settings.Metadata = map[string]string{shortageKey: string(text)}
	_, err = s.Bus.CreateStream(ctx, settings)
	return err
}
