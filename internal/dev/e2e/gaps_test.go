package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// The gap is stored as the first release stored it, and the source then looks as if nothing had happened.
func TestGapStaysThoughTheSourceLooksRight(t *testing.T) {
	t.Parallel()
	l, url := newLedger(t, devdb.Postgres), testkit.InProcessNATS(t)
	app := l.start("url: " + url)
	app.Stop()
	state, err := testkit.JetStream(t, url).KeyValue(t.Context(), "tailrace_state")
	require.NoError(t, err)
	_, err = state.PutString(t.Context(), "gap.db", `"the server was restored. To read the tables afresh, run: tailrace snapshot db"`)
	require.NoError(t, err)

	l.insert(3, 1)
	app.Start().AwaitLog("the server was restored")
	app.Stop()
	require.Empty(t, app.Tail("db"))
	l.requireRepairedBySnapshot(app.Start(), "the server was restored")
}

func TestGapIsRepairedOnlyByARequestOfSomebodyWhoSawIt(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	l.insert(3, 1)
	app := l.start("")
	loseSlot := func() {
		l.Exec("SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE database = current_database() AND active")
		l.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()")
		l.Exec("DELETE FROM ledger")
		l.insert(2, 1)
	}
	app.Stop()
	require.NotContains(t, app.Run("snapshot", "db"), "has a gap")
	loseSlot()
	requireRefused(t, app, "tailrace snapshot db", "check")
	app.Start().AwaitLog("is gone")
	requireRefused(t, app, "tailrace snapshot db", "check")
	require.Zero(t, countOps(app.Tail("db"), "t"), "the earlier request is no consent to give up changes")
	l.requireRepairedBySnapshot(app, "is gone")

	app.Stop()
	app.Run("check")
	loseSlot()
	require.Contains(t, app.Run("snapshot", "db"), "has a gap", "the command finds a gap that capture has not met yet")
	app.Run("check")
	l.requireConverged(app.Start())
}

// A backup is restored to a new server, and the address is switched to it while the old one stays up.
func TestGapWhenTheAddressMovesAndTheOldServerStaysUp(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		l.insert(3, 1)
		restored := testkit.NamedDB(t, testkit.PrivateServer(t, engine), l.Name, ledgerTable)
		user := "mover_" + l.Name
		for _, db := range []*testkit.DB{l.DB, restored} {
			if engine == devdb.Postgres {
				db.Exec("CREATE ROLE " + user + " SUPERUSER LOGIN PASSWORD 'same'")
			} else {
				db.Exec("CREATE USER " + user + " IDENTIFIED BY 'same'; GRANT ALL ON *.* TO " + user)
			}
		}
		proxy := testkit.NewProxy(t, strings.Replace(l.URL, devdb.User+":"+l.Server.Password, user+":same", 1))
		app := testkit.NewApp(t, ledgerConfig(proxy.URL, "")).Start()
		app.Wait()

		proxy.Redirect(restored.Server.Addr)
		l.DB = restored
		l.insert(2, 1)
		require.NotZero(t, app.Try("wait", "--timeout", "2s").Code)
		l.requireRepairedBySnapshot(app, "tailrace snapshot db")
	})
}
