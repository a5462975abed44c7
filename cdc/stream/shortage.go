package stream

import (
	"context"
	"time"
)

// shortageKey is in the stream's metadata, since a server that is full takes no message and no bucket entry either.
const shortageKey = "tailrace.shortage"

// LastShortage returns when NATS last refused one of capture's messages for lack of storage, or the zero time.
func (v View) LastShortage() time.Time {
	at, _ := time.Parse(time.RFC3339, v.CachedInfo().Config.Metadata[shortageKey])
	return at
}

// RecordShortage sets LastShortage to the present.
func (s *Stream) RecordShortage(ctx context.Context) error {
	settings := s.settings()
	settings.Metadata = map[string]string{shortageKey: time.Now().Format(time.RFC3339)}
	_, err := s.Bus.CreateStream(ctx, settings)
	return err
}
