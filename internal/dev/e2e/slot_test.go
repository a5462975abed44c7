package e2e

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// requireRepairedBySnapshot requires that capture stops, says why and how, and is whole again after that.
func (l *ledger) requireRepairedBySnapshot(app *testkit.App, cause string) {
	l.t.Helper()
	app.AwaitLog(cause)
	testkit.Eventually(l.t, "wait names the repair", func() bool {
		result := app.Try("wait", "--timeout", "500ms")
		require.NotZero(l.t, result.Code)
		return strings.Contains(result.Stderr, "tailrace snapshot db")
	})
	app.Run("snapshot", "db")
	l.insert(1, 1)
	l.requireConverged(app)
}

func TestSlotDropped(t *testing.T) {
	t.Parallel()
	l, other := newLedger(t, devdb.Postgres), newLedger(t, devdb.Postgres)
	l.insert(10, 1)
	app := testkit.NewApp(t, fmt.Sprintf("sources: {db: {url: %q, tables: [ledger]}, other: {url: %q, tables: [ledger]}}", l.URL, other.URL))
	app.Start().Wait()
	app.Stop()
	l.Exec("SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE database = current_database() AND active")
	l.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()")
	l.Exec("DELETE FROM ledger WHERE id < 4")

	other.insert(1, 1)
	app.Start()
	testkit.Eventually(t, "the other source goes on", func() bool { return len(app.Tail("other")) == 1 })
	l.requireRepairedBySnapshot(app, "is gone")
}

func TestSlotInvalidated(t *testing.T) {
	t.Parallel()
	l := privateLedger(t, devdb.Postgres, "--max_slot_wal_keep_size=1MB")
	app := l.start("")
	app.Stop()
	for range 3 {
		l.insert(1, 1)
		l.Exec("SELECT pg_switch_wal()")
	}
	l.Exec("CHECKPOINT")
	l.requireRepairedBySnapshot(app.Start(), "max_slot_wal_keep_size")
}

func TestSlotAheadOfTheStream(t *testing.T) {
	t.Parallel()
	l, server := newLedger(t, devdb.Postgres), testkit.StartNATS(t)
	app := l.start("sync_interval: 1ms, url: " + server.URL) // a false promise
	loseTail := powerLoss(t, server)
	l.insert(10, 1)
	l.awaitConfirmed()
	loseTail()
	l.requireRepairedBySnapshot(app, "has moved on")
}

// awaitConfirmed waits until the slot has been confirmed past all that is in the WAL now.
func (l *ledger) awaitConfirmed() {
	end := l.String("SELECT pg_current_wal_lsn()::text")
	testkit.Eventually(l.t, "the slot is confirmed", func() bool {
		return l.Int("SELECT count(*) FROM pg_replication_slots WHERE database = current_database() AND confirmed_flush_lsn >= $1::text::pg_lsn", end) == 1
	})
}

func TestSlotFollowsTrafficThatIsNotCaptured(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	app := l.start("")
	l.Exec("CREATE TABLE busy AS SELECT generate_series(1, 50000)")
	testkit.Postgres(t, "CREATE TABLE busy AS SELECT generate_series(1, 50000)")
	l.awaitConfirmed()
	require.Empty(t, app.Tail("db"))
}

func TestSlotOfARecreatedTable(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	l.insert(3, 1)
	app := l.start("")
	l.Exec("DROP TABLE ledger;" + ledgerTable)
	l.insert(2, 1)
	l.requireConverged(app)
	l.insert(2, 1)
	l.requireConverged(app)
}

func TestSlotAfterPromotion(t *testing.T) {
	t.Parallel()
	l := privateLedger(t, devdb.Postgres)
	app := l.start("")
	l.insert(3, 1)
	app.Wait()
	if l.Int("SELECT current_setting('server_version_num')::int") >= 17_00_00 {
		require.Equal(t, "true", l.String("SELECT failover::text FROM pg_replication_slots"))
	}
	app.Stop()
	l.insert(3, 1)

	// The server becomes a standby of itself and is promoted: a new timeline that keeps the slot, as in a failover.
	require.NoError(t, l.Server.Stop())
	signal := filepath.Join(l.Server.DataDir(), "standby.signal")
	require.NoError(t, os.WriteFile(signal, nil, 0o600))
	require.NoError(t, l.Server.Own(signal))
	require.NoError(t, l.Server.Restart(t.Context()))
	require.Contains(t, app.Try("check").Stdout, "standby")
	l.Exec("SELECT pg_promote()")
	l.insert(3, 1)
	l.requireExact(app.Start())
	app.Kill()
	l.insert(3, 1)
	l.requireExact(app.Start())
	events := app.Tail("db")
	require.Contains(t, events[len(events)-1].Get("source.position").Str, "@2#")
}

// That the server hears from a reader that is held up is shown by TestReaderReportsWhileItIsHeldUp in cdc/postgres.
func TestSlotSurvivesBackPressure(t *testing.T) {
	t.Parallel()
	l, server := newLedger(t, devdb.Postgres), testkit.StartNATS(t)
	app := l.start("url: " + server.URL)
	server.Freeze()
	l.insert(30_000, 500)
	l.Exec("SELECT pg_sleep(2)")
	server.Thaw()
	l.requireExact(app)
}

// asRole returns the ledger's URL for a new role that has no privileges.
func (l *ledger) asRole() (role, address string) {
	role = "role_" + l.Name
	l.Exec("CREATE ROLE " + role + " LOGIN PASSWORD 'sesame'")
	parsed, err := url.Parse(l.URL)
	require.NoError(l.t, err)
	parsed.User = url.UserPassword(role, "sesame")
	return role, parsed.String()
}

func TestSlotCheckPrintsStatementsThatWork(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	l.insert(3, 1)
	l.Exec("ALTER TABLE ledger REPLICA IDENTITY NOTHING, ENABLE ROW LEVEL SECURITY")
	_, address := l.asRole()
	app := testkit.NewApp(t, ledgerConfig(address, ""))

	refused := app.Try("run")
	require.Equal(t, 1, refused.Code)
	require.Contains(t, refused.Stderr, "REPLICA IDENTITY DEFAULT")
	require.NotContains(t, refused.Stderr, "sesame")
	l.Exec("UPDATE ledger SET version = 0") // nothing was published, so the application's updates still work

	fixes := 0
	for result := app.Try("check"); result.Code != 0; result = app.Try("check") {
		require.Less(t, fixes, 10, result.Stdout)
		for line := range strings.Lines(result.Stdout) {
			if _, fix, ok := strings.Cut(line, "fix:"); ok {
				l.Exec(fix)
				fixes++
			}
		}
	}
	require.Equal(t, 5, fixes, "replication, identity, select, row security and publication")
	app.Start().Wait()
	l.insert(2, 1)
	l.requireExact(app)
}

func TestSlotTeardown(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	l.insert(3, 1)
	app := l.start("")
	require.Contains(t, app.Try("teardown", "db", "--yes").Stderr, "stop it first")
	app.Stop()
	require.Contains(t, app.Try("teardown", "db").Stderr, "not confirmed")
	require.Len(t, app.Tail("db"), 3)

	app.Run("teardown", "db", "--yes")
	require.Zero(t, l.Int("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"))
	require.Zero(t, l.Int("SELECT count(*) FROM pg_publication"))
	require.Contains(t, app.Try("tail", "db", "--no-follow").Stderr, "does not exist")
	l.requireExact(app.Start())
}

func TestSlotReadsATableAgainWhenPartitionsComeAndGo(t *testing.T) {
	t.Parallel()
	l := &ledger{t: t, DB: testkit.Postgres(t, ledgerTable+` PARTITION BY RANGE (id);
		CREATE TABLE a PARTITION OF ledger FOR VALUES FROM (1) TO (11);
		CREATE TABLE b PARTITION OF ledger FOR VALUES FROM (11) TO (21)`)}
	app := l.start("")
	l.insert(5, 1)
	l.Exec("TRUNCATE ledger; CREATE TABLE c PARTITION OF ledger FOR VALUES FROM (21) TO (31);" + l.insertStatement(25, 1))
	l.requireExact(app)
	require.Zero(t, countOps(app.Tail("db"), "r"), "all of that is logged")

	l.Exec("TRUNCATE a")
	l.requireConverged(app)
	l.Exec(`CREATE TABLE d (LIKE ledger); INSERT INTO d VALUES (31, 0, '');
		ALTER TABLE ledger ATTACH PARTITION d FOR VALUES FROM (31) TO (41)`)
	l.requireConverged(app)
	app.Stop()
	l.Exec("DROP TABLE b")
	l.requireConverged(app.Start())
}

// The reader dies before it next looks at the catalog, and its successor resumes past the partition's only write.
func TestSlotRemembersANewPartitionThroughACrash(t *testing.T) {
	t.Parallel()
	for _, dropped := range []bool{true, false} {
		l := &ledger{t: t, DB: testkit.Postgres(t, ledgerTable+` PARTITION BY RANGE (id);
			CREATE TABLE lasting PARTITION OF ledger FOR VALUES FROM (3) TO (99)`)}
		app := l.start("")
		l.Exec("CREATE TABLE brief PARTITION OF ledger FOR VALUES FROM (1) TO (3);" + l.insertStatement(2, 1))
		l.insert(2, 1)
		testkit.EventuallyEqual(t, 4, func() int { return len(app.Tail("db")) })
		app.Kill()
		if dropped {
			l.Exec("DROP TABLE brief")
		}
		l.requireConverged(app.Start())
		require.Equal(t, dropped, countOps(app.Tail("db"), "r") > 0, "the table is read again only after a drop")
	}
}

func TestSlotOfATableThatWasUnpublishedForAWhile(t *testing.T) {
	t.Parallel()
	for _, lapse := range [][2]string{{"DROP TABLE ledger", "ADD TABLE ledger"}, {"SET (publish = 'delete')", "SET (publish = 'insert, update, delete, truncate')"}} {
		l := newLedger(t, devdb.Postgres)
		app := l.start("")
		app.Stop()
		l.Exec("ALTER PUBLICATION tailrace_db " + lapse[0])
		l.insert(2, 1)
		l.Exec("ALTER PUBLICATION tailrace_db " + lapse[1])
		app.Start().AwaitLog("no longer in publication")
		l.requireConverged(app)
	}
}

func TestSlotWithADroppedTableDoesNotKeepOtherSourcesFromStarting(t *testing.T) {
	t.Parallel()
	l, other := newLedger(t, devdb.Postgres), newLedger(t, devdb.Postgres)
	app := testkit.NewApp(t, fmt.Sprintf("sources: {db: {url: %q, tables: [ledger]}, other: {url: %q, tables: [ledger]}}", l.URL, other.URL))
	app.Start().Wait()
	app.Stop()
	l.Exec("DROP TABLE ledger")
	other.insert(1, 1)
	app.Start().AwaitLog("does not exist")
	testkit.Eventually(t, "the other source goes on", func() bool { return len(app.Tail("other")) == 1 })
}

func TestSlotRefusesAKeylessTableBeforePublishingIt(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, "CREATE TABLE ledger (v int); INSERT INTO ledger VALUES (1)")
	require.Contains(t, testkit.NewApp(t, ledgerConfig(db.URL, "")).Try("run").Stderr, "ADD PRIMARY KEY")
	db.Exec("UPDATE ledger SET v = 2")
	require.Zero(t, db.Int("SELECT count(*) FROM pg_publication"))
}

// dropSlots drops a database's slots, once the server has noticed that nothing reads them.
func dropSlots(t *testing.T, db *testkit.DB) {
	testkit.Eventually(t, "the slot is dropped", func() bool {
		const ours = ` FROM pg_replication_slots WHERE database = current_database()`
		db.Exec(`SELECT pg_drop_replication_slot(slot_name)` + ours + ` AND NOT active`)
		return db.Int(`SELECT count(*)`+ours) == 0
	})
}
