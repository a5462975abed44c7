package mysql

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// eachPositioning runs a test on a server with GTIDs, and on one without.
func eachPositioning(t *testing.T, test func(t *testing.T, db *testkit.DB)) {
	for name, flags := range map[string][]string{"gtid": nil, "file": withoutGTIDs} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, privateDB(t, flags...))
		})
	}
}

// The cases share a server, since starting one takes longer than they do.
func TestServerFaults(t *testing.T) {
	t.Parallel()
	eachPositioning(t, func(t *testing.T, first *testkit.DB) {
		for name, test := range map[string]func(*testing.T, *testkit.DB){
			"purged binlog":           testPurgedBinlog,
			"idle through a purge":    testIdleThroughPurge,
			"reset binlog":            testResetBinlog,
			"restored data directory": testRestoredDataDirectory,
			"reused positions":        testReusedPositions,
			"other event in the file": testOtherEventInTheSameFile,
			"cut inside transaction":  testCutInsideTransaction,
			"transactions read twice": testTransactionsReadTwice,
			"logged but not visible":  testLoggedButNotVisible,
			"snapshot under writes":   testSnapshotUnderWrites,
		} {
			t.Run(name, func(t *testing.T) { test(t, testkit.NewDB(t, first.Server, simpleTable)) })
		}
	})
}

func purgeBinlogs(t *testing.T, db *testkit.DB) {
	testkit.Eventually(t, "one binlog is left", func() bool {
		files := db.Strings("SHOW BINARY LOGS")
		db.Exec("PURGE BINARY LOGS TO ?", files[len(files)-1])
		return len(files) == 1
	})
}

func testPurgedBinlog(t *testing.T, db *testkit.DB) {
	p := newPipe(t, db.URL, "t").start().sync()
	p.stop()
	db.Exec("INSERT INTO t VALUES (1, 1); FLUSH BINARY LOGS")
	purgeBinlogs(t, db)
	assert.Equal(t, []string{"t", "r1"}, p.start().repair("purged").changes())
}

func testIdleThroughPurge(t *testing.T, db *testkit.DB) {
	p := newPipe(t, db.URL, "t").start().sync()
	db.Exec("INSERT INTO t VALUES (1, 1); CREATE TABLE other (id int); FLUSH BINARY LOGS")
	p.checkpointed()
	p.stop()
	purgeBinlogs(t, db)
	db.Exec("INSERT INTO t VALUES (2, 2)")
	assert.Equal(t, []string{"c1", "c2"}, p.start().changes())
}

func testResetBinlog(t *testing.T, db *testkit.DB) {
	resetBinlogs(t, db)
	fileCreated := db.String("SELECT NOW()")
	db.Exec("INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (2, 2)")
	p := newPipe(t, db.URL, "t").start().sync()
	p.stop()

	// The new file has the same name, and one transaction that takes it past the old position.
	testkit.Eventually(t, "a second has passed", func() bool { return db.String("SELECT NOW()") != fileCreated })
	resetBinlogs(t, db)
	db.Exec("BEGIN;" + strings.Repeat("UPDATE t SET v = v + 1;", 20) + "COMMIT")
	assert.Equal(t, []string{"r1", "r2", "t", "r1", "r2"}, p.start().repair("restore").changes())
}

func fill(db *testkit.DB, from, count int) {
	db.Exec(fmt.Sprintf(`INSERT INTO t (id) WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 999)
		SELECT %d + a.n * 1000 + b.n FROM s a, s b WHERE a.n < %d ORDER BY 1`, from, count/1000))
}

func requireInserts(t *testing.T, count int, changes []string) {
	require.Len(t, changes, count)
	for i, change := range changes {
		require.Equal(t, "c"+strconv.Itoa(i), change)
	}
}

func testCutInsideTransaction(t *testing.T, db *testkit.DB) {
	const rows = 60_000
	p := newPipe(t, db.URL, "t").start().sync()
	fill(db, 0, 1000)
	p.sync().stop()
	fill(db, 1000, rows)

	interrupted := 0
	for _, seq := range []uint64{2000, 30_000} {
		p.start()
		for ctx := t.Context(); ; time.Sleep(time.Millisecond) {
			if _, err := p.stream.History().Event(ctx, seq); err == nil {
				break
			}
		}
		p.stop()
		if _, err := p.stream.History().Event(t.Context(), rows); err != nil {
			interrupted++
		}
	}
	require.NotZero(t, interrupted)
	requireInserts(t, 1000+rows, p.start().changes())
}

func testTransactionsReadTwice(t *testing.T, db *testkit.DB) {
	p := newPipe(t, db.URL, "t")
	p.bufferLimit = 1000
	p.start().sync()
	db.SQL.SetMaxOpenConns(1)
	fill(db, 0, 2000)
	db.Exec("XA START 'x'")
	fill(db, 2000, 1000)
	db.Exec("XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'")
	db.Exec(dialect(db, "SET binlog_transaction_compression = ON", "DO 0"))
	fill(db, 3000, 1000)
	requireInserts(t, 4000, p.changes())
}

// A semi-synchronous primary without a replica logs a commit, and then holds it back.
func testLoggedButNotVisible(t *testing.T, db *testkit.DB) {
	db.Exec("INSERT INTO t VALUES (1, 1)")
	p := newPipe(t, db.URL, "t").start().sync()
	db.Exec(dialect(db,
		"INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'; SET GLOBAL rpl_semi_sync_source_timeout = 600000, rpl_semi_sync_source_enabled = ON",
		"SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC, rpl_semi_sync_master_timeout = 600000, rpl_semi_sync_master_enabled = ON"))
	var commit sync.WaitGroup
	release := sync.OnceFunc(func() {
		db.Exec(dialect(db, "SET GLOBAL rpl_semi_sync_source_enabled = OFF", "SET GLOBAL rpl_semi_sync_master_enabled = OFF"))
		commit.Wait()
	})
	defer release()
	commit.Go(func() {
		_, err := db.SQL.Exec("UPDATE t SET v = 2")
		assert.NoError(t, err)
	})
	testkit.EventuallyEqual(t, []string{"r1", "u1"}, p.changes)
	require.Equal(t, 1, db.Int("SELECT v FROM t"), "queries still see the old row")

	var rows []string
	read := func() error {
		chunk := capture.Chunk{Table: cdc.TableName{Schema: db.Name, Name: "t"}, Limit: 10}
		_, err := p.opened.Load().Chunk(t.Context(), chunk, func(_ *capture.Table, row *capture.Image) error {
			rows = append(rows, string(row.Buf))
			return nil
		})
		return err
	}
	require.ErrorIs(t, read(), capture.ErrNotVisible)
	release()
	testkit.Eventually(t, "the chunk is read", func() bool { return read() == nil })
	assert.Equal(t, []string{"12"}, rows)
}

// The chunk after the small rows asks for far too many of the large ones, and must end early without losing any.
func TestRowsThatGrowSuddenly(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, "CREATE TABLE t (id int PRIMARY KEY, body mediumtext)")
	fill(db, 0, 1000)
	db.Exec("UPDATE t SET body = REPEAT('x', 300000) WHERE id >= 960")
	p := newPipe(t, db.URL, "t").start()
	assert.Len(t, p.changes(), 1000)
	assert.Len(t, p.ids("t"), 1000)
}

// With several writers, there is hardly a moment at which no commit is under way.
func testSnapshotUnderWrites(t *testing.T, db *testkit.DB) {
	const rows, writers = 5000, 8
	fill(db, 0, rows)
	ctx, stop := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	for writer := range writers {
		writing.Go(func() {
			for i := writer; ctx.Err() == nil; i += writers {
				_, err := db.SQL.Exec("UPDATE t SET v = ? WHERE id = ?", i, i*7%rows)
				assert.NoError(t, err)
			}
		})
	}
	func() {
		defer writing.Wait()
		defer stop()
		p := newPipe(t, db.URL, "t").start().sync()
		stop()
		writing.Wait()

		applied := map[string]string{}
		for _, event := range p.events() {
			applied[event.Key.Get("id").Raw] = event.After.Get("v").Raw
		}
		for _, row := range db.Rows("SELECT id, IFNULL(v, 'null') FROM t") {
			require.Equal(t, row[1], applied[row[0]], "row %s", row[0])
		}
	}()
}

// stopDuringSnapshot returns a pipe whose first snapshot has begun and not ended.
func stopDuringSnapshot(t *testing.T, db *testkit.DB) *pipe {
	conn, err := db.SQL.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.ExecContext(t.Context(), "LOCK TABLES t WRITE")
	require.NoError(t, err)
	defer restore(t.Context(), conn, "UNLOCK TABLES")

	p := newPipe(t, db.URL, "t").start()
	defer p.stop()
	testkit.Eventually(t, "the stream has a position", func() bool {
		from, err := capture.ResumePoint(t.Context(), p.stream, p.settings)
		return err == nil && from.LogPosition != ""
	})
	return p
}

func TestFailover(t *testing.T) {
	t.Parallel()
	eachPositioning(t, func(t *testing.T, primary *testkit.DB) {
		byGTID := primary.Server.MariaDB || primary.String("SELECT @@gtid_mode") == "ON"
		flags := []string{"--server-id=2", "--log-bin=other", "--log-slave-updates=ON"}
		if !byGTID {
			flags = append(flags, withoutGTIDs...)
		}
		replica := testkit.PrivateServer(t, devdb.MySQL, flags...)
		admin := testkit.NewDB(t, replica)
		host, port, err := net.SplitHostPort(primary.Server.Addr)
		require.NoError(t, err)
		admin.Exec(fmt.Sprintf(dialect(primary,
			"CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%s, SOURCE_USER='%s', SOURCE_PASSWORD='%s', GET_SOURCE_PUBLIC_KEY=1; START REPLICA",
			"RESET MASTER; CHANGE MASTER TO MASTER_HOST='%s', MASTER_PORT=%s, MASTER_USER='%s', MASTER_PASSWORD='%s'; START REPLICA"),
			host, port, devdb.User, primary.Server.Password))

		p := newPipe(t, primary.URL, "t").start().sync()
		// The commit comes long after the statement, and a MariaDB replica logs only the statement's time.
		primary.Exec("BEGIN; SET timestamp = 1700000000; INSERT INTO t VALUES (1, 1); SET timestamp = DEFAULT; COMMIT")
		afterChange := p.resumePoint()
		primary.Exec("CREATE TABLE other LIKE t; INSERT INTO other VALUES (1, 1)")
		idle := p.checkpointed()
		p.stop()
		unfinished := stopDuringSnapshot(t, primary)
		primary.Exec("INSERT INTO t VALUES (2, 2)")
		testkit.Eventually(t, "the replica has caught up", func() bool {
			return admin.SQL.QueryRow("SELECT id FROM "+primary.Name+".t WHERE id = 2").Scan(new(int)) == nil
		})
		admin.Exec("STOP REPLICA; INSERT INTO " + primary.Name + ".t VALUES (3, 3)")

		p.moveTo(replica.URL(primary.Name)).start()
		if !byGTID {
			assert.Equal(t, []string{"c1", "t", "r1", "r2", "r3"}, p.repair("only with GTIDs").changes())
			return
		}
		assert.Equal(t, []string{"c1", "c2", "c3"}, p.changes())
		assertFingerprintsCount(t, p.Source, afterChange, idle)
		assert.Contains(t, unfinished.moveTo(replica.URL(primary.Name)).start().changes(), "t", "its snapshot may have read rows that the replica lacks")

		// The old primary never got the last row.
		p.stop()
		assert.Equal(t, []string{"c1", "c2", "c3", "t", "r1", "r2"}, p.moveTo(primary.URL).start().repair("does not have").changes())
	})
}

func TestSilentServer(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, simpleTable)
	proxy := testkit.NewProxy(t, db.URL)
	p := newPipe(t, proxy.URL, "t")
	p.readTimeout = 2 * time.Second
	p.start().sync()

	proxy.Stall()
	db.Exec("INSERT INTO t VALUES (1, 1)")
	testkit.Eventually(t, "capture notices", func() bool { return p.failure() != "" })
	proxy.Resume()
	assert.Equal(t, []string{"c1"}, p.changes())
}

// An ALTER TABLE needs every transaction on its table to end.
func TestChunkHoldsNothingWhileTheStreamIsFull(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, simpleTable, "INSERT INTO t VALUES (1, 1)")
	r, err := newSource(t, db.URL, "t").Open(t.Context(), capture.Resume{})
	require.NoError(t, err)
	defer r.Close()
	altered := false
	testkit.Eventually(t, "the table is altered during a chunk", func() bool {
		_, err := r.Chunk(t.Context(), capture.Chunk{Table: cdc.TableName{Schema: db.Name, Name: "t"}, Limit: 10}, func(*capture.Table, *capture.Image) error {
			altered = true
			_, err := db.SQL.Exec("SET lock_wait_timeout = 60; ALTER TABLE t ADD later int")
			return err
		})
		if !errors.Is(err, capture.ErrNotVisible) {
			require.NoError(t, err)
		}
		return altered
	})
}

func TestServerIDs(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, simpleTable)
	first, second := newPipe(t, db.URL, "t").start().sync(), newPipe(t, db.URL, "t").start().sync()
	reader := first.opened.Load()
	db.Exec("INSERT INTO t VALUES (1, 1)")
	assert.Equal(t, []string{"c1"}, first.changes())
	assert.Equal(t, []string{"c1"}, second.changes())
	assert.Same(t, reader, first.opened.Load(), "by default no reader evicts another")

	for _, p := range []*pipe{first, second} {
		p.stop()
		p.settings.ServerID = 4242
		p.start().sync()
	}
	if db.Server.MariaDB { // MySQL tells readers apart by their UUIDs
		first.awaitFailure("has connected with server id 4242")
		second.stop()
	}
	db.Exec("INSERT INTO t VALUES (2, 2)")
	assert.Equal(t, []string{"c1", "c2"}, first.changes())
}
