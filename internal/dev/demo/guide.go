package demo

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/terminal"
	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/internal/ops/web"
)

// guide tells the user how to reach everything. Its passwords are random and die with the demo.
func (s *environment) guide() (string, error) {
	secret, err := broker.Secret(s.config)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	text.WriteString("\n")
	for _, entry := range [][2]string{
		{"Dashboard", web.SignInLink(s.HTTP, secret)},
		{"Secret", secret + "  (the link signs you in only once)"},
		{"Rainbow", s.Postgres.URL("rainbow")},
		{"Analytics", s.Postgres.URL("analytics")},
		{"", "also has gb_analyzer.products, a live copy of that MySQL table"},
		{"Analyzer", s.MySQL.URL("gb_analyzer")},
		{"Console", s.MySQL.URL("gb_console")},
		{"Commands", s.program + " -c " + s.configPath() + " status"},
		{"", s.program + " -c " + s.configPath() + " crawl stuck"},
		{"", s.program + " -c " + s.configPath() + " verify warehouse"},
	} {
		fmt.Fprintf(&text, "  %s %s\n", s.screen.Paint(terminal.Bold, fmt.Sprintf("%-10s", entry[0])), entry[1])
	}
	text.WriteString("\n  Jan Kowalski is a customer. Paste this into another terminal and watch him come back as JANEK:\n\n")
	for line := range strings.SplitSeq(fmt.Sprintf("%s %s -c \"\n%s\"", s.psql(), s.Postgres.URL("rainbow"), janekKowalski), "\n") {
		fmt.Fprintln(&text, s.screen.Paint(terminal.Cyan, line))
	}
	return text.String(), nil
}

// psql prefers the client beside the server, as a fetched server's is not on PATH.
func (s *environment) psql() string {
	if path, err := exec.LookPath(filepath.Join(filepath.Dir(s.Postgres.Program), "psql")); err == nil {
		return path
	}
	return "psql"
}
