package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/mysql"
	"github.com/tailrace/tailrace/cdc/postgres"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/broker"
	"github.com/tailrace/tailrace/processors/crawl"
	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/sinks/slack"
)

// app holds what commands share: the config, and all that is built from it. Building connects to nothing.
type app struct {
	path     string
	config   *config.Config
	sources  map[string]cdc.Source
	identity *identity.Pipeline
	crawl    *crawl.Job
	slack    *slack.Notifier
	closers  []func()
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
	a.sources = map[string]cdc.Source{}
	for name, settings := range a.config.Sources {
		if a.sources[name], err = newSource(settings); err != nil {
			return err
		}
	}
	return a.loadProcessors(ctx)
}

func newSource(settings *config.Source) (cdc.Source, error) {
	if settings.Engine() == config.MySQL {
		return mysql.New(settings)
	}
	return postgres.New(settings)
}

// connect opens NATS for the rest of the command.
func (a *app) connect(ctx context.Context, role broker.Role) (*cdc.Bus, error) {
	b, err := broker.Open(ctx, a.config, role)
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, b.Close)
	return b.Bus, nil
}

// stream connects as a guest and returns a configured source's stream.
func (a *app) stream(ctx context.Context, source string) (*cdc.Stream, error) {
	if _, err := a.config.Source(source); err != nil {
		return nil, err
	}
	bus, err := a.connect(ctx, broker.Guest)
	if err != nil {
		return nil, err
	}
	return bus.Stream(source), nil
}

func (a *app) close() {
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
}
