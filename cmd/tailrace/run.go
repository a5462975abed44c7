package main

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/internal/ops/check"
	"github.com/tailrace/tailrace/internal/ops/monitor"
	"github.com/tailrace/tailrace/processors"
)

func runCommand(a *app) *cobra.Command {
	var only []string
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Capture the sources and run the processors",
		Long: `Runs everything that is configured until SIGINT or SIGTERM. Outages are retried without end.
Further copies, which need nats.url, share the stages' work and stand by for the rest.
SIGHUP reloads the config; one with a mistake leaves the running one in force.`,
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
	cmd.Flags().StringSliceVar(&only, "only", nil, "run just these parts: "+strings.Join(append([]string{processors.CapturePart}, processors.ConsumerNames(kinds)...), ",")+", or a sink's name")
	return cmd
}

func (a *app) run(ctx context.Context, only selection) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	if err := a.checkSelection(only); err != nil {
		return err
	}
	zerolog.Ctx(ctx).Info().Str("version", buildVersion()).Msg("starting")
	socket, err := a.listen(ctx)
	if err != nil {
		return err
	}
	defer socket.Close()
	watcher, err := a.serve(ctx, socket)
	if err != nil {
		return err
	}
	if err := a.start(ctx, only, watcher); err != nil {
		return err
	}
	watcher.Attach(a.bus, nil)
	for {
		next, err := a.work(ctx, hangups, only)
		if next == nil {
			return err
		}
		a.replaceBy(next)
		if _, err := a.serve(ctx, socket); err != nil {
			return err
		}
		zerolog.Ctx(ctx).Info().Msg("reloaded the config")
	}
}

// start connects, checks and claims all that the parts need.
func (a *app) start(ctx context.Context, only selection, watcher *monitor.Monitor) error {
	bus, err := a.connect(ctx, broker.Host)
	if err != nil {
		return err
	}
	watcher.AttachStarting(bus)
	if err := check.Preflight(ctx, a.subjects(bus, only)); err != nil {
		return err
	}
	return a.claim(ctx)
}

// claim makes the streams and stores this installation's. It waits out outages.
func (a *app) claim(ctx context.Context) error {
	waiting := func(err error) { zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot start yet") }
	provision := func() error { return a.provision(ctx, a.bus) }
	return consume.Retry(ctx, func() error { return a.owner.Claim(ctx, provision) }, waiting)
}

// work runs the parts until ctx ends, one of them fails, or a new config is ready to take over. Only then is next not nil.
func (a *app) work(ctx context.Context, hangups <-chan os.Signal, only selection) (next *app, err error) {
	a.bus.Parts.Reset(monitor.TableDigests(a.config))
	a.bus.Parts.OnAlert(a.alerts.Alert)
	ctx, stop := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	for _, part := range a.parts(only) {
		group.Go(func() error { return part(ctx, a.bus) })
	}
	next = a.awaitReload(ctx, hangups, only)
	stop()
	return next, group.Wait()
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
