package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/terminal"
	"github.com/tailrace/tailrace/internal/ops/broker"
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
		Long: `Matches a sample of persons by the live pipeline's rules, in memory, and writes person_id,customer_id.
The sample is a CSV file or a table in identity.analytics. With a truth column, the summary gives precision and recall.
A file needs no config and no database. With a config, the sweep uses its identity section, and resumes when run again.`,
		Example: "  tailrace sweep osoby.csv --out customers.csv\n  tailrace sweep --table samples.march > customers.csv",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := flags.config(a.path, cmd.Flags().Changed("config"))
		if err != nil {
			return err
		}
		return flags.run(cmd.Context(), c, args)
	}
	cmd.Flags().StringVar(&flags.table, "table", "", "read the table or view with this `NAME`, written as in SQL")
	cmd.Flags().StringVarP(&flags.out, "out", "o", "", "write the result to this `FILE`, and the summary to standard output (default: result to standard output, summary to standard error)")
	cmd.Flags().BoolVar(&flags.json, "json", false, "print the summary as JSON")
	cmd.Flags().StringToStringVar(&flags.Columns, "column", nil, "`FIELD=HEADING` for a column that is not recognised; FIELD= ignores one; street=A+B joins two")
	cmd.Flags().StringVar(&flags.Encoding, "encoding", "", encodingUsage)
	cmd.Flags().StringVar((*string)(&flags.DateOrder), "date-order", "", "dmy or mdy, if the sample leaves 01/02/1980 open")
	return cmd
}

// config returns nil if a sweep of a file is to run on the defaults: when -c was not given, and the usual file is absent or has no identity section.
func (f *sweepFlags) config(path string, named bool) (*config.Config, error) {
	optional := !named && f.table == ""
	if _, err := os.Lstat(path); optional && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	c, err := config.Load(path)
	switch {
	case err != nil || c.Identity != nil:
		return c, err
	case optional:
		return nil, nil
	}
	return nil, identity.ProcessorKind.Missing()
}

func (f *sweepFlags) run(ctx context.Context, c *config.Config, files []string) error {
	tuneCollectorForBatch()
	settings, job := config.DefaultIdentity(), sweep.Job{Version: buildVersion(), Save: f.save}
	if c != nil {
		settings, job.ResumeDir = c.Identity, resumeDir(ctx, c)
		var cleaning sync.WaitGroup
		cleaning.Go(func() { dropOldSweeps(ctx, settings) })
		defer cleaning.Wait()
	}
	spinner := newProgress("reading", -1)
	sample, err := f.read(ctx, settings, files)
	_ = spinner.Finish() // a spinner that cannot be drawn is no reason to fail
	if err != nil {
		return err
	}
	for _, warning := range sample.Warnings {
		zerolog.Ctx(ctx).Warn().Msg(warning)
	}
	job.Progress = sweepProgress(ctx, sample.Len())
	return sample.Run(ctx, job)
}

// resumeDir returns "" if data_dir cannot be used, since a sweep can finish without it.
func resumeDir(ctx context.Context, c *config.Config) string {
	dir, err := broker.DataDir(c)
	if err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg(sweep.CannotResume)
		return ""
	}
	return dir
}

// dropOldSweeps removes the personal data that an interrupted sweep of the first release left in identity.store.
// A sweep does not need the store, so it does not wait long for it, and leaves any failure to `run`.
func dropOldSweeps(ctx context.Context, settings *config.Identity) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if err := identity.DropAbandoned(ctx, settings); err != nil {
		zerolog.Ctx(ctx).Debug().Err(err).Msg("could not look for abandoned scratch schemas")
	}
}

func (f *sweepFlags) read(ctx context.Context, settings *config.Identity, files []string) (*sweep.Sample, error) {
	switch {
	case (len(files) == 0) == (f.table == ""):
		return nil, errors.New("name one sample: a CSV file, or --table NAME")
	case f.table != "":
		return sweep.ReadTable(ctx, f.table, settings, f.Options)
	case sameFile(files[0], f.out):
		return nil, errors.New("--out is the sample itself; choose another file")
	}
	return sweep.ReadFile(files[0], settings, f.Options)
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
		return fmt.Errorf("--out cannot be written: %w", err)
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
