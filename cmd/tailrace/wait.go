package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/internal/ops/monitor"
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
	// The context has no deadline, because the NATS client would then wait until it for every lost reply.
	timed, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	time.AfterFunc(timeout, func() { cancel(errors.New("timed out")) })

	m := a.newMonitor()
	var letters int
	bus, err := a.connect(timed, broker.Caller)
	if err == nil {
		letters, err = a.waitAsOwner(timed, m, bus)
	}
	switch {
	case err != nil && ctx.Err() == nil && timed.Err() != nil:
		return exitError{exitBehind, fmt.Errorf("still behind after %s: %w", timeout, err)}
	case letters > 0:
		return exitError{exitDeadLetters, fmt.Errorf("caught up, except for %s; see `tailrace dead-letters list`", english.Plural(letters, "dead letter", ""))}
	}
	return err
}

// waitAsOwner fails at once if the streams are another installation's, whose progress would say nothing about ours.
// It finds that out while it waits, so that a source that hangs does not use up the time-out before the monitor can name it.
func (a *app) waitAsOwner(ctx context.Context, m *monitor.Monitor, bus *stream.Bus) (deadLetters int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	verified := make(chan error, 1)
	go func() {
		var unsure error
		err := consume.Retry(ctx, func() error { return a.owner.Verify(ctx) }, func(err error) { unsure = err })
		if cdc.IsPermanent(err) {
			cancel()
		} else if err != nil {
			err = cmp.Or(unsure, err)
		}
		verified <- err
	}()
	deadLetters, err = m.Wait(ctx, bus)
	if err != nil {
		cancel()
	}
	if refusal := <-verified; cdc.IsPermanent(refusal) || err == nil && refusal != nil {
		return 0, refusal
	}
	return deadLetters, err
}
