package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/terminal"
	"github.com/tailrace/tailrace/internal/ops/repair"
)

func schemaCommand(a *app) *cobra.Command {
	var (
		at     uint64
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "schema SOURCE [TABLE...]",
		Short: "Print the column types and keys of a source's tables",
		Long: `Prints each table's description as the stream has it, at its end or as of one event.
It does not connect to the source. "tailrace tail --seq" shows the events' sequences.`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.sourceAction(func(ctx context.Context, kit repair.Kit, source *config.Source) error {
				tables, err := loadDescriptions(ctx, kit.Bus.Stream(source.Name).History(), source, at)
				if err == nil && len(args) > 1 {
					tables, err = pickDescriptions(tables, args[1:])
				}
				if err != nil {
					return err
				}
				return printAs(asJSON, tables, printDescriptions)
			})(cmd, args)
		},
	}
	cmd.Flags().Uint64Var(&at, "at-seq", 0, "describe the tables as of the event with this stream sequence")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// loadDescriptions returns those in force at a sequence, sorted. For 0 it returns the latest, of the tables that the config still has.
func loadDescriptions(ctx context.Context, history stream.History, source *config.Source, at uint64) ([]*cdc.Description, error) {
	span, err := history.Range(ctx, stream.Offset{Seq: at})
	switch {
	case err != nil:
		return nil, err
	case at > span.To:
		return nil, fmt.Errorf("--at-seq is %d, but the stream ends at sequence %d", at, span.To)
	case at > 0:
		span.To = at
	}
	inForce, err := history.Descriptions(ctx, span.To)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(inForce, func(name cdc.TableName, _ *cdc.Description) bool {
		_, captured := source.Table(name.Schema, name.Name)
		return at == 0 && !captured
	})
	if len(inForce) == 0 {
		return nil, errors.New("the stream describes no table up to there; `tailrace run` describes each within seconds of capturing it")
	}
	return slices.SortedFunc(maps.Values(inForce), func(a, b *cdc.Description) int { return a.Compare(b.TableName) }), nil
}

// pickDescriptions returns the tables that a user named, as name or schema.name.
func pickDescriptions(all []*cdc.Description, typed []string) (picked []*cdc.Description, err error) {
	for _, name := range typed {
		found := slices.DeleteFunc(slices.Clone(all), func(d *cdc.Description) bool { return name != d.Name && name != d.String() })
		if len(found) == 0 {
			return nil, fmt.Errorf("the stream describes no table %q; it has %v", name, all)
		}
		picked = append(picked, found...)
	}
	return picked, nil
}

func printDescriptions(tables []*cdc.Description) {
	for i, table := range tables {
		if i > 0 {
			fmt.Println()
		}
		fmt.Println(terminal.Printable(table.String() + ", " + keyText(table)))
		var rows [][]string
		for _, column := range table.Columns {
			row := []string{column.Name, column.Type}
			if column.ValueType != "" {
				row[1] += ", as " + column.ValueType
			}
			rows = append(rows, row)
		}
		printColumns("  ", rows)
		for _, cascade := range table.Cascades {
			fmt.Println("  " + terminal.Printable(cascadeText(cascade)))
		}
	}
}

func keyText(table *cdc.Description) string {
	switch table.KeyKind {
	case cdc.WholeRow:
		return "no key: captured by whole rows"
	case cdc.UniqueIndex:
		return "unique index " + columnList(table.Key)
	default:
		return "primary key " + columnList(table.Key)
	}
}

func cascadeText(c cdc.Cascade) string {
	text := fmt.Sprintf("%s REFERENCES %s %s", columnList(c.Columns), c.Parent, columnList(c.ParentColumns))
	if c.OnDelete != "" {
		text += " ON DELETE " + string(c.OnDelete)
	}
	if c.OnUpdate != "" {
		text += " ON UPDATE " + string(c.OnUpdate)
	}
	return text
}

func columnList(names []string) string { return "(" + strings.Join(names, ", ") + ")" }
