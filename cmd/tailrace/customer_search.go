package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/processors/identity/search"
)

func customerSearchCommand(a *app, asJSON *bool) *cobra.Command {
	var (
		limit  uint16
		offset uint32
		unsold bool
	)
	cmd := &cobra.Command{
		Use:   "search WORDS...",
		Short: "Find customers by name, birth date, city, contact, LDE id or order id",
		Long: `Finds those who have all of the words on any of their orders, cancelled ones included. The closest matches come first.
Write names, dates and phone numbers as you like: "Nowak, Ola 16 grudnia 1995" or "(+48) 728-854-759".`,
		Args: cobra.MinimumNArgs(1),
		RunE: a.storeAction(func(ctx context.Context, store *identity.Store, args []string) error {
			page, err := store.Customers.Search(ctx, identity.SearchRequest{
				Query: strings.Join(args, " "), Offset: int(offset), Limit: int(limit), CustomersOnly: *asJSON && !unsold,
			})
			if err == nil {
				err = printAs(*asJSON, page.Results, printSearchResults)
			}
			if err == nil && page.More {
				fmt.Fprintf(os.Stderr, "There are more. Add a word, or see the next ones with --offset %d\n", int(offset)+int(limit))
			}
			return err
		}),
	}
	cmd.Flags().Uint16Var(&limit, "limit", 50, "show at most this many")
	cmd.Flags().Uint32Var(&offset, "offset", 0, "skip this many")
	cmd.Flags().BoolVar(&unsold, "unsold", false, "with --json, also list persons who have no sold order, and so are not customers")
	return cmd
}

func printSearchResults(results []identity.SearchResult) {
	rows := [][]string{{"ID", "NAME", "BORN", "CITY", "E-MAILS", "MATCHED"}}
	for _, r := range results {
		id := fmt.Sprint(r.ID)
		var reasons []string
		for _, m := range r.Matches {
			reasons = append(reasons, describeMatch(m))
		}
		if r.NoSoldOrder {
			id, reasons = "-", append(reasons, "no sold order")
		}
		rows = append(rows, []string{id, r.FirstName + " " + r.LastName, r.BirthDate, r.City, strings.Join(r.Emails, " "), strings.Join(reasons, "; ")})
	}
	printColumns("", rows)
}

func describeMatch(m search.Match) string {
	remarks := m.Note
	if m.UnsoldStatus != "" {
		remarks = joinPresent(remarks, fmt.Sprintf("order %s is not sold: %s", m.OrderID, m.UnsoldStatus))
	}
	if remarks == "" {
		return m.Field + " " + m.Value
	}
	return fmt.Sprintf("%s %s (%s)", m.Field, m.Value, remarks)
}
