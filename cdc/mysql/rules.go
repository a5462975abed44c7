package mysql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// This file has the rules of `tailrace check` for a table's definition. It runs no query.

// checkTable returns the findings that are particular to MySQL. cdc.CheckTables has those of any engine.
func (s server) checkTable(table catalogTable, wanted func(column string) bool) []cdc.Finding {
	findings := slices.Concat(checkEngine(table), s.checkColumns(table))
	if table.SystemVersioned {
		findings = append(findings, systemVersioned(table.name))
	}
	if columns := table.zoneDependentColumns(); slices.ContainsFunc(columns, wanted) {
		findings = append(findings, cdc.Finding{
			Warning: true,
			Problem: fmt.Sprintf("table %s has virtual columns %s that depend on the session's time zone; "+
				"the log has them in the writer's zone, and a snapshot in the server's default zone", table.name, quoteList(columns)),
			Fix: "nothing, if your applications leave time_zone at its default; otherwise exclude these columns in the config",
		})
	}
	if !s.logsCascades() {
		findings = append(findings, checkCascades(table)...)
	}
	for i := range findings {
		findings[i].Table = table.name
	}
	return findings
}

func systemVersioned(table cdc.TableName) cdc.Finding {
	return cdc.Finding{
		Table:   table,
		Problem: fmt.Sprintf("table %s is system-versioned, and the binlog mixes its history with its rows", table),
		Fix:     "take it out of the config, or discard its history: ALTER TABLE " + quoteTable(table) + " DROP SYSTEM VERSIONING;",
	}
}

// proxyEngines show rows that are stored in other tables, files or servers. Changes made there are not logged under the table's name.
var proxyEngines = []string{"FEDERATED", "MRG_MYISAM", "CONNECT", "SPIDER"}

func checkEngine(table catalogTable) []cdc.Finding {
	switch {
	case table.Engine == "InnoDB":
		return nil
	case table.Engine == "":
		return []cdc.Finding{{Problem: fmt.Sprintf("%s is a view, and the binlog has only tables", table.name), Fix: "capture the tables behind it"}}
	case slices.Contains(proxyEngines, strings.ToUpper(table.Engine)):
		return []cdc.Finding{{
			Problem: fmt.Sprintf("table %s uses engine %s, whose rows are stored elsewhere and can change without being logged", table.name, table.Engine),
			Fix:     "capture the tables behind it",
		}}
	case len(table.Key) == 0:
		return []cdc.Finding{{
			Problem: fmt.Sprintf("table %s has no primary key, and engine %s cannot show its rows as of one moment without a lock", table.name, table.Engine),
			Fix:     "ALTER TABLE " + quoteTable(table.name) + " ENGINE=InnoDB;",
		}}
	}
	return []cdc.Finding{{
		Warning: true,
		Problem: fmt.Sprintf("table %s uses engine %s, where a snapshot may block writes and a crash may leave the table and the binlog out of step", table.name, table.Engine),
		Fix:     "ALTER TABLE " + quoteTable(table.name) + " ENGINE=InnoDB;",
	}}
}

// checkColumns finds the types that the binlog decoder does not know.
func (s server) checkColumns(table catalogTable) (findings []cdc.Finding) {
	alter := "ALTER TABLE " + quoteTable(table.name)
	for _, column := range table.columns {
		var fix string
		switch plain, comment, _ := strings.Cut(column.FullType, " /*"); {
		case column.kind == kindEnum || column.kind == kindSet: // their labels may contain anything
		case strings.Contains(comment, "COMPRESSED"):
			fix = fmt.Sprintf("%s MODIFY %s %s ...; -- its present definition without COMPRESSED", alter, mysqlurl.Quote(column.Name), plain)
		case strings.Contains(comment, "mariadb-5.3"):
			fix = "SET GLOBAL mysql56_temporal_format = ON; " + alter + " FORCE;"
		case column.DataType == "vector" && !s.mariaDB:
			fix = "move the column to a table that is not captured"
		}
		if fix != "" {
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("column %s of %s has type %s, which tailrace cannot read from the binlog", column.Name, table.name, column.FullType),
				Fix:     fix,
			})
		}
	}
	return findings
}

// checkCascades tells the user's consumers how to repeat each foreign key action that the server does not log.
func checkCascades(table catalogTable) (findings []cdc.Finding) {
	for _, key := range table.ForeignKeys {
		parent := mysqlurl.Quote(key.Parent)
		if key.ParentDatabase != "" {
			parent = mysqlcatalog.Quote(key.ParentDatabase, key.Parent)
		}
		for _, rule := range []struct {
			action                         mysqlcatalog.Action
			clause, parentEvent, toCascade string
		}{
			{key.OnDelete, "ON DELETE", "is deleted (a d event without moved)", "delete them"},
			{key.OnUpdate, "ON UPDATE", "gets another", "give them the new value"},
		} {
			if rule.action == "" {
				continue
			}
			step := rule.toCascade
			if rule.action == mysqlcatalog.SetNull {
				step = "set that to null"
			}
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("table %s has a foreign key with %s %s, and the server does not log the rows that this changes", table.name, rule.clause, rule.action),
				Fix: fmt.Sprintf("nothing, for tailrace's sinks and jobs. A consumer of your own, or a webhook's endpoint with cascades: false, must follow %s too: "+
					"when a row with some %s %s, find the rows of %s with that in %s and %s. Pass over events with no_cascade",
					parent, quoteList(key.ParentColumns), rule.parentEvent, table.name.Name, quoteList(key.Columns), step),
			})
		}
	}
	return findings
}

func quoteList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = mysqlurl.Quote(name)
	}
	return "(" + strings.Join(quoted, ", ") + ")"
}
