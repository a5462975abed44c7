package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/ops/repair"
)

func deadLettersCommand(a *app) *cobra.Command {
	return group("dead-letters", "List, show, retry or drop what a consumer could not handle",
		listLettersCommand(a),
		showLetterCommand(a),
		eachLetterCommand(a, "retry", "Give dead letters back to their consumers, once the cause is fixed", "Retrying", repair.Kit.Retry),
		eachLetterCommand(a, "drop", "Give dead letters up, and erase the data in them", "Dropped", repair.Kit.Drop),
	)
}

// deadLettersKit is repairKit, and also fails if the dead letters are those of another installation.
func (a *app) deadLettersKit(ctx context.Context) (repair.Kit, error) {
	kit, err := a.unverifiedKit(ctx)
	if err == nil {
		err = a.owner.VerifyDeadLetters(ctx)
	}
	return kit, err
}

func listLettersCommand(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List dead letters, oldest first, without their data",
		Args:  cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			kit, err := a.deadLettersKit(ctx)
			if err != nil {
				return err
			}
			letters, err := consume.DeadLettersOf(kit.Bus).List(ctx)
			if err != nil {
				return err
			}
			for i := range letters {
				letters[i] = letters[i].WithoutData()
			}
			return printAs(asJSON, append([]consume.DeadLetter{}, letters...), printLetters)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printLetters(letters []consume.DeadLetter) {
	if len(letters) == 0 {
		fmt.Fprintln(os.Stderr, "There are no dead letters.")
		return
	}
	rows := [][]string{{"ID", "CONSUMER", "SINCE", "WHAT", "ERROR"}}
	for _, letter := range letters {
		what := fmt.Sprintf("key %q", letter.Key)
		if letter.Source != "" {
			what = fmt.Sprintf("%s, sequence %d", letter.Source, letter.Seq)
		}
		rows = append(rows, []string{letter.ID, letter.Consumer, letter.At.Local().Format(time.DateTime), what, letter.Error})
	}
	printColumns("", rows)
}

func showLetterCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "show ID",
		Short: "Print a dead letter with its data, as JSON",
		Args:  cobra.ExactArgs(1),
		RunE: a.action(func(ctx context.Context, args []string) error {
			kit, err := a.deadLettersKit(ctx)
			if err != nil {
				return err
			}
			letter, err := consume.DeadLettersOf(kit.Bus).Get(ctx, args[0])
			if err != nil {
				return err
			}
			return printJSON(letter)
		}),
	}
}

// eachLetterCommand makes a command that acts on the named dead letters, or on all.
func eachLetterCommand(a *app, name, short, done string, act func(repair.Kit, context.Context, consume.DeadLetter) error) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   name + " (ID... | --all)",
		Short: short,
		RunE: a.action(func(ctx context.Context, ids []string) error {
			if all == (len(ids) > 0) {
				return errors.New("name dead letters by their ids, or give --all")
			}
			kit, err := a.deadLettersKit(ctx)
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
func findLetters(ctx context.Context, bus *stream.Bus, ids []string) (letters []consume.DeadLetter, err error) {
	if len(ids) == 0 {
		return consume.DeadLettersOf(bus).List(ctx)
	}
	for _, id := range ids {
		letter, err := consume.DeadLettersOf(bus).Get(ctx, id)
		if err != nil {
			return nil, err
		}
		letters = append(letters, letter)
	}
	return letters, nil
}
