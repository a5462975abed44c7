package mysql

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

// showValues runs SHOW VARIABLES or SHOW STATUS, and puts the names in lower case.
func showValues(ctx context.Context, db mysqlcatalog.Querier, query string) (map[string]string, error) {
	values := map[string]string{}
	var name, value string
	err := mysqlcatalog.EachRow(ctx, db, query, nil, []any{&name, &value}, func() { values[strings.ToLower(name)] = value })
	return values, err
}

// server is what is known of a server from its global variables.
type server struct {
	variables map[string]string
	mariaDB   bool
	// version is written as in executable comments: 80402 for 8.4.2.
	version  int
	platform platform
	// encrypted says that the connection uses TLS.
	encrypted bool
}

func inspectServer(ctx context.Context, db mysqlcatalog.Querier) (server, error) {
	variables, err := showValues(ctx, db, `SHOW GLOBAL VARIABLES WHERE Variable_name IN (
		'version', 'hostname', 'port', 'server_id', 'server_uuid', 'gtid_mode', 'lower_case_table_names', 'log_bin', 'sync_binlog',
		'binlog_format', 'binlog_row_image', 'binlog_row_metadata', 'binlog_row_value_options', 'binlog_order_commits',
		'binlog_expire_logs_seconds', 'expire_logs_days', 'binlog_expire_logs_auto_purge', 'log_slave_updates', 'log_replica_updates',
		'innodb_native_foreign_keys', 'basedir', 'aurora_version', 'wsrep_on', 'wsrep_node_name')`)
	if err != nil {
		return server{}, fmt.Errorf("connect: %w", err)
	}
	status, err := showValues(ctx, db, "SHOW SESSION STATUS LIKE 'Ssl_cipher'")
	s := newServer(variables)
	s.encrypted = status["ssl_cipher"] != ""
	return s, err
}

func newServer(variables map[string]string) server {
	s := server{variables: variables, mariaDB: strings.Contains(variables["version"], "MariaDB")}
	var major, minor, patch int
	_, _ = fmt.Sscanf(variables["version"], "%d.%d.%d", &major, &minor, &patch) // an unreadable version counts as too old
	s.version, s.platform = major*10000+minor*100+patch, platformOf(variables)
	return s
}

func (s server) atLeast(major, minor int) bool { return s.version >= major*10000+minor*100 }

func (s server) flavor() string {
	if s.mariaDB {
		return gomysql.MariaDBFlavor
	}
	return gomysql.MySQLFlavor
}

// identityVariable names the variable that tells this server from its replicas.
func (s server) identityVariable() string {
	if s.mariaDB {
		return "server_id"
	}
	return "server_uuid"
}

func (s server) identity() string { return s.variables[s.identityVariable()] }

// instance tells this server from any other that is running, even from a copy of its disk, which has the same identity.
func (s server) instance() string {
	return s.identity() + "@" + s.variables["hostname"] + ":" + s.variables["port"]
}

// binlogOwner tells this server's binlog files from those of any other. The nodes of a Galera cluster may share a server_id, but not their files.
func (s server) binlogOwner() string {
	if s.isGaleraNode() {
		return s.identity() + "@" + url.PathEscape(s.variables["wsrep_node_name"])
	}
	return s.identity()
}

func (s server) isGaleraNode() bool { return s.variables["wsrep_on"] == "ON" }

func (s server) identityQuery() string {
	return "SELECT CAST(@@GLOBAL." + s.identityVariable() + " AS CHAR)"
}

// confirm returns an error unless another connection's answer to identityQuery shows the same server.
func (s server) confirm(identity string) error {
	if identity != s.identity() {
		return fmt.Errorf("the address led to server %s and now leads to %s", s.identity(), identity)
	}
	return nil
}

// logEnd is where the server writes next, and which databases it leaves out of the log.
type logEnd struct {
	coordinates
	only, ignored string
}

func (s server) logEnd(ctx context.Context, db mysqlcatalog.Querier) (end logEnd, err error) {
	query := "SHOW MASTER STATUS"
	if !s.mariaDB && s.atLeast(8, 2) {
		query = "SHOW BINARY LOG STATUS"
	}
	err = mysqlcatalog.EachRow(ctx, db, query, nil, []any{&end.file, &end.offset, &end.only, &end.ignored}, func() {})
	if err == nil && end.file == "" {
		err = errors.New("the server's binlog is off; log_bin must be ON")
	}
	return end, err
}

// logFiles returns the end of each binlog file, oldest first.
func logFiles(ctx context.Context, db mysqlcatalog.Querier) (files []coordinates, err error) {
	var end coordinates
	err = mysqlcatalog.EachRow(ctx, db, "SHOW BINARY LOGS", nil, []any{&end.file, &end.offset}, func() { files = append(files, end) })
	return files, err
}

// currentPosition returns the position of a reader that starts now.
func (s server) currentPosition(ctx context.Context, db mysqlcatalog.Querier) (logPosition, error) {
	query := "SELECT @@GLOBAL.gtid_executed"
	switch {
	case s.mariaDB:
		query = "SELECT @@GLOBAL.gtid_binlog_pos"
	case s.variables["gtid_mode"] != "ON":
		end, err := s.logEnd(ctx, db)
		return &filePosition{server: s.identity(), at: end.coordinates}, err
	}
	var set string
	if err := db.QueryRowContext(ctx, query).Scan(&set); err != nil {
		return nil, err
	}
	return newGTIDPosition(s.flavor(), set)
}
