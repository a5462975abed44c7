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
)

func teardownCommand(a *app) *cobra.Command {
	var (
		yes, forgetSlots bool
		consumer         string
	)
	cmd := &cobra.Command{
		Use:   "teardown SOURCE",
		Short: "Remove the slot, publication and stream that tailrace made for a source",
		Long: `Capture of the source must be stopped. The source's own tables, the store and analytics stay as they are.
So does a publication that another role owns. SOURCE may be one that was renamed or removed from the config.`,
		Args: cobra.ExactArgs(1),
		RunE: a.action(func(ctx context.Context, args []string) error {
			name := args[0]
			kit, err := a.unverifiedKit(ctx)
			if err != nil {
				return err
			}
			if err := a.owner.Knows(ctx, name); err != nil {
				return err
			}
			done := "Removed what tailrace made for " + name + "."
			switch {
			case consumer != "":
				done = kit.Bus.Stream(name).Name() + " no longer keeps history for " + consumer + "."
				if err = a.owner.Verify(ctx); err == nil {
					err = kit.Forget(ctx, name, consumer)
				}
			case forgetSlots:
				done, err = "Forgot the old slots of "+name+".", a.owner.ForgetOldSlots(ctx, name)
			case yes || confirmTeardown(kit.Bus.Stream(name)):
				err = a.owner.Teardown(ctx, name)
			default:
				err = errors.New("not confirmed, so nothing was removed; --yes skips the question")
			}
			if err != nil {
				return err
			}
			left, err := a.owner.OldSlots(ctx, name)
			fmt.Println(done)
			for _, slot := range left {
				fmt.Printf("But %s. Fix: %s\n", slot.Problem, slot.Fix)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&consumer, "consumer", "", "only stop keeping history for this consumer, after its section was removed from the config")
	cmd.Flags().BoolVar(&forgetSlots, "forget-old-slots", false, "only end the warnings about slots that the source left on other servers, once you have dropped them")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.MarkFlagsMutuallyExclusive("consumer", "forget-old-slots")
	return cmd
}

func confirmTeardown(s *stream.Stream) bool {
	fmt.Fprintf(os.Stderr, "This deletes stream %s with its history, and any slot and publication.\nType %s to go on: ", s.Name(), s.Source)
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	return strings.TrimSpace(answer) == s.Source
}
