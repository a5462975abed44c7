package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// format is how the `customer` and `review` commands print.
type format struct{ json, bits bool }

func (f *format) addBitsFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.bits, "bits", false, "also print the weight of each reason")
}

func customerWhyCommand(a *app, f *format) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why ID [ID]",
		Short: "Say why two customers are apart, or list the near misses of one",
		Args:  cobra.RangeArgs(1, 2),
		RunE: a.storeAction(func(ctx context.Context, store *identity.Store, args []string) error {
			ids, err := parseIDs("customer", args)
			if err != nil {
				return err
			}
			if len(ids) == 2 {
				comparison, err := store.Customers.Compare(ctx, ids[0], ids[1])
				if err != nil {
					return err
				}
				return printAs(f.json, comparison, f.printCustomerPair)
			}
			near, err := store.Customers.NearMisses(ctx, ids[0])
			if err != nil {
				return err
			}
			return printAs(f.json, near, func(near []identity.Comparison) {
				for _, comparison := range near {
					f.printCustomerPair(comparison)
				}
				fmt.Println("Near misses:", len(near))
			})
		}),
	}
	f.addBitsFlag(cmd)
	return cmd
}

func (f *format) printCustomerPair(c identity.Comparison) {
	f.printComparison(fmt.Sprintf("Customers %d and %d", c.A.Summary.ID, c.B.Summary.ID), c)
}

// printComparison puts the two people side by side, and marks where both have a value and they differ.
func (f *format) printComparison(title string, c identity.Comparison) {
	printColumns("", [][]string{{title}, {c.Conclusion}})
	rows, right := customerFields(c.A.Summary), customerFields(c.B.Summary)
	for i, left := range rows {
		mark := " "
		if left[1] != right[i][1] && left[1] != "" && right[i][1] != "" {
			mark = "≠"
		}
		rows[i] = append(left, mark, right[i][1])
	}
	rows = slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" && row[3] == "" })
	printColumns("  ", append(rows, []string{"orders", ordersOf(c.A), " ", ordersOf(c.B)}))
	f.printEvidence(c.Evidence, c.Score, c.Reasons)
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

var signs = map[identity.Weight]string{identity.For: "+", identity.Against: "-", identity.Neither: " "}

func (f *format) printEvidence(evidence []identity.Observation, score float64, reasons []match.Reason) {
	var rows [][]string
	for _, o := range evidence {
		rows = append(rows, []string{signs[o.Weighs] + " " + o.Field, o.Text})
	}
	printColumns("  ", rows)
	if !f.bits || len(reasons) == 0 {
		return
	}
	rows = nil
	for _, reason := range reasons {
		rows = append(rows, []string{fmt.Sprintf("%+7.1f", reason.Bits), reason.Field, reason.Finding})
	}
	printColumns("  ", append(rows, []string{fmt.Sprintf("%+7.1f", score), "bits in all"}))
}
