package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/tailrace/tailrace/internal/lib/terminal"
)

func printJSON[T any](value T) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

// newProgress returns a bar on standard error, or a silent one when that is no terminal. A total of -1 is unknown.
func newProgress(label string, total int64) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetVisibility(terminal.Is(os.Stderr)),
		progressbar.OptionSetDescription(label),
		progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish())
}

// printAs prints a value as JSON, or else for people.
func printAs[T any](asJSON bool, value T, forPeople func(T)) error {
	if asJSON {
		return printJSON(value)
	}
	forPeople(value)
	return nil
}

// printColumns aligns cells, which may come from a source's rows.
func printColumns(indent string, rows [][]string) {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = terminal.Printable(cell)
		}
		fmt.Fprintln(out, indent+strings.Join(row, "\t"))
	}
	out.Flush()
}
