package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc/stream"
)

// ErrCaptureDown says that a requested snapshot waits for capture to start.
var ErrCaptureDown = errors.New("capture is not running")

// AwaitSnapshot waits for the snapshots that were requested, for as long as capture is working.
func (k Kit) AwaitSnapshot(ctx context.Context, source string, progress func(stream.SnapshotProgress)) error {
	const patience = 10 * time.Second // a capture that has stopped at a gap needs a moment to start again
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		reached, err := k.Bus.Stream(source).Progress().AwaitCapture(ctx)
		if reached.Problem != "" {
			err = fmt.Errorf("capture has read what it could, but: %s", reached.Problem)
		}
		done <- err
	}()

	for worked := time.Now(); ; {
		report, up, err := k.Bus.Parts.Leader(ctx, stream.CapturePart(source))
		switch {
		case err != nil && time.Since(worked) < patience: // NATS may be passing from this command to `run`
		case err != nil:
			return err
		case !up:
			return ErrCaptureDown
		case report.Error == "":
			worked = time.Now()
		case time.Since(worked) > patience:
			return fmt.Errorf("the snapshot is requested, but capture is %s: %s", report.State, report.Error)
		}
		if len(report.Snapshots) > 0 {
			progress(report.Snapshots[0])
		}
		select {
		case err := <-done:
			return err
		case <-time.After(500 * time.Millisecond):
		}
	}
}

// Forget stops keeping a source's history for a follower that the config no longer has.
func (k Kit) Forget(ctx context.Context, source, follower string) error {
	known, err := k.Bus.Stream(source).Cursors().Followers(ctx)
	switch {
	case err != nil:
		return err
	case !slices.Contains(known, follower) && !slices.Contains(k.Processors.Names(), follower):
		return fmt.Errorf("no history is kept for %q; source %s keeps it for %v", follower, source, known)
	case slices.Contains(k.Processors.Followers(source), follower):
		return fmt.Errorf("the config still has %s read source %s; remove its section first", follower, source)
	}
	return k.Bus.Stream(source).Cursors().Forget(ctx, follower)
}
