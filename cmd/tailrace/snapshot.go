package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/ops/repair"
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
		RunE: a.sourceAction(func(ctx context.Context, kit repair.Kit, source *config.Source) error {
			tables, err := findTables(source, typed)
			if err != nil {
				return err
			}
			request := kit.Bus.Stream(source.Name).Requests().Snapshot
			if resync {
				request = kit.Bus.Stream(source.Name).Requests().Resync
			}
			if err := request(ctx, tables...); err != nil {
				return err
			}
			if noWait {
				fmt.Println("Snapshot requested.")
				return nil
			}
			return showSnapshot(ctx, kit, source.Name)
		}),
	}
	cmd.Flags().StringArrayVar(&typed, "table", nil, "read only this table; may be repeated")
	cmd.Flags().BoolVar(&resync, "resync", false, "put a truncate first, so that consumers of your own also drop the rows that are gone")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once the request is stored")
	return cmd
}

func showSnapshot(ctx context.Context, kit repair.Kit, source string) error {
	bar := newProgress("snapshot", -1)
	err := kit.AwaitSnapshot(ctx, source, func(table stream.SnapshotProgress) {
		bar.Describe(fmt.Sprintf("%s, about %d rows", table.Table, table.Estimate))
		_ = bar.Set64(table.Rows)
	})
	switch _ = bar.Finish(); {
	case errors.Is(err, repair.ErrCaptureDown):
		fmt.Println("Snapshot requested. Capture is not running; it will take the snapshot when it starts.")
	case err != nil:
		return err
	default:
		fmt.Println("Snapshot done.")
	}
	return nil
}
