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

func check(t *testing.T, url string, tables ...string) []cdc.Finding {
	t.Helper()
	findings, err := newSource(t, url, tables...).Check(t.Context())
	require.NoError(t, err)
	return findings
}

func find(t *testing.T, findings []cdc.Finding, problem string) cdc.Finding {
	t.Helper()
	for _, finding := range findings {
		if strings.Contains(finding.Problem, problem) {
			return finding
		}
	}
	require.Failf(t, "no such finding", "%q is not among %+v", problem, findings)
	return cdc.Finding{}
}

func TestCheckGivesFixesThatWork(t *testing.T) {
	t.Parallel()
	db := privateDB(t, "--binlog-format=MIXED", "--binlog-row-image=MINIMAL", "--binlog-row-metadata=MINIMAL",
		"--loose-binlog-row-value-options=PARTIAL_JSON", "--binlog-expire-logs-seconds=3600", "--binlog-ignore-db=unlogged")
	db.Exec(fmt.Sprintf("CREATE USER cdc IDENTIFIED BY '%s'; GRANT INSERT ON t TO cdc", db.Server.Password))
	url := strings.Replace(db.URL, devdb.User, "cdc", 1)

	findings := check(t, url, "t")
	for _, problem := range []string{"binlog_format is MIXED", "binlog_row_image", "binlog_row_metadata", "REPLICATION CLIENT", "lacks SELECT"} {
		assert.False(t, find(t, findings, problem).Warning, problem)
	}
	assert.True(t, find(t, findings, "only 1h").Warning)
	for _, finding := range findings {
		db.Exec(finding.Fix)
	}
	assert.Empty(t, check(t, url, "t"))

	db.Exec("CREATE TABLE hidden (id int PRIMARY KEY)")
	findings = check(t, url, "hidden")
	require.Len(t, findings, 1)
	db.Exec(findings[0].Fix)
	assert.Empty(t, check(t, url, "hidden"))

	db.Exec("REVOKE REPLICATION SLAVE ON *.* FROM cdc")
	find(t, check(t, url, "t"), "lacks REPLICATION SLAVE")
	find(t, check(t, db.Server.URL("unlogged"), "t"), "leaves database unlogged out")

	wrong := find(t, check(t, strings.Replace(url, db.Server.Password, "hunter2", 1), "t"), "Access denied")
	assert.NotContains(t, wrong.Problem+wrong.Fix, "hunter2")
}

func TestCheckTables(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, simpleTable,
		"CREATE TABLE keyless (id int UNIQUE) ENGINE=MyISAM",
		"CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
		"CREATE TABLE orphan (id int PRIMARY KEY, v int, FOREIGN KEY (v) REFERENCES t (id) ON DELETE RESTRICT ON UPDATE SET NULL)",
		"CREATE TABLE plain (id int PRIMARY KEY) ENGINE=MyISAM",
		"CREATE VIEW seen AS SELECT id FROM t")
	findings := check(t, db.URL, "t", "keyless", "child", "orphan", "plain", "seen", "missing")
	for problem, warning := range map[string]bool{
		"keyless has no primary key": false, "seen is a view": false, "missing does not exist": false,
		"plain uses engine MyISAM": true,
	} {
		assert.Equal(t, warning, find(t, findings, problem).Warning, problem)
	}
	if logsCascades := len(db.Rows("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'")) > 0; !logsCascades {
		assert.True(t, find(t, findings, "child has a foreign key with ON DELETE CASCADE").Warning)
		orphan := find(t, findings, "orphan has a foreign key with ON UPDATE SET NULL")
		assert.True(t, orphan.Warning)
		assert.Contains(t, orphan.Fix, "follow `t` too: when a row with some (`id`) gets another, find the rows of orphan with that in (`v`) and set that to null")
	}
	assert.NoError(t, cdc.Refusal(check(t, db.URL, "t")))

	if db.Server.MariaDB {
		db.Exec("CREATE TABLE exotic (id int PRIMARY KEY, body text COMPRESSED) WITH SYSTEM VERSIONING")
		findings = check(t, db.URL, "exotic")
		find(t, findings, "column body")
		find(t, findings, "system-versioned")
	}
}

func TestCheckServer(t *testing.T) {
	for version, usable := range map[string]bool{"5.7.44-log": false, "8.0.36": true, "10.4.34-MariaDB": false, "11.4.2-MariaDB-log": true} {
		_, refused := newServer(map[string]string{"version": version, "log_bin": "ON"}).unusable()
		assert.Equal(t, usable, !refused, version)
	}
	finding, _ := newServer(map[string]string{"version": "8.4.2", "log_bin": "OFF"}).unusable()
	assert.Contains(t, finding.Problem, "log_bin is OFF")
}

func TestTamperedResumeKeyIsRefused(t *testing.T) {
	for _, k := range []kind{kindSigned, kindText, kindBinary, kindDate, kindEnum} {
		keys := keyset{columns: []keyColumn{{catalogColumn: catalogColumn{kind: k}}}}
		for _, form := range []string{`{"key": %q, "values": [%q], "last": ["1"]}`, `{"key": %q, "values": ["1"], "last": [%q]}`} {
			_, err := keys.resume(t.Context(), nil, fmt.Sprintf(form, keys.signature(), "1' OR '1"))
			assert.ErrorContains(t, err, "no valid value")
		}
	}
}

func TestFixesSuitThePlatform(t *testing.T) {
	for fix, variables := range map[string]map[string]string{
		"SET PERSIST expire_logs_days = 7;":                                         {"version": "8.0.33", "binlog_expire_logs_seconds": "0", "expire_logs_days": "1"},
		"SET GLOBAL expire_logs_days = 7;":                                          {"version": "10.5.9-MariaDB", "expire_logs_days": "2"},
		"set binlog_row_metadata to 'FULL' in the DB parameter group":               {"version": "8.0.39", "basedir": "/rdsdbbin/mysql-8.0.39.R1/", "binlog_row_metadata": "MINIMAL"},
		"set binlog_expire_logs_seconds to 604800 in the instance's database flags": {"version": "8.0.37-google", "binlog_expire_logs_seconds": "86400"},
	} {
		findings := newServer(variables).checkSettings()
		require.Len(t, findings, 1, fix)
		assert.Contains(t, findings[0].Fix, fix)
	}
	assert.Empty(t, newServer(map[string]string{"binlog_expire_logs_seconds": "60", "binlog_expire_logs_auto_purge": "OFF"}).checkSettings())
}
