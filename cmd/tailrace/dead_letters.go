package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/broker"
	"github.com/tailrace/tailrace/internal/repair"
)

func deadLettersCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead-letters",
		Short: "List, show, retry or drop what a consumer could not handle",
	}
	drop := func(kit repair.Kit, ctx context.Context, letter cdc.DeadLetter) error {
		return kit.Bus.DropDeadLetter(ctx, letter)
	}
	cmd.AddCommand(
		listLettersCommand(a),
		showLetterCommand(a),
		eachLetterCommand(a, "retry", "Give dead letters back to their consumers, once the cause is mended", "Retrying", repair.Kit.Retry),
		eachLetterCommand(a, "drop", "Give dead letters up, and erase the data in them", "Dropped", drop),
	)
	return cmd
}

func listLettersCommand(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List dead letters, oldest first, without their data",
		Args:  cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			bus, err := a.connect(ctx, broker.Guest)
			if err != nil {
				return err
			}
			letters, err := bus.DeadLetters(ctx)
			switch {
			case err != nil:
				return err
			case asJSON:
				for i := range letters {
					letters[i].Event = nil
				}
				return printJSON(append([]cdc.DeadLetter{}, letters...))
			case len(letters) == 0:
				fmt.Fprintln(os.Stderr, "There are no dead letters.")
				return nil
			}
			return printLetters(letters)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printLetters(letters []cdc.DeadLetter) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tCONSUMER\tSINCE\tWHAT\tERROR")
	for _, letter := range letters {
		what := fmt.Sprintf("key %q", letter.Key)
		if letter.Source != "" {
			what = fmt.Sprintf("%s, sequence %d", letter.Source, letter.Seq)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", letter.ID, letter.Consumer, letter.At.Local().Format(time.DateTime), what, letter.Error)
	}
	return table.Flush()
}

func showLetterCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "show ID",
		Short: "Print a dead letter with its data, as JSON",
		Args:  cobra.ExactArgs(1),
		RunE: a.action(func(ctx context.Context, args []string) error {
			bus, err := a.connect(ctx, broker.Guest)
			if err != nil {
				return err
			}
			letter, err := bus.DeadLetter(ctx, args[0])
			if err != nil {
				return err
			}
			return printJSON(letter)
		}),
	}
}

// eachLetterCommand makes a command that acts on the named dead letters, or on all.
func eachLetterCommand(a *app, name, short, done string, act func(repair.Kit, context.Context, cdc.DeadLetter) error) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   name + " (ID... | --all)",
		Short: short,
		RunE: a.action(func(ctx context.Context, ids []string) error {
			if all == (len(ids) > 0) {
				return errors.New("name dead letters by their ids, or give --all")
			}
			kit, err := a.repairKit(ctx)
			if err != nil {
				return err
			}
			letters, err := findLetters(ctx, kit.Bus, ids)
			if err != nil {
				return err
			}
			var failures []error
			for _, letter := range letters {
				if err := act(kit, ctx, letter); err != nil {
					failures = append(failures, err)
					continue
				}
				fmt.Println(done, letter.ID)
			}
			return errors.Join(failures...)
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "all dead letters")
	return cmd
}

// findLetters returns the dead letters with these ids, or all if there are no ids.
func findLetters(ctx context.Context, bus *cdc.Bus, ids []string) (letters []cdc.DeadLetter, err error) {
	if len(ids) == 0 {
		return bus.DeadLetters(ctx)
	}
	for _, id := range ids {
		letter, err := bus.DeadLetter(ctx, id)
		if err != nil {
			return nil, err
		}
		letters = append(letters, letter)
	}
	return letters, nil
}
