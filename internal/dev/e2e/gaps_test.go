package e2e

import (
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
	app.Start().AwaitLog("is gone")
	require.Zero(t, countOps(app.Tail("db"), "t"), "the earlier request is no consent to give up changes")
	l.requireRepairedBySnapshot(app, "is gone")

	app.Stop()
	loseSlot()
	require.Contains(t, app.Run("snapshot", "db"), "has a gap", "the command finds a gap that capture has not met yet")
	l.requireConverged(app.Start())
}
