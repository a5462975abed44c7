package main

import (
	"context"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/internal/ops/check"
	"github.com/tailrace/tailrace/internal/ops/repair"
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

const capturePart = "capture"

// partNames are what --only takes.
var partNames = append([]string{capturePart}, repair.Consumers...)

// part is something that `run` keeps going until its context ends.
type part struct {
	name string
	run  func(context.Context) error
}

func (a *app) parts(bus *stream.Bus) []part {
	var parts []part
	for name, source := range a.sources {
		parts = append(parts, part{capturePart, func(ctx context.Context) error {
			return capture.Run(ctx, bus, a.config.Sources[name], source)
		}})
	}
	if a.identity != nil {
		parts = append(parts, part{identity.ScannerName, func(ctx context.Context) error { return a.identity.Scan(ctx, bus) }})
		for _, stage := range identity.Stages {
			parts = append(parts, part{stage.String(), func(ctx context.Context) error { return a.identity.Work(ctx, bus, stage) }})
		}
	}
	if a.crawl != nil {
		bus.Parts.OnAlert(a.slack.Alert)
		parts = append(parts, part{crawl.Name, func(ctx context.Context) error { return a.crawl.Run(ctx, bus) }})
	}
	return parts
}

// subjects lists what the named parts cannot work without. Only a preflight needs the bus.
func (a *app) subjects(bus *stream.Bus, parts []string) (subjects []check.Subject) {
	if slices.Contains(parts, capturePart) {
		for _, name := range a.config.SourceNames() {
			// One that has been captured before waits for its fix, and is no reason to keep the others from running.
			failsAlone := func(ctx context.Context) bool {
				kept, err := bus.Stream(name).History().Range(ctx, stream.Offset{})
				return len(a.sources) > 1 && err == nil && kept.To > 0
			}
			subjects = append(subjects, check.Subject{Name: "source " + name, Check: a.sources[name].Check, FailsAlone: failsAlone})
		}
	}
	if a.identity != nil && slices.ContainsFunc(parts, func(part string) bool { return part != capturePart && part != crawl.Name }) {
		spellings := func(ctx context.Context) ([]cdc.Finding, error) { return check.Spellings(ctx, a.config) }
		subjects = append(subjects, check.Subject{Name: "identity", Check: a.identity.Check, Warnings: spellings})
	}
	if a.crawl != nil && slices.Contains(parts, crawl.Name) {
		subjects = append(subjects, check.Subject{Name: crawl.Name, Check: a.crawl.Check, Notes: a.crawlCounts})
	}
	return subjects
}

func (a *app) crawlCounts(ctx context.Context) (notes []string, err error) {
	counts, err := a.crawl.Counts(ctx)
	for _, count := range counts {
		notes = append(notes, count.String())
	}
	return notes, err
}

// repairKit connects as a guest.
func (a *app) repairKit(ctx context.Context) (repair.Kit, error) {
	bus, err := a.connect(ctx, broker.Guest)
	return a.repairs(bus), err
}

func (a *app) repairs(bus *stream.Bus) repair.Kit {
	kit := repair.Kit{Config: a.config, Bus: bus, Crawl: a.crawl}
	if a.identity != nil {
		kit.Store = a.identity.Store
	}
	return kit
}
