package main

import (
	"context"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/ops/ownership"
)

// consent holds --new-database and --take-over. With these flags of `snapshot` an operator
// allows a step that is otherwise refused, because it could harm another installation.
type consent struct{ newDatabase, takeOver bool }

func (c *consent) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&c.newDatabase, "new-database", false, "fill the stream from the other database that the source's url now leads to")
	cmd.Flags().BoolVar(&c.takeOver, "take-over", false, "take the slot and store of an installation whose NATS storage is gone")
}

// apply takes the steps that were allowed. Without any, it fails unless all is this installation's.
func (c *consent) apply(ctx context.Context, owner *ownership.Installation, source string) error {
	if c.newDatabase {
		if err := owner.MoveSource(ctx, source); err != nil {
			return err
		}
	}
	if c.takeOver {
		if err := owner.TakeOver(ctx, source); err != nil {
			return err
		}
	}
	verify := owner.Verify
	if c.newDatabase || c.takeOver { // other sources may still await the same step
		verify = func(ctx context.Context) error { return owner.VerifySource(ctx, source) }
	}
	if err := verify(ctx); err != nil {
		return err
	}
	return warnOfOldSlots(ctx, owner, source)
}

func warnOfOldSlots(ctx context.Context, owner *ownership.Installation, source string) error {
	warnings, err := owner.OldSlots(ctx, source)
	for _, warning := range warnings {
		zerolog.Ctx(ctx).Warn().Str("fix", warning.Fix).Msg(warning.Problem)
	}
	return err
}
