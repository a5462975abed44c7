package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/internal/ops/check"
	"github.com/tailrace/tailrace/processors"
)

func runCommand(a *app) *cobra.Command {
	var only []string
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Capture the sources and run the processors",
		Long: `Runs everything that is configured until SIGINT or SIGTERM. Outages are retried without end.
Further copies, which need nats.url, share the stages' work and stand by for the rest.`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			err := a.run(ctx, only)
			if ctx.Err() != nil {
				zerolog.Ctx(ctx).Info().Msg("stopped")
				return nil
			}
			return err
		}),
	}
	cmd.Flags().StringSliceVar(&only, "only", nil, "run just these parts: "+strings.Join(append([]string{capturePart}, processors.ConsumerNames(kinds)...), ","))
	return cmd
}

func (a *app) run(ctx context.Context, only selection) error {
	if err := only.check(a.processors); err != nil {
		return err
	}
	parts := a.parts(only)
	if len(parts) == 0 {
		return fmt.Errorf("nothing to run: the config has no section for %s", strings.Join(only, ", "))
	}
	zerolog.Ctx(ctx).Info().Str("version", buildVersion()).Msg("starting")
	watcher, err := a.serve(ctx)
	if err != nil {
		return err
	}
	bus, err := a.connect(ctx, broker.Host)
	if err != nil {
		return err
	}
	if err := check.Preflight(ctx, a.subjects(bus, only)); err != nil {
		return err
	}
	waiting := func(err error) { zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot start yet") }
	provision := func() error { return a.provision(ctx, bus) }
	if err := consume.Retry(ctx, func() error { return a.owner.Claim(ctx, provision) }, waiting); err != nil {
		return err
	}
	watcher.Attach(bus, nil)
	bus.Parts.OnAlert(a.alerts.Alert)

	group, ctx := errgroup.WithContext(ctx)
	for _, part := range parts {
		group.Go(func() error { return part(ctx, bus) })
	}
	return group.Wait()
}

// provision creates the streams before any part starts, so that history is kept
// for every configured follower, including those that another copy will run.
func (a *app) provision(ctx context.Context, bus *stream.Bus) error {
	for _, name := range a.config.SourceNames() {
		if err := bus.Stream(name).Provision(ctx, a.processors.Followers(name)...); err != nil {
			return err
		}
	}
	for _, name := range a.needs().Queues { // so that a limit of the account ends `run` now, and does not fail a worker later
		if _, err := consume.QueueOf(bus, name).Provision(ctx); err != nil {
			return err
		}
	}
	return bus.Provision(ctx)
}
