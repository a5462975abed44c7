package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/ops/repair"
)

func teardownCommand(a *app) *cobra.Command {
	var (
		yes      bool
		consumer string
	)
	cmd := &cobra.Command{
		Use:   "teardown SOURCE",
		Short: "Remove the slot, publication and stream that tailrace made for a source",
		Long:  "Capture of the source must be stopped. The source's own tables, the store and analytics stay as they are.",
		Args:  cobra.ExactArgs(1),
		RunE: a.sourceAction(func(ctx context.Context, kit repair.Kit, source *config.Source) (err error) {
			done := "Removed what tailrace made for " + source.Name + "."
			switch {
			case consumer != "":
				done = kit.Bus.Stream(source.Name).Name() + " no longer keeps history for " + consumer + "."
				err = kit.Forget(ctx, source.Name, consumer)
			case yes || confirmTeardown(kit.Bus.Stream(source.Name)):
				err = kit.Teardown(ctx, source.Name, a.sources[source.Name])
			default:
				err = errors.New("not confirmed, so nothing was removed; --yes skips the question")
			}
			if err == nil {
				fmt.Println(done)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&consumer, "consumer", "", "only stop keeping history for this consumer, after its section was removed from the config")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func confirmTeardown(s *stream.Stream) bool {
	fmt.Fprintf(os.Stderr, "This deletes stream %s with its history, and any slot and publication.\nType %s to go on: ", s.Name(), s.Source)
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	return strings.TrimSpace(answer) == s.Source
}
