package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/lib/terminal"
)

func newRoot() *cobra.Command {
	var (
		a        = &app{}
		logLevel string
	)
	root := &cobra.Command{
		Use:           "tailrace",
		Short:         "Exact change data capture from PostgreSQL and MySQL into NATS JetStream",
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			level, err := zerolog.ParseLevel(logLevel)
			if err != nil {
				return fmt.Errorf("--log-level is %q; it must be debug, info, warn or error", logLevel)
			}
			if err := cmd.ValidateFlagGroups(); err != nil {
				return err
			}
			cmd.SilenceUsage = true // from here on, the command line is not to blame
			cmd.SetContext(newLogger(level).WithContext(cmd.Context()))
			return nil
		},
	}
	root.PersistentFlags().StringVarP(&a.path, "config", "c", "tailrace.yaml", "config file")
	root.PersistentFlags().StringVar(&logLevel, "log-level", "info", "debug, info, warn or error")
	root.AddCommand(
		auditCommand(a),
		checkCommand(a),
		crawlCommand(a),
		customerCommand(a),
		dashboardCommand(a),
		deadLettersCommand(a),
		demoCommand(),
		initCommand(a),
		passwordCommand(),
		replayCommand(a),
		reviewCommand(a),
		runCommand(a),
		schemaCommand(a),
		snapshotCommand(a),
		statusCommand(a),
		sweepCommand(a),
		syncCrawlSuccessCommand(a),
		tailCommand(a),
		teardownCommand(a),
		verifyCommand(a),
		versionCommand(),
		waitCommand(a),
	)
	explainArguments(root)
	return root
}

// explainArguments has each command that takes arguments name them when it gets too few or too many. cobra would only count them.
func explainArguments(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		explainArguments(child)
	}
	_, needed, takesSome := strings.Cut(cmd.Use, " ")
	if validate := cmd.Args; takesSome && validate != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if validate(cmd, args) == nil {
				return nil
			}
			return fmt.Errorf("%s needs %s, but was given %s",
				strings.TrimPrefix(cmd.CommandPath(), "tailrace "), needed, english.Plural(len(args), "argument", ""))
		}
	}
}

// group makes a command that only holds others. It has an action because a mistyped subcommand would otherwise succeed.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// newLogger writes for people on a terminal, and JSON otherwise.
func newLogger(level zerolog.Level) zerolog.Logger {
	zerolog.TimeFieldFormat = time.RFC3339Nano
	var out io.Writer = os.Stderr
	if terminal.Is(os.Stderr) {
		out = zerolog.ConsoleWriter{Out: os.Stderr, TimeFormat: time.TimeOnly}
	}
	return zerolog.New(out).Level(level).With().Timestamp().Logger()
}
