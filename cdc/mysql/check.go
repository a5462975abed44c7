package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// shortestRetention is the binlog retention below which an outage over a weekend would end in a gap.
const shortestRetention = 72 * time.Hour

// Check tests the server's settings, the user's privileges and the tables.
func (s *Source) Check(ctx context.Context) ([]cdc.Finding, error) {
	db, srv, err := s.connect(ctx)
	if mysqlcatalog.HasCode(err, gomysql.ER_ACCESS_DENIED_ERROR) {
		return []cdc.Finding{{Problem: err.Error(), Fix: fmt.Sprintf("correct the user and password in sources.%s.url", s.settings.Name)}}, nil
	}
	if err != nil {
		return nil, err
	}
	defer db.Close()
	if finding, ok := srv.unusable(); ok {
		return []cdc.Finding{finding}, nil
	}

	c := checker{source: s, db: db, server: srv, findings: srv.checkSettings()}
	for _, check := range []func(context.Context) error{c.findAccount, c.checkLog, c.checkReplica, c.checkTables} {
		if err := check(ctx); err != nil {
			return nil, err
		}
	}
	return c.findings, nil
}

// unusable reports what makes further checks pointless.
func (s server) unusable() (cdc.Finding, bool) {
	switch {
	case s.mariaDB && !s.atLeast(10, 5), !s.mariaDB && !s.atLeast(8, 0):
		return cdc.Finding{
			Problem: fmt.Sprintf("the server is version %s, whose binlog has no column names; MySQL 8.0 or MariaDB 10.5 is needed", s.variables["version"]),
			Fix:     "upgrade the server",
		}, true
	case s.variables["log_bin"] != "ON":
		return cdc.Finding{
			Problem: "log_bin is OFF, so the server keeps no binlog",
			Fix:     "put log_bin, binlog_format=ROW and binlog_row_metadata=FULL under [mysqld] in the server's option file, and restart it",
		}, true
	}
	return cdc.Finding{}, false
}

// set returns the way to change a variable for good.
func (s server) set(name, value string) string {
	if s.mariaDB {
		return fmt.Sprintf("SET GLOBAL %s = %s; -- and the same in the server's option file", name, value)
	}
	return fmt.Sprintf("SET PERSIST %s = %s;", name, value)
}

func (s server) checkSettings() []cdc.Finding {
	var findings []cdc.Finding
	for _, need := range []struct {
		name, value, otherwise string
		warning                bool
	}{
		{"binlog_format", "'ROW'", "the binlog has statements in place of rows", false},
		{"binlog_row_image", "'FULL'", "rows are logged without some of their columns", false},
		{"binlog_row_metadata", "'FULL'", "rows are logged without column names", false},
		{"binlog_row_value_options", "''", "only parts of JSON values are logged", false},
		{"binlog_order_commits", "'ON'", "a snapshot without GTIDs can miss a commit", s.variables["gtid_mode"] == "ON"},
		{"sync_binlog", "1", "a power cut on the server can take committed changes out of the binlog", true},
	} {
		if found, ok := s.variables[need.name]; ok && found != strings.Trim(need.value, "'") {
			findings = append(findings, cdc.Finding{
				Warning: need.warning,
				Problem: fmt.Sprintf("%s is %s, so %s; it must be %s", need.name, found, need.otherwise, need.value),
				Fix:     s.set(need.name, need.value),
			})
		}
	}
	seconds, _ := strconv.Atoi(s.variables["binlog_expire_logs_seconds"]) // 0 keeps them for ever
	if kept := time.Duration(seconds) * time.Second; kept > 0 && kept < shortestRetention {
		findings = append(findings, cdc.Finding{
			Warning: true,
			Problem: fmt.Sprintf("binlogs are kept for only %s; after a longer outage every table must be read afresh", kept),
			Fix:     s.set("binlog_expire_logs_seconds", "604800"),
		})
	}
	return findings
}

// checker collects the findings that take queries.
type checker struct {
	source   *Source
	db       *sql.DB
	server   server
	account  string
	findings []cdc.Finding
}

func (c *checker) refuse(problem, fix string) {
	c.findings = append(c.findings, cdc.Finding{Problem: problem, Fix: fix})
}

func (c *checker) warn(problem, fix string) {
	c.findings = append(c.findings, cdc.Finding{Warning: true, Problem: problem, Fix: fix})
}

func (c *checker) lacks(privilege, on string) {
	c.refuse(fmt.Sprintf("user %s lacks %s on %s", c.account, privilege, on), fmt.Sprintf("GRANT %s ON %s TO %s;", privilege, on, c.account))
}

func (c *checker) findAccount(ctx context.Context) error {
	var account string
	if err := c.db.QueryRowContext(ctx, "SELECT CURRENT_USER()").Scan(&account); err != nil {
		return err
	}
	at := max(strings.LastIndex(account, "@"), 0)
	c.account = mysqlurl.Quote(account[:at]) + "@" + mysqlurl.Quote(strings.TrimPrefix(account[at:], "@"))
	return nil
}

// checkLog tries the privileges rather than read the grants, which may come through roles.
func (c *checker) checkLog(ctx context.Context) error {
	end, err := c.server.logEnd(ctx, c.db)
	if mysqlcatalog.IsDenied(err) {
		c.lacks("REPLICATION CLIENT, REPLICATION SLAVE", "*.*")
		return nil
	}
	if err != nil {
		return err
	}
	var databases []string
	for _, table := range cdc.TableNames(c.source.settings) {
		if !end.logs(table.Schema) && !slices.Contains(databases, table.Schema) {
			databases = append(databases, table.Schema)
			c.refuse(fmt.Sprintf("the server leaves database %s out of its binlog", table.Schema),
				"remove binlog_do_db and binlog_ignore_db from the server's option file, and restart it")
		}
	}
	if err = c.source.tryDump(ctx, c.server, &filePosition{at: end.coordinates}); mysqlcatalog.IsDenied(err) {
		c.lacks("REPLICATION SLAVE", "*.*")
		return nil
	}
	return err
}

func (e logEnd) logs(database string) bool {
	if e.only != "" {
		return slices.Contains(strings.Split(e.only, ","), database)
	}
	return !slices.Contains(strings.Split(e.ignored, ","), database)
}

func (c *checker) checkReplica(ctx context.Context) error {
	if cmp.Or(c.server.variables["log_replica_updates"], c.server.variables["log_slave_updates"]) == "ON" {
		return nil
	}
	// MariaDB's SHOW REPLICA STATUS needs one more privilege, and MySQL lacks the status variable.
	query := "SHOW GLOBAL STATUS WHERE Variable_name = 'Slave_running' AND Value = 'ON'"
	if !c.server.mariaDB {
		query = "SHOW REPLICA STATUS"
	}
	replicates := false
	err := mysqlcatalog.EachRow(ctx, c.db, query, nil, nil, func() { replicates = true })
	if mysqlcatalog.HasCode(err, gomysql.ER_PARSE_ERROR) { // before 8.0.22
		err = mysqlcatalog.EachRow(ctx, c.db, "SHOW SLAVE STATUS", nil, nil, func() { replicates = true })
	}
	if replicates {
		c.refuse("the server is a replica that does not log the changes it receives",
			"put log_slave_updates=ON under [mysqld] in the server's option file, and restart it")
	}
	if mysqlcatalog.IsDenied(err) { // checkLog has said so
		return nil
	}
	return err
}

func (c *checker) checkTables(ctx context.Context) error {
	tables, err := c.source.describeAll(ctx, c.db)
	if err != nil {
		return err
	}
	var infos []cdc.TableInfo
	for _, table := range tables {
		infos = append(infos, table.info())
		c.checkDefinition(table)
		c.checkCascades(table)
		if _, err := c.db.ExecContext(ctx, "SELECT * FROM "+quoteTable(table.name)+" LIMIT 0"); mysqlcatalog.IsDenied(err) {
			c.lacks("SELECT", quoteTable(table.name))
		} else if err != nil {
			return err
		}
	}
	c.findings = append(c.findings, cdc.CheckTables(c.source.settings, infos)...)
	return nil
}

func (c *checker) checkCascades(table catalogTable) {
	for _, key := range table.ForeignKeys {
		parent := mysqlurl.Quote(key.Parent)
		if key.ParentDatabase != "" {
			parent = mysqlcatalog.Quote(key.ParentDatabase, key.Parent)
		}
		for _, rule := range []struct {
			action                  mysqlcatalog.Action
			clause, event, cascaded string
		}{
			{key.OnDelete, "ON DELETE", "is deleted (a d event without moved)", "delete them"},
			{key.OnUpdate, "ON UPDATE", "gets another", "give them the new value"},
		} {
			if rule.action == "" {
				continue
			}
			duty := rule.cascaded
			if rule.action == mysqlcatalog.SetNull {
				duty = "set that to null"
			}
			c.warn(fmt.Sprintf("table %s has a foreign key with %s %s, and the server does not log the rows that this changes", table.name, rule.clause, rule.action),
				fmt.Sprintf("a consumer of your own must follow %s too: when a row with some %s %s, find the rows of %s with that in %s and %s. "+
					"Pass over events with no_cascade. tailrace's own jobs need nothing",
					parent, quoteList(key.ParentColumns), rule.event, table.name.Name, quoteList(key.Columns), duty))
		}
	}
}

func quoteList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = mysqlurl.Quote(name)
	}
	return "(" + strings.Join(quoted, ", ") + ")"
}

func (c *checker) checkDefinition(table catalogTable) {
	alter := "ALTER TABLE " + quoteTable(table.name)
	switch {
	case table.Engine == "":
		c.refuse(fmt.Sprintf("%s is a view, and the binlog has only tables", table.name), "capture the tables behind it")
	case table.Engine != "InnoDB":
		c.warn(fmt.Sprintf("table %s uses engine %s, where a snapshot may block writes and a crash may part the table from the binlog", table.name, table.Engine),
			alter+" ENGINE=InnoDB;")
	}
	if table.SystemVersioned {
		c.refuse(fmt.Sprintf("table %s is system-versioned, and the binlog mixes its history with its rows", table.name),
			"take it out of the config, or discard its history: "+alter+" DROP SYSTEM VERSIONING;")
	}
	for _, column := range table.columns {
		problem := fmt.Sprintf("column %s of %s has type %s, which tailrace cannot read from the binlog", column.Name, table.name, column.FullType)
		plain, note, _ := strings.Cut(column.FullType, " /*")
		switch {
		case column.kind == kindEnum || column.kind == kindSet: // their labels may contain anything
		case strings.Contains(note, "COMPRESSED"):
			c.refuse(problem, fmt.Sprintf("%s MODIFY %s %s ...; -- its present definition without COMPRESSED", alter, mysqlurl.Quote(column.Name), plain))
		case strings.Contains(note, "mariadb-5.3"):
			c.refuse(problem, "SET GLOBAL mysql56_temporal_format = ON; "+alter+" FORCE;")
		case column.DataType == "vector" && !c.server.mariaDB:
			c.refuse(problem, "move the column to a table that is not captured")
		}
	}
}
