package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// volumeSite has NATS in a process of its own, so that `run` is only the reader.
type volumeSite struct {
	*testkit.App
	js jetstream.JetStream
}

func newVolumeSite(t testing.TB, db *testkit.DB, table string) volumeSite {
	server := testkit.StartNATS(t)
	app := testkit.NewApp(t, fmt.Sprintf("nats: {url: %q}\nsources: {db: {url: %q, tables: [%s]}}", server.URL, db.URL, table))
	return volumeSite{app, testkit.JetStream(t, server.URL)}
}

func (s volumeSite) events(t testing.TB) (count int) {
	stream, err := s.js.Stream(t.Context(), "CDC_db")
	require.NoError(t, err)
	info, err := stream.Info(t.Context(), jetstream.WithSubjectFilter("cdc.db.>"))
	require.NoError(t, err)
	for _, messages := range info.State.Subjects {
		count += int(messages)
	}
	return count
}

// thousand is a table of the numbers 0 to 999 for either engine.
const thousand = `CREATE TABLE thousand AS WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 999) SELECT n FROM s`

// Both the rows of the transaction and the large rows come to more than the reader may hold.
func TestVolumeInFlatMemory(t *testing.T) {
	const limit = 150 // MB
	for engine, open := range map[string]func(testing.TB) *testkit.DB{
		"postgres": func(t testing.TB) *testkit.DB {
			return testkit.Postgres(t, "CREATE TABLE t (id int PRIMARY KEY, body text)")
		},
		// A server of its own, or every other test's reader would have to read all this.
		"mysql": func(t testing.TB) *testkit.DB {
			return testkit.NewDB(t, testkit.PrivateServer(t, devdb.MySQL), "CREATE TABLE t (id int PRIMARY KEY, body mediumtext)")
		},
	} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			db := open(t)
			const largeRows = "INSERT INTO t SELECT %d - a.n * 1000 - b.n, REPEAT('x', 100000) FROM thousand a, thousand b WHERE a.n * 1000 + b.n < 1600"
			db.Exec(thousand)
			db.Exec(fmt.Sprintf(largeRows, -1))
			site := newVolumeSite(t, db, "t")
			site.Start().Wait()

			db.Exec(fmt.Sprintf(largeRows, -10_000))
			db.Exec("INSERT INTO t SELECT a.n * 1000 + b.n, REPEAT('x', 150) FROM thousand a, thousand b ORDER BY a.n, b.n")
			site.Wait()
			assert.Equal(t, 1_003_200, site.events(t))
			peak := peakMegabytes(t, site.App)
			assert.Less(t, peak, float64(limit))
			t.Logf("peak memory: %.0f MB", peak)
		})
	}
}

func peakMegabytes(t testing.TB, app *testkit.App) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", app.PID()))
	require.NoError(t, err)
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, err = fmt.Sscan(line, &kibibytes)
	require.NoError(t, err)
	return kibibytes * 1024 / 1e6
}
