package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/ops/check"
	"github.com/tailrace/tailrace/processors"
)

// selection holds the names given to --only. An empty one selects every part.
type selection []string

func (s selection) has(part string) bool { return len(s) == 0 || slices.Contains(s, part) }

// checkSelection refuses a selection that names an unknown part, or none that the config has.
func (a *app) checkSelection(only selection) error {
	known := append([]string{processors.CapturePart}, a.processors.Names()...)
	for _, name := range only {
		if !slices.Contains(known, name) {
			return fmt.Errorf("--only names %q; the parts are %s", name, strings.Join(known, ", "))
		}
	}
	if len(a.parts(only)) == 0 {
		return fmt.Errorf("nothing to run: the config has no section for %s", strings.Join(only, ", "))
	}
	return nil
}

// parts returns a function for each selected part, which runs it until its context ends.
func (a *app) parts(only selection) (parts []func(context.Context, *stream.Bus) error) {
	for name := range a.sources {
		if only.has(processors.CapturePart) {
			parts = append(parts, func(ctx context.Context, bus *stream.Bus) error {
				return capture.Run(ctx, bus, a.config.Sources[name], a.owner.Guard(name))
			})
		}
	}
	for _, consumer := range a.processors.Consumers() {
		if only.has(consumer.Name) {
			parts = append(parts, consumer.Run)
		}
	}
	return parts
}

// surveyor is a source with problems that `check` reports but `run` waits out, such as a transaction that holds up a new slot.
type surveyor interface {
	Survey(context.Context) (notes []string, findings []cdc.Finding, err error)
}

// subjects lists the sources and processors to check for the selected parts. Only `run` passes a bus.
func (a *app) subjects(bus *stream.Bus, only selection) (subjects []check.Subject) {
	if only.has(processors.CapturePart) {
		for _, name := range a.config.SourceNames() {
			// A source that has been captured before waits for its fix, and is no reason to keep the others from running.
			failsAlone := func(ctx context.Context) bool {
				kept, err := bus.Stream(name).History().Range(ctx, stream.Offset{})
				return len(a.sources) > 1 && err == nil && kept.To > 0
			}
			checkSource := a.sources[name].Check
			if bus != nil {
				checkSource = func(ctx context.Context) ([]cdc.Finding, error) {
					return capture.CheckStart(ctx, bus.Stream(name), a.sources[name])
				}
			}
			subject := check.Subject{Name: "source " + name, Check: checkSource, FailsAlone: failsAlone}
			if source, ok := a.sources[name].(surveyor); ok {
				subject.Survey = source.Survey
			}
			subjects = append(subjects, subject)
		}
	}
	for _, p := range a.processors.All {
		if slices.ContainsFunc(p.Consumers, func(c *processors.Consumer) bool { return only.has(c.Name) }) {
			subjects = append(subjects, check.Subject{Name: p.Name, Check: p.Check, Survey: p.Survey})
		}
	}
	return subjects
}
