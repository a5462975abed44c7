package e2e

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

const watchedTable = `CREATE TABLE items (id serial PRIMARY KEY, name text)`

func watchedConfig(dbURL, nats string) string {
	return fmt.Sprintf("nats: {%s}\nsources: {shop: {url: %q, tables: [items]}}", nats, dbURL)
}

func addItems(db *testkit.DB, count int) {
	db.Exec(`INSERT INTO items (name) SELECT 'item' FROM generate_series(1, $1::int)`, count)
}

// awaitStatus waits until a value in `status --json` is as wanted, and returns that status and its exit code.
func awaitStatus(t *testing.T, app *testkit.App, path, want string) (status gjson.Result, code int) {
	t.Helper()
	testkit.EventuallyEqual(t, want, func() string {
		result := app.Try("status", "--json")
		status, code = gjson.Parse(result.Stdout), result.Code
		return status.Get(path).String()
	})
	return status, code
}

func awaitProbe(t *testing.T, app *testkit.App, path string, want int) (body string) {
	t.Helper()
	testkit.EventuallyEqual(t, want, func() (code int) {
		code, body = app.Get(path)
		return code
	})
	return body
}

func awaitMetric(t *testing.T, app *testkit.App, line string) {
	t.Helper()
	testkit.Eventually(t, "/metrics has "+line, func() bool {
		_, body := app.Get("/metrics")
		return strings.Contains(body, "\n"+line+"\n")
	})
}

func ownConsumer(t *testing.T, js jetstream.JetStream, name string, subjects ...string) jetstream.Consumer {
	t.Helper()
	consumer, err := js.CreateConsumer(t.Context(), "CDC_shop", jetstream.ConsumerConfig{Durable: name, FilterSubjects: subjects})
	require.NoError(t, err)
	return consumer
}

// take fetches messages one by one until it has had count events, and acknowledges them if told to.
func take(t *testing.T, consumer jetstream.Consumer, count int, ack bool) {
	t.Helper()
	for count > 0 {
		msg, err := consumer.Next(jetstream.FetchMaxWait(testkit.Patience))
		require.NoError(t, err)
		if strings.HasPrefix(msg.Subject(), "cdc.") {
			count--
		}
		if ack {
			require.NoError(t, msg.DoubleAck(t.Context()))
		}
	}
}

func TestMonitorStatusWorksWhileRunIsUpOrDown(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, watchedTable)
	app := testkit.NewApp(t, watchedConfig(db.URL, ""))

	never := app.Try("status")
	assert.Equal(t, 2, never.Code)
	assert.Contains(t, never.Stdout, "✗ tailrace is not running\n  $ tailrace run\n")

	app.Start().Wait()
	status, code := awaitStatus(t, app, "sources.0.state", "running")
	assert.Zero(t, code)
	assert.Equal(t, "[]", status.Get("problems").Raw)
	assert.Contains(t, app.Run("status"), "✓ healthy")
	awaitProbe(t, app, "/readyz", http.StatusOK)
	awaitProbe(t, app, "/healthz", http.StatusOK)
	addItems(db, 7)
	awaitMetric(t, app, `tailrace_captured_events_total{source="shop"} 7`)
	awaitMetric(t, app, `tailrace_part_state{part="capture.shop",state="running"} 1`)

	second := app.Try("run")
	assert.Equal(t, 1, second.Code)
	assert.Contains(t, second.Stderr, "http.listen: "+app.HTTPAddr+" is taken")

	app.Kill()
	status, code = awaitStatus(t, app, "sources.0.state", "down")
	assert.Equal(t, 2, code)
	assert.NotEmpty(t, status.Get("sources.0.position").Str)

	db.Exec(`INSERT INTO items (name) SELECT repeat('x', 1000) FROM generate_series(1, 1000)`)
	testkit.Eventually(t, "the slot holds the new rows' WAL", func() bool {
		return gjson.Get(app.Try("status", "--json").Stdout, "sources.0.retained_bytes").Int() > 1_000_000
	})
	app.Configure(watchedConfig(db.URL+"_gone", ""))
	assert.Equal(t, "null", gjson.Get(app.Try("status", "--json").Stdout, "sources.0.retained_bytes").Raw, "it is not known, so it is not zero")
}

func TestMonitorCountsEventsAndNotCheckpointsForUsersConsumers(t *testing.T) {
	t.Parallel()
	db, natsURL := testkit.Postgres(t, watchedTable), testkit.InProcessNATS(t)
	app := testkit.NewApp(t, watchedConfig(db.URL, "url: "+natsURL)).Start()
	app.Wait()
	js := testkit.JetStream(t, natsURL)
	everything, items := ownConsumer(t, js, "everything"), ownConsumer(t, js, "items", "cdc.shop.public.items")
	ownConsumer(t, js, "other", "cdc.shop.public.other")
	for range 2 {
		addItems(db, 10)
		app.Wait()
		app.Stop() // every start writes a checkpoint
		app.Start().Wait()
	}

	awaitStatus(t, app, "consumers.#.pending|@ugly", "[20,20,0]")
	take(t, everything, 20, true)
	take(t, items, 5, true)
	take(t, items, 3, false)
	status, code := awaitStatus(t, app, "consumers.#.[name,pending,in_flight]|@ugly", `[["everything",0,0],["items",15,3],["other",0,0]]`)
	assert.Zero(t, code)
	assert.Zero(t, status.Get("consumers.0.lag_seconds").Num, "only checkpoints are left for it")
	assert.Positive(t, status.Get("consumers.1.lag_seconds").Num)
	awaitMetric(t, app, `tailrace_consumer_pending{consumer="items",stream="CDC_shop"} 15`)
}

func TestMonitorReportsEventsThatExpiredUnread(t *testing.T) {
	t.Parallel()
	db, natsURL := testkit.Postgres(t, watchedTable), testkit.InProcessNATS(t)
	forever := watchedConfig(db.URL, "url: "+natsURL)
	app := testkit.NewApp(t, forever).Start()
	app.Wait()
	js := testkit.JetStream(t, natsURL)
	prompt, slow := ownConsumer(t, js, "prompt", "cdc.shop.>"), ownConsumer(t, js, "slow")
	addItems(db, 50)
	take(t, prompt, 50, true)
	take(t, slow, 10, true)
	app.Stop()

	app.Configure(watchedConfig(db.URL, "history: 1s, sync_interval: 1ms, url: "+natsURL))
	app.Start()
	status, code := awaitStatus(t, app, "consumers.#.[lost,pending]|@ugly", "[[0,0],[40,0]]")
	assert.Equal(t, 2, code)
	assert.Equal(t, `your consumer "slow" has lost 40 messages of CDC_shop`, status.Get("problems.0.summary").Str)
	assert.Equal(t, "tailrace snapshot shop", status.Get("problems.0.command").Str)
	awaitProbe(t, app, "/healthz", http.StatusOK)

	app.Stop()
	app.Configure(forever)
	app.Start().Run("snapshot", "shop")
	status, _ = awaitStatus(t, app, "consumers.#.[lost,pending]|@ugly", "[[0,51],[0,51]]") // a resync truncate and the rows
	assert.True(t, status.Get("healthy").Bool())
}

func TestMonitorReportsWhatAStreamLimitDiscarded(t *testing.T) {
	t.Parallel()
	db, natsURL := testkit.Postgres(t, watchedTable), testkit.InProcessNATS(t)
	app := testkit.NewApp(t, watchedConfig(db.URL, "url: "+natsURL)).Start()
	app.Wait()
	app.Stop()
	js := testkit.JetStream(t, natsURL)
	stream, err := js.Stream(t.Context(), "CDC_shop")
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context()))
	limited := stream.CachedInfo().Config
	limited.MaxMsgs, limited.Discard = 10, jetstream.DiscardOld
	_, err = js.UpdateStream(t.Context(), limited)
	require.NoError(t, err)

	ownConsumer(t, js, "paused", "cdc.shop.>")
	for range 50 {
		_, err := js.Publish(t.Context(), "cdc.shop.public.items", []byte("{}"))
		require.NoError(t, err)
	}
	awaitStatus(t, app, "consumers.0.[lost,pending]", "[40,10]")
}

func TestMonitorHealthFailsWhileTheSourceIsSilent(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, watchedTable)
	proxy := testkit.NewProxy(t, db.URL)
	app := testkit.NewApp(t, watchedConfig(proxy.URL, "url: "+testkit.InProcessNATS(t))).Start()
	app.Wait()
	standby := app.Copy().Start()
	standby.AwaitLog("standing by")
	awaitProbe(t, standby, "/readyz", http.StatusOK)
	awaitProbe(t, standby, "/healthz", http.StatusOK)
	standby.Stop()

	proxy.Stall()
	addItems(db, 1)
	assert.Equal(t, "capture.shop is retrying\n", awaitProbe(t, app, "/healthz", http.StatusServiceUnavailable))
	awaitProbe(t, app, "/readyz", http.StatusServiceUnavailable)
	awaitProbe(t, app, "/livez", http.StatusOK)
	status, code := awaitStatus(t, app, "sources.0.state", "retrying")
	assert.Equal(t, 2, code)
	assert.NotEmpty(t, status.Get("problems.0.cause").Str)

	proxy.Resume()
	awaitProbe(t, app, "/healthz", http.StatusOK)
	app.Wait()
	assert.Len(t, app.Tail("shop"), 1)
}

func TestMonitorNamesTheRepairOfAGap(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, watchedTable)
	app := testkit.NewApp(t, watchedConfig(db.URL, "")).Start()
	app.Wait()
	app.Stop()
	dropSlots(t, db)

	app.Start()
	awaitStatus(t, app, "sources.0.state", "stopped")
	assert.Equal(t, "capture.shop is stopped\n", awaitProbe(t, app, "/healthz", http.StatusServiceUnavailable))
	app.Stop()
	status, _ := awaitStatus(t, app, "problems.#.command|@ugly", `["tailrace run","tailrace snapshot shop"]`)
	assert.Contains(t, status.Get("problems.1.cause").Str, "slot")

	app.Start().Run("snapshot", "shop")
	awaitStatus(t, app, "healthy", "true")
}

func TestMonitorSaysThatNATSIsGone(t *testing.T) {
	t.Parallel()
	db, server := testkit.Postgres(t, watchedTable), testkit.StartNATS(t)
	server.Stop()
	app := testkit.NewApp(t, watchedConfig(db.URL, "url: "+server.URL)).Start()
	for range 2 { // before the first connection, and after a lost one
		awaitProbe(t, app, "/livez", http.StatusOK)
		assert.Equal(t, "NATS does not answer\n", awaitProbe(t, app, "/healthz", http.StatusServiceUnavailable))
		awaitMetric(t, app, "tailrace_nats_up 0")
		status, code := awaitStatus(t, app, "problems.0.summary", "NATS does not answer")
		assert.Equal(t, 2, code)
		assert.Equal(t, "unknown", status.Get("sources.0.state").Str)

		server.Restart()
		awaitProbe(t, app, "/readyz", http.StatusOK)
		awaitProbe(t, app, "/healthz", http.StatusOK)
		server.Kill()
		server.Process = nil
	}
}

func TestMonitorShowsWhereWorkWaitsInThePipeline(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	store := testkit.NewProxy(t, a.store.URL)
	a.Configure(strings.Replace(a.config("orders, order_persons", ""), a.store.URL, store.URL, 1))
	a.Start().Wait()
	const queues = "consumers.#.[name,state,pending]|@ugly"
	restart := func(args ...string) {
		a.Stop()
		a.Start(args...)
	}

	restart("--only", "capture")
	a.book(1, "Sprzedana", janKowalski)
	a.book(2, "Sprzedana", annaNowak, mariaZielinska)
	awaitStatus(t, a.App, "consumers.0.pending", "5")
	restart("--only", "capture")
	status, _ := awaitStatus(t, a.App, "problems.#.command|@ugly", `["tailrace run --only scanner,stage1,stage2,analytics"]`)
	awaitStatus(t, a.App, "consumers.0.pending", "5")
	assert.Positive(t, status.Get("consumers.0.lag_seconds").Num)
	awaitProbe(t, a.App, "/healthz", http.StatusOK)

	restart("--only", "capture,scanner")
	awaitStatus(t, a.App, queues, `[["scanner","running",0],["stage1","down",2],["stage2","down",0],["analytics","down",0]]`)
	restart()
	awaitStatus(t, a.App, queues, `[["scanner","running",0],["stage1","running",0],["stage2","running",0],["analytics","running",0]]`)
	awaitMetric(t, a.App, "tailrace_identity_customers 3")

	store.Refuse()
	status, code := awaitStatus(t, a.App, "problems.0.summary", "the customer store does not answer")
	assert.Equal(t, 2, code)
	assert.Equal(t, "running", status.Get("sources.0.state").Str)
	awaitProbe(t, a.App, "/healthz", http.StatusServiceUnavailable)
	store.Resume()
	awaitStatus(t, a.App, "healthy", "true")
}

func TestMonitorDistrustsACursorBeyondTheEndOfTheStream(t *testing.T) {
	t.Parallel()
	a, natsURL := newAgency(t), testkit.InProcessNATS(t)
	a.Configure(a.configWithNATS(natsURL))
	a.Start().Wait()
	a.Stop()
	a.Start("--only", "capture")
	a.book(1, "Sprzedana", janKowalski)
	awaitStatus(t, a.App, "consumers.0.pending", "2")

	// As if the scanner had read on into a tail that was then lost.
	state, err := testkit.JetStream(t, natsURL).KeyValue(t.Context(), "tailrace_state")
	require.NoError(t, err)
	_, err = state.PutString(t.Context(), "cursor.rainbow.scanner", fmt.Sprintf(`{"cursor":{"seq":1000,"stored":%d}}`, time.Now().UnixNano()))
	require.NoError(t, err)
	awaitStatus(t, a.App, "consumers.0.pending", "0")
	a.book(2, "Sprzedana", annaNowak, mariaZielinska)
	awaitStatus(t, a.App, "consumers.0.pending", "3")
}

func TestMonitorWatchStepsAsideForRun(t *testing.T) {
	t.Parallel()
	app := testkit.NewApp(t, watchedConfig(testkit.Postgres(t, watchedTable).URL, ""))
	testkit.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	watch := app.Command(ctx, "status", "--watch", "--json")
	out, err := watch.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, watch.Start())
	lines := bufio.NewScanner(out)
	await := func(state string) {
		for lines.Scan() {
			if gjson.Get(lines.Text(), "sources.0.state").Str == state {
				return
			}
		}
		t.Fatalf("the watch ended without showing the source %s", state)
	}

	await("down")
	app.Start()
	await("running")
	app.Stop()
	await("down")
	require.NoError(t, watch.Process.Signal(os.Interrupt))
	assert.NoError(t, watch.Wait())
}
