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

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/sinks/analytics"
)

func customerCommand(a *app) *cobra.Command {
	var f format
	show := &cobra.Command{
		Use:   "show ID",
		Short: "Show a customer, its orders, and every decision with its reasons",
		Long:  "A retired id leads to the customer that it was merged into. --json prints all that the store holds about the person.",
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
			return printAs(f.json, customer, f.printCustomer)
		}),
	}
	f.addBitsFlag(show)

	cmd := group("customer", "Look up and correct customers", show, customerSearchCommand(a, &f.json),
		customerWhyCommand(a, &f), customerMergeCommand(a, &f.json), customerSplitCommand(a, &f.json), customerImportCommand(a, &f.json))
	cmd.PersistentFlags().BoolVar(&f.json, "json", false, "print JSON")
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
	id, err := strconv.ParseInt(strings.TrimPrefix(typed, "#"), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a %s id, which is a number", typed, of)
	}
	return id, nil
}

func parseIDs(of string, typed []string) (ids []int64, err error) {
	ids = make([]int64, len(typed))
	for i := 0; i < len(typed) && err == nil; i++ {
		ids[i], err = parseID(of, typed[i])
	}
	return ids, err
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

func (f *format) printCustomer(c identity.Customer) {
	fmt.Println("Customer", c.ID)
	fields := customerFields(c.Customer)
	if len(c.RetiredIDs) > 0 {
		fields = append(fields, []string{"retired ids", strings.Trim(fmt.Sprint(c.RetiredIDs), "[]")})
	}
	if len(c.Reviews) > 0 {
		fields = append(fields, []string{"open reviews", strings.Trim(fmt.Sprint(c.Reviews), "[]")})
	}
	printColumns("  ", fields)

	printOrders(c.Orders)
	printAppearances(slices.Concat(c.Appearances, c.Uncounted))
	for _, d := range c.History {
		title := d.At.UTC().Format(time.RFC3339) + "  " + inWords(d.Kind)
		if d.Answer != 0 {
			title += fmt.Sprintf(" (answer %d, by %s)", d.Answer, cmp.Or(d.By, "a reviewer"))
		}
		printColumns("\n", [][]string{{title}})
		printColumns("  ", [][]string{{d.Text}})
		if d.Note != "" {
			printColumns("  ", [][]string{{"Note: " + d.Note}})
		}
		f.printEvidence(d.Evidence, d.Score, d.Reasons)
	}
}

func printOrders(orders []identity.Order) {
	fmt.Println("\nOrders")
	rows := [][]string{{"ORDER", "PLACED", "STATUS", "DETAILS"}}
	for _, order := range orders {
		placed := ""
		if !order.OrderedAt.IsZero() {
			placed = order.OrderedAt.Format(time.DateOnly)
		}
		var details []string
		for _, value := range cdc.Row(order.Details).All() {
			details = append(details, cmp.Or(value.Str, strings.TrimPrefix(value.Raw, "null")))
		}
		rows = append(rows, []string{order.ID, placed, order.Status, joinPresent(details...)})
	}
	printColumns("  ", rows)
}

func printAppearances(appearances []identity.Appearance) {
	fmt.Println("\nAppearances")
	rows := [][]string{{"PERSON", "ORDER", "ROLE", "NAME", "BORN", "CONTACT"}}
	for _, on := range appearances {
		row := []string{on.PersonID, on.OrderID, on.Role, on.WrittenName, on.BirthDate, joinPresent(on.Email, on.Phone, on.City, on.LDE)}
		if on.NotCounted != "" {
			row = append(row, "not counted: "+on.NotCounted)
		}
		rows = append(rows, row)
	}
	printColumns("  ", rows)
}

func joinPresent(values ...string) string {
	return strings.Join(slices.DeleteFunc(values, func(value string) bool { return value == "" }), ", ")
}
