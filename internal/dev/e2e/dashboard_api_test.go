package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func secretOf(t *testing.T, app *testkit.App) string {
	t.Helper()
	secret, err := os.ReadFile(filepath.Join(app.DataDir, "secret"))
	require.NoError(t, err)
	return strings.TrimSpace(string(secret))
}

// callAPI sends "METHOD /path" to `run`, with headers written as "Name: value".
func callAPI(t *testing.T, app *testkit.App, call string, headers ...string) (code int, body string) {
	t.Helper()
	method, path, _ := strings.Cut(call, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+app.HTTPAddr+path, nil)
	require.NoError(t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func TestDashboardRefusesStrangers(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.Configure(a.config("orders, order_persons", "") + "http: {hosts: [cdc.example]}")
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()
	secret := "Authorization: Bearer " + secretOf(t, a.App)
	expect := func(want int, call string, headers ...string) {
		t.Helper()
		code, body := callAPI(t, a.App, call, headers...)
		assert.Equal(t, want, code, "%s %v: %s", call, headers, body)
	}

	for _, call := range []string{
		"GET /api/status", "GET /api/tables", "GET /api/sources/rainbow/events", "GET /api/dead-letters", "GET /api/customers", "GET /api/customers/1",
		"GET /api/reviews", "POST /api/reviews/1/confirm", "POST /api/reviews/1/reject", "POST /api/dead-letters/x/retry", "POST /api/dead-letters/x/drop",
	} {
		expect(http.StatusUnauthorized, call)
		expect(http.StatusUnauthorized, call, "Authorization: Bearer wrong")
		expect(http.StatusForbidden, call, secret, "Sec-Fetch-Site: cross-site")
		expect(http.StatusForbidden, call, secret, "Sec-Fetch-Site: same-site")
		expect(http.StatusForbidden, call, secret, "Host: rebound.example")
	}
	expect(http.StatusForbidden, "POST /api/reviews/1/reject", secret, "Origin: http://other.example")
	expect(http.StatusForbidden, "GET /metrics", "Host: rebound.example")
	expect(http.StatusOK, "GET /", "Sec-Fetch-Site: cross-site")
	expect(http.StatusOK, "GET /api/customers/1", secret, "Host: CDC.example:443")
	expect(http.StatusOK, "GET /api/customers/1", secret, "Host: localhost:8080")
	expect(http.StatusNotFound, "GET /api/customers/2", secret)
	expect(http.StatusBadRequest, "GET /api/customers/one", secret)
	expect(http.StatusMethodNotAllowed, "GET /api/reviews/1/reject", secret)

	_, metrics := a.Get("/metrics")
	assert.NotContains(t, strings.ToLower(metrics), "kowalski")
	assert.Contains(t, a.Log(), "sign in with the secret in "+filepath.Join(a.DataDir, "secret"))
	assert.NotContains(t, a.Log(), "#/enter/")
	assert.NotContains(t, a.Log(), secretOf(t, a.App))
}

func TestDashboardPagesThroughEveryEventOnce(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, watchedTable, `CREATE TABLE rare (id serial PRIMARY KEY, body text)`)
	app := testkit.NewApp(t, strings.Replace(watchedConfig(db.URL, ""), "[items]", "[items, rare]", 1)).Start()
	app.Wait()
	db.Exec(`INSERT INTO rare (body) VALUES ('small'), (repeat('large', 400000))`)
	addItems(db, 620)
	app.Wait()
	page := func(query string) []gjson.Result {
		code, body := callAPI(t, app, "GET /api/sources/shop/events?"+query, "Authorization: Bearer "+secretOf(t, app))
		require.Equal(t, http.StatusOK, code, body)
		return gjson.Parse(body).Array()
	}

	var backwards, forwards []string
	for events := page(""); len(events) > 0; events = page("before=" + events[0].Get("seq").Raw) {
		var seqs []string
		for _, event := range events {
			seqs = append(seqs, event.Get("seq").Raw)
		}
		backwards = append(seqs, backwards...)
	}
	for events := page("from=1"); len(events) > 0; events = page(fmt.Sprint("from=", events[len(events)-1].Get("seq").Uint()+1)) {
		for _, event := range events {
			forwards = append(forwards, event.Get("seq").Raw)
		}
	}
	assert.Len(t, forwards, 622)
	assert.Equal(t, forwards, backwards)

	rare := page("table=public.rare")
	require.Len(t, rare, 2)
	assert.Equal(t, "small", rare[0].Get("event.after.body").Str)
	assert.False(t, rare[1].Get("event").Exists(), "it is too large for a page")
	assert.Greater(t, rare[1].Get("bytes").Int(), int64(2_000_000))
}
