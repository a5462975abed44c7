package mysql

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// As when a dump is loaded: the binlogs are reset under the running reader, and the rows are changed without being logged.
func TestResetUnderARunningReader(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"gtid": nil, "file": withoutGTIDs} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := privateDB(t, flags...).Server
			for _, afterwards := range []string{
				"DO 0", // the new log is shorter than the old one
				"INSERT INTO filler VALUES (REPEAT('x', 100000))",
				"INSERT INTO filler VALUES (REPEAT('x', 100000)); FLUSH BINARY LOGS",
			} {
				db := testkit.NewDB(t, server, simpleTable, "CREATE TABLE filler (v mediumtext)")
				reset := resetStatement(db)
				db.Exec(reset)
				p := newPipe(t, db.URL, "t").start().sync()
				db.Exec("INSERT INTO t VALUES (1, 0)")
				p.sync()
				if server.MariaDB { // it logs whole seconds, so two logs that were begun and written within one look the same
					time.Sleep(time.Second)
				}
				db.Exec(fmt.Sprintf("%s; SET sql_log_bin = 0; UPDATE t SET id = 2; SET sql_log_bin = 1; %s", reset, afterwards))
				assert.Equal(t, map[string]bool{"2": true}, p.repair("").ids("t"), afterwards)
				p.stop()
			}
		})
	}
}

// A consumer that remembers positions would take a repeated one for a change that it has already had.
func TestPositionsStayUniqueWhenARestoredServerReusesItsIDs(t *testing.T) {
	t.Parallel()
	db := privateDB(t)
	db.Exec(resetStatement(db))
	p := newPipe(t, db.URL, "t").start().sync()
	db.Exec("INSERT INTO t VALUES (1, 0)")
	p.sync()
	db.Exec(resetStatement(db))
	p.repair("").sync()
	db.Exec("INSERT INTO t VALUES (2, 0)")
	assert.Equal(t, []string{"c1", "t", "r1", "c2"}, p.changes())
	events := p.events()
	assert.NotEqual(t, events[0].Position, events[len(events)-1].Position)
}

func resetStatement(db *testkit.DB) string {
	if db.Server.MariaDB || db.String("SELECT LEFT(@@version, 3)") == "8.0" {
		return "RESET MASTER"
	}
	return "RESET BINARY LOGS AND GTIDS"
}

func TestRotatingAndPurgingUnderARunningReaderIsNoGap(t *testing.T) {
	t.Parallel()
	db := privateDB(t)
	p := newPipe(t, db.URL, "t").start().sync()
	for id := range 3 {
		db.Exec(fmt.Sprintf("FLUSH BINARY LOGS; INSERT INTO t VALUES (%d, 0); FLUSH BINARY LOGS", id))
		testkit.Eventually(t, "the old files are purged", func() bool {
			files := db.Strings("SHOW BINARY LOGS")
			if reader := p.opened.Load(); reader.watch(coordinates{files[len(files)-1], 4}) == nil {
				db.Exec("PURGE BINARY LOGS TO '" + files[len(files)-1] + "'")
			}
			return len(files) == 1
		})
		p.sync()
	}
	assert.Equal(t, []string{"c0", "c1", "c2"}, p.changes())
}
