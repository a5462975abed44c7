package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/processors/identity"
)

const followsLater = "The store has the change at once; `tailrace wait` returns once analytics shows it."

// correcting makes cmd a command that answers or corrects in somebody's name.
func (a *app) correcting(cmd *cobra.Command, do func(context.Context, identity.Corrector, []string) error) *cobra.Command {
	var by, note string
	cmd.Flags().StringVar(&by, "by", "", "who decided this (default: the system user)")
	cmd.Flags().StringVar(&note, "note", "", "why, for the customer's history")
	cmd.RunE = a.storeAction(func(ctx context.Context, store *identity.Store, args []string) error {
		bus, _ := a.connect(ctx, broker.Guest) // without NATS, the stages find the work by themselves
		return do(ctx, store.Corrector(bus, cmp.Or(by, systemUser()), note), args)
	})
	return cmd
}

func customerMergeCommand(a *app, asJSON *bool) *cobra.Command {
	return a.correcting(&cobra.Command{
		Use:   "merge ID ID...",
		Short: "Join customers who are one person",
		Long:  "They stay joined whatever the evidence says, until `tailrace review undo`. " + followsLater,
		Args:  cobra.MinimumNArgs(2),
	}, func(ctx context.Context, corrector identity.Corrector, args []string) error {
		ids, err := parseIDs("customer", args)
		if err != nil {
			return err
		}
		answer, err := corrector.Merge(ctx, ids, "")
		if err != nil {
			return err
		}
		return printAs(*asJSON, answer, printCorrection)
	})
}

func customerSplitCommand(a *app, asJSON *bool) *cobra.Command {
	var persons []string
	cmd := a.correcting(&cobra.Command{
		Use:   "split ID --person PERSON_ID...",
		Short: "Move some of a customer's appearances to a customer of their own",
		Long: "`tailrace customer show ID` lists the person ids. The same person in another role on the same order moves too. " +
			"The two stay apart until `tailrace review undo`, and later orders go to the one whom they fit. " + followsLater,
		Example: "  tailrace customer split 14671 --person 20031 20470 --note 'the father, by phone'",
		Args:    cobra.MinimumNArgs(1),
	}, func(ctx context.Context, corrector identity.Corrector, args []string) error {
		id, err := parseID("customer", args[0])
		if err != nil {
			return err
		}
		answer, err := corrector.Split(ctx, id, append(persons, args[1:]...), "")
		if err != nil {
			return err
		}
		return printAs(*asJSON, answer, printCorrection)
	})
	cmd.Flags().StringSliceVar(&persons, "person", nil, "the ids of the persons to move")
	_ = cmd.MarkFlagRequired("person") // it fails only for a flag that does not exist
	return cmd
}

func reviewUndoCommand(a *app, asJSON *bool) *cobra.Command {
	return a.correcting(&cobra.Command{
		Use:   "undo ID",
		Short: "Take back an answer, a merge or a split",
		Long:  "`tailrace review list --answered` lists the ids. The customers get back the ids that they had, and a review returns to the queue. " + followsLater,
		Args:  cobra.ExactArgs(1),
	}, func(ctx context.Context, corrector identity.Corrector, args []string) error {
		id, err := parseID("review", args[0])
		if err != nil {
			return err
		}
		answer, err := corrector.Undo(ctx, id, time.Time{})
		if err != nil {
			return err
		}
		return printAs(*asJSON, answer, func(answer identity.Answer) {
			fmt.Printf("Answer %d undone.\n", answer.ID)
			printOutcome(answer)
		})
	})
}

func printCorrection(answer identity.Answer) {
	fmt.Printf("Answer %d: %s. `tailrace review undo %[1]d` takes it back.\n", answer.ID, inWords(answer.Kind))
	printOutcome(answer)
}

func printOutcome(answer identity.Answer) {
	var rows [][]string
	for _, c := range answer.Customers {
		rows = append(rows, []string{fmt.Sprint("customer ", c.ID), c.FirstName + " " + c.LastName, c.BirthDate})
	}
	printColumns("  ", rows)
}

func printAnswers(answers []identity.Answer) {
	rows := [][]string{{"ID", "WHEN", "WHO", "WHAT", "CUSTOMERS", "STATE", "NOTE"}}
	for _, answer := range answers {
		var customers []string
		for _, c := range answer.Customers {
			customers = append(customers, fmt.Sprint(c.ID, " ", c.FirstName, " ", c.LastName))
		}
		state := "no longer applies"
		if answer.InForce {
			state = "in force"
		} else if answer.Undone != nil {
			state = "undone by " + answer.Undone.By
		}
		rows = append(rows, []string{fmt.Sprint(answer.ID), answer.At.Local().Format(time.DateTime), answer.By, inWords(answer.Kind), strings.Join(customers, ", "), state, answer.Note})
	}
	printColumns("", rows)
}

func inWords(kind identity.Kind) string { return strings.ReplaceAll(string(kind), "_", " ") }
