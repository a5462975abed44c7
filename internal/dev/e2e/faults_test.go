package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestFaultReaderKilled(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		app := l.start("")
		stop := l.churn(1)
		for round := range int64(4) {
			l.awaitCommits(20 + 15*round)
			app.Kill()
			l.awaitCommits(10)
			app.Start()
		}
		stop()
		l.requireExact(app)
	})
}

func TestFaultConnectionCutInsideATransaction(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l, server := newLedger(t, engine), testkit.StartNATS(t)
		source, broker := testkit.NewProxy(t, l.URL), testkit.NewProxy(t, server.URL)
		app := testkit.NewApp(t, ledgerConfig(source.URL, "url: "+broker.URL)).Start()
		app.Wait()
		length := streamLength(t, server.URL)

		l.insert(60_000, 300)
		for _, proxy := range []*testkit.Proxy{source, broker} {
			before := length()
			for length() < min(before+2000, 60_000) {
				time.Sleep(time.Millisecond)
			}
			proxy.Cut()
		}
		l.requireExact(app)
	})
}

func TestFaultNATSKilled(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l, server := newLedger(t, engine), testkit.StartNATS(t)
		app := l.start("url: " + server.URL)
		stop := l.churn(2)
		for range 3 {
			l.awaitCommits(30)
			server.Kill()
			l.awaitCommits(30)
			server.Restart()
			app.Wait()
		}
		stop()
		l.requireExact(app)
	})
}

// Nothing may be confirmed to the source that NATS has not got, and lost acks must not double anything.
func TestFaultNATSSilentThenReaderKilled(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l, server := newLedger(t, engine), testkit.StartNATS(t, `jetstream { sync_interval: "10ms" }`)
		proxy := testkit.NewProxy(t, server.URL)
		app := l.start("sync_interval: 10ms, url: " + proxy.URL)
		stop := l.churn(3)
		l.awaitCommits(20)
		proxy.Stall()
		app.AwaitLog("retrying")
		stop()
		app.Kill()
		proxy.Resume()
		l.requireExact(app.Start())
	})
}

func TestFaultDatabaseKilledAndRestarted(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := privateLedger(t, engine)
		// The outside server's default holds confirmation back for minutes, which must not delay a shutdown.
		app := l.start("url: " + testkit.InProcessNATS(t))
		stop := l.churn(4)
		l.awaitCommits(50)
		l.Server.Kill()
		require.NoError(t, l.Server.Restart(t.Context()))
		l.awaitCommits(50)
		app.Wait()
		require.NoError(t, l.Server.Stop())
		require.NoError(t, l.Server.Restart(t.Context()))
		l.awaitCommits(50)
		stop()
		l.requireExact(app)
	})
}

func TestFaultSourceFallsSilent(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		proxy := testkit.NewProxy(t, l.URL)
		app := testkit.NewApp(t, ledgerConfig(proxy.URL, "")).Start()
		app.Wait()
		proxy.Stall()
		l.insert(10, 1)
		app.AwaitLog("retrying")
		proxy.Resume()
		l.requireExact(app)
	})
}

// powerLoss returns a function that takes NATS's store back to what it holds now.
func powerLoss(t *testing.T, server *testkit.NATS) func() {
	saved := filepath.Join(t.TempDir(), "store")
	server.Stop()
	require.NoError(t, os.CopyFS(saved, os.DirFS(server.StoreDir)))
	server.Restart()
	return func() {
		server.Kill()
		require.NoError(t, os.RemoveAll(server.StoreDir))
		require.NoError(t, os.CopyFS(server.StoreDir, os.DirFS(saved)))
		server.Restart()
	}
}

func TestFaultStreamLosesItsTail(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l, server := newLedger(t, engine), testkit.StartNATS(t)
		app := l.start("url: " + server.URL)
		stop := l.churn(5)
		l.awaitCommits(30)
		loseTail := powerLoss(t, server)
		l.awaitCommits(60)
		app.Wait()
		loseTail()
		l.awaitCommits(30)
		stop()
		l.requireExact(app)
	})
}

func TestFaultHoleInTheStream(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l, server := newLedger(t, engine), testkit.StartNATS(t)
		app := l.start("url: " + server.URL)
		for range 5 {
			l.insert(20, 1)
		}
		app.Wait()
		app.Stop()
		stream, err := testkit.JetStream(t, server.URL).Stream(t.Context(), "CDC_db")
		require.NoError(t, err)
		require.NoError(t, stream.DeleteMsg(t.Context(), stream.CachedInfo().State.LastSeq-50))

		l.requireExact(app.Start())
		require.Contains(t, app.Log(), "damaged")
		app.Stop() // the hole is accounted for, so the next start leaves the stream alone
		l.requireExact(app.Start())
		require.Equal(t, 1, strings.Count(app.Log(), "damaged"))
	})
}

// NATS goes on counting a message whose checksum is wrong, but neither delivers nor deletes it.
func TestFaultMessageDamagedOnDisk(t *testing.T) {
	t.Parallel()
	for name, subject := range map[string]string{"last message": ">", "last checkpoint": "tailrace.log.db.mark.>"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l, server := newLedger(t, devdb.Postgres), testkit.StartNATS(t)
			app := l.start("url: " + server.URL)
			l.insert(3, 1)
			app.Wait()
			app.Stop()
			js := testkit.JetStream(t, server.URL)
			stream, err := js.Stream(t.Context(), "CDC_db")
			require.NoError(t, err)
			_, err = js.Publish(t.Context(), "tailrace.log.db.other", []byte("so that the checkpoint is not the last message"))
			require.NoError(t, err)
			msg, err := stream.GetLastMsgForSubject(t.Context(), subject)
			require.NoError(t, err)
			server.Damage("CDC_db", msg)

			l.insert(3, 1)
			l.requireExact(app.Start())
		})
	}
}

func TestFaultStoreBlockLost(t *testing.T) {
	t.Parallel()
	l, server := newLedger(t, devdb.Postgres), testkit.StartNATS(t)
	app := l.start("max_bytes: 64MiB, url: " + server.URL)
	l.insert(400, 60_000)
	app.Wait()
	server.Kill()
	blocks, err := filepath.Glob(filepath.Join(server.StoreDir, "jetstream/*/streams/CDC_db/msgs/*.blk"))
	require.NoError(t, err)
	require.Greater(t, len(blocks), 2)
	require.NoError(t, os.Truncate(blocks[1], 0))
	server.Restart()
	l.requireExact(app)
}

func TestFaultStandbyTakesOverFromAFrozenReader(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		first := l.start("url: " + testkit.InProcessNATS(t))
		second := first.Copy().Start()
		second.AwaitLog("standing by")
		stop := l.churn(6)
		l.awaitCommits(30)

		first.Freeze()
		second.AwaitLog("capturing")
		l.awaitCommits(30)
		first.Thaw()
		l.awaitCommits(100)
		second.Stop()
		l.awaitCommits(30)
		stop()
		l.requireExact(first)
	})
}

// The network holds back what a reader has published, and delivers it after the successor has published the same.
func TestFaultLateMessagesOfAnEarlierReader(t *testing.T) {
	t.Parallel()
	l, url := newLedger(t, devdb.Postgres), testkit.InProcessNATS(t)
	proxy := testkit.NewProxy(t, url)
	first := l.start("url: " + proxy.URL)
	second := testkit.NewApp(t, l.config("url: "+url)).Start()
	second.AwaitLog("standing by")

	first.Wait()
	proxy.Stall()
	l.insert(20, 1)
	second.AwaitLog("capturing")
	second.Wait()
	proxy.Resume()
	first.Wait()
	l.requireExact(second)
}

func TestFaultClusterLosesItsLeader(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l, cluster := newLedger(t, engine), testkit.StartCluster(t)
		app := l.start(fmt.Sprintf("replicas: 3, url: %q", cluster.URL))
		app.Copy().Start()
		stop := l.churn(7)
		for range 2 {
			l.awaitCommits(50)
			leader := cluster.Leader(t, "CDC_db")
			leader.Kill()
			app.Wait()
			leader.Restart()
		}
		stop()
		l.requireExact(app)
	})
}

func TestFaultNATSStorageLost(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	app := l.start("")
	l.insert(10, 1)
	app.Stop()
	require.NoError(t, os.RemoveAll(app.DataDir))

	app.Start().AwaitLog("tailrace snapshot db")
	app.Run("snapshot", "db")
	l.requireConverged(app)
}

func TestFaultFullStreamHoldsCaptureBack(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l, server := newLedger(t, engine), testkit.StartNATS(t, `jetstream { sync_interval: "10ms" }`)
		app := l.start("max_bytes: 2MiB, sync_interval: 10ms, url: " + server.URL)
		consumer, err := testkit.JetStream(t, server.URL).CreateConsumer(t.Context(), "CDC_db",
			jetstream.ConsumerConfig{Durable: "mine", FilterSubject: "cdc.db.>", AckPolicy: jetstream.AckAllPolicy})
		require.NoError(t, err)

		const rows = 300
		l.insert(rows, 10_000)
		app.AwaitLog("the stream is full")
		testkit.Eventually(t, "wait says why", func() bool {
			return strings.Contains(app.Try("wait", "--timeout", "1s").Stderr, "the stream is full")
		})

		for id := 1; id <= rows; id++ {
			msg, err := consumer.Next(jetstream.FetchMaxWait(testkit.Patience))
			require.NoError(t, err)
			require.Contains(t, string(msg.Data()[:40]), fmt.Sprintf(`"key":{"id":%d}`, id))
			require.NoError(t, msg.Ack())
		}
		app.Wait()
		require.Contains(t, app.Try("tail", "db", "--from-seq", "1", "--no-follow").Stderr, "expired")
	})
}

func TestFaultFullStreamMakesRoomBehindSmallRows(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	app := l.start("max_bytes: 8MiB, sync_interval: 10ms")
	l.Exec(l.insertStatement(1500, 1) + ";" + l.insertStatement(50, 200_000))
	app.Wait()
}

func TestFaultForeignMessageInTheStream(t *testing.T) {
	t.Parallel()
	l, url := newLedger(t, devdb.Postgres), testkit.InProcessNATS(t)
	app := l.start("url: " + url)
	l.insert(3, 1)
	app.Wait()
	_, err := testkit.JetStream(t, url).Publish(t.Context(), "cdc.db.public.other", []byte("not an event"))
	require.NoError(t, err)
	l.insert(3, 1)
	app.Wait()
	l.requireTable(applyLedger(t, app.Tail("db", "--table", "ledger"), true))
}
