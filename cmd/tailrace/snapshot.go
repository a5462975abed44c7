package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/ops/repair"
)

func snapshotCommand(a *app) *cobra.Command {
	var (
		typed          []string
		noWait, resync bool
		consent        consent
	)
	cmd := &cobra.Command{
		Use:   "snapshot SOURCE",
		Short: "Read a source's tables afresh",
		Long: `Has capture read the tables again while changes keep streaming; the processors then drop the rows
that are no longer there. If the source has a gap, this command shows it and repairs it: capture starts again
from the present and reads all tables. If capture is down, the request waits for it.`,
		Args: cobra.ExactArgs(1),
		RunE: a.sourceAction(func(ctx context.Context, kit repair.Kit, source *config.Source) error {
			tables, err := findTables(ctx, kit, source, typed, func(name string) []cdc.TableName { return a.newTables(ctx, source, name) })
			if err != nil {
				return err
			}
			err = a.retryOnReconnect(ctx, func() error {
				if err := consent.apply(ctx, a.owner, source.Name); err != nil {
					return err
				}
				return a.requestSnapshot(ctx, kit.Bus, source, tables, resync)
			})
			if err != nil {
				return err
			}
			if noWait {
				fmt.Println("Snapshot requested.")
				return nil
			}
			return showSnapshot(ctx, kit, source.Name)
		}),
	}
	consent.addFlags(cmd)
	cmd.Flags().StringArrayVar(&typed, "table", nil, "read only this table; may be repeated")
	cmd.Flags().BoolVar(&resync, "resync", false, "put a truncate first, so that consumers of your own also drop the rows that are gone")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once the request is stored")
	return cmd
}

// newTables asks the source for the matched tables of a name, since capture may not have found them yet.
func (a *app) newTables(ctx context.Context, source *config.Source, typed string) []cdc.TableName {
	found, err := a.sources[source.Name].Examine(ctx)
	if err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot ask the source which tables its patterns match")
	}
	return slices.DeleteFunc(found.Matched, func(table cdc.TableName) bool { return !table.Is(typed) })
}

// requestSnapshot stores the request. Only if the operator is shown a gap here may capture give up its place in the log for it.
func (a *app) requestSnapshot(ctx context.Context, bus *stream.Bus, source *config.Source, tables []cdc.TableName, resync bool) error {
	s := bus.Stream(source.Name)
	gap, err := capture.FindGap(ctx, s, source, a.sources[source.Name])
	switch {
	case gap != nil:
		fmt.Printf("Source %s has a gap: %s.\nCapture starts again from the present, and reads every table afresh.\n", source.Name, gap.Cause)
		return s.Requests().RepairGap(ctx)
	case err != nil:
		zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot tell whether the source has a gap; if capture stops at one, run this command again")
	}
	if resync {
		return s.Requests().Resync(ctx, tables...)
	}
	return s.Requests().Snapshot(ctx, tables...)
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
