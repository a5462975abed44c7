package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/processors/crawl"
)

const (
	dataTypeHelp = "SummaryProduct, SummaryProductReview, SummaryCategory or SummarySearchQuery (default all)"
	// stuckLines is how many stuck records are printed for people, unless they ask for more.
	stuckLines = 500
)

func crawlCommand(a *app) *cobra.Command {
	return group("crawl", "Look into crawl verification", stuckCommand(a))
}

// crawlAction is action for a command that reads the console and the analyzer, and needs no NATS.
func (a *app) crawlAction(do func(context.Context, *crawl.Job) error) func(*cobra.Command, []string) error {
	return a.action(func(ctx context.Context, _ []string) error {
		if a.config.Crawl == nil {
			return crawl.ProcessorKind.Missing()
		}
		job, stop, err := crawl.OpenIn(ctx, a.env())
		if err != nil {
			return err
		}
		defer stop()
		return do(ctx, job)
	})
}

func stuckCommand(a *app) *cobra.Command {
	var (
		query  crawl.StuckQuery
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "stuck",
		Short: "List the records that have been Crawling for too long, and why",
		Long: `Lists them oldest first, each with the verdict of sync-crawl-success --explain. Records with no time can never
be verified, and come last. It changes nothing, and needs neither NATS nor a running tailrace.`,
		Args: cobra.NoArgs,
	}
	cmd.RunE = a.crawlAction(func(ctx context.Context, job *crawl.Job) error {
		switch {
		case query.OlderThan < 0:
			return fmt.Errorf("--older-than is %s; it is an age, such as 30m or 24h", query.OlderThan)
		case query.Limit < 0:
			return fmt.Errorf("--limit is %d; it is a number of records, or 0 for all", query.Limit)
		case !asJSON && !cmd.Flags().Changed("limit"):
			query.Limit = stuckLines
		}
		list, err := job.Stuck(ctx, query)
		if err != nil {
			return err
		}
		for _, finding := range list.Findings {
			if finding.Warning {
				zerolog.Ctx(ctx).Warn().Str("fix", finding.Fix).Msg(finding.Problem)
			}
		}
		problems := cdc.Refusal(list.Findings)
		switch {
		case asJSON:
			if err := printJSON(list.Records); err != nil {
				return err
			}
		case list.Total > 0:
			printStuck(list)
		case problems == nil:
			fmt.Printf("No record has been Crawling for more than %s.\n", crawl.AgeText(query.OlderThan))
		}
		return problems
	})
	cmd.Flags().DurationVar(&query.OlderThan, "older-than", crawl.StuckAfter, "list records that were queued at least this long ago, such as 30m or 48h")
	cmd.Flags().StringVar(&query.DataType, "data-type", "", dataTypeHelp)
	cmd.Flags().IntVar(&query.Limit, "limit", 0, fmt.Sprintf("the most records to list, or 0 for all (default %d, or all with --json)", stuckLines))
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func printStuck(list crawl.StuckList) {
	// The key comes last, because a terminal gives Japanese characters two columns each.
	rows := [][]string{{"AGE", "DATA TYPE", "ID", "VERDICT", "KEY"}}
	for _, record := range list.Records {
		age := "-"
		if record.AgeSeconds != nil {
			age = crawl.AgeText(time.Duration(*record.AgeSeconds) * time.Second)
		}
		rows = append(rows, []string{age, record.DataType, strconv.FormatUint(record.ID, 10), record.Verdict, record.Key})
	}
	printColumns("", rows)
	fmt.Println()
	if len(list.Records) < list.Total {
		fmt.Printf("These are the oldest %d of %d; --limit 0 lists all.\n", len(list.Records), list.Total)
	}
	fmt.Println("`tailrace sync-crawl-success --explain ID` shows the analyzer rows that come nearest to a record.")
}
