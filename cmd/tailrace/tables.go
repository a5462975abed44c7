package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/ops/repair"
)

// findTables resolves the tables that a user named. If a name is not among
// the captured tables and the source has patterns, it looks among those that more returns.
func findTables(ctx context.Context, kit repair.Kit, source *config.Source, typed []string, more func(name string) []cdc.TableName) (tables []cdc.TableName, err error) {
	if len(typed) == 0 {
		return nil, nil
	}
	captured, err := capture.Tables(ctx, kit.Bus.Stream(source.Name), source)
	if err != nil {
		return nil, err
	}
	for _, name := range typed {
		known := captured
		if len(source.Patterns()) > 0 && !slices.ContainsFunc(captured, func(t cdc.TableName) bool { return t.Is(name) }) {
			known = slices.Concat(captured, more(name))
		}
		table, err := cdc.FindTable(source, known, name)
		if err != nil {
			return nil, err
		}
		tables = append(tables, table)
	}
	return tables, nil
}

// absentTable returns the table that a pattern would stand for under this name. It may have been dropped, or be still to come.
func absentTable(source *config.Source, typed string) (tables []cdc.TableName) {
	if schema, name, qualified := strings.Cut(typed, "."); qualified {
		tables = []cdc.TableName{{Schema: schema, Name: name}}
	} else {
		tables = []cdc.TableName{{Schema: source.DefaultSchema(), Name: typed}}
	}
	if tables = cdc.Matching(source, tables); len(tables) == 1 {
		fmt.Fprintf(os.Stderr, "%s matches a pattern, but is not captured at present.\n", tables[0])
	}
	return tables
}
