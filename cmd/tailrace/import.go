package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/processors/identity/cutover"
)

const encodingUsage = "the file's encoding if it is not UTF-8, such as windows-1250 (Excel on Polish Windows)"

func customerImportCommand(a *app, asJSON *bool) *cobra.Command {
	var (
		dryRun, replace bool
		encoding        string
		examples        uint32
	)
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Take over the customer ids of the system that tailrace replaces",
		Long: `FILE is a CSV file of person_id,customer_id. Import it before the first run.
Each old id becomes the id of that person's customer, or an alias where two old customers are joined.
Where an old customer is split, its id stays with the larger group. New ids start above the old ones.`,
		Example: "  tailrace customer import old-ids.csv --dry-run\n  tailrace customer import old-ids.csv",
		Args:    cobra.ExactArgs(1),
		RunE: a.pipelineAction(func(ctx context.Context, pipeline *identity.Pipeline, path string) error {
			var personColumn string
			if persons := a.config.Identity.Persons; persons != nil {
				personColumn = persons.ID
			}
			ids, err := cutover.ReadOldIDs(path, encoding, personColumn)
			if err != nil {
				return err
			}
			logWarnings(ctx, ids.Warnings)
			var report identity.IDImport
			if dryRun {
				bar := newProgress("reading and matching", -1)
				report, err = pipeline.CompareIDs(ctx, ids, int(examples), func(rows int) { _ = bar.Set(rows) })
				_ = bar.Finish() // a bar that cannot be drawn is no reason to fail
			} else {
				report, err = pipeline.ImportIDs(ctx, ids, replace)
			}
			if err != nil {
				return err
			}
			return printAs(*asJSON, report, printIDImport)
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "change nothing; report where tailrace agrees with the old system, joins its customers or splits them")
	cmd.Flags().Uint32Var(&examples, "examples", 5, "with --dry-run, show this many joins and as many splits")
	cmd.Flags().BoolVar(&replace, "replace", false, "discard the ids of a file that was imported before")
	cmd.Flags().StringVar(&encoding, "encoding", "", encodingUsage)
	return cmd
}

func reviewImportCommand(a *app, asJSON *bool) *cobra.Command {
	var encoding string
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Take over verdicts on pairs of persons",
		Long: `FILE is a CSV file of person_a,person_b,verdict, where a verdict is same or different.
The verdicts hold like reviewers' answers. Import them before the first run or after it.
If any contradict each other or an earlier answer, they are listed and nothing is imported.`,
		Args: cobra.ExactArgs(1),
		RunE: a.pipelineAction(func(ctx context.Context, pipeline *identity.Pipeline, path string) error {
			verdicts, warnings, err := cutover.ReadVerdicts(path, encoding)
			if err != nil {
				return err
			}
			logWarnings(ctx, warnings)
			report, err := pipeline.ImportVerdicts(ctx, verdicts)
			if err != nil {
				return err
			}
			return printAs(*asJSON, report, func(r identity.VerdictImport) {
				printColumns("", append(sourceCheckRows(r.SourceCheck),
					[]string{"imported as same", count(r.Same)}, []string{"imported as different", count(r.Different)}, []string{"already known", count(r.Known)}))
			})
		}),
	}
	cmd.Flags().StringVar(&encoding, "encoding", "", encodingUsage)
	return cmd
}

// pipelineAction is action for a command that takes a file, and needs both the source and the customer store.
func (a *app) pipelineAction(do func(ctx context.Context, pipeline *identity.Pipeline, path string) error) func(*cobra.Command, []string) error {
	return a.action(func(ctx context.Context, args []string) error {
		if a.config.Identity == nil {
			return identity.ProcessorKind.Missing()
		}
		pipeline, err := identity.Open(a.config, a.sources[a.config.Identity.Source])
		if err != nil {
			return err
		}
		defer pipeline.Close()
		return do(ctx, pipeline, args[0])
	})
}

func logWarnings(ctx context.Context, warnings []string) {
	for _, warning := range warnings {
		zerolog.Ctx(ctx).Warn().Msg(warning)
	}
}

func count(n int) string { return humanize.Comma(int64(n)) }

func share(some, whole int) string {
	return fmt.Sprintf("%s (%.2f%%)", count(some), 100*float64(some)/float64(max(whole, 1)))
}

func sourceCheckRows(check identity.SourceCheck) [][]string {
	rows := [][]string{{"persons in the file", count(check.Persons)}}
	if check.Missing > 0 {
		rows = append(rows, []string{"not in the source", count(check.Missing) + ", such as " + strings.Join(check.MissingExamples, ", ")})
	}
	return rows
}

func printIDImport(r identity.IDImport) {
	rows, c := append(sourceCheckRows(r.SourceCheck), []string{"highest old id", fmt.Sprint(r.Highest)}), r.Comparison
	if c == nil {
		printColumns("", rows)
		if r.AlreadyImported {
			fmt.Println("This file was imported before. Nothing was changed.")
		} else {
			fmt.Println("Imported. `tailrace run` gives out these ids as their persons arrive.")
		}
		return
	}
	printColumns("", append(rows,
		[]string{"persons compared", count(c.Compared) + "; the others are not in the source, not sold or skipped"},
		[]string{"reached by their old id", share(c.Reached, c.Compared)},
		[]string{"old customers", count(c.OldCustomers)},
		[]string{"agreed", share(c.Agreed, c.OldCustomers)},
		[]string{"joins", count(c.Joins)},
		[]string{"splits", count(c.Splits)}))
	printExamples("Joined into one customer", c.JoinExamples)
	printExamples("Split into several customers", c.SplitExamples)
	if r.Live {
		fmt.Println("\nCompared with the customers in identity.store. Nothing was changed.")
	} else {
		fmt.Println("\nCompared with a trial matching of the source. Nothing was changed.")
	}
}

func printExamples(title string, examples []cutover.Example) {
	const shown = 5
	for _, example := range examples {
		fmt.Printf("\n%s:\n", title)
		var rows [][]string
		for _, group := range example {
			persons := "persons " + strings.Join(group.Persons[:min(shown, len(group.Persons))], ", ")
			if more := len(group.Persons) - shown; more > 0 {
				persons += fmt.Sprintf(" and %d more", more)
			}
			if !group.KeepsID {
				persons += " (they lose this id)"
			}
			rows = append(rows, []string{fmt.Sprint("old id ", group.OldID), group.Label, persons})
		}
		printColumns("  ", rows)
	}
}
