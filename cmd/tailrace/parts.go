package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/broker"
	"github.com/tailrace/tailrace/internal/repair"
	"github.com/tailrace/tailrace/processors/crawl"
	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/sinks/slack"
)

// This file is where the processors are joined to the commands.

// loadProcessors builds the configured processors.
func (a *app) loadProcessors(ctx context.Context) (err error) {
	if settings := a.config.Identity; settings != nil {
		if a.identity, err = identity.Open(a.config, a.sources[settings.Source]); err != nil {
			return err
		}
		a.closers = append(a.closers, a.identity.Close)
	}
	if settings := a.config.Crawl; settings != nil {
		a.slack = slack.Start(ctx, settings.SlackWebhook, settings.SlackDigest)
		if a.crawl, err = crawl.Open(a.config, a.slack); err != nil {
			return err
		}
		a.closers = append(a.closers, a.slack.Close, func() { _ = a.crawl.Close() })
	}
	return nil
}

// part is something that `run` keeps going until its context ends.
type part struct {
	// name is as --only takes it.
	name string
	run  func(context.Context) error
}

func (a *app) parts(bus *cdc.Bus) []part {
	var parts []part
	for name, source := range a.sources {
		parts = append(parts, part{"capture", func(ctx context.Context) error {
			return bus.Capture(ctx, a.config.Sources[name], source)
		}})
	}
	if a.identity != nil {
		parts = append(parts, part{identity.ScannerName, func(ctx context.Context) error { return a.identity.Scan(ctx, bus) }})
		for _, stage := range identity.Stages {
			parts = append(parts, part{stage.String(), func(ctx context.Context) error { return a.identity.Work(ctx, bus, stage) }})
		}
	}
	if a.crawl != nil {
		bus.OnAlert(a.slack.Alert)
		parts = append(parts, part{crawl.Name, func(ctx context.Context) error { return a.crawl.Run(ctx, bus) }})
	}
	return parts
}

// subject is something that `check` tests.
type subject struct {
	name string
	// parts are those that cannot work without it.
	parts []string
	check func(context.Context) ([]cdc.Finding, error)
	// source is set if it is one.
	source string
}

func (a *app) subjects() []subject {
	var subjects []subject
	for _, name := range a.config.SourceNames() {
		subjects = append(subjects, subject{"source " + name, []string{"capture"}, a.sources[name].Check, name})
	}
	if a.identity != nil {
		subjects = append(subjects, subject{"identity", []string{"scanner", "stage1", "stage2", "analytics"}, a.identity.Check, ""})
	}
	if a.crawl != nil {
		subjects = append(subjects, subject{crawl.Name, []string{crawl.Name}, a.crawl.Check, ""})
	}
	return subjects
}

// awaitProcessors returns once the work that the followers passed on before the call is done.
func (a *app) awaitProcessors(ctx context.Context, bus *cdc.Bus) error {
	if a.identity == nil {
		return nil
	}
	behind, err := a.identity.Wait(ctx)
	var reasons []error
	for _, backlog := range behind {
		reasons = append(reasons, fmt.Errorf("%s; %w", backlog, explainDelay(ctx, bus, backlog.Stage)))
	}
	return cmp.Or(errors.Join(reasons...), err)
}

// repairKit connects as a guest.
func (a *app) repairKit(ctx context.Context) (repair.Kit, error) {
	bus, err := a.connect(ctx, broker.Guest)
	return a.repairs(bus), err
}

func (a *app) repairs(bus *cdc.Bus) repair.Kit {
	kit := repair.Kit{Config: a.config, Bus: bus, Crawl: a.crawl}
	if a.identity != nil {
		kit.Store = a.identity.Store
	}
	return kit
}
