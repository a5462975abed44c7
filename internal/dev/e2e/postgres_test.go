package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// One installation is stopped during the restore. The other keeps running, and reaches the server again once the positions are reused.
func TestPostgresRestoredFromADiskCopy(t *testing.T) {
	t.Parallel()
	stopped := privateLedger(t, devdb.Postgres)
	running := &ledger{t: t, DB: testkit.NewDB(t, stopped.Server, ledgerTable)}
	link := testkit.NewProxy(t, running.URL)
	apps := map[*ledger]*testkit.App{stopped: stopped.start(""), running: testkit.NewApp(t, ledgerConfig(link.URL, "")).Start()}
	apps[running].Wait()
	restore := testkit.BackUpDisk(t, stopped.Server)
	for l, app := range apps {
		l.insert(100, 10)
		l.requireExact(app)
	}
	apps[stopped].Stop()
	link.Refuse()
	end := stopped.String("SELECT pg_current_wal_lsn()::text")

	restore()
	for stopped.String("SELECT pg_current_wal_lsn() > $1::text::pg_lsn", end) != "true" {
		stopped.insert(50, 10)
		running.insert(50, 10)
	}
	link.Resume()
	apps[stopped].Start()
	for l, app := range apps {
		l.requireRepairedBySnapshot(app, "the server was restored")
	}
}

// awaitProblem waits until status names a problem, and requires that wait does not pass it.
func awaitProblem(t *testing.T, app *testkit.App, problem string) {
	t.Helper()
	testkit.Eventually(t, "wait fails, and status says "+problem, func() bool {
		require.NotZero(t, app.Try("wait", "--timeout", "2s").Code)
		status := app.Try("status")
		return status.Code != 0 && strings.Contains(status.Stdout, problem)
	})
}

func TestPostgresTroubleStaysWithItsTable(t *testing.T) {
	t.Parallel()
	const partitioned = ledgerTable + " PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF ledger FOR VALUES FROM (0) TO (5)"
	l := &ledger{t: t, DB: testkit.Postgres(t, partitioned, "CREATE TABLE outbox (id int PRIMARY KEY)")}
	role, address := l.asRole()
	own := "; ALTER TABLE ledger OWNER TO " + role
	l.Exec(fmt.Sprintf("ALTER ROLE %s REPLICATION; GRANT CREATE ON DATABASE %s TO %[1]s; ALTER TABLE outbox OWNER TO %[1]s", role, l.Name) + own)
	l.insert(3, 1)
	app := testkit.NewApp(t, fmt.Sprintf("sources: {db: {url: %q, tables: [ledger, outbox]}}", address)).Start()
	app.Wait()

	steps := []struct{ trouble, problem, repair string }{
		{"CREATE UNLOGGED TABLE high PARTITION OF ledger DEFAULT;" + l.insertStatement(5, 1), "public.high is unlogged", "ALTER TABLE high SET LOGGED"},
		{"ALTER TABLE ledger ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; TRUNCATE low", "row security", "ALTER ROLE " + role + " BYPASSRLS"},
		{"ALTER TABLE ledger RENAME TO away; DELETE FROM away WHERE id = 6", "public.ledger does not exist", "ALTER TABLE away RENAME TO ledger"},
		{"DROP TABLE ledger", "public.ledger does not exist", ledgerTable + own + ";" + l.insertStatement(2, 1)},
	}
	for i, step := range steps {
		l.Exec(step.trouble)
		l.Exec(fmt.Sprintf("INSERT INTO outbox VALUES (%d); DELETE FROM outbox", i))
		awaitProblem(t, app, step.problem)
		if i == len(steps)-1 {
			app.Kill()
			app.Start()
			awaitProblem(t, app, step.problem)
		}
		testkit.EventuallyEqual(t, 2*(i+1), func() int { return len(app.Tail("db", "--table", "outbox")) })

		l.Exec(step.repair)
		app.Wait()
		l.insert(1, 1)
		app.Wait()
		l.requireTable(applyLedger(t, app.Tail("db", "--table", "ledger"), false))
	}
	require.Len(t, app.Tail("db", "--table", "outbox"), 2*len(steps), "the other table is never cleared or read again")
}

func TestPostgresNamesTheTransactionsThatHoldUpTheSlot(t *testing.T) {
	t.Parallel()
	l := privateLedger(t, devdb.Postgres, "--max_prepared_transactions=1")
	l.insert(3, 1)
	other := testkit.NewDB(t, l.Server, "BEGIN; CREATE TABLE a (); PREPARE TRANSACTION 'forgotten'")
	long, err := other.SQL.Begin()
	require.NoError(t, err)
	defer long.Rollback()
	_, err = long.Exec("CREATE TABLE b ()")
	require.NoError(t, err)

	app := testkit.NewApp(t, l.config(""))
	requireCheckFails := func(problem string) {
		result := app.Try("check")
		require.NotZero(t, result.Code)
		require.Contains(t, result.Stdout, problem)
	}
	prepared := "prepared transaction 'forgotten' is open in database " + other.Name
	requireCheckFails(prepared)
	awaitProblem(t, app.Start(), prepared)
	other.Exec("ROLLBACK PREPARED 'forgotten'")
	app.AwaitLog("the long transaction of process")
	testkit.Eventually(t, "check fails for the long transaction", func() bool {
		result := app.Try("check")
		return result.Code != 0 && strings.Contains(result.Stdout, "pg_terminate_backend")
	})
	require.NoError(t, long.Commit())
	l.requireExact(app)
	app.Run("check")
}

func TestPostgresBytesThatAreNoText(t *testing.T) {
	t.Parallel()
	l := &ledger{t: t, DB: testkit.Postgres(t)}
	require.NoError(t, l.Server.Exec(t.Context(), "", "DROP DATABASE "+l.Name+" WITH (FORCE)"))
	require.NoError(t, l.Server.Exec(t.Context(), "", "CREATE DATABASE "+l.Name+" TEMPLATE template0 ENCODING SQL_ASCII"))
	l.Exec(ledgerTable + `; INSERT INTO ledger VALUES (1, 0, E'caf\351')`)
	app := l.start("")
	l.Exec(`INSERT INTO ledger VALUES (2, 0, E'caf\351')`)
	l.requireExact(app)
	for _, event := range app.Tail("db") {
		require.Equal(t, "caf\uFFFD", event.Get("after.note").Str)
	}
}
