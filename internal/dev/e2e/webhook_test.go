package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func webhookSink(receiver *testkit.Receiver, more string) string {
	return fmt.Sprintf("{webhook: %q, secret: %s, %s}", receiver.URL, testkit.WebhookSecret, more)
}

// brief gives each event as its op, table, id and name, such as "u items 1 pen".
func brief(events []gjson.Result) (lines []string) {
	for _, e := range events {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(e.Get("op"), " ", e.Get("source.table"), " ", e.Get("key.id"), " ", e.Get("after.name"))))
	}
	return lines
}

func TestWebhookRidesOutItsEndpointsFaults(t *testing.T) {
	t.Parallel()
	db, crm, elsewhere := testkit.Postgres(t, watchedTable, `INSERT INTO items (name) VALUES ('pen')`), testkit.NewReceiver(t), testkit.NewReceiver(t)
	app := testkit.NewApp(t, watchedConfig(db.URL, "")+"\nsinks: {crm: "+webhookSink(crm, "timeout: 1s, headers: {Authorization: Bearer abc}")+"}")
	app.Run("check")
	app.Start().Wait()
	assert.Equal(t, []string{"r items 1 pen"}, brief(crm.Take()))

	var (
		mu        sync.Mutex
		statuses  = []int{0, 500, 408, 307, 401, 403, 404, 429, 200} // 0 is no answer
		ids       []string
		notBefore time.Time
	)
	crm.AnswerWith(func(w http.ResponseWriter, r *http.Request, _ []gjson.Result) int {
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(t, "Bearer abc", r.Header.Get("Authorization"))
		assert.True(t, time.Now().After(notBefore))
		ids = append(ids, r.Header.Get("webhook-id"))
		w.Header().Set("Location", elsewhere.URL)
		status := statuses[min(len(ids), len(statuses))-1]
		switch status {
		case 0:
			<-r.Context().Done()
			return http.StatusInternalServerError
		case http.StatusTooManyRequests:
			w.Header().Set("Retry-After", "3")
			notBefore = time.Now().Add(3 * time.Second)
		}
		return status
	})
	db.Exec(`UPDATE items SET name = 'ink'`)
	testkit.Eventually(t, "status names the answer", func() bool { return strings.Contains(app.Try("status").Stdout, "answered 4") })
	app.Wait()
	assert.Equal(t, []string{"u items 1 ink"}, slices.Compact(brief(crm.Take())))
	assert.Len(t, slices.Compact(ids), 1, "a retry keeps its id")
	assert.Empty(t, elsewhere.Take())

	crm.AnswerWith(func(_ http.ResponseWriter, r *http.Request, events []gjson.Result) int {
		assert.LessOrEqual(t, len(events), 1000)
		if r.ContentLength > 100_000 {
			return http.StatusRequestEntityTooLarge
		}
		return http.StatusOK
	})
	addItems(db, 3000)
	app.Wait()
	for i, event := range crm.Take() {
		require.EqualValues(t, i+2, event.Get("key.id").Int())
	}

	app.Stop()
	db.Exec(`DELETE FROM items WHERE id = 1`)
	app.Start().Wait()
	assert.Equal(t, []string{"d items 1"}, brief(crm.Take()), "a clean stop repeats nothing")
	assert.NotContains(t, app.Log()+app.Run("status", "--json")+app.Run("check"), "sesame")
}

func TestWebhookNeverEndsOnOldData(t *testing.T) {
	t.Parallel()
	db, crm := testkit.Postgres(t, watchedTable), testkit.NewReceiver(t)
	var picky atomic.Bool
	picky.Store(true)
	crm.AnswerWith(func(_ http.ResponseWriter, _ *http.Request, events []gjson.Result) int {
		if picky.Load() && slices.ContainsFunc(events, func(e gjson.Result) bool { return e.Get("after.name").Str == "poison" }) {
			return http.StatusUnprocessableEntity
		}
		return http.StatusOK
	})
	app := testkit.NewApp(t, watchedConfig(db.URL, "")+"\nsinks: {crm: "+webhookSink(crm, "")+"}").Start()
	app.Wait()

	db.Exec(`INSERT INTO items (name) VALUES ('pen'), ('poison'), ('ink'); UPDATE items SET name = 'cure' WHERE id = 2; DELETE FROM items WHERE id = 3`)
	require.Equal(t, 3, app.Try("wait").Code)
	assert.Equal(t, []string{"c items 1 pen", "c items 3 ink", "u items 2 cure", "d items 3"}, brief(crm.Take()))
	letters := gjson.Parse(app.Run("dead-letters", "list", "--json")).Array()
	require.Len(t, letters, 1)
	id := letters[0].Get("id").Str
	shown := app.Run("dead-letters", "show", id)
	assert.Contains(t, shown, "cannot POST")
	assert.NotContains(t, shown, "sesame")

	app.Run("dead-letters", "retry", id)
	require.Equal(t, 3, app.Try("wait").Code, "it fails again")
	crm.Take()
	picky.Store(false)
	app.Run("dead-letters", "retry", id)
	app.Wait()
	assert.Equal(t, []string{"c items 2 poison", "u items 2 cure"}, brief(crm.Take()))

	app.Kill()
	app.Run("replay", "crm", "--from-seq", letters[0].Get("seq").Raw)
	app.Start().Wait()
	replayed := brief(crm.Take())
	assert.Equal(t, []string{"c items 2 poison", "c items 3 ink", "u items 2 cure", "d items 3"}, replayed[max(len(replayed)-4, 0):])

	app.Run("replay", "crm", "--all")
	app.Wait()
	assert.Equal(t, []string{"r items 1 pen", "r items 2 cure"}, brief(crm.Take()))

	db.Exec(`ALTER TABLE items ALTER id TYPE text`)
	app.Wait()
	assert.Equal(t, []string{"t items", "r items 1 pen", "r items 2 cure"}, brief(crm.Take()), "a resync starts with its truncate")
}

func TestReloadOnSIGHUP(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, watchedTable, `CREATE TABLE tags (LIKE items INCLUDING ALL)`,
		`INSERT INTO items VALUES (1, 'pen'); INSERT INTO tags VALUES (1, 'blue')`)
	crm, down := testkit.NewReceiver(t), testkit.NewReceiver(t)
	down.URL = "http://" + testkit.FreeAddr(t)
	config := func(tables, sinks string) string {
		return fmt.Sprintf("sources: {shop: {url: %q, tables: [%s]}}\nsinks: {%s}", db.URL, tables, sinks)
	}
	app := testkit.NewApp(t, config("items", "")).Start()
	app.Wait()

	app.Configure(config("items, tags", ""))
	awaitWaitFails(t, app, "SIGHUP")
	assert.Contains(t, app.Try("status").Stdout, "other tables than this config")
	app.Reload()
	app.Wait()
	assert.Equal(t, []string{"r items 1 pen", "t tags", "r tags 1 blue"}, brief(app.Tail("shop")))

	app.Configure(config("items, tags", "crm: "+webhookSink(crm, "tables: [items]")))
	app.Reload()
	app.Wait()
	assert.Equal(t, []string{"r items 1 pen"}, brief(crm.Take()))
	working := config("items, tags", "crm: "+webhookSink(crm, ""))
	app.Configure(working)
	app.Reload()
	app.Wait()
	assert.Equal(t, []string{"r tags 1 blue"}, brief(crm.Take()), "a table added to a sink starts with its rows")
	for _, text := range []string{config("items, tags", "crm: "+webhookSink(crm, "tables: [items]")), working} {
		app.Configure(text)
		app.Reload()
		app.Wait()
	}
	assert.Equal(t, []string{"t tags", "r tags 1 blue"}, brief(crm.Take()), "one that is put back may have lost rows meanwhile")

	for want, mistake := range map[string]string{
		"unknown key sink":      working + "\nsink: {}",
		"public.tgas":           config("items, tgas", ""),
		"nats has changed":      working + "\nnats: {history: 1h}",
		"part of that name":     config("items", "capture: "+webhookSink(crm, "")),
		"no_such_db":            strings.Replace(working, db.Name, "no_such_db", 1),
		"config has not change": working,
	} {
		app.Configure(mistake)
		app.Reload()
		app.AwaitLog(want)
	}
	app.Configure(working)
	db.Exec(`INSERT INTO tags VALUES (2, 'red')`)
	app.Wait()
	assert.Equal(t, []string{"c tags 2 red"}, brief(crm.Take()))

	app.Configure(config("items, tags", "crm: "+webhookSink(crm, "")+", down: "+webhookSink(down, "")))
	app.Reload()
	app.AwaitLog("connection refused")
	db.Exec(`INSERT INTO tags VALUES (3, 'green')`)
	testkit.EventuallyEqual(t, []string{"c tags 3 green"}, func() []string { return brief(crm.Take()) })

	app.Configure(working)
	app.Reload()
	const repair = "teardown shop --consumer down"
	testkit.Eventually(t, "the removed sink is only a warning", func() bool {
		code, _ := app.Get("/healthz")
		return code == http.StatusOK && strings.Contains(app.Try("status").Stdout, repair)
	})
	app.Run(strings.Fields(repair)...)
	assert.NotContains(t, app.Run("status"), repair)
}
