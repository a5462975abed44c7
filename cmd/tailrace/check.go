package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/internal/ops/check"
	"github.com/tailrace/tailrace/internal/ops/ownership"
)

func checkCommand(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Test every connection, setting, privilege, table and mapping",
		Long:  "Prints the statement that fixes each finding, and leaves everything as it was. Warnings do not fail it.",
		Args:  cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			nats := check.Subject{Name: "nats", Check: a.checkNATS}
			results := check.All(ctx, append([]check.Subject{nats}, a.subjects(nil, nil)...))
			if a.bus != nil && !results[0].Failed() {
				a.addGaps(ctx, results[1:])
			}
			a.addLocks(ctx, results)
			err := printAs(asJSON, results, func(results []check.Result) {
				for _, result := range results {
					fmt.Print(result.Text())
				}
			})
			if slices.ContainsFunc(results, check.Result.Failed) {
				return errors.New("the check failed; make the fixes and check again, as one problem can hide another")
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// checkNATS tests that `run` can use NATS, and that the streams, slots and stores are this installation's.
func (a *app) checkNATS(ctx context.Context) ([]cdc.Finding, error) {
	findings, inUse, err := broker.Check(ctx, a.config, a.needs())
	if err != nil || cdc.Refusal(findings) != nil {
		return findings, err
	}
	if !inUse {
		a.owner = ownership.New(a.config, a.sources, a.processors, nil)
	} else if _, err := a.connect(ctx, broker.Guest); err != nil {
		return findings, err
	}
	ofOwner, err := a.owner.Check(ctx)
	return append(findings, ofOwner...), cmp.Or(err, a.owner.VerifyConsumerNames(ctx))
}

// addGaps tests, for each source that has passed so far, that its log continues its stream. results begins with the sources, in order.
func (a *app) addGaps(ctx context.Context, results []check.Result) {
	for i, name := range a.config.SourceNames() {
		if results[i].Failed() {
			continue
		}
		findings, err := capture.CheckGap(ctx, a.bus.Stream(name), a.config.Sources[name], a.sources[name])
		if results[i].Findings = append(results[i].Findings, findings...); err != nil {
			results[i].Error = err.Error()
		}
	}
}

// addLocks names the sessions whose locks hold up a processor. That may be the very reason why its own check could not finish.
func (a *app) addLocks(ctx context.Context, results []check.Result) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for _, processor := range a.processors.All {
		if i := slices.IndexFunc(results, func(r check.Result) bool { return r.Name == processor.Name }); i >= 0 && processor.Locks != nil {
			findings, _ := processor.Locks(ctx) // its own check has reported a database that is down
			results[i].Findings = append(findings, results[i].Findings...)
		}
	}
}
