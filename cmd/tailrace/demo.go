package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/dev/demo"
)

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch customers merge and crawls get verified, on throwaway databases",
		Long: `Starts the installed PostgreSQL and MySQL or MariaDB on free loopback ports, keeps made-up orders and
crawls arriving, and shows what tailrace makes of them. It needs no config. Ctrl-C stops and deletes it all.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return demo.Run(cmd.Context(), os.Stdin, os.Stdout) },
	}
	cmd.AddCommand(
		applicationCommand("seed", "Create the demo's tables and first orders in empty databases", (*demo.Applications).Seed),
		applicationCommand("traffic", "Keep made-up orders and crawls arriving in seeded databases", (*demo.Applications).Traffic),
		&cobra.Command{
			Use:   "crm",
			Short: "Print the merges that the demo's webhook posts",
			Long:  "Listens at the address in the variable LISTEN, and checks signatures with WEBHOOK_SECRET.",
			Args:  cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				address, secret := os.Getenv("LISTEN"), os.Getenv("WEBHOOK_SECRET")
				if address == "" || secret == "" {
					return errors.New("set LISTEN to an address such as 127.0.0.1:9000, and WEBHOOK_SECRET to the sink's secret")
				}
				return demo.CRM(cmd.Context(), address, secret, os.Stdout)
			},
		},
	)
	return cmd
}

func applicationCommand(name, short string, play func(*demo.Applications, context.Context) error) *cobra.Command {
	return &cobra.Command{
		Use:   name,
		Short: short,
		Long: short + `.
The variables RAINBOW_URL (PostgreSQL), ANALYZER_URL and CONSOLE_URL (MySQL) name them.
A database with tables that the demo did not create is refused.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			urls := demo.URLs{Rainbow: os.Getenv("RAINBOW_URL"), Analyzer: os.Getenv("ANALYZER_URL"), Console: os.Getenv("CONSOLE_URL")}
			if urls.Rainbow == "" || urls.Analyzer == "" || urls.Console == "" {
				return errors.New("set RAINBOW_URL, ANALYZER_URL and CONSOLE_URL to the URLs of the three databases")
			}
			apps, err := demo.Open(urls)
			if err != nil {
				return err
			}
			defer apps.Close()
			return play(apps, cmd.Context())
		},
	}
}
