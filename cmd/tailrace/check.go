package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/broker"
	"github.com/tailrace/tailrace/processors/crawl"
)

func checkCommand(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Test every connection, setting, privilege, table and mapping",
		Long:  "Prints the statement that fixes each finding, and changes nothing. Warnings do not fail it.",
		Args:  cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			nats := subject{name: "nats", check: func(ctx context.Context) ([]cdc.Finding, error) {
				return broker.Check(ctx, a.config.NATS)
			}}
			results := examine(ctx, append([]subject{nats}, a.subjects()...))
			if a.crawl != nil {
				addCrawlCounts(ctx, a.crawl, results)
			}
			if asJSON {
				if err := printJSON(results); err != nil {
					return err
				}
			} else {
				printResults(results)
			}
			for _, result := range results {
				if result.failed() {
					return errors.New("the check failed")
				}
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// checkResult is what was found of one subject. Error says why it could not be examined in full.
type checkResult struct {
	Name     string        `json:"name"`
	Findings []cdc.Finding `json:"findings"`
	Error    string        `json:"error,omitempty"`
	// Notes are facts for the reader to judge.
	Notes []string `json:"notes,omitempty"`
}

// addCrawlCounts notes the records per status. They take a scan of each table, which `run` spares itself.
func addCrawlCounts(ctx context.Context, job *crawl.Job, results []checkResult) {
	result := &results[slices.IndexFunc(results, func(r checkResult) bool { return r.Name == crawl.Name })]
	counts, err := job.Counts(ctx)
	if err != nil && !result.failed() {
		result.Error = err.Error()
	}
	for _, count := range counts {
		result.Notes = append(result.Notes, count.String())
	}
}

func (r checkResult) failed() bool { return r.Error != "" || cdc.Refusal(r.Findings) != nil }

func examine(ctx context.Context, subjects []subject) []checkResult {
	results := make([]checkResult, len(subjects))
	var checks sync.WaitGroup
	for i, subject := range subjects {
		checks.Go(func() {
			findings, err := subject.check(ctx)
			results[i] = checkResult{Name: subject.name, Findings: append([]cdc.Finding{}, findings...)}
			if err != nil {
				results[i].Error = err.Error()
			}
		})
	}
	checks.Wait()
	return results
}

func printResults(results []checkResult) {
	for _, result := range results {
		verdict := "ok  "
		if result.failed() {
			verdict = "FAIL"
		}
		fmt.Println(verdict, result.Name)
		if result.Error != "" {
			fmt.Println("     error:  ", strings.ReplaceAll(result.Error, "\n", "\n              "))
		}
		for _, note := range result.Notes {
			fmt.Println("    ", note)
		}
		for _, finding := range result.Findings {
			label := "problem:"
			if finding.Warning {
				label = "warning:"
			}
			fmt.Printf("     %s %s\n     fix:     %s\n", label, finding.Problem, finding.Fix)
		}
	}
}
