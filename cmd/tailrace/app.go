package main

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/mysql"
	"github.com/tailrace/tailrace/cdc/postgres"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/internal/ops/ownership"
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
	// owner is set once NATS is connected.
	owner *ownership.Installation
	// bus is nil until the command has connected.
	bus *stream.Bus
	// closers end what was built from the config. disconnect ends the connection to NATS, which outlives a reload.
	closers    []func()
	disconnect func()
}

// action returns a command's RunE, which loads the config first and closes everything afterwards.
func (a *app) action(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		defer a.close()
		if err := a.load(cmd.Context()); err != nil {
			return err
		}
		if err := do(cmd.Context(), args); err != nil {
			return err
		}
		a.recordCommand(cmd, args)
		return nil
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

// connect opens NATS for the rest of the command. It does not test whose the streams are; a.owner does.
func (a *app) connect(ctx context.Context, role broker.Role) (*stream.Bus, error) {
	b, err := broker.Open(ctx, a.config, role, a.needs())
	if err != nil {
		return nil, err
	}
	a.bus, a.disconnect = b.Bus, b.Close
	a.owner = ownership.New(a.config, a.sources, a.processors, b.Bus)
	return b.Bus, nil
}

// needs lists what the config keeps in NATS.
func (a *app) needs() stream.Needs {
	needs := stream.Needs{Consumers: len(a.processors.Consumers())}
	for _, name := range a.config.SourceNames() {
		needs.Sources = append(needs.Sources, a.config.Sources[name])
	}
	for _, consumer := range a.processors.Consumers() {
		if len(consumer.Sources) == 0 {
			needs.Queues = append(needs.Queues, consumer.Name)
		}
	}
	return needs
}

// sourceAction is action for a command whose argument is a source. It connects as a broker.Guest.
func (a *app) sourceAction(do func(context.Context, repair.Kit, *config.Source) error) func(*cobra.Command, []string) error {
	return a.action(func(ctx context.Context, args []string) error {
		source, err := a.config.Source(args[0])
		if err != nil {
			return err
		}
		kit, err := a.unverifiedKit(ctx)
		if err != nil {
			return err
		}
		return do(ctx, kit, source)
	})
}

// repairKit connects as a broker.Guest, and fails if what it finds belongs to another installation.
func (a *app) repairKit(ctx context.Context) (repair.Kit, error) {
	kit, err := a.unverifiedKit(ctx)
	if err == nil {
		err = a.retryOnReconnect(ctx, func() error { return a.owner.Verify(ctx) })
	}
	return kit, err
}

// retryOnReconnect repeats a step that failed because the connection to NATS broke. That happens to any
// command that serves the embedded NATS at the moment when `run` starts and takes it over.
func (a *app) retryOnReconnect(ctx context.Context, step func() error) (err error) {
	giveUp := time.Now().Add(30 * time.Second)
	_ = consume.Retry(ctx, func() error {
		reconnects, connected := a.bus.Reconnects(), a.bus.Connected()
		err = step()
		if unbroken := connected && a.bus.Connected() && a.bus.Reconnects() == reconnects; unbroken || time.Now().After(giveUp) {
			return nil
		}
		return err
	}, func(error) {})
	return err
}

func (a *app) unverifiedKit(ctx context.Context) (repair.Kit, error) {
	bus, err := a.connect(ctx, broker.Guest)
	return repair.Kit{Config: a.config, Bus: bus, Processors: a.processors}, err
}

// replaceBy closes what was built from the config, and goes on with another's on the same connection to NATS.
func (a *app) replaceBy(next *app) {
	next.disconnect, a.disconnect = a.disconnect, nil
	a.close()
	*a = *next
}

func (a *app) close() {
	if a.disconnect != nil {
		a.disconnect()
	}
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
}
