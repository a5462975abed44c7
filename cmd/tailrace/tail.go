package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/ops/repair"
	"github.com/tailrace/tailrace/internal/ops/rowhistory"
)

func tailCommand(a *app) *cobra.Command {
	var (
		from     offsetFlags
		typed    []string
		key      string
		noFollow bool
		withSeq  bool
	)
	var cmd *cobra.Command
	cmd = &cobra.Command{
		Use:   "tail SOURCE",
		Short: "Print a source's events, one JSON object a line",
		Long: `Prints events as they arrive, or from an offset on. With --no-follow it stops at the stream's end,
and without an offset starts at the oldest event kept. It moves no consumer.

--key prints one row's events, under the keys that it had before and after too. Give a key of several
columns as '7, 2' or 'order_id=7, line=2'. To see the row's whole history, add --no-follow.`,
		Args: cobra.ExactArgs(1),
		RunE: a.sourceAction(func(ctx context.Context, kit repair.Kit, source *config.Source) error {
			if cmd.Flags().Changed("key") && key == "" {
				return errors.New("--key is empty; give the row's key, such as 7 or '7, 2'")
			}
			offset, err := from.offset()
			if err != nil {
				return err
			}
			var (
				s      = kit.Bus.Stream(source.Name)
				tables []cdc.TableName
				span   stream.Range
			)
			err = a.retryOnReconnect(ctx, func() (err error) {
				if tables, err = findTables(ctx, kit, source, typed, func(name string) []cdc.TableName { return absentTable(source, name) }); err == nil {
					span, err = s.History().Range(ctx, offset)
				}
				return err
			})
			if err != nil {
				return err
			}
			if !noFollow {
				if offset == (stream.Offset{}) {
					span.From = span.To + 1
				}
				span.To = stream.Forever
			}
			out := &eventPrinter{Writer: bufio.NewWriterSize(os.Stdout, 64<<10), withSeq: withSeq}
			err = a.retryOnReconnect(ctx, func() error {
				span.From = max(span.From, out.last+1)
				if key != "" {
					return out.printRow(ctx, rowhistory.NewIndex(s, tables...), key, span)
				}
				return s.History().ScanJSON(ctx, span, out.print, tables...)
			})
			if !noFollow && ctx.Err() != nil {
				err = nil
			}
			return cmp.Or(err, out.Flush())
		}),
	}
	from.register(cmd)
	cmd.Flags().StringArrayVar(&typed, "table", nil, "print only this table's events; may be repeated")
	cmd.Flags().StringVar(&key, "key", "", "print only the events of the row with this key")
	cmd.Flags().BoolVar(&noFollow, "no-follow", false, "stop at the end of the stream")
	cmd.Flags().BoolVar(&withSeq, "seq", false, `add each event's stream sequence, as "seq"`)
	return cmd
}

type eventPrinter struct {
	*bufio.Writer
	withSeq bool
	// last is the sequence of the last event that was printed.
	last uint64
}

// print writes one event. more says that the next is already waiting, so that flushing can wait too.
func (p *eventPrinter) print(seq uint64, body []byte, more bool) error {
	p.last = seq
	if rest, isObject := bytes.CutPrefix(body, []byte("{")); p.withSeq && isObject {
		body = fmt.Appendf(nil, `{"seq":%d,%s`, seq, rest)
	}
	_, _ = p.Write(body) // a bufio.Writer keeps its first error
	if err := p.WriteByte('\n'); more || err != nil {
		return err
	}
	return p.Flush()
}

func (p *eventPrinter) printRow(ctx context.Context, index *rowhistory.Index, key string, span stream.Range) error {
	row, err := index.Find(ctx, rowhistory.ParseKey(key))
	if err != nil {
		return err
	}
	return row.Scan(ctx, span, func(event cdc.Event) error { return p.print(event.Seq, event.Raw, false) })
}
