package crawl

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// followedStream is one of the streams that the verifier follows.
type followedStream struct {
	*stream.Stream
	// applied is the cursor after the last batch that was applied.
	applied atomic.Pointer[stream.Cursor]
}

func (in *followedStream) cursor() stream.Cursor { return *in.applied.Load() }

// open sets the cursor to the stream's end. It waits until capture has begun, as a row
// committed after the look-ups but before capture begins would be found by neither.
//
// It also gives capture up to 30 seconds to work off a backlog. The look-ups then cover
// that backlog, which is far quicker than reading it from the stream.
func (in *followedStream) open(ctx context.Context) error {
	const backlogPatience = 30 * time.Second
	syncing, synced := context.WithCancel(ctx)
	defer synced()
	go func() {
		_, _ = in.Progress().AwaitCapture(syncing) // however it ends, there is no more to wait for
		synced()
	}()
	var earlier stream.Cursor
	var waiting sync.Once
	for started := time.Now(); ; {
		caughtUp := clock.Sleep(syncing, time.Second) != nil
		end, err := in.End(ctx)
		if err != nil {
			return err
		}
		if end.Seq > 0 && (caughtUp || end == earlier || time.Since(started) > backlogPatience) {
			in.applied.Store(&end)
			return nil
		}
		if caughtUp {
			return errors.New("stream " + in.Name() + " has lost its checkpoint")
		}
		if end.Seq == 0 {
			waiting.Do(func() { zerolog.Ctx(ctx).Info().Str("source", in.Source).Msg("waiting for capture to begin") })
		}
		earlier = end
	}
}

// catchUp waits until all that the source has committed so far has been applied. It does not wait for the writer.
func (in *followedStream) catchUp(ctx context.Context) error {
	for {
		reconnects := in.Bus.Reconnects()
		captured, err := in.Progress().AwaitCapture(ctx)
		// After a reconnect the server may have lost messages, and the sequence may mean another one.
		for ; err == nil && in.Bus.Reconnects() == reconnects; err = clock.Sleep(ctx, 2*time.Millisecond) {
			if in.cursor().Seq >= captured.Seq {
				return nil
			}
		}
		if err != nil {
			return err
		}
	}
}
