package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/ops/broker"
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
		letters, err = m.Wait(timed, bus)
	}
	switch {
	case err != nil && ctx.Err() == nil && timed.Err() != nil:
		return exitError{exitBehind, fmt.Errorf("still behind after %s: %w", timeout, err)}
	case letters > 0:
		return exitError{exitDeadLetters, fmt.Errorf("caught up, except for %s; see `tailrace dead-letters list`", english.Plural(letters, "dead letter", ""))}
	}
	return err
}
