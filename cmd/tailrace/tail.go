package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/ops/repair"
)

func tailCommand(a *app) *cobra.Command {
	var (
		from     offsetFlags
		typed    []string
		noFollow bool
		withSeq  bool
	)
	cmd := &cobra.Command{
		Use:   "tail SOURCE",
		Short: "Print a source's events, one JSON object a line",
		Long: `Prints events as they arrive, or from an offset on. With --no-follow it stops at the stream's end,
and without an offset starts at the oldest event kept. It moves no consumer.`,
		Args: cobra.ExactArgs(1),
		RunE: a.sourceAction(func(ctx context.Context, kit repair.Kit, source *config.Source) error {
			offset, err := from.offset()
			if err != nil {
				return err
			}
			tables, err := findTables(source, typed)
			if err != nil {
				return err
			}
			history := kit.Bus.Stream(source.Name).History()
			span, err := history.Range(ctx, offset)
			if err != nil {
				return err
			}
			if noFollow {
				return printEvents(ctx, history, span, tables, withSeq)
			}
			if offset == (stream.Offset{}) {
				span.From = span.To + 1
			}
			span.To = stream.Forever
			if err := printEvents(ctx, history, span, tables, withSeq); ctx.Err() == nil {
				return err
			}
			return nil
		}),
	}
	from.register(cmd)
	cmd.Flags().StringArrayVar(&typed, "table", nil, "print only this table's events; may be repeated")
	cmd.Flags().BoolVar(&noFollow, "no-follow", false, "stop at the end of the stream")
	cmd.Flags().BoolVar(&withSeq, "seq", false, `add each event's stream sequence, as "seq"`)
	return cmd
}

// findTables resolves the tables that a user named.
func findTables(source *config.Source, typed []string) (tables []cdc.TableName, err error) {
	for _, name := range typed {
		table, err := cdc.FindTable(source, name)
		if err != nil {
			return nil, err
		}
		tables = append(tables, table)
	}
	return tables, nil
}

func printEvents(ctx context.Context, history stream.History, span stream.Range, tables []cdc.TableName, withSeq bool) error {
	out := bufio.NewWriterSize(os.Stdout, 64<<10)
	err := history.ScanJSON(ctx, span, func(seq uint64, body []byte, more bool) error {
		if rest, isObject := bytes.CutPrefix(body, []byte("{")); withSeq && isObject {
			body = fmt.Appendf(nil, `{"seq":%d,%s`, seq, rest)
		}
		_, _ = out.Write(body) // a bufio.Writer keeps its first error
		if err := out.WriteByte('\n'); more || err != nil {
			return err
		}
		return out.Flush()
	}, tables...)
	return cmp.Or(err, out.Flush())
}
