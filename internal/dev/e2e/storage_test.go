package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestStorageOfTheAccountRunsOutAndIsFreed(t *testing.T) {
	t.Parallel()
	runOutOfStorage(t, testkit.StartNATS(t, `accounts: {A: {jetstream: {max_file: 64MB}, users: [{user: a, password: a}]}}`, "no_auth_user: a").URL)
}

// A server does not tell its own limit, so what capture learns from the first refusal must outlast a restart.
func TestStorageOfTheServerRunsOutAndIsFreed(t *testing.T) {
	t.Parallel()
	url := testkit.StartNATS(t, "jetstream: {max_file_store: 64MB}").URL
	runOutOfStorage(t, url)
	stream, err := testkit.JetStream(t, url).Stream(t.Context(), "CDC_db")
	require.NoError(t, err)
	require.Contains(t, stream.CachedInfo().Config.Metadata, "tailrace.shortage")
}

const neighbourStream = "neighbour"

// fillAsNeighbour publishes to another application's stream until that fails, and returns the error.
func fillAsNeighbour(ctx context.Context, js jetstream.JetStream, replicas int) error {
	_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: neighbourStream, Replicas: replicas})
	for err == nil {
		_, err = js.Publish(ctx, neighbourStream, make([]byte, 500_000))
	}
	return err
}

// runOutOfStorage has a neighbour fill NATS, kills and restarts tailrace meanwhile, and requires that nothing is lost.
func runOutOfStorage(t *testing.T, natsURL string) {
	l, js := newLedger(t, devdb.Postgres), testkit.JetStream(t, natsURL)
	app := l.start("max_bytes: 8MiB, url: " + natsURL)
	_ = fillAsNeighbour(t.Context(), js, 1)
	neighbour, err := js.Stream(t.Context(), neighbourStream)
	require.NoError(t, err)
	for range 40 {
		l.insert(1, 20_000)
		l.insert(1, 5)
	}
	app.AwaitLog("storage limit")
	app.Kill()
	app.Start()
	require.NotZero(t, app.Try("wait", "--timeout", "2s").Code)
	require.True(t, app.Running(), "a NATS that is full is waited for")
	require.NoError(t, neighbour.Purge(t.Context()))
	l.requireExact(app)
}

func TestStorageOfManyTablesStaysSmall(t *testing.T) {
	t.Parallel()
	const tables = 1200
	db, url := testkit.Postgres(t), testkit.InProcessNATS(t)
	var names []string
	for i := range tables {
		names = append(names, fmt.Sprintf("t%d", i))
	}
	for first := 0; first < tables; first += 200 { // one transaction cannot lock them all
		db.Exec(fmt.Sprintf(`DO $$ BEGIN FOR i IN %d..%d LOOP
			EXECUTE format('CREATE TABLE t%%s (id int PRIMARY KEY, n int); INSERT INTO t%%1$s VALUES (1, 1)', i);
		END LOOP; END $$`, first, first+199))
	}
	app := testkit.NewApp(t, fmt.Sprintf("nats: {url: %s}\nsources: {db: {url: %q, tables: [%s]}}", url, db.URL, strings.Join(names, ", ")))
	app.Start().Wait()
	app.Kill()
	db.Exec("UPDATE t1199 SET n = 2")
	app.Start().Wait()
	require.Len(t, app.Tail("db"), tables+1, "the restart reads no table again")

	stream, err := testkit.JetStream(t, url).Stream(t.Context(), "CDC_db")
	require.NoError(t, err)
	require.Less(t, stream.CachedInfo().State.Bytes, uint64(4000*tables))
	t.Logf("the stream holds %d bytes", stream.CachedInfo().State.Bytes)
}
