package mysql

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tailrace/tailrace/cdc"
)

// This file has the rules of `tailrace check` for a server's global variables. It runs no query.

// platform is where a server runs. A managed service refuses SET PERSIST and has no option file, so it needs other fixes.
type platform uint8

const (
	selfHosted platform = iota
	amazonRDS           // Aurora too
	cloudSQL
)

func platformOf(variables map[string]string) platform {
	switch {
	case strings.HasPrefix(variables["basedir"], "/rdsdbbin/"), variables["aurora_version"] != "":
		return amazonRDS
	case strings.Contains(variables["version"], "-google"):
		return cloudSQL
	}
	return selfHosted
}

// fixVariable says how to change a variable for good. The value is written as in SQL.
func (s server) fixVariable(name, value string) string {
	switch {
	case s.platform != selfHosted:
		return s.fixAtStartup(fmt.Sprintf("set %s to %s", name, value))
	case s.mariaDB:
		return fmt.Sprintf("SET GLOBAL %s = %s; -- and the same in the server's option file", name, value)
	}
	return fmt.Sprintf("SET PERSIST %s = %s;", name, value)
}

// fixAtStartup says where to make a change that the server reads when it starts.
func (s server) fixAtStartup(change string) string {
	switch s.platform {
	case amazonRDS:
		return change + " in the DB parameter group (on Aurora, the cluster's), and reboot if the change is pending"
	case cloudSQL:
		return change + " in the instance's database flags"
	}
	return change + " under [mysqld] in the server's option file, and restart it"
}

// unusable reports a problem that makes further checks pointless.
func (s server) unusable() (cdc.Finding, bool) {
	if s.mariaDB && !s.atLeast(10, 5) || !s.mariaDB && !s.atLeast(8, 0) {
		return cdc.Finding{
			Problem: fmt.Sprintf("the server is version %s, whose binlog has no column names; MySQL 8.0 or MariaDB 10.5 is needed", s.variables["version"]),
			Fix:     "upgrade the server",
		}, true
	}
	if s.variables["log_bin"] == "ON" {
		return cdc.Finding{}, false
	}
	fix := s.fixAtStartup("put log_bin, binlog_format=ROW and binlog_row_metadata=FULL")
	switch {
	case s.variables["aurora_version"] != "":
		fix = s.fixVariable("binlog_format", "'ROW'")
	case s.platform == amazonRDS:
		fix = "turn on automated backups: give the instance a backup retention period of one day or more"
	case s.platform == cloudSQL:
		fix = "turn on point-in-time recovery: gcloud sql instances patch INSTANCE --enable-bin-log"
	}
	return cdc.Finding{Problem: "log_bin is OFF, so the server keeps no binlog", Fix: fix}, true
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
				Fix:     s.fixVariable(need.name, need.value),
			})
		}
	}
	return append(findings, s.checkExpiry()...)
}

// checkExpiry looks at the variables by which a server purges old binlogs. With zero in both it keeps them for ever.
func (s server) checkExpiry() []cdc.Finding {
	if s.variables["binlog_expire_logs_auto_purge"] == "OFF" || s.platform == amazonRDS {
		return nil
	}
	if seconds, _ := strconv.Atoi(s.variables["binlog_expire_logs_seconds"]); seconds > 0 {
		return checkRetention(time.Duration(seconds)*time.Second, s.fixVariable("binlog_expire_logs_seconds", "604800"))
	}
	if days, _ := strconv.ParseFloat(s.variables["expire_logs_days"], 64); days > 0 { // MySQL 8.0 and MariaDB 10.5
		return checkRetention(time.Duration(days*float64(24*time.Hour)), s.fixVariable("expire_logs_days", "7"))
	}
	return nil
}

// shortestRetention is the binlog retention below which an outage over a weekend would end in a gap.
const shortestRetention = 72 * time.Hour

func checkRetention(kept time.Duration, fix string) []cdc.Finding {
	if kept >= shortestRetention {
		return nil
	}
	period := "only " + kept.String()
	if kept == 0 {
		period = "only a few minutes"
	}
	return []cdc.Finding{{
		Warning: true,
		Problem: fmt.Sprintf("binlogs are kept for %s; after a longer outage every table must be read afresh", period),
		Fix:     fix,
	}}
}

// logsCascades reports whether the binlog has the rows that foreign keys' actions change.
// That is so from MySQL 9.6, which introduced this variable, unless it turns the old behaviour back on.
func (s server) logsCascades() bool { return s.variables["innodb_native_foreign_keys"] == "OFF" }
