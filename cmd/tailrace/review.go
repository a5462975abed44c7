package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/processors/identity"
)

func reviewCommand(a *app) *cobra.Command {
	var (
		asJSON bool
		after  int64
		limit  uint32
	)
	list := &cobra.Command{
		Use:   "list",
		Short: "List the merges that await review, oldest first",
		Args:  cobra.NoArgs,
		RunE: a.storeAction(func(ctx context.Context, store *identity.Store, _ []string) error {
			reviews, err := store.Reviews.List(ctx, after, int(cmp.Or(limit, math.MaxInt32)))
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(reviews)
			}
			for _, review := range reviews {
				printReview(review)
			}
			fmt.Println("Reviews listed:", len(reviews))
			return nil
		}),
	}
	list.Flags().Int64Var(&after, "after", 0, "start after the review with this id")
	list.Flags().Uint32Var(&limit, "limit", 0, "show at most this many; 0 shows all")

	confirm := &cobra.Command{
		Use:   "confirm ID...",
		Short: "Keep a merge",
		Args:  cobra.MinimumNArgs(1),
		RunE: a.storeAction(func(ctx context.Context, store *identity.Store, args []string) error {
			return answerReviews(args, identity.Confirmed, asJSON, func(id int64) error { return store.Reviews.Confirm(ctx, id) })
		}),
	}
	reject := &cobra.Command{
		Use:   "reject ID...",
		Short: "Undo a merge, and never merge those people again",
		Long:  "Stage2 parts them as soon as it runs; `tailrace wait` returns once analytics shows it.",
		Args:  cobra.MinimumNArgs(1),
		RunE: a.storeAction(func(ctx context.Context, store *identity.Store, args []string) error {
			bus, _ := a.connect(ctx, broker.Guest) // without NATS, Stage2 finds the work by itself
			return answerReviews(args, identity.Rejected, asJSON, func(id int64) error { return store.Reviews.Reject(ctx, bus, id) })
		}),
	}

	cmd := group("review", "Judge the merges that were made on weak evidence", list, confirm, reject, reviewImportCommand(a, &asJSON))
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// answerReviews goes on past a review that cannot be answered, and reports it at the end.
func answerReviews(typed []string, verdict identity.Kind, asJSON bool, answer func(id int64) error) error {
	var failures []error
	answered := []int64{}
	for _, text := range typed {
		id, err := parseID("review", text)
		if err == nil {
			err = answer(id)
		}
		if failures = append(failures, err); err == nil {
			answered = append(answered, id)
		}
	}
	if asJSON {
		return errors.Join(append(failures, printJSON(map[identity.Kind][]int64{verdict: answered}))...)
	}
	for _, id := range answered {
		fmt.Printf("Review %d %s.\n", id, verdict)
	}
	return errors.Join(failures...)
}

// printReview puts the two people side by side, and marks where both have a value and they differ.
func printReview(review identity.Review) {
	fmt.Printf("Review %d: customer %d, %+.1f bits\n", review.ID, review.Customer, review.Score)
	rows, right := customerFields(review.A.Summary), customerFields(review.B.Summary)
	for i, left := range rows {
		mark := " "
		if left[1] != right[i][1] && left[1] != "" && right[i][1] != "" {
			mark = "≠"
		}
		rows[i] = append(left, mark, right[i][1])
	}
	rows = slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" && row[3] == "" })
	printColumns("  ", append(rows, []string{"orders", ordersOf(review.A), " ", ordersOf(review.B)}))
	printReasons(review.Reasons)
	fmt.Println()
}

func ordersOf(side identity.Side) string {
	const shown = 5
	var ids []string
	for _, appearance := range side.Appearances {
		ids = append(ids, appearance.OrderID)
	}
	if ids = slices.Compact(ids); len(ids) > shown {
		ids = append(ids[:shown], fmt.Sprintf("and %d more", len(ids)-shown))
	}
	return strings.Join(ids, ", ")
}
