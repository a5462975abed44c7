package mysql

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// insertEach commits the rows from first to last one by one.
func insertEach(db *testkit.DB, table string, first, last int) {
	var statements strings.Builder
	for id := first; id <= last; id++ {
		fmt.Fprintf(&statements, "INSERT INTO %s VALUES (%d, 0);", table, id)
	}
	db.Exec(statements.String())
}

// resumePoint returns where the stream ends, once it has all that was committed.
func (p *pipe) resumePoint() capture.Resume {
	p.t.Helper()
	from, err := capture.ResumePoint(p.t.Context(), p.sync().stream, p.settings)
	require.NoError(p.t, err)
	return from
}

// checkpointed returns where the stream ends, once a checkpoint covers all that was committed.
func (p *pipe) checkpointed() (from capture.Resume) {
	p.t.Helper()
	testkit.Eventually(p.t, "the present is in a checkpoint", func() bool {
		from = p.resumePoint()
		r := p.opened.Load()
		r.mu.Lock()
		defer r.mu.Unlock()
		return from.Tx == "" && from.LogPosition == r.state.String()
	})
	return from
}

// startingNow returns the end of a stream that has just begun, and has read no transaction.
func startingNow(t *testing.T, source *Source) capture.Resume {
	r, err := source.Open(t.Context(), capture.Resume{})
	require.NoError(t, err)
	defer r.Close()
	return capture.Resume{LogPosition: r.LogPosition()}
}

// asReleased strips what the first release did not store.
func asReleased(from capture.Resume) capture.Resume {
	from.LogPosition, from.Last.Fingerprint = cdc.ShortLogPosition(from.LogPosition), ""
	return from
}

func assertGaps(t *testing.T, source *Source, ends map[string]capture.Resume) {
	t.Helper()
	for name, from := range ends {
		err := source.Verify(t.Context(), from)
		assert.True(t, cdc.IsGap(err), "%s: %v", name, err)
	}
}

func testRestoredDataDirectory(t *testing.T, db *testkit.DB) {
	db.Exec("CREATE TABLE other LIKE t")
	before := newPipe(t, db.URL, "t").start().sync()
	insertEach(db, "t", 1, 1)
	intact := before.resumePoint()
	before.stop()

	backup := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.RemoveAll(filepath.Join(db.Server.DataDir(), "mysql.sock"))) // it cannot be copied, and no test uses it
	db.Server.Freeze()
	err := os.CopyFS(backup, os.DirFS(db.Server.DataDir()))
	db.Server.Thaw()
	require.NoError(t, err)

	running, stopped := newPipe(t, db.URL, "t").start().sync(), newPipe(t, db.URL, "t").start().sync()
	insertEach(db, "other", 1, 5)
	lost := map[string]capture.Resume{"just begun": startingNow(t, stopped.Source), "idle": stopped.checkpointed()}
	db.Exec("FLUSH BINARY LOGS") // the restored server will make a file of the same name
	insertEach(db, "t", 2, 2)
	lost["in the next file"] = stopped.resumePoint()
	stopped.stop()
	running.sync()

	db.Server.Kill()
	require.NoError(t, os.RemoveAll(db.Server.DataDir()))
	require.NoError(t, os.CopyFS(db.Server.DataDir(), os.DirFS(backup)))
	require.NoError(t, db.Server.Restart(t.Context()))
	insertEach(db, "t", 3, 3)
	insertEach(db, "other", 11, 30)

	assertGaps(t, stopped.Source, lost)
	want := []string{"r1", "c2", "t", "r1", "r3"}
	assert.Equal(t, want, stopped.start().repair("restore").changes())
	assert.Equal(t, want, running.repair("").changes())

	// To a stream that ends within the backup, this was only a crash.
	assert.NoError(t, before.Verify(t.Context(), asReleased(intact)))
	assert.Equal(t, []string{"c1", "c3"}, before.start().changes())
}

func resetBinlogs(t *testing.T, db *testkit.DB) {
	testkit.Eventually(t, "the binlog is reset", func() bool { // MariaDB refuses while a dump lingers
		_, err := db.SQL.Exec("RESET MASTER")
		if err != nil {
			_, err = db.SQL.Exec("RESET BINARY LOGS AND GTIDS")
		}
		return err == nil
	})
}

// Loading a dump starts with a reset. Then the same statements give the same GTIDs and offsets as before.
func testReusedPositions(t *testing.T, db *testkit.DB) {
	db.Exec("CREATE TABLE other LIKE t")
	resetBinlogs(t, db)
	p := newPipe(t, db.URL, "t").start().sync()
	insertEach(db, "other", 1, 3)
	lost := map[string]capture.Resume{"idle": p.checkpointed()}
	insertEach(db, "t", 1, 1)
	lost["after a change"] = p.resumePoint()
	lost["from the first release"] = asReleased(lost["after a change"])
	p.stop()

	second := db.String("SELECT NOW()") // the first release kept MariaDB's times only to the second
	testkit.Eventually(t, "a second has passed", func() bool { return db.String("SELECT NOW()") != second })
	resetBinlogs(t, db)
	insertEach(db, "other", 4, 6)
	insertEach(db, "t", 2, 9)
	assertGaps(t, p.Source, lost)

	// Purging the file that would tell does not hide it.
	resetBinlogs(t, db)
	insertEach(db, "other", 7, 7)
	db.Exec("FLUSH BINARY LOGS")
	insertEach(db, "other", 11, 19)
	purgeBinlogs(t, db)
	assertGaps(t, p.Source, lost)
}

// A virtual machine that is restored with its memory goes on writing to the same binlog file.
func testOtherEventInTheSameFile(t *testing.T, db *testkit.DB) {
	p := newPipe(t, db.URL, "t").start().sync()
	insertEach(db, "t", 1, 1)
	from := p.checkpointed()
	require.NoError(t, p.Verify(t.Context(), from))

	state, err := parseReaderState(from.LogPosition, "")
	require.NoError(t, err)
	state.anchor.event.hash++
	assertGaps(t, p.Source, map[string]capture.Resume{"another event": {LogPosition: state.String()}})
}

// assertFingerprintsCount shows that a replica is asked for the stream's last transaction itself, and not just for its GTID.
func assertFingerprintsCount(t *testing.T, replica *Source, ends ...capture.Resume) {
	for _, from := range ends {
		require.NoError(t, replica.Verify(t.Context(), from))
		require.NoError(t, replica.Verify(t.Context(), asReleased(from)))
		from.Last = capture.Transaction{ID: from.Last.ID, Committed: time.Unix(1, 0), Fingerprint: "1"}
		assertGaps(t, replica, map[string]capture.Resume{from.Last.ID: from})
	}
}
