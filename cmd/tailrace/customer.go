package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/sinks/analytics"
)

func customerCommand(a *app) *cobra.Command {
	var asJSON bool
	show := &cobra.Command{
		Use:   "show ID",
		Short: "Show a customer, its orders, and every decision with its reasons",
		Long:  "A retired id leads to the customer that it was merged into.",
		Args:  cobra.ExactArgs(1),
		RunE: a.storeAction(func(ctx context.Context, store *identity.Store, args []string) error {
			id, err := parseID("customer", args[0])
			if err != nil {
				return err
			}
			customer, err := store.Customers.Get(ctx, id)
			if err != nil {
				return err
			}
			return printAs(asJSON, customer, printCustomer)
		}),
	}

	cmd := group("customer", "Look up customers, or import their old ids", customerImportCommand(a, &asJSON), show, customerSearchCommand(a, &asJSON))
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// storeAction is action for a command that works on the customer store.
func (a *app) storeAction(do func(context.Context, *identity.Store, []string) error) func(*cobra.Command, []string) error {
	return a.action(func(ctx context.Context, args []string) error {
		store, err := a.customerStore()
		if store == nil {
			return cmp.Or(err, identity.ProcessorKind.Missing())
		}
		return do(ctx, store, args)
	})
}

// customerStore opens the store for the rest of the command. It is nil if the config has no identity section.
func (a *app) customerStore() (*identity.Store, error) {
	if a.config.Identity == nil {
		return nil, nil
	}
	store, err := identity.OpenStore(a.config.Identity)
	if err == nil {
		a.closers = append(a.closers, store.Close)
	}
	return store, err
}

func parseID(of, typed string) (int64, error) {
	id, err := strconv.ParseInt(typed, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a %s id, which is a number", typed, of)
	}
	return id, nil
}

// customerFields gives labels and values in the order in which they are shown.
func customerFields(c analytics.Customer) [][]string {
	return [][]string{
		{"name", c.FirstName + " " + c.LastName},
		{"gender", c.Gender},
		{"born", c.BirthDate},
		{"e-mails", strings.Join(c.Emails, ", ")},
		{"phones", strings.Join(c.Phones, ", ")},
		{"address", joinPresent(c.Street, c.PostalCode, c.City)},
		{"LDE id", c.LDE},
	}
}

func printCustomer(c identity.Customer) {
	fmt.Println("Customer", c.ID)
	fields := customerFields(c.Customer)
	if len(c.RetiredIDs) > 0 {
		fields = append(fields, []string{"retired ids", strings.Trim(fmt.Sprint(c.RetiredIDs), "[]")})
	}
	if len(c.Reviews) > 0 {
		fields = append(fields, []string{"open reviews", strings.Trim(fmt.Sprint(c.Reviews), "[]")})
	}
	printColumns("  ", fields)

	fmt.Println("\nOrders")
	rows := [][]string{{"ORDER", "PLACED", "PERSON", "ROLE", "NAME", "BORN", "CONTACT"}}
	for _, on := range c.Appearances {
		placed := ""
		if !on.OrderedAt.IsZero() {
			placed = on.OrderedAt.Format(time.DateOnly)
		}
		rows = append(rows, []string{on.OrderID, placed, on.PersonID, on.Role, on.FirstName + " " + on.LastName, on.BirthDate, joinPresent(on.Email, on.Phone, on.City, on.LDE)})
	}
	printColumns("  ", rows)

	for _, d := range c.History {
		printColumns("\n", [][]string{{fmt.Sprintf("%s  %s: person %s and person %s, %+.1f bits", d.At.UTC().Format(time.RFC3339),
			strings.ReplaceAll(string(d.Kind), "_", " "), strings.Join(d.A, ", "), strings.Join(d.B, ", "), d.Score)}})
		printReasons(d.Reasons)
	}
}

func printReasons(reasons []match.Reason) {
	var rows [][]string
	for _, reason := range reasons {
		rows = append(rows, []string{fmt.Sprintf("%+6.1f", reason.Bits), reason.Field, reason.Finding})
	}
	printColumns("  ", rows)
}

func joinPresent(values ...string) string {
	return strings.Join(slices.DeleteFunc(values, func(value string) bool { return value == "" }), ", ")
}
