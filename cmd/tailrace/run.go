package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/broker"
)

var partNames = []string{"capture", "scanner", "stage1", "stage2", "analytics", "crawl"}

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
	cmd.Flags().StringSliceVar(&only, "only", nil, "run just these parts: "+strings.Join(partNames, ","))
	return cmd
}

func (a *app) run(ctx context.Context, only []string) error {
	for _, name := range only {
		if !slices.Contains(partNames, name) {
			return fmt.Errorf("--only names %q; the parts are %s", name, strings.Join(partNames, ", "))
		}
	}
	chosen := func(name string) bool { return len(only) == 0 || slices.Contains(only, name) }
	zerolog.Ctx(ctx).Info().Str("version", buildVersion()).Msg("starting")
	watcher, err := a.serve(ctx)
	if err != nil {
		return err
	}
	bus, err := a.connect(ctx, broker.Host)
	if err != nil {
		return err
	}
	if err := a.preflight(ctx, bus, chosen); err != nil {
		return err
	}
	watcher.Attach(bus, nil)
	parts := slices.DeleteFunc(a.parts(bus), func(p part) bool { return !chosen(p.name) })
	if len(parts) == 0 {
		return fmt.Errorf("nothing to run: the config has no section for %s", strings.Join(only, ", "))
	}
	waiting := func(err error) { zerolog.Ctx(ctx).Warn().Err(err).Msg("waiting for NATS") }
	if err := cdc.Retry(ctx, func() error { return a.provision(ctx, bus) }, waiting); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	for _, part := range parts {
		group.Go(func() error { return part.run(ctx) })
	}
	return group.Wait()
}

// preflight refuses to start on a finding. What cannot be reached is left to the parts, which retry.
func (a *app) preflight(ctx context.Context, bus *cdc.Bus, chosen func(string) bool) error {
	subjects := slices.DeleteFunc(a.subjects(), func(s subject) bool { return !slices.ContainsFunc(s.parts, chosen) })
	var refusals []error
	for i, result := range examine(ctx, subjects) {
		for _, finding := range result.Findings {
			if finding.Warning {
				zerolog.Ctx(ctx).Warn().Str("in", result.Name).Str("fix", finding.Fix).Msg(finding.Problem)
			}
		}
		if refusal := cdc.Refusal(result.Findings); refusal != nil && !a.failsAlone(ctx, bus, subjects[i].source) {
			refusals = append(refusals, fmt.Errorf("%s: %w", result.Name, refusal))
		}
	}
	return errors.Join(refusals...)
}

// failsAlone reports whether a refused source has been captured before and has others beside it.
// Its capture then waits for the fix, and is no reason to keep those from running.
func (a *app) failsAlone(ctx context.Context, bus *cdc.Bus, source string) bool {
	if source == "" || len(a.sources) == 1 {
		return false
	}
	kept, err := bus.Stream(source).Range(ctx, cdc.Offset{})
	return err == nil && kept.To > 0
}

// provision creates the streams before any part starts, so that history is kept
// for every configured follower, including those that another copy will run.
func (a *app) provision(ctx context.Context, bus *cdc.Bus) error {
	for _, name := range a.config.SourceNames() {
		if err := bus.Stream(name).Provision(ctx, a.config.Followers(name)...); err != nil {
			return err
		}
	}
	return bus.Provision(ctx)
}
