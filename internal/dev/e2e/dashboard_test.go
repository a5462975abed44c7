package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// browser is a tab of headless Chromium. A script's error or a breach of the content policy fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) *browser {
	t.Helper()
	path, err := exec.LookPath(cmp.Or(os.Getenv("TAILRACE_BROWSER"), "chromium"))
	require.NoError(t, err, "the dashboard's tests need chromium on PATH, or TAILRACE_BROWSER")
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1400, 900), chromedp.WSURLReadTimeout(testkit.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.IgnoreCertErrors) // a test's own TLS proxy has a self-signed certificate
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)

	var listening sync.WaitGroup
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			if err == nil && (message.Type == chromedp.ConsoleException || message.Source == "security") {
				t.Errorf("the page reports: %s", message.Text)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		stop()
		listening.Wait()
	})
	return &browser{t, ctx}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testkit.Patience)
	defer cancel()
	require.NoError(b.t, chromedp.Do(ctx, steps...))
}

// texts returns the text of every element that matches, joined by "|".
func (b *browser) texts(selector string) string {
	script := fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.textContent).join('|')`, selector)
	ctx, cancel := context.WithTimeout(b.ctx, testkit.Patience)
	defer cancel()
	text, _ := chromedp.Run(ctx, chromedp.Evaluate[string](script)) // it fails while a page loads
	return text
}

func (b *browser) expect(selector, want string) {
	b.t.Helper()
	testkit.EventuallyEqual(b.t, want, func() string { return b.texts(selector) })
}

func (b *browser) see(selector, part string) {
	b.t.Helper()
	testkit.Eventually(b.t, fmt.Sprintf("%s shows %q", selector, part), func() bool { return strings.Contains(b.texts(selector), part) })
}

func (b *browser) click(selector string) { b.t.Helper(); b.do(chromedp.Click(chromedp.CSS(selector))) }
func (b *browser) press(keys string)     { b.t.Helper(); b.do(chromedp.KeyEvent(keys)) }

func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.do(chromedp.SendKeys(chromedp.CSS(selector), text))
}

const (
	markup = `<img src=x onerror=alert(1)>`
	// hugeID is the first integer that a double cannot hold.
	hugeID = "9007199254740993"
)

func TestDashboardInABrowser(t *testing.T) {
	t.Parallel()
	a := newReviewingAgency(t)
	a.Start().Wait()
	a.store.Exec("ALTER SEQUENCE identity_customer_ids RESTART " + hugeID)
	a.store.Exec("ALTER TABLE identity_reviews ALTER id RESTART " + hugeID)
	a.rainbow.Exec(`
		INSERT INTO orders (id, status, product_name, amount, ordered_at) VALUES (` + hugeID + `, 'Sprzedana', '` + markup + `', 10.50, now());
		INSERT INTO order_persons (id, order_id, role, first_name, last_name, gender, birth_date, street)
		VALUES (1, ` + hugeID + `, 'orderer', 'Ewa', 'Żak', 'K', '1970-01-02', '` + markup + `')`)
	a.Wait()
	link := strings.TrimSpace(a.Run("dashboard"))
	b := openBrowser(t)
	b.do(chromedp.Navigate(link))

	t.Log("the overview")
	b.expect(".node .name", "rainbow|CDC_rainbow|scanner|stage1|stage2|analytics")
	b.expect(".top .state", "Healthy")

	t.Log("events")
	b.click(`nav a[href="#/events"]`)
	b.see(".detail", "Żak")
	b.press("j")
	b.see(".detail .columns", "id"+hugeID+"statusSprzedana")
	b.see(".detail .columns", markup)
	b.see(".detail .json", `"id": `+hugeID)
	assert.Empty(t, b.texts("main img, main img + *"))
	b.fill(".toolbar input", "2001-01-01"+kb.Enter)
	b.see("tr.picked", hugeID)

	t.Log("customers")
	b.click(`nav a[href="#/customers"]`)
	b.fill(".search input", "nobody")
	b.see(".empty", "Nobody found")
	b.press(strings.Repeat(kb.Backspace, 6) + "zak")
	b.click("tbody a")
	b.expect(".profile h1, .profile header p", "Ewa Żak|Customer "+hugeID)
	assert.Contains(t, strings.ToLower(b.texts(".facts")), markup)

	t.Log("the review queue")
	a.book(1, "Sprzedana", janKowalski)
	a.book(2, "Sprzedana", strings.Replace(janKowalski, "03-05", "03-06", 1))
	a.Wait()
	a.book(3, "Sprzedana", annaNowak)
	a.book(4, "Sprzedana", strings.Replace(annaNowak, "NULL", "'501 204 377'", 1))
	a.Wait()
	b.click(`nav a[href="#/review"]`)
	b.see(".comparison", "Kowalski")
	assert.ElementsMatch(t, []string{"5", "6"}, strings.Split(b.texts("mark"), "|"))
	b.press("c")
	b.see(".comparison", "Nowak")
	b.press("r")
	b.see(".empty", "Nothing to review")
	a.expectTravellers("Ewa Żak "+hugeID, "Jan Kowalski 1,2", "Anna Nowak 3", "Anna Nowak 4")

	t.Log("dead letters")
	a.analytics.Exec("ALTER TABLE orders ADD CONSTRAINT unlucky CHECK (id NOT IN (13, 17))")
	for _, id := range []int{13, 17} {
		a.book(id, "Sprzedana", piotrWisniewski)
		require.Equal(t, 3, a.Try("wait").Code)
	}
	assert.Equal(t, 3, a.Try("status").Code)
	b.click(`nav a[href="#/"]`)
	b.expect(".notice h2, .notice .command code", "analytics has 2 dead letters|tailrace dead-letters retry --all")
	b.see(".notice .cause", "unlucky")
	a.analytics.Exec("ALTER TABLE orders DROP CONSTRAINT unlucky")
	b.click(`nav a[href="#/dead-letters"]`)
	b.see(".letter", "unlucky")
	dropped := strings.TrimPrefix(b.texts(".letter:first-of-type h2"), "analyticsKey order ")
	b.click(".letter .drop")
	b.click(".letter .danger")
	b.expect(".letter .primary:enabled", "Retry")
	b.click(".letter .primary")
	b.see(".empty", "No dead letters")
	a.Wait()
	written := a.analytics.Strings("SELECT id FROM orders WHERE id IN (13, 17)")
	assert.ElementsMatch(t, []string{"13", "17"}, append(written, dropped))

	t.Log("signing out and in")
	b.click(`[aria-label="Sign out"]`)
	b.see(".sign-in", "Sign in")
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(link))
	b.see(".sign-in .notice", "has been used")
	b.fill(".sign-in [name=secret]", secretOf(t, a.App)+kb.Enter)
	b.see(".pipeline", "scanner")

	t.Log("a run that has gone, and come back")
	a.Stop()
	b.see(".outdated", "does not answer")
	a.Start()
	b.expect(".top .state", "Healthy")
	assert.NotContains(t, a.Log(), "Żak")

	t.Log("a form on another site")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action="http://%s/api/reviews/1/reject"><button>Go</button></form>`, a.HTTPAddr)
	}))
	defer other.Close()
	b.do(chromedp.Navigate(other.URL))
	b.click("button")
	b.see("body", "requests from other sites are refused")
}
