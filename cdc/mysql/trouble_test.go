package mysql

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// awaitFinding waits until capture reports a problem, and returns it.
func (p *pipe) awaitFinding(problem string) (found cdc.Finding) {
	p.t.Helper()
	testkit.Eventually(p.t, "capture reports "+problem, func() bool {
		for _, report := range p.sync().bus.Parts.LocalReports() {
			for _, found = range report.Findings {
				if strings.Contains(found.Problem, problem) {
					return true
				}
			}
		}
		return false
	})
	return found
}

// changesOf is changes for one table.
func (p *pipe) changesOf(table string) (changes []string) {
	p.t.Helper()
	for _, event := range p.events() {
		if event.Table.Name == table {
			changes = append(changes, string(event.Op)+event.Key.Get("id").Raw)
		}
	}
	return changes
}

// ids returns those of the rows that applying the stream leaves in a table.
func (p *pipe) ids(table string) map[string]bool {
	ids := map[string]bool{}
	for _, change := range p.changesOf(table) {
		switch op, id := change[0], change[1:]; op {
		case 't':
			clear(ids)
		case 'd':
			delete(ids, id)
		default:
			ids[id] = true
		}
	}
	return ids
}

// In each case t starts with row 1 and ends with row 2 alone, while the outbox must lose nothing.
func TestTroubleStaysWithItsTable(t *testing.T) {
	t.Parallel()
	type troubleCase struct{ cause, problem, cure string }
	cases := map[string]troubleCase{
		"dropped": {"DROP TABLE t", "does not exist", simpleTable + "; INSERT INTO t VALUES (2, 0)"},
		"renamed": {"RENAME TABLE t TO away; UPDATE away SET id = 2", "does not exist", "ALTER TABLE away RENAME t"},
		"swapped": {"CREATE TABLE fresh LIKE t; INSERT INTO fresh VALUES (2, 0); RENAME TABLE t TO old, fresh TO t", "", ""},
		"keyless": {"ALTER TABLE t DROP PRIMARY KEY, ENGINE=MyISAM; UPDATE t SET id = 2", "primary key", "ALTER TABLE t ADD PRIMARY KEY (id)"},
		"a view":  {"RENAME TABLE t TO base; CREATE VIEW t AS SELECT 2 AS id", "is a view", "DROP VIEW t; UPDATE base SET id = 2; RENAME TABLE base TO t"},
		"merged": {
			"DROP TABLE t; CREATE TABLE piece (id int PRIMARY KEY) ENGINE=MyISAM; CREATE TABLE t (id int PRIMARY KEY) ENGINE=MERGE UNION=(piece); INSERT INTO piece VALUES (2)",
			"stored elsewhere", "DROP TABLE t; RENAME TABLE piece TO t",
		},
	}
	switch probe := testkit.MySQL(t); {
	case probe.Server.MariaDB:
		cases["versioned"] = troubleCase{"ALTER TABLE t ADD SYSTEM VERSIONING; DELETE FROM t; INSERT INTO t VALUES (2, 0)", "system-versioned", "ALTER TABLE t DROP SYSTEM VERSIONING"}
		cases["compressed"] = troubleCase{"ALTER TABLE t ADD body text COMPRESSED; UPDATE t SET id = 2", "column body", "ALTER TABLE t MODIFY body text"}
	case strings.HasPrefix(probe.String("SELECT @@version"), "9."):
		cases["vector"] = troubleCase{"ALTER TABLE t ADD body vector(2); UPDATE t SET id = 2", "column body", "ALTER TABLE t DROP body"}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testkit.MySQL(t, simpleTable, "CREATE TABLE outbox LIKE t; INSERT INTO t VALUES (1, 0)")
			p := newPipe(t, db.URL, "t", "outbox").start().sync()
			db.Exec(c.cause + "; INSERT INTO outbox VALUES (1, 0); DELETE FROM outbox")
			if c.problem != "" {
				assert.Equal(t, "t", p.awaitFinding(c.problem).Table.Name)
				p.stop()
				assert.Equal(t, []string{"c1", "d1"}, p.start().changesOf("outbox"))
				db.Exec(c.cure)
			}
			testkit.EventuallyEqual(t, map[string]bool{"2": true}, func() map[string]bool { return p.ids("t") })
			assert.NotContains(t, p.changesOf("t"), "c1", "a deleted row never comes back")
			assert.Equal(t, []string{"c1", "d1"}, p.changesOf("outbox"))
		})
	}
}

// These cases change global variables, so they have a server of their own and take turns.
func TestServerConfiguration(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.MySQL)
	newDB := func(t *testing.T, statements ...string) (db *testkit.DB, leastURL string) {
		db = testkit.NewDB(t, server)
		db.SQL.SetMaxOpenConns(1) // this session keeps the settings that it began with
		db.Exec(strings.Join(statements, ";") + fmt.Sprintf(`; CREATE USER %s IDENTIFIED BY '%s';
			GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %[1]s; GRANT SELECT ON t TO %[1]s`, db.Name, server.Password))
		return db, strings.Replace(db.URL, devdb.User, db.Name, 1)
	}

	t.Run("no default leaks into a session", func(t *testing.T) {
		db, url := newDB(t, "CREATE TABLE t (id int PRIMARY KEY, city varchar(9) CHARACTER SET cp932, at timestamp NULL, code char(4))",
			"SET time_zone = '+00:00'; INSERT INTO t VALUES (1, '東京都', '2024-01-01 20:00', 'a')")
		for variable, value := range map[string]string{
			"sql_select_limit": "0", "max_join_size": "1", "time_zone": "'+09:00'", "autocommit": "0", "completion_type": "'RELEASE'",
			"sql_mode": "'ANSI,PAD_CHAR_TO_FULL_LENGTH,NO_BACKSLASH_ESCAPES'", "sql_quote_show_create": "0", "max_sort_length": "64",
			"init_connect": "'SET NAMES latin1; START TRANSACTION'",
			dialect(db, "max_execution_time", "idle_readonly_transaction_timeout"): "1",
			dialect(db, "cte_max_recursion_depth", "max_recursive_iterations"):     "3",
		} {
			db.Exec("SET GLOBAL " + variable + " = " + value)
			defer db.Exec("SET GLOBAL " + variable + " = DEFAULT")
		}
		require.NoError(t, cdc.Refusal(check(t, url, "t")))
		p := newPipe(t, url, "t").start().sync()
		db.Exec("INSERT INTO t SELECT 2, city, at, code FROM t")
		events := p.events()
		require.Len(t, events, 2)
		for i, event := range events {
			assert.JSONEq(t, fmt.Sprintf(`{"id":%d,"city":"東京都","at":"2024-01-01T20:00:00Z","code":"a"}`, i+1), string(event.After))
		}
	})

	t.Run("a setting or privilege that changes while running", func(t *testing.T) {
		db, url := newDB(t, simpleTable)
		p := newPipe(t, url, "t").start().sync()
		db.Exec("SET GLOBAL binlog_row_image = MINIMAL")
		db.Exec(p.awaitFinding("binlog_row_image is MINIMAL").Fix)

		db.Exec("REVOKE SELECT ON t FROM " + db.Name + "; INSERT INTO t VALUES (1, 1); DELETE FROM t")
		p.awaitFinding("cannot see it")
		db.Exec("INSERT INTO t VALUES (2, 2); GRANT SELECT ON t TO " + db.Name)
		assert.Equal(t, []string{"c1", "d1", "c2"}, p.changes())
	})

	t.Run("a change that the log does not have as whole rows", func(t *testing.T) {
		db, _ := newDB(t, simpleTable, "CREATE TABLE outbox LIKE t; INSERT INTO t VALUES (0, 0)")
		p := newPipe(t, db.URL, "t", "outbox").start().sync()
		var passed []string
		for i, c := range [][2]string{
			{"binlog_format = STATEMENT", "binlog_format = ROW"},
			{"binlog_row_image = MINIMAL", "binlog_row_image = FULL"},
			{"GLOBAL binlog_row_metadata = MINIMAL", "GLOBAL binlog_row_metadata = FULL"},
		} {
			db.Exec(fmt.Sprintf(`SET %s; UPDATE t SET id = id + 1; SET %s; INSERT INTO outbox VALUES (1, 0); DELETE FROM outbox;
				INSERT INTO t VALUES (%d, 0); DELETE FROM t WHERE id = %[3]d`, c[0], c[1], 100+i))
			passed = append(passed, "c1", "d1")
			assert.Equal(t, map[string]bool{fmt.Sprint(i + 1): true}, p.ids("t"), c[0])
			assert.Contains(t, p.changesOf("t"), fmt.Sprint("c", 100+i), "the table's other changes are kept")
			assert.Equal(t, passed, p.changesOf("outbox"), c[0])
		}
	})

	t.Run("an account that cannot capture", func(t *testing.T) {
		db, url := newDB(t, simpleTable)
		db.Exec("REVOKE SELECT ON t FROM " + db.Name + "; GRANT SELECT (id) ON t TO " + db.Name)
		assert.Error(t, cdc.Refusal(check(t, url, "t")), "one column cannot be read")
		db.Exec("GRANT SELECT ON t TO " + db.Name)

		db.Exec("ALTER USER " + db.Name + " WITH MAX_USER_CONNECTIONS 1")
		db.Exec(find(t, check(t, url, "t"), "no connection left").Fix)
		assert.NoError(t, cdc.Refusal(check(t, url, "t")))
		db.Exec("ALTER USER " + db.Name + " ACCOUNT LOCK")
		find(t, check(t, url, "t"), "locked")
	})

	// The procedures stand in for Amazon's, with the names and results that its manual gives.
	t.Run("retention on RDS", func(t *testing.T) {
		db, url := newDB(t, simpleTable, "CREATE TABLE rds (name text, value text, description text)",
			"INSERT INTO rds VALUES ('source delay', '0', ''), ('binlog retention hours', NULL, '')")
		db.Exec("CREATE PROCEDURE mysql.rds_show_configuration() SELECT * FROM " + db.Name + ".rds")
		db.Exec("CREATE PROCEDURE mysql.rds_set_configuration(n text, v int) UPDATE " + db.Name + ".rds SET value = v WHERE name = n")
		findings := func() []cdc.Finding {
			pool, srv, err := newSource(t, url, "t").connect(t.Context())
			require.NoError(t, err)
			defer pool.Close()
			srv.platform = amazonRDS
			c := checker{db: pool, server: srv, account: db.Name}
			require.NoError(t, c.checkRDSRetention(t.Context()))
			return c.findings
		}
		db.Exec(find(t, findings(), "may not see").Fix)
		assert.Empty(t, findings())
		for hours, problem := range map[string]string{"NULL": "only a few minutes", "24": "only 24h"} {
			db.Exec("CALL mysql.rds_set_configuration('binlog retention hours', " + hours + ")")
			db.Exec(find(t, findings(), problem).Fix)
			assert.Empty(t, findings())
		}
	})
}

// Either the log has a cascade's rows, or check warns and consumers are left to repeat it.
func TestCascades(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, simpleTable, "CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
		"INSERT INTO t VALUES (1, 1); INSERT INTO child VALUES (1)")
	p := newPipe(t, db.URL, "t", "child").start().sync()
	db.Exec("DELETE FROM t")
	events := p.events()
	parent := events[len(events)-1]
	require.Equal(t, "t", parent.Table.Name)

	logged := len(p.ids("child")) == 0
	assert.Equal(t, logged, parent.NoCascade)
	assert.Equal(t, !logged, strings.Contains(fmt.Sprint(check(t, db.URL, "child")), "ON DELETE CASCADE"))
	assert.Equal(t, !db.Server.MariaDB && p.opened.Load().server.atLeast(9, 6), logged)
}
