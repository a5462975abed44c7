package monitor

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tailrace/tailrace/cdc"
)

// Style is how Text is dressed.
type Style bool

// Plain is for pipes, and Colored for terminals.
const (
	Plain   Style = false
	Colored Style = true
)

// color is an ANSI graphic rendition.
type color string

const (
	normal color = "0"
	bold   color = "1"
	dim    color = "2"
	red    color = "1;31"
	green  color = "32"
	yellow color = "33"
	cyan   color = "36"
)

type cell struct {
	text  string
	color color
}

// paint also disarms control characters, which a server's error or a consumer's name may hold.
func (style Style) paint(c color, text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
	if style == Plain || c == normal {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// Text is the status for people: problems first, then a table each of sources and consumers.
func (s Status) Text(style Style) string {
	var out strings.Builder
	if s.Healthy {
		fmt.Fprintf(&out, "%s\n\n", style.paint(green, "✓ healthy"))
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
	out.WriteString(style.table([]string{"SOURCE", "STATE", "RATE", "LAG", "RETAINED LOG", "STREAM", "POSITION"}, sources))
	for _, source := range s.Sources {
		for _, snapshot := range source.Snapshots {
			fmt.Fprintln(&out, style.paint(cyan, fmt.Sprintf("%s: snapshot of %s, %s of about %s rows",
				source.Name, snapshot.Table, humanize.Comma(snapshot.Rows), humanize.Comma(max(snapshot.Estimate, snapshot.Rows)))))
		}
	}
	for _, consumer := range s.Consumers {
		consumers = append(consumers, consumer.row())
	}
	if len(consumers) > 0 {
		heads := []string{"CONSUMER", "STATE", "RATE", "LAG", "PENDING", "IN FLIGHT", "REDELIVERED", "DEAD LETTERS", "READS"}
		out.WriteString("\n" + style.table(heads, consumers))
	}
	if s.Identity != nil {
		fmt.Fprintf(&out, "\n%s, %s to review\n", plural(uint64(s.Identity.Customers), "customer"), english.Plural(int(s.Identity.Reviews), "merge", ""))
	}
	return out.String()
}

func (p Problem) text(style Style) string {
	text := style.paint(red, "✗ "+p.Summary) + "\n"
	if p.Warning {
		text = style.paint(yellow, "! "+p.Summary) + "\n"
	}
	for line := range strings.Lines(p.Cause) {
		text += "  " + style.paint(normal, strings.TrimSpace(line)) + "\n"
	}
	if p.Advice != "" {
		text += "  " + style.paint(dim, p.Advice) + "\n"
	}
	if p.Command != "" {
		text += "  $ " + style.paint(bold, p.Command) + "\n"
	}
	return text
}

// serverUUID is most of a MySQL position, and says the least.
var serverUUID = regexp.MustCompile(`(\w{8})(-\w{4}){3}-\w{12}`)

func (s Source) row() []cell {
	retained := cell{"-", dim}
	if s.RetainedBytes != nil {
		retained = cell{humanize.IBytes(uint64(max(*s.RetainedBytes, 0))), normal}
	}
	size := fmt.Sprintf("%s (%d%%)", humanize.IBytes(s.Stream.Bytes), s.Stream.Bytes*100/uint64(s.Stream.MaxBytes))
	return []cell{{s.Name, bold}, s.stateCell(), s.rateCell(), lagCell(s.LagSeconds), retained, {size, normal}, {cmp.Or(serverUUID.ReplaceAllString(s.Position, "$1…"), "-"), dim}}
}

func (c Consumer) row() []cell {
	return []cell{
		{c.Name, bold}, c.stateCell(), c.rateCell(), lagCell(c.LagSeconds),
		countCell(c.Pending, normal), countCell(c.InFlight, normal), countCell(c.Redelivered, yellow), countCell(uint64(c.DeadLetters), red),
		{c.Stream, dim},
	}
}

func (a Activity) stateCell() cell {
	text := string(a.State)
	if len(a.Copies) > 1 {
		text += fmt.Sprintf(" ×%d", len(a.Copies))
	}
	switch a.State {
	case cdc.Running:
		return cell{text, green}
	case cdc.Starting:
		return cell{text, yellow}
	case External:
		return cell{text, dim}
	}
	return cell{text, red}
}

func (a Activity) rateCell() cell {
	switch {
	case len(a.Copies) == 0:
		return cell{"-", dim}
	case a.Rate < 10:
		return cell{humanize.FtoaWithDigits(a.Rate, 1) + "/s", normal}
	}
	return cell{count(uint64(a.Rate)) + "/s", normal}
}

func lagCell(seconds float64) cell {
	if seconds > behindAfter.Seconds() {
		return cell{span(seconds), red}
	}
	return cell{span(seconds), normal}
}

func countCell(n uint64, ifAny color) cell {
	if n == 0 {
		return cell{"0", dim}
	}
	return cell{count(n), ifAny}
}

// table puts the first two columns and the last on the left, and the figures between them on the right.
// It does its own padding because text/tabwriter would count the colours' escapes as text.
func (style Style) table(heads []string, rows [][]cell) string {
	head, widths := make([]cell, len(heads)), make([]int, len(heads))
	for i, text := range heads {
		head[i] = cell{text, dim}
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
			text, padding := style.paint(c.color, c.text), strings.Repeat(" ", widths[i]-utf8.RuneCountInString(c.text))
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
