package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// balancer is a TLS proxy that deals requests to several copies in turn, under the path /cdc.
type balancer struct {
	url string
	// hung holds a part of the paths whose requests get no answer, or "".
	hung atomic.Value
}

func newBalancer(t *testing.T, copies ...*testkit.App) *balancer {
	b := &balancer{}
	b.hung.Store("")
	var turn atomic.Int64
	proxy := &httputil.ReverseProxy{
		ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: copies[int(turn.Add(1))%len(copies)].HTTPAddr})
		},
	}
	server := httptest.NewUnstartedServer(http.StripPrefix("/cdc", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hangs := func() bool { part := b.hung.Load().(string); return part != "" && strings.Contains(r.URL.Path, part) }
		testkit.Eventually(t, "the proxy lets the request pass", func() bool { return !hangs() || r.Context().Err() != nil })
		proxy.ServeHTTP(w, r)
	})))
	server.Config.ErrorLog = proxy.ErrorLog
	server.StartTLS()
	t.Cleanup(func() { b.hung.Store(""); server.Close() })
	b.url = server.URL + "/cdc/"
	return b
}

func (b *browser) open(page string) {
	b.t.Helper()
	b.evaluate(fmt.Sprintf("location.hash = %q", "#/"+page))
}

// doubleClick clicks where an element is, and again at that place once the page has changed, as `changed` tells.
// The second click has the given count: 2 from a mouse, and 1 from some touch screens.
func (b *browser) doubleClick(selector, changed string, count int) {
	b.t.Helper()
	b.do(chromedp.WaitVisible(chromedp.CSS(selector)))
	b.evaluate(fmt.Sprintf(`window.result = ''; setTimeout(() => { // well after any earlier click
		const box = document.querySelector(%q).getBoundingClientRect(), [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
		const [first, second] = [1, %d].map((detail) => new MouseEvent('click', { bubbles: true, cancelable: true, detail, clientX: x, clientY: y }));
		document.elementFromPoint(x, y).dispatchEvent(first);
		const timer = setInterval(() => {
			if (!(%s)) return;
			clearInterval(timer);
			document.elementFromPoint(x, y).dispatchEvent(second);
			window.result = 'clicked';
		}, 5);
	}, 600)`, selector, count, changed))
	testkit.EventuallyEqual(b.t, "clicked", func() string { return b.evaluate("") })
}

func (b *browser) resize(width int64) { b.t.Helper(); b.do(chromedp.EmulateViewport(width, 844)) }

// inView reports whether an element is shown, with its top on the screen and nothing cut off at the sides.
func (b *browser) inView(selector string) bool {
	return b.evaluate(fmt.Sprintf(`{
		const box = document.querySelector(%q).getBoundingClientRect();
		window.result = box.width > 0 && box.left >= 0 && box.right <= innerWidth && box.top >= 0 && box.top < innerHeight - 40;
	}`, selector)) == "true"
}

func TestPagesStayHonestBehindAProxyWithTwoCopies(t *testing.T) {
	t.Parallel()
	a, natsURL := newAgency(t), testkit.InProcessNATS(t)
	a.rainbow.Exec(`CREATE TABLE lines (trip text, line int, note text, body text, PRIMARY KEY (trip, line))`)
	a.Configure(a.config("orders, order_persons, lines", "") + fmt.Sprintf("secret: a secret of sixteen\nnats: {url: %q}\n", natsURL) + usersConfig(t, a.App))
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()
	other := a.Copy().Start()
	awaitProbe(t, other, "/readyz", http.StatusOK)
	proxy := newBalancer(t, a.App, other)
	b := openBrowser(t)
	b.do(chromedp.Navigate(proxy.url))
	b.fill(".sign-in [name=user]", "ops")
	b.fill(".sign-in [name=secret]", userPassword+kb.Enter)
	b.expect(".top .state", "Healthy")
	b.see(".tiles", "Customers1Merges to review: 0")

	rowHistoryOnThePage(t, a, b)
	overviewWithManyConsumers(t, b, natsURL)
	deadLettersOnThePage(t, a, b)

	t.Log("an open page follows the data")
	b.open("customers/" + a.customerOfOrder(1))
	b.see(".profile", "Kowalski")
	a.rainbow.Exec(`UPDATE order_persons SET city = 'Radom' WHERE order_id = 1`)
	b.see(".profile", "Radom")

	t.Log("the page's own request hangs, and then all do")
	proxy.hung.Store("/api/customers/")
	b.see(".outdated", "This is how things stood")
	b.see(".stale", "Radom")
	proxy.hung.Store("/api/")
	b.expect(".top .state", "No answer")
	proxy.hung.Store("")
	b.expect(".outdated, .stale", "")

	t.Log("a tab that wakes after an hour")
	for page, shows := range map[string]string{"": "scanner", "customers": "Kowalski", "review": "Nothing to review", "review/answered": "No answers", "audit": "drop", "dead-letters": "No dead"} {
		b.open(page)
		b.see(".page:not(.stale)", shows)
		assert.Equal(t, "No answer true", b.evaluate(`{
			const now = Date.now;
			Date.now = () => now() + 3_600_000;
			document.dispatchEvent(new Event('visibilitychange', { bubbles: true }));
			window.result = document.querySelector('.top .state').textContent + ' ' + Boolean(document.querySelector('.stale'));
		}`), page)
	}

	t.Log("a page that is opened during a restart")
	a.Stop()
	other.Stop()
	b.open("events?table=public.lines")
	b.see(".outdated", "does not answer (a proxy says 502)")
	a.Start()
	other.Start()
	b.see(".page:not(.stale) .detail", "Resync")
	b.see(".toolbar", "public.lines")

	t.Log("signing out in another tab, while the pages cannot be loaded")
	b.open("customers")
	b.see("tbody", "Kowalski")
	session := "Authorization: Bearer " + b.evaluate(`window.result = localStorage.getItem('session')`)
	const signOut = `[aria-label="Sign out"]`
	tab, closeTab := chromedp.NewContext(b.ctx)
	defer closeTab()
	require.NoError(t, chromedp.Do(tab)) // the tab lasts as long as the context of its first use
	second := &browser{t, tab}
	proxy.hung.Store("/api/status")
	second.do(chromedp.Navigate(proxy.url), chromedp.WaitVisible(chromedp.CSS(signOut)), chromedp.Focus(chromedp.CSS(signOut)))
	proxy.hung.Store("")
	second.do(chromedp.WaitVisible(chromedp.CSS(".top .state")))
	assert.Equal(t, "Sign out", second.evaluate(`window.result = document.activeElement.ariaLabel`), "a button stays itself when the status appears beside it")
	b.evaluate(`addEventListener('storage', () => sessionStorage.setItem('left', document.body.textContent))`)
	second.click(signOut)
	b.see(".sign-in", "Sign in")
	assert.NotContains(t, b.evaluate(`window.result = sessionStorage.getItem('left') ?? 'Kowalski'`), "Kowalski", "the page is emptied before it reloads")
	for _, app := range []*testkit.App{a.App, other} {
		testkit.EventuallyEqual(t, http.StatusUnauthorized, func() int { code, _ := callAPI(t, app, "GET /api/customers", session); return code })
	}
}

func rowHistoryOnThePage(t *testing.T, a *agency, b *browser) {
	t.Log("a row's history")
	for _, statement := range []string{
		`INSERT INTO lines VALUES ('Kos, Grecja', 1, NULL, repeat('ż', 200000) || 'old'), ('Kos, Grecja', 2, 'other', '')`,
		`UPDATE lines SET note = 'null' WHERE line = 1`,
		`UPDATE lines SET body = repeat('ż', 200000) || 'new' WHERE line = 1`,
		`UPDATE lines SET line = 3 WHERE line = 1`,
	} {
		a.rainbow.Exec(statement)
	}
	a.Wait()
	var ops []string
	for _, event := range a.Tail("rainbow", "--key", "'kos, grecja', 3") {
		ops = append(ops, event.Get("op").Str+event.Get("key.line").Raw)
	}
	assert.Equal(t, []string{"c1", "u1", "u1", "d1", "c3"}, ops)

	b.open("events")
	b.fill(".toolbar [name=key]", "trip='Kos, Grecja', line=1"+kb.Enter)
	b.expect(".rows .tag", "New key|Old key|Update|Update|Insert")
	b.expect(".altered", "line||body|note|")
	b.see(".detail", "The row is not new")
	b.expect(".detail del, .detail ins", "1|3")
	b.click(".rows tr:nth-child(3)")
	b.see(".detail del", "żold")
	b.see(".detail ins", "żnew")
	b.see(".detail .columns", "Kos, Grecja")
	b.click(".rows tr:nth-child(4)")
	b.expect(".detail del .null, .detail ins", "NULL|'null'")
	b.see(".basis", "previous event")
	b.photograph("events")

	t.Log("times as people type them, kept when a table is chosen")
	b.open("events")
	b.expect(".toolbar [name=key][value]", "")
	b.see(".rows", "orders")
	b.fill(".toolbar [name=offset]", "1h"+kb.Enter)
	b.see("tr.picked", "Snapshot")
	from := b.evaluate(`window.result = location.hash.split('time=')[1].split('&')[0]`)
	b.evaluate(`{ const list = document.querySelector('[name=table]'); list.value = 'public.lines'; list.dispatchEvent(new Event('change')) }`)
	b.see("tr.picked", "Insert")
	assert.Contains(t, b.evaluate(`window.result = location.hash`), "time="+from)
	b.evaluate(`import('./format.js').then(({ parseTime, moment }) => { window.result = ['07:51', '9:05', '1h30m', '2 days ago', '2027-01-02', '2027-01-02 7:51:09', 'soon', '25:00']
		.map((text) => parseTime(text, new Date('2027-01-31T08:00'))).map((at) => at && moment(at).slice(5)).join('|') })`)
	testkit.EventuallyEqual(t, "01-31 07:51:00|01-30 09:05:00|01-31 06:30:00|01-29 08:00:00|01-02 00:00:00|01-02 07:51:09||", func() string { return b.evaluate("") })

	t.Log("a phone")
	b.resize(390)
	b.click(".rows tr:nth-child(1)")
	assert.True(t, b.inView(".detail"))
	b.resize(1280)

	a.rainbow.Exec(`TRUNCATE lines; ALTER TABLE lines DROP CONSTRAINT lines_pkey, ADD PRIMARY KEY (line)`)
}

func overviewWithManyConsumers(t *testing.T, b *browser, natsURL string) {
	t.Log("many consumers with similar names")
	js := testkit.JetStream(t, natsURL)
	for n := range 5 {
		_, err := js.CreateConsumer(t.Context(), "CDC_rainbow", jetstream.ConsumerConfig{Durable: fmt.Sprintf("reporting_warehouse_region_%d_nightly_loader", n)})
		require.NoError(t, err)
	}
	b.open("")
	b.see(".legend", "region_4")
	b.see(".tiles", "_nightly_loader, on CDC_rainbow")
	assert.Equal(t, "11 10", b.evaluate(`{
		const distinct = (selector, pick) => new Set([...document.querySelectorAll(selector)].map(pick)).size;
		window.result = distinct('.node .name', (e) => e.textContent) + ' ' + distinct('.legend .line', (e) => getComputedStyle(e).stroke);
	}`))
	b.photograph("overview")
	b.resize(390)
	b.evaluate(`scrollTo(0, 0)`)
	assert.True(t, b.inView(`nav a[href="#/review"]`) && b.inView(`nav a:last-child`))
	b.evaluate(`scrollTo(0, document.body.scrollHeight)`)
	assert.True(t, b.inView(`.card:last-child tbody tr:last-child .figure:not(.wide)`), "the lag")
	b.resize(1280)
}

func deadLettersOnThePage(t *testing.T, a *agency, b *browser) {
	t.Log("double clicks on dead letters")
	a.analytics.Exec("ALTER TABLE orders ADD CONSTRAINT unlucky CHECK (id NOT IN (13, 17))")
	a.book(13, "Sprzedana", annaNowak)
	a.book(17, "Sprzedana", piotrWisniewski)
	require.Equal(t, 3, a.Try("wait").Code)
	b.open("dead-letters")
	b.expect(".letter .primary", "Retry|Retry")
	b.photograph("letters")
	actions := func() string { return gjson.Get(a.Run("audit", "--json"), "#").Raw }
	for count := 1; count <= 2; count++ {
		b.doubleClick(".letter .drop", `document.querySelector('.danger')`, count)
		b.do(chromedp.WaitVisible(chromedp.CSS(".keep:enabled")))
		b.evaluate(`document.querySelector('.keep').click()`)
	}
	b.doubleClick(".letter .primary", `document.querySelector('.letter:has(.primary:enabled)')?.dataset.key && document.querySelector('#toast').textContent`, 2)
	b.expect(".letter .primary:enabled", "Retry|Retry")
	assert.Equal(t, "1", actions())

	t.Log("the only letter is retried, and fails again")
	b.evaluate(`document.querySelector('.drop').click(); document.querySelector('.danger').click()`)
	b.expect(".letter .primary:enabled", "Retry")
	failedAt := b.texts(".letter > .muted")
	time.Sleep(time.Second) // the page shows whole seconds
	b.evaluate(`window.result = ''; window.spy = new MutationObserver(() => { window.result ||= document.body.textContent.match('No dead letters') ?? '' });
		spy.observe(document.body, { childList: true, subtree: true, characterData: true });
		document.querySelector('.letter .primary').click()`)
	testkit.Eventually(t, "the letter is back", func() bool { now := b.texts(".letter > .muted"); return now != "" && now != failedAt })
	assert.Empty(t, b.evaluate("spy.disconnect()"))
	a.analytics.Exec("ALTER TABLE orders DROP CONSTRAINT unlucky")
	a.Run("dead-letters", "retry", "--all")
}
