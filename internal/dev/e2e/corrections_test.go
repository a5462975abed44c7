package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

func (a *agency) customerOfOrder(id int) string {
	return a.analytics.String(`SELECT customer_id FROM orders WHERE id = $1`, id)
}

func TestCorrectionCommands(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1, "Sprzedana", janKowalski, mariaZielinska)
	a.book(2, "Sprzedana", janekKowalski, mariaZielinska)
	a.book(3, "Sprzedana", piotrWisniewski)
	a.book(4, "Anulowane", janKowalski)
	a.Start().Wait()
	jan, piotr := a.customerOfOrder(1), a.customerOfOrder(3)
	shown := a.Run("customer", "show", jan)
	for _, text := range []string{"JANEK Kowalski (order 2)", "Both travelled with Maria Zielińska", "4999.00", "not counted: the order is not sold"} {
		assert.Contains(t, shown, text)
	}
	assert.NotContains(t, shown, "bits")
	assert.Contains(t, a.Run("customer", "show", jan, "--bits"), "bits in all")
	assert.Contains(t, a.Run("customer", "why", jan, piotr), "too weak")
	assert.Contains(t, a.Try("customer", "why", jan, jan).Stderr, "are one customer")

	split := gjson.Get(a.Run("customer", "split", jan, "--person", "21", "--by", "desk", "--note", "the son", "--json"), "id").Raw
	a.book(5, "Sprzedana", janekKowalski)
	a.expectTravellers("Jan Kowalski 1", "Jan Kowalski 2,5", "Maria Zielińska 1,2", "Piotr Wiśniewski 3")
	assert.Contains(t, a.Run("customer", "why", jan, a.customerOfOrder(2)), "the son")
	assert.Contains(t, a.Try("customer", "merge", jan, a.customerOfOrder(2)).Stderr, "tailrace review undo "+split)
	assert.Contains(t, a.Run("audit"), "customer split "+jan)
	assert.NotContains(t, a.Run("audit")+a.Log(), "the son")

	t.Log("while nothing runs")
	a.Stop()
	merge := gjson.Get(a.Run("customer", "merge", jan, piotr, "--json"), "id").Raw
	a.Start()
	a.Run("replay", "stage2", "--all", "--decide")
	a.expectTravellers("Piotr Wiśniewski 1,3", "Jan Kowalski 2,5", "Maria Zielińska 1,2")
	answered := gjson.Parse(a.Run("review", "list", "--answered", "--json"))
	assert.JSONEq(t, `["merged_by_hand", "split_by_hand"]`, answered.Get("#.kind").Raw)
	assert.NotEmpty(t, answered.Get("0.by").Str)

	a.Run("review", "undo", merge)
	a.Run("review", "undo", split)
	a.expectTravellers("Jan Kowalski 1,2,5", "Maria Zielińska 1,2", "Piotr Wiśniewski 3")
	assert.Equal(t, []string{jan, piotr}, []string{a.customerOfOrder(2), a.customerOfOrder(3)})
	assert.Contains(t, a.Run("review", "list", "--answered"), "undone by")

	a.rainbow.Exec(`DELETE FROM orders WHERE id <> 3`)
	a.expectTravellers("Piotr Wiśniewski 3")
	assert.NotContains(t, everything(a.store), "the son")
}

func TestImportedVerdictsAndCorrectionsWithPersonsAsColumns(t *testing.T) {
	t.Parallel()
	rainbow := testkit.Postgres(t, `CREATE TABLE orders (id int PRIMARY KEY, status text, "Imię" text, "Nazwisko" text, "Płeć" text, "Data urodzenia" date, "E-mail" text, "Tel." text)`)
	a := newMappedAgency(t, rainbow, "orders", `person_columns: [{role: orderer, `+polishNames+`}]`)
	for i, values := range []string{janKowalski, janekKowalski, annaNowak, mariaZielinska} {
		rainbow.Exec(fmt.Sprintf(`INSERT INTO orders VALUES (%d, 'Sprzedana', %s)`, i+1, values))
	}
	verdicts := filepath.Join(t.TempDir(), "verdicts.csv")
	require.NoError(t, os.WriteFile(verdicts, []byte("person_a,person_b,verdict\n1:orderer,2:orderer,different\n3:orderer,4:orderer,same\n"), 0o600))
	a.Run("review", "import", verdicts)
	answered := func(path string) string { return gjson.Get(a.Run("review", "list", "--answered", "--json"), path).Raw }
	assert.JSONEq(t, `[true, true]`, answered("#.in_force"))
	a.Start()
	a.expectTravellers("Jan Kowalski 1", "Jan Kowalski 2", "Maria Zielińska 3,4")
	assert.JSONEq(t, `[[2, 1], ["confirmed", "rejected"], ["an import", "an import"], [1, 2]]`, answered("[#.id,#.kind,#.by,#.customers.#]"))
	assert.Contains(t, a.Run("customer", "show", "#"+a.customerOfOrder(3)), "An imported verdict says")

	a.Run("review", "undo", "1", "--by", "desk")
	a.Run("review", "undo", "2", "--by", "")
	assert.JSONEq(t, `[false, false]`, answered("#.in_force"))
	assert.Equal(t, `"desk"`, answered("#(id==1).undone.by"))
	assert.Contains(t, a.Run("review", "list"), "that verdict has been taken back")
	require.NotZero(t, a.Try("review", "reject", "2", "999").Code)
	a.expectTravellers("Jan Kowalski 1,2", "Anna Nowak 3", "Maria Zielińska 4")

	a.Run("customer", "split", a.customerOfOrder(1), "--person", "2:orderer")
	rainbow.Exec(`UPDATE orders SET id = id + 10`)
	a.expectTravellers("Jan Kowalski 11", "Jan Kowalski 12", "Anna Nowak 13", "Maria Zielińska 14")

	audit := gjson.Parse(a.Run("audit", "--json"))
	assert.Contains(t, audit.Get("0.action").Str, "--person 2:orderer")
	assert.Equal(t, "review reject 2", audit.Get("1.action").Str, "what a failed command has done all the same")
	assert.NotEmpty(t, audit.Get("2.by").Str)
}

// openDashboard signs a user in, in a browser of their own, on a page.
func openDashboard(t *testing.T, app *testkit.App, user, page string) *browser {
	b := openBrowser(t)
	b.do(chromedp.Navigate("http://" + app.HTTPAddr + "/#/" + page))
	b.fill(".sign-in [name=user]", user)
	b.fill(".sign-in [name=secret]", userPassword+kb.Enter)
	b.see(".page", " ")
	return b
}

func (b *browser) evaluate(script string) string {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testkit.Patience)
	defer cancel()
	text, err := chromedp.Run(ctx, chromedp.Evaluate[string](script+"; String(window.result ?? '')"))
	require.NoError(b.t, err)
	return text
}

// reviewShown waits for an open review whose buttons work, and returns its id.
func (b *browser) reviewShown() string {
	b.t.Helper()
	b.expect(".verdict button:enabled kbd", "C|R")
	return b.evaluate(`window.result = location.hash.split('/')[2]`)
}

// photograph saves pictures of the page, on a phone and a laptop, light and dark, if TAILRACE_SCREENSHOTS names a directory.
func (b *browser) photograph(name string) {
	dir := os.Getenv("TAILRACE_SCREENSHOTS")
	if dir == "" {
		return
	}
	for _, width := range []int64{390, 1280} {
		b.resize(width)
		for _, theme := range []string{"dark", "light"} {
			b.evaluate(fmt.Sprintf("document.documentElement.dataset.theme = %q", theme))
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			require.NoError(b.t, err)
			require.NoError(b.t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d-%s.png", name, width, theme)), picture, 0o600))
		}
	}
}

// doubtfulPair books one person twice, the second time with a phone.
func (a *agency) doubtfulPair(n int) {
	name := []string{"Abacki", "Czyżyk", "Drwal", "Fiołek", "Gruszka", "Hutnik", "Jeleń", "Krawiec"}[n]
	values := fmt.Sprintf(`'Jan', '%s', 'M', '19%d-0%d-1%[3]d', 'jan%[3]d@wp.example', NULL`, name, 50+5*n, n+1)
	a.book(2*n+1, "Sprzedana", values)
	a.book(2*n+2, "Sprzedana", strings.NewReplacer("NULL", fmt.Sprintf("'501 204 37%d'", n), "'Jan'", "'Janek'").Replace(values))
}

func TestTwoReviewersShareOneQueue(t *testing.T) {
	t.Parallel()
	const pairs = 8
	a := newAgency(t)
	settings := a.config("orders, order_persons", "thresholds: {merge: 1000}") + fmt.Sprintf("secret: a secret of sixteen\nnats: {url: %q}\n", testkit.InProcessNATS(t))
	a.Configure(settings + usersConfig(t, a.App))
	for n := range pairs {
		a.doubtfulPair(n)
	}
	a.Start().Wait()
	other := a.Copy().Start()
	awaitProbe(t, other, "/readyz", http.StatusOK)

	traffic, stop := context.WithCancel(t.Context())
	var selling sync.WaitGroup
	defer selling.Wait()
	defer stop()
	selling.Go(func() {
		for id := 1000; clock.Sleep(traffic, 300*time.Millisecond) == nil; id++ {
			a.book(id, "Sprzedana", mariaZielinska)
		}
	})
	one, two := openDashboard(t, a.App, "judge", "review"), openDashboard(t, other, "ops", "review")
	first, second := one.reviewShown(), two.reviewShown()
	require.NotEqual(t, first, second)
	one.see(".evidence", "too thin to be sure")
	one.photograph("review")
	answers := func() string {
		return gjson.Get(a.Run("review", "list", "--answered", "--json"), "#(in_force==true)#.id").Raw
	}

	t.Log("a second click and a key press, just as the next card appears")
	one.fill(".verdict .note", "two brothers")
	one.evaluate(`
		const card = () => document.querySelector('.review')?.dataset.key, shown = card();
		const again = new MutationObserver(() => {
			if (!card() || card() === shown) return;
			again.disconnect();
			document.querySelector('.reject').click();
			document.body.dispatchEvent(new KeyboardEvent('keydown', { key: 'r', bubbles: true }));
		});
		again.observe(document.body, { childList: true, subtree: true })`)
	one.click(".reject")
	one.see(".recent", "Rejected")
	testkit.Eventually(t, "the next card", func() bool { return one.reviewShown() != first })
	third := one.reviewShown()
	require.NotEqual(t, second, third)
	require.Equal(t, "["+first+"]", answers())
	one.photograph("review-next")

	t.Log("Back from a customer")
	one.click(".evidence a")
	one.see(".profile", "Review merge "+third)
	one.evaluate("history.back()")
	require.Equal(t, third, one.reviewShown())

	t.Log("a link to an answered review")
	two.evaluate("location.hash = '#/review/" + first + "'")
	two.see(".answered", "by judge")
	two.see(".answered", "two brothers")
	two.press("rc")
	assert.Empty(t, two.texts(".verdict"))
	two.photograph("review-answered")

	t.Log("a review that somebody else has, and answers first")
	two.evaluate("location.hash = '#/review/" + third + "'")
	two.see(".notice.warn", "Somebody else")
	freeze := `window.realFetch ??= fetch; window.fetch = (url, ...rest) => url.endsWith('/open') ? new Promise(() => {}) : realFetch(url, ...rest)`
	two.evaluate(freeze)
	one.press("c")
	one.see(".recent", "Confirmed")
	two.click(".reject:enabled")
	two.see(".notice.bad", "Not saved")
	two.see(".notice.bad", "confirmed by judge")
	two.photograph("review-refused")

	t.Log("a card whose records are edited")
	two.do(chromedp.Navigate("about:blank"), chromedp.Navigate("http://"+other.HTTPAddr+"/#/review"))
	stale := two.reviewShown()
	two.evaluate(freeze)
	order := two.texts(".comparison td:last-child .orders b")
	a.rainbow.Exec(`UPDATE order_persons SET city = 'Radom' WHERE order_id = ` + order)
	testkit.Eventually(t, "the edit", func() bool { return a.analytics.Int(`SELECT count(*) FROM customers WHERE city = 'Radom'`) == 1 })
	two.evaluate("window.fetch = realFetch; document.querySelector('.reject').click()")
	two.see(".notice.bad", "have changed since they were shown")
	two.see(".comparison", "Radom")
	require.Equal(t, stale, two.reviewShown())

	t.Log("a slow answer")
	locker, err := a.store.SQL.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = locker.ExecContext(t.Context(), `SELECT FROM identity_profiles WHERE profile = (SELECT profile FROM identity_reviews WHERE id = `+stale+`) FOR UPDATE`)
	require.NoError(t, err)
	two.click(".confirm:enabled")
	two.see(".saving", "Saving")
	assert.Empty(t, two.texts(".verdict button:enabled"))
	require.NoError(t, locker.Rollback())
	two.see(".recent", "Confirmed")

	t.Log("the rest of the queue, in turns, with no answer refused")
	for left := pairs - 3; left > 0; left-- {
		b := []*browser{one, two}[left%2]
		testkit.Eventually(t, "a card", func() bool { return b.texts(".verdict .confirm:enabled") != "" })
		id := b.reviewShown()
		b.press("c")
		testkit.Eventually(t, "the answer", func() bool { return b.evaluate(`window.result = location.hash.split('/')[2]`) != id })
		assert.Empty(t, b.texts(".notice.bad"))
	}
	one.see(".empty", "Nothing to review")
	assert.Len(t, gjson.Parse(answers()).Array(), pairs)

	t.Log("an undo")
	two.click(`a[href="#/review/answered"]`)
	two.click(`[data-key="` + first + `"] .ask-undo`)
	two.photograph("answered")
	two.click(".undo")
	two.see(".timeline", "Undone by ops")
	require.Equal(t, first, one.reviewShown())
}

func TestCustomersAreCorrectedInABrowser(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	store := testkit.NewProxy(t, a.store.URL)
	a.Configure(strings.Replace(a.config("orders, order_persons", ""), a.store.URL, store.URL, 1) + usersConfig(t, a.App))
	a.rainbow.Exec(`
		INSERT INTO orders SELECT n, 'Sprzedana', 'GR-' || n, 'Słoneczna Kreta', 'Grecja', '2026-07-01', '2026-07-08', 3499.5, 'PLN', '2025-01-01'::date + n FROM generate_series(100, 399) n;
		INSERT INTO order_persons (id, order_id, role, first_name, last_name, gender, birth_date, email, phone)
		SELECT 10 * n, n, 'orderer', ` + janKowalski + ` FROM generate_series(100, 399) n`)
	a.book(1, "Sprzedana", janekKowalski, mariaZielinska)
	a.book(2, "Sprzedana", janekKowalski)
	a.book(3, "Anulowane", janKowalski)
	a.book(4, "Sprzedana", strings.Replace(janKowalski, "'1980-03-05'", "NULL", 1))
	a.book(5, "Sprzedana", `'Jan', 'Kowalski', 'M', '1980-03-06', 'jk@onet.example', NULL`)
	a.Start().Wait()
	jan, namesake := a.customerOfOrder(1), a.customerOfOrder(5)
	require.NotEqual(t, jan, namesake)

	b := openDashboard(t, a.App, "judge", "customers/"+jan)
	for _, text := range []string{"304 orders", "Słoneczna Kreta", "2026-07-08", "3499.50", "Anulowane", "no birth date"} {
		b.see(".trips", text)
	}
	assert.Equal(t, "true", b.evaluate(`window.result = document.querySelector('.trips').getBoundingClientRect().top < 400`))
	b.see(".history .text", "JANEK Kowalski (orders 1, 2)")
	assert.NotContains(t, b.evaluate(`window.result = document.querySelector('main').innerText`), "bits")
	b.see(".near", "too weak")
	b.photograph("customer")

	t.Log("a split, and its undoing")
	b.click(".ask-split")
	b.click(`tr:has([aria-label="Move person 21"]) button`)
	b.see(".split", "Move 2 ")
	b.fill(".records .note", markup)
	b.photograph("split")
	b.click(".split")
	b.see(".notice.good", "Split into")
	b.see(".history blockquote", markup)
	a.Wait()
	require.Equal(t, []string{"1", "2"}, a.analytics.Strings(`SELECT id FROM orders WHERE customer_id = $1 ORDER BY id`, a.customerOfOrder(1)))
	require.Equal(t, jan, a.customerOfOrder(100))
	b.click(".ask-undo")
	b.click(".undo")
	b.see(".history", "Took back")

	t.Log("a near miss, merged")
	b.click(".near .button")
	b.see(".evidence", "jk@onet.example")
	b.photograph("pair")
	b.click(".confirm")
	b.see(".history", "Merged by hand")
	b.photograph("history")
	a.Wait()
	require.Equal(t, 1, a.analytics.Int(`SELECT count(DISTINCT customer_id) FROM orders`))

	t.Log("a viewer, and a store that is down")
	viewer := signIn(t, a.App, "desk", userPassword)
	for _, call := range []string{"POST /api/customers/1/merge/2", "POST /api/customers/1/split", "POST /api/reviews/1/undo"} {
		code, _ := callAPI(t, a.App, call, viewer)
		assert.Equal(t, http.StatusForbidden, code, call)
	}
	store.Refuse()
	b.evaluate("location.hash = '#/customers/" + namesake + "'")
	b.see(".notice.bad", "customer database does not answer")
	store.Resume()
}
