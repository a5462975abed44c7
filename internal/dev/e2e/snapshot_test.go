package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestSnapshotJoinsTheLogAndResumesMidTable(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		const rows = 60_000
		l, url := newLedger(t, engine), testkit.InProcessNATS(t)
		l.insert(rows, 10)
		stop := l.churn(8)
		app := testkit.NewApp(t, l.config("url: "+url)).Start()
		for length := streamLength(t, url); length() < rows/4; {
			time.Sleep(time.Millisecond)
		}
		app.Stop()
		l.awaitCommits(30)
		app.Start().Wait()
		stop()
		l.requireConverged(app)

		first := 0
		for _, event := range app.Tail("db") {
			if event.Get("op").Str == "r" && event.Get("key.id").Int() <= 50 {
				first++
			}
		}
		require.LessOrEqual(t, first, 50, "the snapshot started over")
	})
}

func TestSnapshotOfATableAddedLaterAndOnDemand(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		l.Exec("CREATE TABLE later (id int PRIMARY KEY)")
		l.Exec("INSERT INTO later VALUES (1), (2)")
		l.insert(5, 1)
		app := l.start("")
		app.Stop()
		l.Exec("INSERT INTO later VALUES (3)")

		app.Configure(strings.Replace(l.config(""), "[ledger]", "[ledger, later]", 1))
		app.Start().Wait()
		require.Equal(t, 3, countOps(app.Tail("db", "--table", "later"), "r"))
		require.Equal(t, 5, countOps(app.Tail("db", "--table", "ledger"), "r"))

		require.Contains(t, app.Run("snapshot", "db", "--table", "ledger"), "done")
		require.Equal(t, 10, countOps(app.Tail("db", "--table", "ledger"), "r"))

		app.Stop()
		require.Contains(t, app.Run("snapshot", "db"), "when it starts")
		app.Start().Wait()
		require.Equal(t, 6, countOps(app.Tail("db", "--table", "later"), "r"))
	})
}

func TestSnapshotCanBeDeclined(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		l.insert(5, 1)
		app := testkit.NewApp(t, strings.Replace(l.config(""), "tables:", "snapshot: false, tables:", 1)).Start()
		app.Wait()
		l.insert(1, 1)
		app.Wait()
		events := app.Tail("db")
		require.Len(t, events, 1)
		require.Equal(t, "c", events[0].Get("op").Str)
	})
}

// A transaction that wrote before its table was published never comes through the log.
func TestSnapshotWaitsForAnEarlierWriter(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	l.Exec("CREATE TABLE later (id int PRIMARY KEY)")
	app := l.start("")
	app.Stop()
	writer, err := l.SQL.Begin()
	require.NoError(t, err)
	_, err = writer.Exec("INSERT INTO later VALUES (1)")
	require.NoError(t, err)

	app.Configure(strings.Replace(l.config(""), "[ledger]", "[ledger, later]", 1))
	app.Start()
	l.insert(1, 1)
	testkit.Eventually(t, "the other table keeps streaming", func() bool { return countOps(app.Tail("db"), "c") == 1 })
	require.Equal(t, 2, app.Try("wait", "--timeout", "1s").Code)
	require.NoError(t, writer.Commit())
	app.Wait()
	require.Equal(t, 1, countOps(app.Tail("db", "--table", "later"), "r"))
}

// The log does not carry an unchanged large value, and the row moves to where the snapshot has already been.
func TestSnapshotFindsARowThatMovesBehindIt(t *testing.T) {
	t.Parallel()
	const rows = 100_000
	l, url := newLedger(t, devdb.Postgres), testkit.InProcessNATS(t)
	l.Exec("ALTER TABLE ledger ALTER note SET STORAGE EXTERNAL")
	l.insert(rows, 1)
	l.insert(1, 10_000)
	app := testkit.NewApp(t, l.config("url: "+url)).Start()
	for length := streamLength(t, url); length() < 200; {
		time.Sleep(time.Millisecond)
	}
	l.Exec(fmt.Sprintf("UPDATE ledger SET id = 0 WHERE id = %d", rows+1))
	l.requireConverged(app)

	carried := false
	for _, event := range app.Tail("db") {
		carried = carried || len(event.Get("after.note").Str) == 10_000
	}
	require.True(t, carried, "no event has the moved row's note")
}

func TestLargeRowsArriveWhole(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		if engine == devdb.MySQL {
			l.Exec("ALTER TABLE ledger MODIFY note longtext")
		}
		l.insert(1, 2_500_000)
		app := l.start("")
		l.insert(1, 3_000_000)
		l.insert(1, 600_000)
		l.Exec("UPDATE ledger SET version = 1, note = repeat('y', 600001) WHERE id = 3")
		l.insert(1, 1)
		l.requireExact(app)
		var sizes []int
		for _, event := range app.Tail("db") {
			sizes = append(sizes, len(event.Get("after.note").Str))
		}
		require.Equal(t, []int{2_500_000, 3_000_000, 600_000, 600_001, 1}, sizes)
	})
}

func TestLargeRowBeyondTheLimitWaitsToBeExcluded(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	app := l.start("max_bytes: 4MiB")
	l.insert(1, 3_000_000)
	app.AwaitLog("exclude the large column")
	app.Stop()
	app.Configure(strings.Replace(l.config("max_bytes: 4MiB"), "[ledger]", "[{name: ledger, exclude: [note]}]", 1))
	l.requireConverged(app.Start())
}

func TestSnapshotByAKeyOfAnExtensionsType(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, `CREATE EXTENSION citext; CREATE TABLE ledger (id citext PRIMARY KEY);
		INSERT INTO ledger SELECT CASE WHEN n % 2 = 0 THEN 'K' ELSE 'k' END || n FROM generate_series(1000, 1999) n`)
	app := testkit.NewApp(t, ledgerConfig(db.URL, "")).Start()
	app.Wait()
	require.Len(t, app.Tail("db"), 1000)
	app.Run("snapshot", "db", "--resync")
	require.True(t, app.Tail("db")[1000].Get("resync").Bool())
}

func TestExcludedColumnStaysOutUnderAnotherName(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		excluding := func(column string) string {
			return strings.Replace(l.config(""), "[ledger]", "[{name: ledger, exclude: ["+column+"]}]", 1)
		}
		app := testkit.NewApp(t, excluding("note")).Start()
		app.Wait()
		app.Stop()
		l.insert(1, 20)
		l.Exec("ALTER TABLE ledger RENAME COLUMN note TO pin")
		app.Configure(excluding("pin"))
		app.Start().Wait()

		l.Exec("ALTER TABLE ledger RENAME COLUMN pin TO code")
		l.Exec("UPDATE ledger SET version = 1")
		app.AwaitLog("the config lists column pin")
		app.Stop()
		app.Configure(excluding("code"))
		l.requireConverged(app.Start())
		require.NotContains(t, app.Run("tail", "db", "--no-follow"), "xxx")
	})
}
