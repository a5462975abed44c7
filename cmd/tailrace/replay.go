package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/ops/repair"
	"github.com/tailrace/tailrace/processors"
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
		Short: "Reprocess from an offset: " + strings.Join(processors.ConsumerNames(kinds), ", ") + " or a sink",
		Long: `Has a consumer process again the rows or keys that its messages name, from the offset on. Old data is never
applied over new, so a replay changes no correct result and no customer id. It works while run is up or down.`,
		Args:      cobra.ExactArgs(1),
		ValidArgs: processors.ConsumerNames(kinds),
		RunE: a.action(func(ctx context.Context, args []string) error {
			offset, err := from.offset()
			if err != nil {
				return err
			}
			kit, err := a.repairKit(ctx)
			if err != nil {
				return err
			}
			consumer, err := kit.Consumer(args[0])
			switch {
			case err != nil:
				return err
			case decide && (!all || consumer.Replay.Decide == nil):
				return errors.New("--decide works only as: tailrace replay stage2 --all --decide")
			case decide:
				return decideAll(ctx, kit, consumer, dryRun)
			case all:
				return replayAll(ctx, kit, consumer, dryRun)
			}
			spans, err := kit.Plan(ctx, consumer, source, offset)
			if err != nil {
				return err
			}
			return replay(ctx, kit, consumer, spans, dryRun)
		}),
	}
	from.register(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "process everything that exists now; needs no history")
	cmd.Flags().BoolVar(&decide, "decide", false, "with stage2 --all, evaluate every customer anew; this may split and merge customers")
	cmd.Flags().StringVar(&source, "source", "", "of a consumer that follows several streams, replay only this source's; for crawl, a sequence means the analyzer's by default")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be replayed")
	cmd.MarkFlagsOneRequired("from-seq", "from-time", "all")
	cmd.MarkFlagsMutuallyExclusive("from-seq", "from-time", "all")
	cmd.MarkFlagsMutuallyExclusive("source", "all")
	return cmd
}

const replayed = "`tailrace wait` returns when the work is done."

func replayAll(ctx context.Context, kit repair.Kit, consumer *processors.Consumer, dryRun bool) error {
	if dryRun {
		fmt.Printf("Would have %s process everything again.\n", consumer.Name)
		return nil
	}
	if err := consumer.Replay.All(ctx, kit.Bus); err != nil {
		return err
	}
	fmt.Printf("Handed everything to %s again. %s\n", consumer.Name, replayed)
	return nil
}

func decideAll(ctx context.Context, kit repair.Kit, consumer *processors.Consumer, dryRun bool) error {
	if dryRun {
		fmt.Printf("Would have %s evaluate every customer anew.\n", consumer.Name)
		return nil
	}
	if err := consumer.Replay.Decide(ctx, kit.Bus); err != nil {
		return err
	}
	fmt.Printf("Handed every customer to %s to be evaluated anew. %s\n", consumer.Name, replayed)
	return nil
}

func replay(ctx context.Context, kit repair.Kit, consumer *processors.Consumer, spans []repair.Span, dryRun bool) error {
	for _, span := range spans {
		what := fmt.Sprintf("%d messages of %s, sequences %d to %d", span.Len(), span.Stream, span.From, span.To)
		switch {
		case span.Len() == 0 && span.From > 1:
			fmt.Printf("Nothing to replay: %s ends at sequence %d.\n", span.Stream, span.To)
		case dryRun:
			fmt.Printf("Would replay %s.\n", what)
		default:
			bar := newProgress(span.Stream, int64(span.Len()))
			err := kit.Replay(ctx, consumer, span, func(seq uint64) { _ = bar.Set64(int64(seq - span.From + 1)) })
			if _ = bar.Finish(); err != nil {
				return err
			}
			fmt.Printf("Replayed %s. %s\n", what, replayed)
		}
	}
	return nil
}
