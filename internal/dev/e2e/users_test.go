package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

const userPassword = "hasło na lato"

// usersConfig has a user of each role, all with userPassword, hashed as the manual says.
func usersConfig(t *testing.T, app *testkit.App) string {
	t.Helper()
	hashing := app.Command(t.Context(), "password")
	hashing.Stdin = strings.NewReader(userPassword + "\r\n")
	hash, err := hashing.Output()
	require.NoError(t, err)
	return fmt.Sprintf("users:\n  Desk: {role: viewer, password_hash: %[1]s}\n  judge: {role: reviewer, password_hash: %[1]s}\n  ops: {role: Operator, password_hash: %[1]s}\n",
		strings.TrimSpace(string(hash)))
}

// signIn returns the header of a new session, or "" if the user is refused.
func signIn(t *testing.T, app *testkit.App, name, password string) string {
	t.Helper()
	response, err := http.Post("http://"+app.HTTPAddr+"/api/session", "application/json", strings.NewReader(fmt.Sprintf(`{"name":%q,"password":%q}`, name, password)))
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	if response.StatusCode != http.StatusOK {
		return ""
	}
	return "Authorization: Bearer " + gjson.ParseBytes(body).Str
}

func TestUsersHaveRolesAndSignOutOnEveryCopy(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	settings := a.config("orders, order_persons", "") + fmt.Sprintf("secret: a secret of sixteen\nnats: {url: %q}\n", testkit.InProcessNATS(t))
	a.Configure(settings + "users: {desk: {role: viewer, password_hash: '" + userPassword + "'}}")
	refusal := a.Try("check").Stderr
	assert.Contains(t, refusal, "tailrace password")
	assert.NotContains(t, refusal, userPassword)

	a.Configure(settings + usersConfig(t, a.App))
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()
	other := a.Copy().Start()
	awaitProbe(t, other, "/readyz", http.StatusOK)
	expect := func(want int, app *testkit.App, call, session string) {
		t.Helper()
		code, body := callAPI(t, app, call, session)
		assert.Equal(t, want, code, "%s: %s", call, body)
	}

	assert.Empty(t, signIn(t, a.App, "desk", "wrong"))
	assert.Empty(t, signIn(t, a.App, "nobody", ""))
	viewer, reviewer, operator := signIn(t, a.App, " DESK", userPassword), signIn(t, a.App, "judge", userPassword), signIn(t, other, "ops", userPassword)
	expect(http.StatusOK, other, "GET /api/customers/1", viewer)
	for session, seesRows := range map[string]bool{viewer: false, reviewer: false, operator: true} {
		_, body := callAPI(t, other, "GET /api/customers/1", session)
		assert.Equal(t, seesRows, strings.Contains(body, "source_row"), body)
	}
	expect(http.StatusForbidden, other, "POST /api/reviews/1/reject", viewer)
	for _, call := range []string{"GET /api/sources/rainbow/events", "GET /api/dead-letters", "POST /api/dead-letters/x/drop"} {
		expect(http.StatusForbidden, other, call, reviewer)
	}
	expect(http.StatusOK, a.App, "GET /api/sources/rainbow/events", operator)

	a.analytics.Exec("ALTER TABLE orders ADD CHECK (id <> 13)")
	a.book(13, "Sprzedana", annaNowak)
	require.Equal(t, 3, a.Try("wait").Code)
	letter := gjson.Get(a.Run("dead-letters", "list", "--json"), "0.id").Str
	expect(http.StatusOK, a.App, "POST /api/dead-letters/"+letter+"/drop", operator)
	a.Run("replay", "stage1", "--all", "--dry-run")
	a.Run("replay", "stage1", "--all")
	log := gjson.Parse(a.Run("audit", "--json"))
	assert.JSONEq(t, `["replay stage1 --all", "dead-letters `+letter+` drop"]`, log.Get("#.action").Raw)
	assert.Equal(t, "ops", log.Get("1.by").Str)
	assert.NotEmpty(t, log.Get("0.by").Str)

	expect(http.StatusOK, a.App, "DELETE /api/session", viewer)
	expect(http.StatusUnauthorized, other, "GET /api/customers/1", viewer)
	other.Stop()
	awaitProbe(t, other.Start(), "/readyz", http.StatusOK)
	expect(http.StatusUnauthorized, other, "GET /api/status", viewer)
	expect(http.StatusOK, other, "GET /api/customers/1", reviewer)
	assert.NotContains(t, a.Log()+other.Log(), userPassword)
}

func TestSigningOutClearsEveryTab(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.Configure(a.config("orders, order_persons", "") + usersConfig(t, a.App))
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()

	first := openBrowser(t)
	first.do(chromedp.Navigate("http://" + a.HTTPAddr + "/#/customers/1"))
	first.fill(".sign-in [name=user]", "desk")
	first.fill(".sign-in [name=secret]", userPassword+kb.Enter)
	first.see("main", "Kowalski")
	first.expect("nav a", "Overview|Customers|Review|Audit log")

	tab, closeTab := chromedp.NewContext(first.ctx)
	defer closeTab()
	require.NoError(t, chromedp.Do(tab)) // the tab lasts as long as the context of its first use
	second := &browser{t, tab}
	second.do(chromedp.Navigate("http://" + a.HTTPAddr + "/#/audit"))
	second.see("main", "Nothing yet")
	second.click(`[aria-label="Sign out"]`)
	first.see(".sign-in", "Sign in")
	assert.NotContains(t, first.texts("body"), "Kowalski")
}
