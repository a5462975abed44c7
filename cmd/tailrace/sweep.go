package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/lib/terminal"
	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/processors/identity/sweep"
)

type sweepFlags struct {
	table, out string
	json       bool
	sweep.Options
}

func sweepCommand(a *app) *cobra.Command {
	var flags sweepFlags
	cmd := &cobra.Command{
		Use:   "sweep (FILE | --table NAME)",
		Short: "Try customer matching on a sample",
		Long: `Runs a sample of persons through the live pipeline's stages and writes person_id,customer_id.
The sample is a CSV file or a table in identity.analytics. With a truth column, the summary gives precision and recall.
It works in a scratch schema of identity.store, touches no live customer, and resumes when run again.`,
		Example: "  tailrace sweep osoby.csv --out customers.csv\n  tailrace sweep --table samples.march > customers.csv",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		if a.config.Identity == nil {
			return identity.ProcessorKind.Missing()
		}
		sample, err := flags.read(ctx, a, args)
		if err != nil {
			return err
		}
		logWarnings(ctx, sample.Warnings)
		return sample.Run(ctx, sweepProgress(ctx, sample.Len()), flags.save)
	})
	cmd.Flags().StringVar(&flags.table, "table", "", "read the table or view with this `NAME`, written as in SQL")
	cmd.Flags().StringVarP(&flags.out, "out", "o", "", "write the result to this `FILE`, and the summary to standard output (default: result to standard output, summary to standard error)")
	cmd.Flags().BoolVar(&flags.json, "json", false, "print the summary as JSON")
	cmd.Flags().StringToStringVar(&flags.Columns, "column", nil, "`FIELD=HEADING` for a column that is not recognised; FIELD= ignores one; street=A+B joins two")
	cmd.Flags().StringVar(&flags.Encoding, "encoding", "", encodingUsage)
	cmd.Flags().StringVar((*string)(&flags.DateOrder), "date-order", "", "dmy or mdy, if the sample leaves 01/02/1980 open")
	return cmd
}

func (f *sweepFlags) read(ctx context.Context, a *app, files []string) (*sweep.Sample, error) {
	switch {
	case (len(files) == 0) == (f.table == ""):
		return nil, errors.New("name one sample: a CSV file, or --table NAME")
	case f.table != "":
		return sweep.ReadTable(ctx, f.table, a.config.Identity, f.Options)
	case sameFile(files[0], f.out):
		return nil, errors.New("--out is the sample itself; choose another file")
	}
	return sweep.ReadFile(files[0], a.config.Identity, f.Options)
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// sweepProgress draws a bar on a terminal, and otherwise logs a line every few seconds.
func sweepProgress(ctx context.Context, total int) func(done int) {
	bar, logged := newProgress("matching", int64(total)), time.Now()
	return func(done int) {
		_ = bar.Set(done) // a bar that cannot be drawn is no reason to stop
		if !terminal.Is(os.Stderr) && (done == total || time.Since(logged) > 2*time.Second) {
			zerolog.Ctx(ctx).Info().Int("done", done).Int("persons", total).Msg("matching")
			logged = time.Now()
		}
	}
}

func (f *sweepFlags) save(result *sweep.Result) error {
	if f.out == "" {
		return errors.Join(result.WriteCSV(os.Stdout), f.summarise(os.Stderr, result.Summary))
	}
	file, err := os.Create(f.out)
	if err == nil {
		err = errors.Join(result.WriteCSV(file), file.Close())
	}
	if err != nil {
		return fmt.Errorf("%w; the matching is kept, so run the command again with an --out that can be written", err)
	}
	return f.summarise(os.Stdout, result.Summary)
}

func (f *sweepFlags) summarise(to io.Writer, s sweep.Summary) error {
	if f.json {
		return json.NewEncoder(to).Encode(s)
	}
	out := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "columns\t%s\npersons\t%d\n", strings.Join(s.Columns, ", "), s.Persons)
	if s.NotSold > 0 {
		fmt.Fprintf(out, "skipped, not sold\t%d\n", s.NotSold)
	}
	if s.OtherRole > 0 {
		fmt.Fprintf(out, "skipped, other role\t%d\n", s.OtherRole)
	}
	fmt.Fprintf(out, "skipped, incomplete\t%d\ncustomers\t%d\nmerges for review\t%d\n", s.Incomplete, s.Customers, s.Reviews)
	if q := s.Quality; q != nil {
		fmt.Fprintf(out, "pairs\t%d true, %d false, %d missed\nprecision\t%.5f\nrecall\t%.5f\nF1\t%.5f\n",
			q.TruePairs, q.FalsePairs, q.MissedPairs, q.Precision, q.Recall, q.F1)
	}
	return out.Flush()
}
