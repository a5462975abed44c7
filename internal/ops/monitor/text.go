package monitor

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/terminal"
)

type cell struct {
	text  string
	color terminal.Color
}

// Text is the status for people: problems first, then a table each of sources and consumers.
func (s Status) Text(style terminal.Style) string {
	var out strings.Builder
	if s.Healthy {
		fmt.Fprintf(&out, "%s\n\n", style.Paint(terminal.Green, "✓ healthy"))
	}
	for _, problem := range s.Problems {
		out.WriteString(problem.text(style) + "\n")
	}
	if s.natsErr != nil {
		return out.String()
	}

	var sources, consumers [][]cell
	for _, source := range s.Sources {
		sources = append(sources, source.row())
	}
	out.WriteString(table(style, []string{"SOURCE", "STATE", "RATE", "LAG", "RETAINED LOG", "STREAM", "POSITION"}, sources))
	for _, source := range s.Sources {
		const mostShown = 5
		for i, snapshot := range source.Snapshots {
			if i == mostShown {
				fmt.Fprintln(&out, style.Paint(terminal.Cyan, source.Name+": and of "+plural(uint64(len(source.Snapshots)-i), "more table")))
				break
			}
			fmt.Fprintln(&out, style.Paint(terminal.Cyan, fmt.Sprintf("%s: snapshot of %s, %s of about %s rows",
				source.Name, snapshot.Table, humanize.Comma(snapshot.Rows), humanize.Comma(max(snapshot.Estimate, snapshot.Rows)))))
		}
	}
	for _, consumer := range s.Consumers {
		consumers = append(consumers, consumer.row())
	}
	if len(consumers) > 0 {
		heads := []string{"CONSUMER", "STATE", "RATE", "LAG", "PENDING", "IN FLIGHT", "REDELIVERED", "DEAD LETTERS", "READS"}
		out.WriteString("\n" + table(style, heads, consumers))
	}
	for _, consumer := range s.Consumers {
		if p := consumer.Progress; p != nil {
			fmt.Fprintln(&out, style.Paint(terminal.Cyan, fmt.Sprintf("%s: %s, %d%%", consumer.Name, p.Doing, p.Percent)))
		}
	}
	for _, store := range s.stores {
		if store.err == nil {
			fmt.Fprintf(&out, "\n%s\n", store.Summary)
		}
	}
	return out.String()
}

func (p Problem) text(style terminal.Style) string {
	text := style.Paint(terminal.Red, "✗ "+p.Summary) + "\n"
	if p.Warning {
		text = style.Paint(terminal.Yellow, "! "+p.Summary) + "\n"
	}
	for line := range strings.Lines(p.Cause) {
		text += "  " + style.Paint(terminal.Normal, strings.TrimSpace(line)) + "\n"
	}
	if p.Advice != "" {
		text += "  " + style.Paint(terminal.Dim, p.Advice) + "\n"
	}
	if p.Command != "" {
		text += "  $ " + style.Paint(terminal.Bold, p.Command) + "\n"
	}
	return text
}

// Most of a MySQL position identifies the server. The table abbreviates that.
var (
	serverUUID = regexp.MustCompile(`(\w{8})(-\w{4}){3}-\w{12}`)
	fileOrigin = regexp.MustCompile(`^file \S+ \d+ `)
)

func (s Source) row() []cell {
	retained := cell{"-", terminal.Dim}
	if s.RetainedBytes != nil {
		retained = cell{humanize.IBytes(uint64(max(*s.RetainedBytes, 0))), terminal.Normal}
	}
	size := fmt.Sprintf("%s (%d%%)", humanize.IBytes(s.Stream.Bytes), s.Stream.Bytes*100/uint64(s.Stream.MaxBytes))
	position := serverUUID.ReplaceAllString(fileOrigin.ReplaceAllString(s.Position, ""), "$1…")
	return []cell{
		{s.Name, terminal.Bold}, s.stateCell(), s.rateCell(), lagCell(s.LagSeconds),
		retained, {size, terminal.Normal}, {cmp.Or(position, "-"), terminal.Dim},
	}
}

func (c Consumer) row() []cell {
	return []cell{
		{c.Name, terminal.Bold}, c.stateCell(), c.rateCell(), lagCell(c.LagSeconds),
		countCell(c.Pending, terminal.Normal), countCell(c.InFlight, terminal.Normal), countCell(c.Redelivered, terminal.Yellow), countCell(uint64(c.DeadLetters), terminal.Red),
		{c.Stream, terminal.Dim},
	}
}

func (a Activity) stateCell() cell {
	text := string(a.State)
	if len(a.Copies) > 1 {
		text += fmt.Sprintf(" ×%d", len(a.Copies))
	}
	switch a.State {
	case stream.Running:
		return cell{text, terminal.Green}
	case stream.Starting:
		return cell{text, terminal.Yellow}
	case External:
		return cell{text, terminal.Dim}
	}
	return cell{text, terminal.Red}
}

func (a Activity) rateCell() cell {
	switch {
	case len(a.Copies) == 0:
		return cell{"-", terminal.Dim}
	case a.Rate < 10:
		return cell{humanize.FtoaWithDigits(a.Rate, 1) + "/s", terminal.Normal}
	}
	return cell{count(uint64(a.Rate)) + "/s", terminal.Normal}
}

func lagCell(seconds float64) cell {
	if seconds > behindAfter.Seconds() {
		return cell{span(seconds), terminal.Red}
	}
	return cell{span(seconds), terminal.Normal}
}

func countCell(n uint64, ifAny terminal.Color) cell {
	if n == 0 {
		return cell{"0", terminal.Dim}
	}
	return cell{count(n), ifAny}
}

// table puts the first two columns and the last on the left, and the figures between them on the right.
// It does its own padding because text/tabwriter would count the colours' escapes as text.
func table(style terminal.Style, heads []string, rows [][]cell) string {
	head, widths := make([]cell, len(heads)), make([]int, len(heads))
	for i, text := range heads {
		head[i] = cell{text, terminal.Dim}
	}
	rows = append([][]cell{head}, rows...)
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(c.text))
		}
	}
	var out strings.Builder
	for _, row := range rows {
		for i, c := range row {
			text, padding := style.Paint(c.color, c.text), strings.Repeat(" ", widths[i]-utf8.RuneCountInString(c.text))
			switch {
			case i < 2:
				out.WriteString(text + padding + "  ")
			case i < len(row)-1:
				out.WriteString(padding + text + "  ")
			default:
				out.WriteString(text + "\n")
			}
		}
	}
	return out.String()
}
