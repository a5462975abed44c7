package main

import (
	"cmp"
	"context"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tailrace/tailrace/internal/ops/audit"
	"github.com/tailrace/tailrace/internal/ops/broker"
)

func auditCommand(a *app) *cobra.Command {
	var (
		asJSON bool
		limit  uint16
	)
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List who did what, by a command or on the dashboard, newest first",
		Args:  cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			bus, err := a.connect(ctx, broker.Guest)
			if err != nil {
				return err
			}
			entries, err := audit.List(ctx, bus)
			if err != nil {
				return err
			}
			return printAs(asJSON, entries[:min(len(entries), int(limit))], printAuditLog)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().Uint16Var(&limit, "limit", 50, "show at most this many")
	return cmd
}

func printAuditLog(entries []audit.Entry) {
	rows := [][]string{{"WHEN", "WHO", "VIA", "WHAT"}}
	for _, entry := range entries {
		rows = append(rows, []string{entry.At.Local().Format(time.DateTime), entry.By, entry.Via, entry.Action})
	}
	printColumns("", rows)
}

// auditedCommands are those that change something. Their arguments are ids and names, never personal data.
var auditedCommands = []string{
	"dead-letters retry", "dead-letters drop", "replay", "snapshot", "teardown", "review confirm", "review reject",
	"review undo", "customer merge", "customer split", "customer import", "review import",
}

// recordCommand adds a command that has succeeded to the audit log, if it changed something.
func (a *app) recordCommand(cmd *cobra.Command, args []string) {
	_, path, _ := strings.Cut(cmd.CommandPath(), " ")
	if dryRun, _ := cmd.Flags().GetBool("dry-run"); !dryRun && slices.Contains(auditedCommands, path) {
		a.addToAuditLog(cmd, args)
	}
}

func (a *app) addToAuditLog(cmd *cobra.Command, args []string) {
	_, path, _ := strings.Cut(cmd.CommandPath(), " ")
	words, by := append([]string{path}, args...), systemUser()
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		switch {
		case flag.Name == "by":
			by = cmp.Or(strings.TrimSpace(flag.Value.String()), by)
		case slices.Contains([]string{"note", "config", "log-level", "json"}, flag.Name): // a note is free text
		case flag.Value.Type() == "bool":
			words = append(words, "--"+flag.Name)
		case flag.Value.Type() == "stringSlice":
			words = append(words, "--"+flag.Name, strings.Trim(flag.Value.String(), "[]"))
		default:
			words = append(words, "--"+flag.Name, flag.Value.String())
		}
	})
	if a.bus == nil {
		_, _ = a.connect(cmd.Context(), broker.Guest) // Record says so if there is still none
	}
	audit.Record(cmd.Context(), a.bus, audit.Entry{By: by, Via: "command", Action: strings.Join(words, " ")})
}

// systemUser names who is running this command.
func systemUser() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return "unknown"
}
