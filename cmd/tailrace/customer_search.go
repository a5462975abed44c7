package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/sinks/analytics"
)

func customerSearchCommand(a *app, asJSON *bool) *cobra.Command {
	var limit uint16
	search := &cobra.Command{
		Use:   "search WORDS...",
		Short: "Find customers by name, birth date, city, contact, LDE id or order id",
		Args:  cobra.MinimumNArgs(1),
		RunE: a.storeAction(func(ctx context.Context, store *identity.Store, args []string) error {
			found, err := store.Customers.Search(ctx, strings.Join(args, " "), int(limit))
			if err != nil {
				return err
			}
			return printAs(*asJSON, found, printCustomers)
		}),
	}
	search.Flags().Uint16Var(&limit, "limit", 50, "show at most this many")

	return search
}

func printCustomers(customers []analytics.Customer) {
	rows := [][]string{{"ID", "NAME", "BORN", "CITY", "E-MAILS"}}
	for _, c := range customers {
		rows = append(rows, []string{fmt.Sprint(c.ID), c.FirstName + " " + c.LastName, c.BirthDate, c.City, strings.Join(c.Emails, " ")})
	}
	printColumns("", rows)
}
