package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// queueQueryAgo adds a search query that has been Crawling for some minutes.
func (s *crawlSite) queueQueryAgo(id int, keyword string, minutes int) {
	s.console.Exec(`INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at)
		VALUES (?, 1, ?, 1, NOW() - INTERVAL ? MINUTE)`, id, keyword, minutes)
}

func TestCrawlStuckInTheCommandTheMetricAndSlack(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	webhook, slack := crawlSlack(t)
	app := testkit.NewApp(t, site.config("slack_digest: 1s, slack_webhook: "+webhook))
	assert.Contains(t, app.Run("crawl", "stuck"), "No record has been Crawling for more than 1h")
	assert.JSONEq(t, "[]", app.Run("crawl", "stuck", "--json"))

	site.queueQueryAgo(1, "young", 5)
	site.queueQueryAgo(2, "寿司\x1b[2J", 125)
	site.queueQueryAgo(3, "stale", 185)
	site.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'stale', NOW() - INTERVAL 1 DAY)")
	text := app.Run("crawl", "stuck")
	assert.Regexp(t, `\n3h \d+m +SummarySearchQuery +3 +no row .* was crawled after .*"stale"\n2h \d+m +SummarySearchQuery +2 +.* no row with exactly this key .*寿司.*\n\n`, text)
	assert.NotContains(t, text, "\x1b")
	assert.Equal(t, "[3,2,1]", gjson.Get(app.Run("crawl", "stuck", "--json", "--older-than", "1m"), "#.id").Raw)
	assert.Contains(t, app.Run("crawl", "stuck", "--limit", "1"), "the oldest 1 of 2")
	assert.Contains(t, app.Run("crawl", "stuck", "--data-type", "SummaryProduct"), "No record")
	assert.Contains(t, app.Try("crawl", "stuck", "--data-type", "Product").Stderr, "use one of SummaryProduct")
	assert.NoDirExists(t, app.DataDir, "it needs no NATS")

	oldestHours := func() int64 {
		_, metrics := app.Get("/metrics")
		if found := regexp.MustCompile(`oldest_crawling_seconds\{data_type="SummarySearchQuery"} (\S+)`).FindStringSubmatch(metrics); found != nil {
			return gjson.Parse(found[1]).Int() / 3600
		}
		return -1
	}
	app.Start().Wait()
	testkit.EventuallyEqual(t, 3, oldestHours)
	site.console.Exec("UPDATE summary_wishlist_search_queries SET crawl_status = 3 WHERE id = 3")
	testkit.EventuallyEqual(t, 2, oldestHours)
	site.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'young', NOW())")
	testkit.Eventually(t, "the digest has the age", func() bool {
		return strings.Contains(slack(), "marked Success: 1\nSummarySearchQuery oldest Crawling record: 2h ")
	})

	site.analyzer.Exec("DROP TABLE reviews")
	partial := app.Try("crawl", "stuck")
	assert.Equal(t, 1, partial.Code)
	assert.Contains(t, partial.Stdout, "寿司")
	assert.Contains(t, partial.Stderr, "SummaryProductReview is not being verified")
}

func TestCrawlsPageOnAStandbyInShadowMode(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	for id := 11; id <= 31; id++ {
		site.queueQueryAgo(id, fmt.Sprint(markup, strings.Repeat("x", 3*id)), 60+7*id)
	}
	site.queueQueryAgo(1, "agreed", 5)
	site.queueQueryAgo(2, "missed", 5)
	site.queueQueryAgo(3, "パパ", 5)
	verifier := testkit.NewApp(t, site.config("shadow: true, shadow_grace: 1s")+"nats: {url: "+testkit.InProcessNATS(t)+"}").Start()
	verifier.Wait()
	proxy := testkit.NewProxy(t, site.console.URL)
	site.consoleURL = proxy.URL
	standby := testkit.NewApp(t, site.config("shadow: true")+"nats: {url: "+verifier.NATSURL+"}").Start("--only", "crawl")
	standby.AwaitLog("standing by")

	t.Log("status and --explain")
	assert.Regexp(t, `(?s)healthy.*shadow mode is on`, verifier.Run("status"))
	site.analyzer.Exec(`INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) SELECT 1, k, NOW() - INTERVAL 1 MINUTE
		FROM (SELECT 'agreed' k UNION ALL SELECT 'ハハ') keywords`)
	site.console.Exec("UPDATE summary_wishlist_search_queries SET crawl_status = 2, updated_at = NOW() WHERE id IN (1, 3)")
	site.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'missed', NOW())")
	bumped := verifier.Run("sync-crawl-success", "--explain", "1")
	assert.Regexp(t, `(?s)updated .*may no longer say when the record was queued.*has the same key`, bumped)
	assert.NotContains(t, bumped, "before the record was queued")
	assert.Regexp(t, `(?s)no row with exactly this key.*"ハハ".*: spelled differently\n`, verifier.Run("sync-crawl-success", "--explain", "3"))
	assert.Contains(t, verifier.Run("sync-crawl-success", "--explain", "2"), "only the cron job can mark it")
	verifier.AwaitLog(`"id":2,"verified_by":"tailrace_only"`)
	verifier.AwaitLog(`"id":3,"verified_by":"other_only"`)

	t.Log("the page")
	b := openBrowser(t)
	b.do(chromedp.Navigate(strings.TrimSpace(standby.Run("dashboard"))))
	b.click(`nav a[href="#/crawls"]`)
	b.expect(".crawl-type:last-child li", "Crawling (1)22|Success (2)2|Stuck21")
	b.see(".crawl-type:last-child strong", " h")
	b.see(".stuck > li:first-child", "SummarySearchQuery 31")
	b.see(".stuck > li:first-child", markup)
	b.see(".disagreements", "Only tailraceSummarySearchQuery 2")
	b.see(".disagreements", "Only the cron jobSummarySearchQuery 3")
	b.see(".disagreements .nearest", ": spelled differently")
	assert.NotContains(t, b.texts(".disagreements"), "before the record was queued")
	b.click(`[aria-label="Next page"]`)
	b.expect(".stuck .name", "SummarySearchQuery 11")

	b.do(chromedp.EmulateViewport(390, 800))
	width, err := chromedp.Run(b.ctx, chromedp.Evaluate[int]("document.documentElement.scrollWidth"))
	require.NoError(t, err)
	assert.LessOrEqual(t, width, 390)

	t.Log("a takeover")
	verifier.Stop()
	verifier.Start("--only", "capture")
	site.queueQueryAgo(4, "later", 5)
	verifier.Wait()
	site.console.Exec("UPDATE summary_wishlist_search_queries SET crawl_status = 2 WHERE id = 4")
	b.expect(".sides b", "1|1|2")

	t.Log("a console that has gone")
	proxy.Refuse()
	b.see(".stale", "SummarySearchQuery 11")
}
