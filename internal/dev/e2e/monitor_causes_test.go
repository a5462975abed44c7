package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestASilentSourceIsNamedWhateverCaptureIsDoing(t *testing.T) {
	t.Parallel()
	const cause = "source shop does not answer"
	db := testkit.Postgres(t, watchedTable)
	proxy := testkit.NewProxy(t, db.URL)
	app := testkit.NewApp(t, watchedConfig(proxy.URL, "")).Start()
	app.Wait()
	proxy.Stall()
	awaitStatus(t, app, "problems.#.summary|@ugly", `["`+cause+`"]`)

	app.Kill()
	app.Start()
	var status gjson.Result
	onDashboard := func() string {
		_, body := callAPI(t, app, "GET /api/status", "Authorization: Bearer "+secretOf(t, app))
		status = gjson.Parse(body)
		return status.Get("problems.0.summary").Str
	}
	awaitProbe(t, app, "/livez", http.StatusOK)
	testkit.EventuallyEqual(t, cause, onDashboard)
	assert.Equal(t, "tailrace is starting", status.Get("problems.1.summary").Str)
	testkit.Eventually(t, "capture has started and failed", func() bool {
		require.Equal(t, cause, onDashboard())
		return status.Get("sources.0.state").Str == "retrying"
	})
	assert.Len(t, status.Get("problems").Array(), 1)
	checked := app.Try("check").Stdout
	assert.Contains(t, checked, "ok   nats")
	assert.Contains(t, checked, "FAIL source shop")

	proxy.Resume()
	awaitStatus(t, app, "healthy", "true")
}

func TestALockIsNamedWithItsSession(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()
	for _, c := range []struct {
		db           *testkit.DB
		lock, locked string
	}{
		{a.analytics, `LOCK orders`, "has locked orders in identity.analytics"},
		{a.analytics, `SELECT FROM orders FOR UPDATE`, "has locked rows of orders in identity.analytics"},
		{a.store, `LOCK identity_owed`, "has locked identity_owed in identity.store"},
	} {
		locker, err := c.db.SQL.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = locker.ExecContext(t.Context(), c.lock)
		require.NoError(t, err)
		a.rainbow.Exec(`UPDATE orders SET amount = amount + 1`)

		var problem gjson.Result
		testkit.Eventually(t, "status says that a session "+c.locked, func() bool {
			problem = gjson.Get(a.Try("status", "--json").Stdout, "problems.0")
			return strings.HasSuffix(problem.Get("summary").Str, c.locked) && !problem.Get("warning").Bool()
		})
		checked := a.Try("check")
		assert.Contains(t, checked.Stdout, problem.Get("summary").Str)
		if strings.HasPrefix(c.lock, "LOCK") { // locked rows are only a warning between two of tailrace's tries
			assert.NotZero(t, checked.Code, checked.Stdout)
		}

		_, advised, _ := strings.Cut(problem.Get("advice").Str, "end it: ")
		c.db.Exec(advised)
		_ = locker.Rollback() // its session has ended
		a.Wait()
		assert.Equal(t, a.rainbow.String(`SELECT amount FROM orders`), a.analytics.String(`SELECT amount FROM orders`))
	}
}
