package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/lib/terminal"
	"github.com/tailrace/tailrace/processors"
)

func verifyCommand(a *app) *cobra.Command {
	var (
		repair, asJSON bool
		timeout        time.Duration
	)
	cmd := &cobra.Command{
		Use:   "verify SINK|analytics",
		Short: "Compare a PostgreSQL copy, or analytics, with the source",
		Long: `Reads both databases while they are in use. Exits 0 if they agree, 2 with the keys that are missing,
stray or different, and 1 if it cannot tell, as when rows differ and "tailrace run" is down.`,
		Args: cobra.ExactArgs(1),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		result, err := a.verify(ctx, args[0], repair, timeout)
		if err != nil {
			return err
		}
		if repair { // even a repair that fails may have changed rows
			a.addToAuditLog(cmd, args)
		}
		if err := printAs(asJSON, result, printVerdict); err != nil {
			return err
		}
		return result.exit(repair)
	})
	cmd.Flags().BoolVar(&repair, "repair", false, "mend what differs")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "wait this long at a time for the destination to catch up")
	return cmd
}

// verdict is the output of `verify`. docs/verify.md describes its JSON.
type verdict struct {
	Name   string `json:"name"`
	Result string `json:"result"`
	// Behind says why the destination could not catch up, and LeftOut what it had to leave out in order to.
	Behind  string                  `json:"behind,omitempty"`
	LeftOut string                  `json:"left_out,omitempty"`
	Tables  []processors.Comparison `json:"tables"`
}

// The values of verdict.Result, from best to worst.
const (
	resultEqual     = "equal"
	resultRepaired  = "repaired"
	resultUnknown   = "unknown"
	resultDifferent = "different"
)

func (a *app) verify(ctx context.Context, name string, repair bool, timeout time.Duration) (verdict, error) {
	v := verdict{Name: name}
	processor, err := a.processors.Verifiable(name)
	if err != nil {
		return v, err
	}
	kit, err := a.repairKit(ctx)
	if err != nil {
		return v, err
	}
	m, bar := a.newMonitor(), newProgress("rows", -1)
	defer bar.Close()
	catchUp := func(ctx context.Context) bool {
		if v.Behind == "" {
			leftOut, err := m.WaitFor(ctx, kit.Bus, processor, timeout)
			v.LeftOut, v.Behind = textOf(leftOut), textOf(err)
		}
		return v.Behind == ""
	}
	v.Tables, err = processor.Verify(ctx, processors.Verification{
		Bus: kit.Bus, Repair: repair, CatchUp: catchUp, Progress: func(rows int64) { _ = bar.Add64(rows) },
	})
	v.Result = worstResult(v.Tables)
	return v, err
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func resultOf(c processors.Comparison) string {
	switch {
	case c.Repaired:
		return resultRepaired
	case c.Differs() && !c.Unconfirmed:
		return resultDifferent
	case c.Differs(), c.Error != "":
		return resultUnknown
	}
	return resultEqual
}

func worstResult(tables []processors.Comparison) string {
	for _, result := range []string{resultDifferent, resultUnknown, resultRepaired} {
		if slices.ContainsFunc(tables, func(c processors.Comparison) bool { return resultOf(c) == result }) {
			return result
		}
	}
	return resultEqual
}

func (v verdict) exit(repair bool) error {
	switch {
	case v.Result == resultDifferent && repair:
		return exitError{exitBehind, fmt.Errorf("%s still differs from its source", v.Name)}
	case v.Result == resultDifferent:
		return exitError{exitBehind, fmt.Errorf("%s differs from its source; to mend it, run: tailrace verify %[1]s --repair", v.Name)}
	case v.Result == resultUnknown && v.Behind != "":
		return fmt.Errorf("cannot tell whether %s is damaged or only behind: %s", v.Name, v.Behind)
	case v.Result == resultUnknown:
		return errors.New("not every table could be compared")
	}
	return nil
}

func printVerdict(v verdict) {
	var rows int64
	for _, c := range v.Tables {
		rows += c.Rows
		fmt.Println(terminal.Printable(c.Table + ": " + summaryOf(c)))
		var lines [][]string
		for _, difference := range c.Keys {
			line := []string{string(difference.Kind), pairsText(difference.Key)}
			if len(difference.Columns) > 0 {
				line = append(line, "in "+strings.Join(difference.Columns, ", "))
			}
			lines = append(lines, line)
		}
		printColumns("  ", lines)
		if more := c.Missing + c.Stray + c.Different - int64(len(c.Keys)); more > 0 {
			fmt.Printf("  and %s more\n", humanize.Comma(more))
		}
	}
	if v.LeftOut != "" {
		fmt.Println("Note:", v.LeftOut)
	}
	if v.Result == resultEqual || v.Result == resultRepaired {
		fmt.Printf("%s agrees with its source: %s in %s.\n", v.Name, rowCount(rows), english.Plural(len(v.Tables), "table", ""))
		if v.Behind != "" {
			fmt.Println("Note:", v.Behind)
		}
	}
}

func rowCount(rows int64) string {
	return humanize.Comma(rows) + " " + english.PluralWord(int(rows), "row", "")
}

func summaryOf(c processors.Comparison) string {
	summary := rowCount(c.Rows) + ", equal"
	switch {
	case c.Problem != "":
		summary = c.Problem
	case c.Differs():
		summary = fmt.Sprintf("%s, %s missing, %s stray, %s different", rowCount(c.Rows), humanize.Comma(c.Missing), humanize.Comma(c.Stray), humanize.Comma(c.Different))
	case c.Error != "":
		return "not compared: " + c.Error
	}
	switch {
	case c.Repaired:
		summary += "; repaired"
	case c.Error != "":
		summary += "; " + c.Error
	case c.Unconfirmed:
		summary += "; this may be only lag"
	}
	return summary
}

// pairsText quotes the values whose ends would otherwise be hard to see.
func pairsText(key map[string]string) string {
	var pairs []string
	for _, column := range slices.Sorted(maps.Keys(key)) {
		value := key[column]
		if value == "" || strings.ContainsAny(value, " \t\n\"") {
			value = strconv.Quote(value)
		}
		pairs = append(pairs, column+"="+value)
	}
	return strings.Join(pairs, " ")
}
