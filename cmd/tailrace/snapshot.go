package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/broker"
)

func snapshotCommand(a *app) *cobra.Command {
	var (
		typed          []string
		noWait, resync bool
	)
	cmd := &cobra.Command{
		Use:   "snapshot SOURCE",
		Short: "Read a source's tables afresh",
		Long: `Has capture read the tables again while changes keep streaming; the processors then drop the rows
that are no longer there. This also repairs a source that has stopped at a gap, by reading all its tables.
If capture is down, the request waits for it.`,
		Args: cobra.ExactArgs(1),
		RunE: a.action(func(ctx context.Context, args []string) error {
			source := args[0]
			if _, err := a.config.Source(source); err != nil {
				return err
			}
			tables, err := a.findTables(source, typed...)
			if err != nil {
				return err
			}
			bus, err := a.connect(ctx, broker.Guest)
			if err != nil {
				return err
			}
			request := bus.Stream(source).RequestSnapshot
			if resync {
				request = bus.Stream(source).RequestResync
			}
			if err := request(ctx, tables...); err != nil {
				return err
			}
			if noWait {
				fmt.Println("Snapshot requested.")
				return nil
			}
			return awaitSnapshot(ctx, bus, source)
		}),
	}
	cmd.Flags().StringArrayVar(&typed, "table", nil, "read only this table; may be repeated")
	cmd.Flags().BoolVar(&resync, "resync", false, "put a truncate first, so that consumers of your own also drop the rows that are gone")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once the request is stored")
	return cmd
}

// awaitSnapshot shows progress for as long as capture is working.
func awaitSnapshot(ctx context.Context, bus *cdc.Bus, source string) error {
	const patience = 10 * time.Second // a capture that has stopped at a gap needs a moment to start again
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := bus.Stream(source).Sync(ctx)
		done <- err
	}()

	bar := newProgress("snapshot", -1)
	for worked := time.Now(); ; {
		report, up, err := bus.Report(ctx, cdc.CapturePart(source))
		switch {
		case err != nil:
			return err
		case !up:
			_ = bar.Finish()
			fmt.Println("Snapshot requested. Capture is not running; it will take the snapshot when it starts.")
			return nil
		case report.Error == "":
			worked = time.Now()
		case time.Since(worked) > patience:
			return fmt.Errorf("the snapshot is requested, but capture is %s: %s", report.State, report.Error)
		}
		if len(report.Snapshots) > 0 {
			table := report.Snapshots[0]
			bar.Describe(fmt.Sprintf("%s, about %d rows", table.Table, table.Estimate))
			_ = bar.Set64(table.Rows)
		}
		select {
		case err := <-done:
			if _ = bar.Finish(); err == nil {
				fmt.Println("Snapshot done.")
			}
			return err
		case <-time.After(500 * time.Millisecond):
		}
	}
}
