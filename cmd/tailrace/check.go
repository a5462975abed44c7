package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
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
