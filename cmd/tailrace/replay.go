package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/ops/repair"
	"github.com/tailrace/tailrace/processors/identity"
)

func replayCommand(a *app) *cobra.Command {
	var (
		from        offsetFlags
		source      string
		all, dryRun bool
		decide      bool
	)
	cmd := &cobra.Command{
		Use:   "replay CONSUMER (--from-seq N | --from-time T | --all)",
		Short: "Reprocess from an offset: " + strings.Join(repair.Consumers, ", "),
		Long: `Has a consumer look again at everything that its messages from the offset on name. Old data is never
applied over new, so a replay changes no correct result and no customer id. It works while run is up or down.`,
		Args:      cobra.ExactArgs(1),
		ValidArgs: repair.Consumers,
		RunE: a.action(func(ctx context.Context, args []string) error {
			if decide && (!all || args[0] != identity.Stage2.String()) {
				return errors.New("--decide works only as: tailrace replay stage2 --all --decide")
			}
			offset, err := from.offset()
			if err != nil {
				return err
			}
			kit, err := a.repairKit(ctx)
			if err != nil {
				return err
			}
			if err := kit.Check(args[0]); err != nil {
				return err
			}
			if decide {
				return decideAll(ctx, kit, dryRun)
			}
			if all {
				return replayAll(ctx, kit, args[0], dryRun)
			}
			legs, err := kit.Plan(ctx, args[0], source, offset)
			if err != nil {
				return err
			}
			return replay(ctx, kit, legs, dryRun)
		}),
	}
	from.register(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "look at everything there is now; needs no history")
	cmd.Flags().BoolVar(&decide, "decide", false, "with stage2 --all, judge every customer anew; this may split and merge customers")
	cmd.Flags().StringVar(&source, "source", "", "for crawl, replay only this source's stream; a sequence means the analyzer's by default")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be replayed")
	cmd.MarkFlagsOneRequired("from-seq", "from-time", "all")
	cmd.MarkFlagsMutuallyExclusive("from-seq", "from-time", "all")
	cmd.MarkFlagsMutuallyExclusive("source", "all")
	return cmd
}

const replayed = "`tailrace wait` returns when the work is done."

func replayAll(ctx context.Context, kit repair.Kit, consumer string, dryRun bool) error {
	if dryRun {
		fmt.Printf("Would have %s look at everything again.\n", consumer)
		return nil
	}
	if err := kit.ReplayAll(ctx, consumer); err != nil {
		return err
	}
	fmt.Printf("Handed everything to %s again. %s\n", consumer, replayed)
	return nil
}

func decideAll(ctx context.Context, kit repair.Kit, dryRun bool) error {
	if dryRun {
		fmt.Println("Would have stage2 judge every customer anew.")
		return nil
	}
	if err := kit.Store.DecideAll(ctx, kit.Bus); err != nil {
		return err
	}
	fmt.Println("Handed every customer to stage2 to be judged anew.", replayed)
	return nil
}

func replay(ctx context.Context, kit repair.Kit, legs []repair.Leg, dryRun bool) error {
	for _, leg := range legs {
		what := fmt.Sprintf("%d messages of %s, sequences %d to %d", leg.Len(), leg.Stream, leg.From, leg.To)
		switch {
		case leg.Len() == 0 && leg.From > 1:
			fmt.Printf("Nothing to replay: %s ends at sequence %d.\n", leg.Stream, leg.To)
		case dryRun:
			fmt.Printf("Would replay %s.\n", what)
		default:
			bar := newProgress(leg.Stream, int64(leg.Len()))
			err := kit.Replay(ctx, leg, func(seq uint64) { _ = bar.Set64(int64(seq - leg.From + 1)) })
			if _ = bar.Finish(); err != nil {
				return err
			}
			fmt.Printf("Replayed %s. %s\n", what, replayed)
		}
	}
	return nil
}
