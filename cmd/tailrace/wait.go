package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/broker"
)

func waitCommand(a *app) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until all that is committed now has been through every processor",
		Long: `Exits 0 once everything committed in the sources before the call is in the streams and has been
through every processor and sink. Exits 2 on time-out and 3 if there are dead letters.`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error { return a.wait(ctx, timeout) }),
	}
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "give up after this long")
	return cmd
}

func (a *app) wait(ctx context.Context, timeout time.Duration) error {
	// Not a deadline, which the NATS client would take as leave to wait that long for each lost reply.
	timed, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	time.AfterFunc(timeout, func() { cancel(errors.New("timed out")) })

	var letters []cdc.DeadLetter
	bus, err := a.connect(timed, broker.Caller)
	if err == nil {
		err = a.awaitAll(timed, bus)
	}
	if err == nil {
		err = cdc.Retry(timed, func() (err error) {
			letters, err = bus.DeadLetters(timed)
			return err
		}, func(error) {})
	}
	switch {
	case err != nil && ctx.Err() == nil && timed.Err() != nil:
		return exitError{exitBehind, fmt.Errorf("still behind after %s: %w", timeout, err)}
	case len(letters) > 0:
		return exitError{exitDeadLetters, fmt.Errorf("caught up, except for %d dead letters; see `tailrace dead-letters list`", len(letters))}
	}
	return err
}

func (a *app) awaitAll(ctx context.Context, bus *cdc.Bus) error {
	names := a.config.SourceNames()
	errs := make([]error, len(names))
	var streams sync.WaitGroup
	for i, name := range names {
		streams.Go(func() { errs[i] = a.awaitStream(ctx, bus, name) })
	}
	streams.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return a.awaitProcessors(ctx, bus)
}

func (a *app) awaitStream(ctx context.Context, bus *cdc.Bus, source string) error {
	stream := bus.Stream(source)
	seq, err := stream.Sync(ctx)
	if err != nil {
		return explainDelay(ctx, bus, cdc.CapturePart(source))
	}
	for _, follower := range a.config.Followers(source) {
		if err := stream.AwaitFollower(ctx, follower, seq); err != nil {
			return explainDelay(ctx, bus, follower)
		}
	}
	return nil
}

// explainDelay says why a part has not caught up, after ctx has ended.
func explainDelay(ctx context.Context, bus *cdc.Bus, part string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	reports, err := bus.Reports(ctx)
	if err != nil {
		return fmt.Errorf("%s cannot be asked: %w", part, err)
	}
	for _, report := range reports {
		switch {
		case report.Part != part:
		case report.Error != "":
			return fmt.Errorf("%s is %s: %s", part, report.State, report.Error)
		case len(report.Snapshots) > 0:
			return fmt.Errorf("%s is taking a snapshot of %s, %d rows so far", part, report.Snapshots[0].Table, report.Snapshots[0].Rows)
		default:
			return fmt.Errorf("%s is %s but has not caught up", part, report.State)
		}
	}
	return fmt.Errorf("%s is not running", part)
}
