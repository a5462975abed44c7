package e2e

import (
	"cmp"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// hazard is a file of SQL; testdata/hazards/README.md describes its directives.
type hazard struct {
	name      string
	only      string
	tableList string
	steps     map[string][]hazardStep
	events    []string
	reads     string
	lost      string
	inspect   func(t *testing.T, stream []gjson.Result)

	db       *testkit.DB
	url      string
	tables   []config.Table
	sessions map[string]*sql.Conn
}

type hazardStep struct{ session, sql string }

func parseHazard(name, text string) *hazard {
	h := &hazard{name: name, steps: map[string][]hazardStep{}, sessions: map[string]*sql.Conn{}}
	var phase, session, statement string
	for line := range strings.Lines(text) {
		comment, isComment := strings.CutPrefix(strings.TrimSpace(line), "-- ")
		switch directive, value, _ := strings.Cut(comment, " "); {
		case !isComment:
			if statement += line; strings.HasSuffix(line, ";\n") {
				h.steps[phase], statement = append(h.steps[phase], hazardStep{session, statement}), ""
			}
		case comment == "running", comment == "stopped":
			phase = comment
		case directive == "lost:":
			phase, h.lost = "lost", value
		case directive == "reads:":
			h.reads = value
		case directive == "only:":
			h.only = value
		case directive == "tables:":
			h.tableList = value
		case directive == "session:":
			session = value
		case directive == ">":
			h.events = append(h.events, value)
		}
	}
	return h
}

func applies(only string, traits []string) bool { return only == "" || slices.Contains(traits, only) }

// serverTraits are what a hazard can be limited to.
func serverTraits(t *testing.T, server *devdb.Server) []string {
	db := testkit.NewDB(t, server)
	switch {
	case server.Engine == devdb.Postgres && db.Int("SHOW server_version_num") >= 18_00_00:
		return []string{"postgres-18"}
	case server.Engine == devdb.Postgres:
		return []string{"postgres-before-18"}
	case server.MariaDB:
		return []string{"mariadb", "mixed-engines"}
	case db.String("SELECT @@gtid_mode") != "ON":
		return []string{"mysql", "mixed-engines"}
	case strings.HasPrefix(db.String("SELECT @@version"), "8.0."):
		return []string{"mysql", "gtid"}
	}
	return []string{"mysql", "gtid", "gtid-tags"}
}

// loadHazards sets up the hazards that suit a server. TAILRACE_HAZARD picks some by a file name pattern.
func loadHazards(t *testing.T, server *devdb.Server, types []typeCase) []*hazard {
	traits := serverTraits(t, server)
	all := []*hazard{typesHazard(traits, types, typePreambles[server.Engine])}
	for _, dir := range []string{"both", string(server.Engine)} {
		paths, err := filepath.Glob(filepath.Join("testdata", "hazards", dir, "*.sql"))
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			all = append(all, parseHazard(strings.TrimSuffix(filepath.Base(path), ".sql"), string(text)))
		}
	}
	hazards := slices.DeleteFunc(all, func(h *hazard) bool {
		picked, _ := filepath.Match(cmp.Or(os.Getenv("TAILRACE_HAZARD"), "*"), h.name)
		return !picked || !applies(h.only, traits)
	})
	for _, h := range hazards {
		h.db = testkit.NewDB(t, server)
		h.play(t, "")
		h.readTables(t)
		h.grantLeast(t)
	}
	return hazards
}

func (h *hazard) play(t *testing.T, phase string) {
	for _, step := range h.steps[phase] {
		_, err := h.session(t, step.session).ExecContext(t.Context(), step.sql)
		require.NoError(t, err, "%s: %.200s", h.name, step.sql)
	}
}

func (h *hazard) session(t *testing.T, name string) *sql.Conn {
	if h.sessions[name] == nil {
		conn, err := h.db.SQL.Conn(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		h.sessions[name] = conn
	}
	return h.sessions[name]
}

func (h *hazard) readTables(t *testing.T) {
	h.tableList = strings.ReplaceAll(cmp.Or(h.tableList, "[t]"), "$DB", h.db.Name)
	require.NoError(t, yaml.Unmarshal([]byte(h.tableList), &h.tables))
}

func (h *hazard) quote(table config.Table) string {
	if h.db.Server.Engine == devdb.MySQL {
		return h.db.Name + "." + mysqlurl.Quote(table.Name)
	}
	return pgx.Identifier{cmp.Or(table.Schema, "public"), table.Name}.Sanitize()
}

// grantLeast makes a user with the privileges of docs/mysql.md or docs/postgres.md, and no others.
func (h *hazard) grantLeast(t *testing.T) {
	user := "cdc_" + h.db.Name
	address, err := url.Parse(h.db.URL)
	require.NoError(t, err)
	address.User = url.UserPassword(user, h.db.Server.Password)
	h.url = address.String()

	var tables []string
	for _, table := range h.tables {
		tables = append(tables, h.quote(table))
	}
	if h.db.Server.Engine == devdb.MySQL {
		h.db.Exec(fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %[1]s", user, h.db.Server.Password))
	} else {
		options := "publish_via_partition_root = true"
		if h.db.Int("SHOW server_version_num") >= 18_00_00 {
			options += ", publish_generated_columns = stored"
		}
		h.db.Exec(fmt.Sprintf("CREATE ROLE %s LOGIN REPLICATION PASSWORD '%s'", user, h.db.Server.Password))
		h.db.Exec(fmt.Sprintf("CREATE PUBLICATION tailrace_%s FOR TABLE ONLY %s WITH (%s)", h.name, strings.Join(tables, ", ONLY "), options))
	}
	for i, table := range h.tables {
		h.db.Exec("GRANT SELECT ON " + tables[i] + " TO " + user)
		if table.Schema != "" && h.db.Server.Engine == devdb.Postgres {
			h.db.Exec("GRANT USAGE ON SCHEMA " + pgx.Identifier{table.Schema}.Sanitize() + " TO " + user)
		}
	}
}
