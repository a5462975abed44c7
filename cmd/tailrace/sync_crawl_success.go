package main

import (
	"context"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/crawl"
)

func syncCrawlSuccessCommand(a *app) *cobra.Command {
	var (
		dataType string
		limit    int
		dryRun   bool
		explain  uint64
	)
	cmd := &cobra.Command{
		Use:     "sync-crawl-success",
		Aliases: []string{"analyzerdb:sync-crawl-success-from-analyzer"},
		Short:   "Check every Crawling record once, or explain one",
		Long: `Makes one pass with the rule that run applies, and exits. It needs neither NATS nor binlog privileges.
With --dry-run it is an audit: beside a running tailrace it finds nothing.`,
		Args: cobra.NoArgs,
	}
	cmd.RunE = a.crawlAction(func(ctx context.Context, job *crawl.Job) error {
		switch {
		case cmd.Flags().Changed("explain"):
			explanations, err := job.Explain(ctx, dataType, explain)
			printExplanations(explanations)
			return err
		case limit < 1 || limit > config.MaxCrawlBatch:
			return fmt.Errorf("--limit is %d; it is the batch size, from 1 to %d", limit, config.MaxCrawlBatch)
		case cmd.Flags().Changed("limit"):
			a.config.Crawl.BatchSize = limit
		}
		if a.config.Crawl.Shadow && !dryRun {
			zerolog.Ctx(ctx).Warn().Msg("crawl.shadow is set, so this is a dry run")
			dryRun = true
		}
		if dryRun {
			outcomes, err := job.DryRun(ctx, dataType)
			printDryRun(outcomes)
			return err
		}
		outcomes, err := job.Pass(ctx, dataType)
		for _, outcome := range outcomes {
			fmt.Printf("%s: %d examined, %d updated\n", outcome.DataType, outcome.Examined, outcome.Updated)
		}
		return err
	})
	cmd.Flags().StringVar(&dataType, "data-type", "", dataTypeHelp)
	cmd.Flags().IntVar(&limit, "limit", 100, "records per transaction, in place of crawl.batch_size")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list the records that would be marked, and change nothing")
	cmd.Flags().Uint64Var(&explain, "explain", 0, "say why the record with this `ID` has its status, and change nothing")
	return cmd
}

func printDryRun(outcomes []crawl.Outcome) {
	const mostIDs = 100
	for _, outcome := range outcomes {
		fmt.Printf("%s: %d examined, %d would be updated", outcome.DataType, outcome.Examined, len(outcome.Due))
		separator := ": "
		for _, id := range outcome.Due[:min(len(outcome.Due), mostIDs)] {
			fmt.Print(separator, id)
			separator = ", "
		}
		if len(outcome.Due) > mostIDs {
			fmt.Printf(" and %d more", len(outcome.Due)-mostIDs)
		}
		fmt.Println()
	}
}

func printExplanations(explanations []crawl.Explanation) {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer out.Flush()
	for _, e := range explanations {
		timeLabel := "queued"
		if !e.Crawling {
			timeLabel = "updated"
		}
		fmt.Fprintf(out, "%s %d: %s\n  key\t%s\n  %s\t%s\n  verdict\t%s\n", e.DataType, e.ID, e.Status, e.Key, timeLabel, e.Queued, e.Verdict)
		for _, row := range e.Nearest {
			fmt.Fprintf(out, "  row\tmall %s, %s %q, crawled %s: %s\n", row.Mall, row.Column, row.Value, row.Crawled, row.Remark)
		}
	}
}
