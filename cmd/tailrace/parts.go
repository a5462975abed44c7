package main

import (
	"context"

	"github.com/tailrace/tailrace/cdc"
)

// This file is where the processors are joined to the commands.

// loadProcessors builds the configured processors.
func (a *app) loadProcessors(context.Context) error {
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
	return parts
}

// subject is something that `check` tests.
type subject struct {
	name string
	// parts are those that cannot work without it.
	parts []string
	check func(context.Context) ([]cdc.Finding, error)
}

func (a *app) subjects() []subject {
	var subjects []subject
	for _, name := range a.config.SourceNames() {
		subjects = append(subjects, subject{"source " + name, []string{"capture"}, a.sources[name].Check})
	}
	return subjects
}

// awaitProcessors returns once the work that the followers passed on before the call is done.
// synced holds the sequence up to which each source's stream has been followed.
func (a *app) awaitProcessors(ctx context.Context, bus *cdc.Bus, synced map[string]uint64) error {
	return nil
}
