package testkit_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// These tests show that Kill, Freeze, Stall and the like really break things. The fault tests rely on that.

func TestMain(m *testing.M) { testkit.Main(m) }

func TestDatabaseKeepsCommitsThroughFreezeAndKill(t *testing.T) {
	for _, engine := range []devdb.Engine{devdb.Postgres, devdb.MySQL} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			server := testkit.PrivateServer(t, engine)
			db := testkit.NewDB(t, server, "CREATE TABLE kept (id int PRIMARY KEY, note text); INSERT INTO kept VALUES (7, NULL)")

			server.Freeze()
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			require.Error(t, db.SQL.PingContext(ctx))
			server.Thaw()
			db.Exec("INSERT INTO kept VALUES (8, 'żółw')")

			server.Kill()
			require.Error(t, server.Exec(t.Context(), "", "SELECT 1"))
			require.NoError(t, server.Restart(t.Context()))
			require.Equal(t, [][]string{{"7", "NULL"}, {"8", "żółw"}}, db.Rows("SELECT * FROM kept ORDER BY id"))

			server.Password = "wrong"
			require.Error(t, server.Exec(t.Context(), "", "SELECT 1"))
		})
	}
}

func TestSlotsEndWithTheirTest(t *testing.T) {
	t.Run("owner", func(t *testing.T) {
		testkit.Postgres(t, schemas.Rainbow, "SELECT pg_create_logical_replication_slot('left_behind', 'pgoutput')")
	})
	require.Zero(t, testkit.Postgres(t).Int("SELECT count(*) FROM pg_replication_slots"))
}

func TestClusterOutlivesItsLeader(t *testing.T) {
	t.Parallel()
	cluster := testkit.StartCluster(t)
	_, err := testkit.JetStream(t, cluster.URL).CreateStream(t.Context(), jetstream.StreamConfig{Name: "s", Replicas: 3})
	require.NoError(t, err)

	first := cluster.Leader(t, "s")
	first.Stop()
	require.NotEqual(t, first.Name, cluster.Leader(t, "s").Name)
	first.Restart()
}

func TestProxyStallsAndRefuses(t *testing.T) {
	t.Parallel()
	proxy := testkit.NewProxy(t, testkit.StartNATS(t).URL)
	conn, err := nats.Connect(proxy.URL, nats.NoReconnect())
	require.NoError(t, err)

	proxy.Stall()
	require.ErrorIs(t, conn.FlushTimeout(100*time.Millisecond), nats.ErrTimeout)
	proxy.Resume()
	require.NoError(t, conn.Flush())

	proxy.Refuse()
	testkit.Eventually(t, "the connection is closed", conn.IsClosed)
	_, err = nats.Connect(proxy.URL)
	require.Error(t, err)
}
