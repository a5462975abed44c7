package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/mysql"
	"github.com/tailrace/tailrace/cdc/postgres"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/internal/ops/repair"
	"github.com/tailrace/tailrace/processors"
	"github.com/tailrace/tailrace/sinks/slack"
)

// app holds what commands share: the config, and all that is built from it. Building connects to nothing.
type app struct {
	path       string
	config     *config.Config
	sources    map[string]capture.Source
	alerts     *slack.Notifier
	processors processors.Set
	closers    []func()
}

// action returns a command's RunE, which loads the config first and closes everything afterwards.
func (a *app) action(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		defer a.close()
		if err := a.load(cmd.Context()); err != nil {
			return err
		}
		return do(cmd.Context(), args)
	}
}

func (a *app) load(ctx context.Context) (err error) {
	if a.config, err = config.Load(a.path); err != nil {
		return err
	}
	a.sources = map[string]capture.Source{}
	for name, settings := range a.config.Sources {
		source, err := newSource(settings)
		if err != nil {
			return err
		}
		a.sources[name] = source
	}
	a.alerts = slack.Start(ctx, a.config.Alerts.SlackWebhook, a.config.Alerts.Interval)
	a.processors, err = processors.Open(ctx, kinds, a.env())
	a.closers = append(a.closers, a.alerts.Close, a.processors.Close)
	return err
}

func (a *app) env() processors.Env {
	return processors.Env{Config: a.config, Sources: a.sources, Alerts: a.alerts}
}

func newSource(settings *config.Source) (capture.Source, error) {
	if settings.Engine() == config.MySQL {
		return mysql.New(settings)
	}
	return postgres.New(settings)
}

// connect opens NATS for the rest of the command.
func (a *app) connect(ctx context.Context, role broker.Role) (*stream.Bus, error) {
	b, err := broker.Open(ctx, a.config, role)
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, b.Close)
	return b.Bus, nil
}

// sourceAction is action for a command whose argument is a source. It connects as repairKit does.
func (a *app) sourceAction(do func(context.Context, repair.Kit, *config.Source) error) func(*cobra.Command, []string) error {
	return a.action(func(ctx context.Context, args []string) error {
		source, err := a.config.Source(args[0])
		if err != nil {
			return err
		}
		kit, err := a.repairKit(ctx)
		if err != nil {
			return err
		}
		return do(ctx, kit, source)
	})
}

// repairKit connects to NATS. If that is embedded and `run` is down, the command serves it by itself.
func (a *app) repairKit(ctx context.Context) (repair.Kit, error) {
	bus, err := a.connect(ctx, broker.Guest)
	return repair.Kit{Config: a.config, Bus: bus, Processors: a.processors}, err
}

func (a *app) close() {
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
}
