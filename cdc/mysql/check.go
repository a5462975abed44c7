package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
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

// loginRefusals are the error codes with which a server turns a user away: a wrong
// password, an expired one (two codes), a locked account (MySQL's and MariaDB's), and a demand for TLS.
var loginRefusals = []uint16{gomysql.ER_ACCESS_DENIED_ERROR, 1820, 1862, 3118, 4151, 3159}

// Check tests the server's settings, the user's privileges and the tables.
func (s *Source) Check(ctx context.Context) ([]cdc.Finding, error) {
	found, err := s.Examine(ctx)
	return found.Findings, err
}

// Examine implements capture.Source.
func (s *Source) Examine(ctx context.Context) (found cdc.Examination, err error) {
	db, srv, err := s.connect(ctx)
	if mysqlcatalog.HasCode(err, loginRefusals...) {
		return cdc.Examination{Findings: []cdc.Finding{{
			Problem: err.Error(),
			Fix:     fmt.Sprintf("correct the user, password and tls parameter in sources.%s.url, or unlock the account", s.settings.Name),
		}}}, nil
	}
	if err != nil {
		return found, err
	}
	defer db.Close()
	if err := s.attachment.Confirm(srv.instance()); err != nil {
		return found, err
	}
	if finding, ok := srv.unusable(); ok {
		return cdc.Examination{Findings: []cdc.Finding{finding}}, nil
	}
	matching, err := s.listMatching(ctx, db, srv)
	if err != nil {
		return found, err
	}

	c := checker{source: s, db: db, server: srv, tables: slices.Concat(cdc.TableNames(s.settings), matching), findings: srv.checkSettings()}
	for _, check := range []func(context.Context) error{c.checkAccount, c.checkLog, c.checkRDSRetention, c.checkReplica, c.checkPatterns, c.checkTables} {
		if err := check(ctx); err != nil {
			return found, err
		}
	}
	return cdc.Examine(s.settings, matching, c.infos, c.findings), nil
}

// checker collects the findings that take queries.
type checker struct {
	source   *Source
	db       *sql.DB
	server   server
	tables   []cdc.TableName
	account  string
	findings []cdc.Finding
	// infos is set by checkTables.
	infos []cdc.TableInfo
}

func (c *checker) refuse(problem, fix string) {
	c.findings = append(c.findings, cdc.Finding{Problem: problem, Fix: fix})
}

func (c *checker) warn(problem, fix string) {
	c.findings = append(c.findings, cdc.Finding{Warning: true, Problem: problem, Fix: fix})
}

func (c *checker) lacks(privilege, on string) {
	c.findings = append(c.findings, c.lacking(privilege, on))
}

func (c *checker) lacking(privilege, on string) cdc.Finding {
	return cdc.Finding{
		Problem: fmt.Sprintf("user %s lacks %s on %s", c.account, privilege, on),
		Fix:     fmt.Sprintf("GRANT %s ON %s TO %s;", privilege, on, c.account),
	}
}

// Capture cannot work with fewer than neededConnections: one for the binlog, and others for snapshots and the catalog.
// It may use ampleConnections for a moment, since the server is slow to notice that a binlog connection has closed.
const neededConnections, ampleConnections = 3, 20

func (c *checker) checkAccount(ctx context.Context) error {
	var account string
	var limit int
	if err := c.db.QueryRowContext(ctx, "SELECT CURRENT_USER(), @@SESSION.max_user_connections").Scan(&account, &limit); err != nil {
		return err
	}
	c.account = mysqlurl.QuoteAccount(account)
	if limit > 0 && limit < ampleConnections {
		c.findings = append(c.findings, cdc.Finding{
			Warning: limit >= neededConnections,
			Problem: fmt.Sprintf("max_user_connections is %d for user %s, and capture may need %d for each source", limit, c.account, ampleConnections),
			Fix:     c.raiseLimit(),
		})
	}
	return nil
}

func (c *checker) raiseLimit() string {
	return fmt.Sprintf("ALTER USER %s WITH MAX_USER_CONNECTIONS %d;", c.account, ampleConnections)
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
	for _, table := range c.tables {
		if !end.logs(table.Schema) {
			c.findings = append(c.findings, cdc.Finding{
				Table:   table,
				Problem: fmt.Sprintf("the server leaves database %s out of its binlog, and with it table %s", table.Schema, table.Name),
				Fix:     c.server.fixAtStartup("remove binlog_do_db and binlog_ignore_db"),
			})
		}
	}
	// An open reader has shown that this works, and MariaDB writes a line to its error log for every dump.
	if c.source.attachment.Open() {
		return nil
	}
	return c.checkDump(ctx)
}

// checkDump asks for the binlog in the way that a first run does.
func (c *checker) checkDump(ctx context.Context) error {
	now, err := c.server.currentPosition(ctx, c.db)
	if err != nil {
		return err
	}
	err = c.source.tryDump(ctx, c.server, now)
	_, refused := errors.AsType[*gomysql.MyError](err)
	switch {
	case mysqlcatalog.IsDenied(err):
		c.lacks("REPLICATION SLAVE", "*.*")
	case mysqlcatalog.HasCode(err, gomysql.ER_USER_LIMIT_REACHED, gomysql.ER_TOO_MANY_USER_CONNECTIONS, gomysql.ER_CON_COUNT_ERROR):
		c.refuse(fmt.Sprintf("there is no connection left for the binlog: %v", err), c.raiseLimit()+" -- or raise max_connections")
	case refused || cdc.IsGap(err):
		c.refuse(fmt.Sprintf("the server does not send its binlog: %v", err),
			"connect to the server itself and not to a proxy, and make sure that its server_id is not 0")
	default:
		return err
	}
	return nil
}

// checkRDSRetention reads the setting by which Amazon RDS purges binlogs. By default it does so within minutes.
func (c *checker) checkRDSRetention(ctx context.Context) error {
	const fix = "CALL mysql.rds_set_configuration('binlog retention hours', 168);"
	if c.server.platform != amazonRDS {
		return nil
	}
	var name, value sql.NullString
	var hours int
	err := mysqlcatalog.EachRow(ctx, c.db, "CALL mysql.rds_show_configuration()", nil, []any{&name, &value}, func() {
		if name.String == "binlog retention hours" {
			hours, _ = strconv.Atoi(value.String) // the default is NULL
		}
	})
	if mysqlcatalog.IsDenied(err) {
		c.warn(fmt.Sprintf("user %s may not see how long RDS keeps binlogs; by default it is only a few minutes", c.account),
			fmt.Sprintf("%s GRANT EXECUTE ON PROCEDURE mysql.rds_show_configuration TO %s;", fix, c.account))
		return nil
	}
	c.findings = append(c.findings, checkRetention(time.Duration(hours)*time.Hour, fix)...)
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
			c.server.fixAtStartup("put log_slave_updates=ON"))
	}
	if mysqlcatalog.IsDenied(err) { // checkLog has said so
		return nil
	}
	return err
}

func (c *checker) checkTables(ctx context.Context) error {
	tables, refused, err := c.source.describeAll(ctx, c.db, c.tables)
	if err != nil {
		return err
	}
	for _, table := range tables {
		c.infos = append(c.infos, table.info())
		c.findings = append(c.findings, c.server.checkTable(table, wanted(c.source.settings, table.name))...)
		if table.selectErr != nil {
			c.findings = append(c.findings, c.refusedSelect(table.name, table.selectErr))
		}
	}
	for _, name := range c.tables {
		if err := refused[name]; err != nil && cdc.IsMatched(c.source.settings, name) {
			c.findings = append(c.findings, c.refusedSelect(name, err))
		}
	}
	for _, finding := range cdc.CheckTables(c.source.settings, c.infos) {
		switch err := refused[finding.Table]; {
		case mysqlcatalog.IsDenied(err): // reading the log takes no privilege on the table
			finding.LogIntact = true
			finding.Fix = fmt.Sprintf("%s -- or, if there is no such table, correct sources.%s.tables", c.lacking("SELECT", quoteTable(finding.Table)).Fix, c.source.settings.Name)
		case err != nil:
			finding = unreadable(finding.Table, err)
		}
		c.findings = append(c.findings, finding)
	}
	return nil
}

// refusedSelect reports a table that the server would not let the user read.
func (c *checker) refusedSelect(table cdc.TableName, err error) cdc.Finding {
	if !mysqlcatalog.IsDenied(err) {
		return unreadable(table, err)
	}
	finding := c.lacking("SELECT", quoteTable(table))
	finding.Table, finding.LogIntact = table, true
	return finding
}

// unreadable reports the server's error for a statement that names a table and no value.
func unreadable(table cdc.TableName, err error) cdc.Finding {
	return cdc.Finding{
		Table:   table,
		Problem: fmt.Sprintf("the server cannot open table %s: %v", table, err),
		Fix:     "repair or restore the table, or take it out of the config",
	}
}
