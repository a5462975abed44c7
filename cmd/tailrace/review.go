package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/processors/identity"
)

func reviewCommand(a *app) *cobra.Command {
	var f format
	confirm := answerCommand(a, &f, identity.Confirmed, identity.Corrector.Confirm, &cobra.Command{
		Use:   "confirm ID...",
		Short: "Keep a merge",
	})
	reject := answerCommand(a, &f, identity.Rejected, identity.Corrector.Reject, &cobra.Command{
		Use:   "reject ID...",
		Short: "Undo a merge, and keep those people apart",
		Long:  followsLater,
	})
	cmd := group("review", "Judge the merges that were made on weak evidence",
		reviewListCommand(a, &f), confirm, reject, reviewUndoCommand(a, &f.json), reviewImportCommand(a, &f.json))
	cmd.PersistentFlags().BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func reviewListCommand(a *app, f *format) *cobra.Command {
	var (
		answered bool
		after    int64
		limit    uint32
	)
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the merges that await review, oldest first",
		Args:  cobra.NoArgs,
		RunE: a.storeAction(func(ctx context.Context, store *identity.Store, _ []string) error {
			most := int(cmp.Or(limit, math.MaxInt32))
			if answered {
				answers, err := store.Reviews.Answered(ctx, after, most)
				if err != nil {
					return err
				}
				return printAs(f.json, answers, printAnswers)
			}
			reviews, err := store.Reviews.List(ctx, after, most)
			if err != nil {
				return err
			}
			return printAs(f.json, reviews, func(reviews []identity.Review) {
				for _, review := range reviews {
					f.printComparison(fmt.Sprintf("Review %d: customer %d, version %s", review.ID, review.Customer, review.Version), review.Comparison)
				}
				fmt.Println("Reviews listed:", len(reviews))
			})
		}),
	}
	cmd.Flags().BoolVar(&answered, "answered", false, "list the answers, merges and splits instead, newest first")
	cmd.Flags().Int64Var(&after, "after", 0, "start after this id, such as the last of the previous page")
	cmd.Flags().Uint32Var(&limit, "limit", 0, "show at most this many; 0 shows all")
	f.addBitsFlag(cmd)
	return cmd
}

type answerFunc func(identity.Corrector, context.Context, int64, string) (identity.Answer, error)

// answerCommand goes on past a review that cannot be answered, and reports it at the end.
func answerCommand(a *app, f *format, verdict identity.Kind, answer answerFunc, cmd *cobra.Command) *cobra.Command {
	var seen string
	cmd.Args = cobra.MinimumNArgs(1)
	cmd.Flags().StringVar(&seen, "if-version", "", "refuse if the records are no longer those that were listed with this version")
	return a.correcting(cmd, func(ctx context.Context, corrector identity.Corrector, args []string) error {
		var failures []error
		var done []string
		answered := []int64{}
		for _, text := range args {
			id, err := parseID("review", text)
			if err == nil {
				_, err = answer(corrector, ctx, id, seen)
			}
			if failures = append(failures, err); err == nil {
				answered, done = append(answered, id), append(done, text)
			}
		}
		if len(done) > 0 && len(done) < len(args) { // the command fails, so nothing else would record these
			a.recordCommand(cmd, done)
		}
		if f.json {
			return errors.Join(append(failures, printJSON(map[identity.Kind][]int64{verdict: answered}))...)
		}
		for _, id := range answered {
			fmt.Printf("Review %d %s.\n", id, verdict)
		}
		return errors.Join(failures...)
	})
}
