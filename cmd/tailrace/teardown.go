package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/broker"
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
		RunE: a.action(func(ctx context.Context, args []string) error {
			if consumer != "" {
				return a.forgetConsumer(ctx, args[0], consumer)
			}
			return a.teardown(ctx, args[0], yes)
		}),
	}
	cmd.Flags().StringVar(&consumer, "consumer", "", "only stop keeping history for scanner or crawl, after its section was removed from the config")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (a *app) teardown(ctx context.Context, source string, confirmed bool) error {
	if _, err := a.config.Source(source); err != nil {
		return err
	}
	bus, err := a.connect(ctx, broker.Guest)
	if err != nil {
		return err
	}
	stream := bus.Stream(source)
	if !confirmed {
		fmt.Fprintf(os.Stderr, "This deletes stream %s with its history, and any slot and publication.\nType %s to go on: ", stream.Name(), source)
		answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		if answer = strings.TrimSpace(answer); answer != source && answer != "y" && answer != "yes" {
			return errors.New("not confirmed, so nothing was removed; --yes skips the question")
		}
	}
	if err := bus.AwaitIdle(ctx, cdc.CapturePart(source)); err != nil {
		return fmt.Errorf("%w; stop it first, or it would make everything again", err)
	}
	if err := a.sources[source].Teardown(ctx); err != nil {
		return err
	}
	if err := stream.Delete(ctx); err != nil {
		return err
	}
	fmt.Printf("Removed what tailrace made for %s.\n", source)
	return nil
}

func (a *app) forgetConsumer(ctx context.Context, source, consumer string) error {
	if consumer != "scanner" && consumer != "crawl" {
		return fmt.Errorf("--consumer is %q; it must be scanner or crawl", consumer)
	}
	if slices.Contains(a.config.Followers(source), consumer) {
		return fmt.Errorf("the config still has %s read source %s; remove its section first", consumer, source)
	}
	stream, err := a.stream(ctx, source)
	if err != nil {
		return err
	}
	if err := stream.Forget(ctx, consumer); err != nil {
		return err
	}
	fmt.Printf("%s no longer keeps history for %s.\n", stream.Name(), consumer)
	return nil
}
