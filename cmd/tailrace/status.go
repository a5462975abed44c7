package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/terminal"
	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/internal/ops/monitor"
)

func statusCommand(a *app) *cobra.Command {
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what is behind, why, and the command that repairs it",
		Long: `Shows every source and every consumer of tailrace's streams, yours included, whether or not run is up.
Exits 0 if all is healthy, 3 if dead letters are the only problem, and 2 for any other.`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			m := a.newMonitor()
			if watch {
				return a.watchStatus(ctx, m, asJSON)
			}
			return a.printStatus(ctx, m, asJSON)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON; with --watch, one object a line")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "refresh every second, until interrupted")
	return cmd
}

// newMonitor returns a monitor whose suggested commands use the same config file as this one.
func (a *app) newMonitor() *monitor.Monitor {
	program := "tailrace"
	if a.path != "tailrace.yaml" {
		program += " -c '" + strings.ReplaceAll(a.path, "'", `'\''`) + "'"
	}
	return monitor.New(a.config, a.sources, a.processors, program)
}

// ownStatus is the monitor's status, unless that is another installation's.
func (a *app) ownStatus(ctx context.Context, m *monitor.Monitor) monitor.Status {
	if _, err := m.Bus(); err != nil {
		return m.Status(ctx)
	}
	gathered := make(chan monitor.Status, 1)
	go func() { gathered <- m.Status(ctx) }()
	findings, err := a.owner.Check(ctx)
	status := <-gathered
	if err != nil && status.Healthy { // an unhealthy status already says what is down
		findings = append(findings, cdc.Finding{Problem: err.Error(), Fix: "run `tailrace check`"})
	}
	return status.WithOwnership(findings)
}

func (a *app) printStatus(ctx context.Context, m *monitor.Monitor, asJSON bool) error {
	m.Attach(a.connect(ctx, broker.Guest))
	status := a.ownStatus(ctx, m)
	if !asJSON {
		fmt.Print(status.Text(terminal.StyleOf(os.Stdout)))
	} else if err := printJSON(status); err != nil {
		return err
	}
	switch {
	case status.Healthy:
		return nil
	case status.OnlyDeadLetters():
		return exitError{exitDeadLetters, errors.New("there are dead letters")}
	}
	return exitError{exitBehind, errors.New("not healthy")}
}

func (a *app) watchStatus(ctx context.Context, m *monitor.Monitor, asJSON bool) error {
	const clearScreen = "\x1b[H\x1b[J"
	for connected := false; ; {
		if !connected {
			bus, err := a.connect(ctx, broker.Guest)
			m.Attach(bus, err)
			connected = err == nil
		}
		status := a.ownStatus(ctx, m)
		page := status.At.Format(time.DateTime) + "\n" + status.Text(terminal.StyleOf(os.Stdout))
		switch {
		case asJSON:
			if err := json.NewEncoder(os.Stdout).Encode(status); err != nil {
				return err
			}
		case terminal.Is(os.Stdout):
			fmt.Print(clearScreen + page)
		default:
			fmt.Println(page)
		}
		if clock.Sleep(ctx, time.Second) != nil {
			return nil
		}
	}
}
