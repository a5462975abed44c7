package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

const (
	crawlAnalyzerTables = "products, reviews, t_category_rankings, t_sq_rankings"
	crawlConsoleTables  = "summary_wishlist_products, summary_wishlist_product_reviews, summary_wishlist_categories, summary_wishlist_search_queries"

	crawlQueued = "2026-01-01 10:00:00"
	crawlLater  = "2026-01-01 10:00:01"
)

// crawlSite is an analyzer and a console with the reference tables.
type crawlSite struct {
	analyzer, console *testkit.DB
	// consoleURL is how the console's binlog is reached.
	consoleURL string
}

func newCrawlSite(t testing.TB) *crawlSite {
	console := testkit.MySQL(t, schemas.Console)
	return &crawlSite{analyzer: testkit.MySQL(t, schemas.Analyzer), console: console, consoleURL: console.URL}
}

// config takes further keys of the crawl section in YAML's flow style.
func (s *crawlSite) config(settings string) string {
	return fmt.Sprintf(`
sources:
  analyzer: {url: %q, tables: [%s], snapshot: false}
  console: {url: %q, tables: [%s]}
crawl: {analyzer: analyzer, console: console, %s}
`, s.analyzer.URL, crawlAnalyzerTables, s.consoleURL, crawlConsoleTables, settings)
}

func (s *crawlSite) start(t testing.TB, settings string) *testkit.App {
	app := testkit.NewApp(t, s.config(settings)).Start()
	app.Wait()
	return app
}

// rowsExpire is what a verifier from startForgetful logs when it has remembered a temporary row for long enough.
const rowsExpire = "temporary rows expire"

// startForgetful starts a verifier that remembers temporary rows for only a second.
func (s *crawlSite) startForgetful(t testing.TB) *testkit.App {
	app := testkit.NewApp(t, s.config("remember: 1s")).Start("--log-level", "debug")
	app.Wait()
	return app
}

// queueQuery adds a Crawling search query.
func (s *crawlSite) queueQuery(id int, keyword string) {
	s.console.Exec("INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES (?, 1, ?, 1, ?)", id, keyword, crawlQueued)
}

func (s *crawlSite) crawlQuery(keyword string) {
	s.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, ?, ?)", keyword, crawlLater)
}

// statuses returns a table's statuses in the order of its ids, as in "2 1".
func (s *crawlSite) statuses(table string) string {
	return strings.Join(s.console.Strings("SELECT crawl_status FROM summary_wishlist_"+table+" ORDER BY id"), " ")
}

// crawlSlack stands in for an incoming webhook whose first answer is 429. It returns what was accepted.
func crawlSlack(t testing.TB) (url string, accepted func() string) {
	var (
		mu       sync.Mutex
		requests int
		texts    string
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if requests++; requests == 1 {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "rate_limited", http.StatusTooManyRequests)
			return
		}
		texts += gjson.GetBytes(body, "text").Str + "\n"
		fmt.Fprint(w, "ok")
	}))
	t.Cleanup(server.Close)
	return server.URL + "/services/hush", func() string {
		mu.Lock()
		defer mu.Unlock()
		return texts
	}
}

func TestCrawlVerifiesEachDataType(t *testing.T) {
	t.Parallel()
	for _, layout := range []string{"two sources", "one source"} {
		t.Run(layout, func(t *testing.T) {
			site := newCrawlSite(t)
			config := site.config("")
			if layout == "one source" {
				qualified := regexp.MustCompile(`\w+`).ReplaceAllString(crawlAnalyzerTables, site.analyzer.Name+".$0")
				config = fmt.Sprintf("sources: {gb: {url: %q, tables: [%s, %s]}}\ncrawl: {analyzer: gb, console: gb}", site.console.URL, crawlConsoleTables, qualified)
			}
			app := testkit.NewApp(t, config).Start()
			app.Wait()

			site.console.Exec(fmt.Sprintf(`SET @at = '%s';
				INSERT INTO summary_wishlist_products (id, mall_id, input_type, input, crawl_status, updated_at) VALUES (1, 1, 'Jan', '0123', 1, @at), (2, 1, 'asin', 'B2', 1, @at);
				INSERT INTO summary_wishlist_product_reviews (summary_wishlist_product_id, crawl_status, updated_at) VALUES (1, 1, @at), (2, 1, @at);
				INSERT INTO summary_wishlist_categories (mall_id, category_id, crawl_status, updated_at) VALUES (1, '7', 1, @at), (1, '8', 1, @at);
				INSERT INTO summary_wishlist_search_queries (mall_id, keyword, crawl_status, updated_at) VALUES (1, '🍣', 1, @at), (1, '🍺', 1, @at)`, crawlQueued))
			app.Wait()
			site.analyzer.Exec(fmt.Sprintf(`SET @stale = '%s', @fresh = '%s';
				INSERT INTO products (mall_id, input_type, mall_product_id, jan_code, crawl_created_at) VALUES (1, 'jan', 'B1', '0123', @fresh), (1, 'asin', 'B2', NULL, @stale);
				INSERT INTO reviews (mall_id, mall_product_id, jan_code, crawl_created_at) VALUES (1, NULL, '0123', @fresh), (1, 'B2', NULL, @stale);
				INSERT INTO t_category_rankings (mall_id, category_id, crawl_created_at) VALUES (1, '7', @fresh), (1, '8', @stale);
				INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, '🍣', @fresh), (1, '🍺', @stale)`, crawlQueued, crawlLater))
			app.Wait()
			for _, table := range []string{"products", "product_reviews", "categories", "search_queries"} {
				assert.Equal(t, "2 1", site.statuses(table), table)
			}

			// Old crawls do nothing for a record that was queued again.
			site.console.Exec("UPDATE summary_wishlist_search_queries SET crawl_status = 1, updated_at = ?", crawlLater)
			app.Run("replay", "crawl", "--from-seq", "1")
			app.Wait()
			assert.Equal(t, "1 1", site.statuses("search_queries"))
			assert.Equal(t, 4, strings.Count(app.Run("sync-crawl-success", "--dry-run"), " 0 would be updated"))
			app.Stop()
			assert.Contains(t, app.Log(), "ON DELETE CASCADE")
			assert.Regexp(t, `"data_type":"SummaryCategory","examined":\d+,"updated":1`, app.Log())
		})
	}
}

func TestCrawlRemembersADeletedRowWhileTheConsoleLags(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	proxy := testkit.NewProxy(t, site.console.URL)
	site.consoleURL = proxy.URL
	app := site.startForgetful(t)

	proxy.Stall()
	site.queueQuery(1, "寿司")
	site.crawlQuery("寿司")
	site.analyzer.Exec("TRUNCATE t_sq_rankings")
	testkit.Eventually(t, "the row and the truncation are in the stream", func() bool { return len(app.Tail("analyzer")) == 2 })
	app.AwaitLog(rowsExpire)
	// The cursor is saved between batches, at most once a second. So it has been saved when the second of two later batches is applied.
	time.Sleep(time.Second)
	for remembered := 2; remembered <= 3; remembered++ {
		site.crawlQuery(fmt.Sprint("later ", remembered))
		testkit.Eventually(t, "every row is remembered", func() bool {
			_, metrics := app.Get("/metrics")
			return strings.Contains(metrics, fmt.Sprintf("\ntailrace_crawl_remembered_rows %d\n", remembered))
		})
	}
	app.Kill()
	proxy.Resume()

	app.Start().Wait()
	assert.Equal(t, "2", site.statuses("search_queries"))
}

func TestCrawlRecallsRowsThatCameAndWentWhileItWasDown(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	app := site.start(t, "")
	app.Stop()
	site.queueQuery(1, "寿司")
	site.crawlQuery("寿司")
	site.crawlQuery("蕎麦")
	site.analyzer.Exec("TRUNCATE t_sq_rankings")

	app.Start().Wait()
	assert.Equal(t, "2", site.statuses("search_queries"))

	// What one start has recalled, the next must find again.
	app.Stop()
	app.Start().Wait()
	site.queueQuery(2, "蕎麦")
	site.queueQuery(3, "饂飩")
	app.Wait()
	assert.Equal(t, "2 2 1", site.statuses("search_queries"))
}

func TestCrawlSendsNoQueriesWithoutAMatch(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.MySQL, "--performance-schema=ON")
	site := &crawlSite{analyzer: testkit.NewDB(t, server, schemas.Analyzer), console: testkit.NewDB(t, server, schemas.Console)}
	site.consoleURL = site.console.URL
	site.queueQuery(1, "寿司")
	app := site.startForgetful(t)
	queries := func() int {
		return site.console.Int(`SELECT COALESCE(SUM(count_star), 0) FROM performance_schema.events_statements_summary_by_digest
			WHERE digest_text REGEXP '^(SELECT|UPDATE).*(products|reviews|_rankings|summary_wishlist)'`)
	}
	before := queries()
	require.Positive(t, before, "the counter must see the queries made at the start")

	// Each expiry takes the verifier's periodic tasks at least a second, however slow the machine is.
	for range 3 {
		expiries := strings.Count(app.Log(), rowsExpire)
		site.crawlQuery("unwanted")
		testkit.Eventually(t, "the row expires", func() bool { return strings.Count(app.Log(), rowsExpire) > expiries })
	}
	assert.Equal(t, before, queries(), "when idle")

	site.analyzer.Exec("CREATE TABLE digits (d int); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)")
	for _, table := range []string{"products (mall_id, mall_product_id", "t_sq_rankings (mall_id, keyword"} {
		site.analyzer.Exec("INSERT INTO " + table + `, crawl_created_at) SELECT 1, CONCAT(a.d, b.d, c.d, d.d, e.d), NOW()
			FROM digits a, digits b, digits c, digits d, digits e WHERE a.d < 5`)
	}
	app.Wait()
	assert.Equal(t, before, queries(), "for 100,000 rows that match nothing")

	site.crawlQuery("寿司")
	app.Wait()
	app.Wait() // for the update to come back through the binlog
	assert.Equal(t, before+1, queries(), "a match costs its update and no more")
	assert.Equal(t, "2", site.statuses("search_queries"))
}

func TestCrawlStandbyTakesOver(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	first := testkit.NewApp(t, site.config("")+"nats: {url: "+testkit.InProcessNATS(t)+"}").Start()
	first.Wait()
	second := first.Copy().Start()
	second.AwaitLog("standing by")

	site.queueQuery(1, "known")
	site.crawlQuery("deleted")
	site.analyzer.Exec("TRUNCATE t_sq_rankings")
	first.Wait()
	first.Kill()
	site.queueQuery(2, "deleted")
	site.queueQuery(3, "never")
	site.crawlQuery("known")
	second.Wait()
	assert.Equal(t, "2 2 1", site.statuses("search_queries"))
}

func TestCrawlShadowReportsBothDirections(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	webhook, slack := crawlSlack(t)
	app := site.start(t, "shadow: true, shadow_grace: 2s, slack_digest: 1s, slack_webhook: "+webhook)
	site.queueQuery(1, "agreed")
	site.queueQuery(2, "missed by the cron job")
	site.queueQuery(3, "パパ")
	site.crawlQuery("agreed")
	site.console.Exec("UPDATE summary_wishlist_search_queries SET crawl_status = 2, updated_at = NOW() WHERE id IN (1, 3)")
	site.crawlQuery("missed by the cron job")
	site.crawlQuery("ハハ")

	for _, by := range []string{"both", "tailrace_only", "other_only"} {
		testkit.Eventually(t, "Slack hears of "+by, func() bool { return strings.Contains(slack(), by+": 1") })
	}
	assert.Contains(t, app.Log(), `"id":2,"verified_by":"tailrace_only"`)
	assert.Contains(t, app.Log(), `"id":3,"verified_by":"other_only"`)
	app.Run("sync-crawl-success")
	assert.Equal(t, "2 1 2", site.statuses("search_queries"))
}

func TestCrawlSetsARejectedUpdateAside(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	site.console.Exec("ALTER TABLE summary_wishlist_search_queries ADD CONSTRAINT frozen CHECK (keyword <> 'frozen' OR crawl_status <> 2)")
	site.queueQuery(1, "frozen")
	site.queueQuery(2, "free")
	webhook, slack := crawlSlack(t)
	app := site.start(t, "slack_webhook: "+webhook)

	site.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'frozen', NOW()), (1, 'free', NOW())")
	assert.NotZero(t, app.Try("wait").Code)
	assert.Equal(t, "1 2", site.statuses("search_queries"))
	testkit.Eventually(t, "Slack hears of the success and the dead letter", func() bool {
		return strings.Contains(slack(), "SummarySearchQuery marked Success: 1") && strings.Contains(slack(), "dead letter")
	})
	assert.NotContains(t, app.Log()+slack(), "hush")

	site.console.Exec("ALTER TABLE summary_wishlist_search_queries DROP CONSTRAINT frozen")
	site.analyzer.Exec("TRUNCATE t_sq_rankings")
	app.Run("dead-letters", "retry", "--all")
	app.Wait()
	assert.Equal(t, "2 2", site.statuses("search_queries"))
}

func TestCrawlStopsAtARenamedColumn(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	site.queueQuery(1, "寿司")
	app := site.start(t, "")
	site.analyzer.Exec("ALTER TABLE t_sq_rankings RENAME COLUMN keyword TO phrase")
	site.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, phrase, crawl_created_at) VALUES (1, '寿司', NOW())")
	app.AwaitLog("crawl.search_queries.analyzer.key")

	app.Stop()
	app.Configure(site.config("search_queries: {analyzer: {key: phrase}}"))
	app.Start().Wait()
	assert.Equal(t, "2", site.statuses("search_queries"))
}

func TestCrawlOneOffCommand(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	site.queueQuery(1, "ハハ")
	site.queueQuery(2, "パパ")
	site.crawlQuery("ハハ")
	app := testkit.NewApp(t, site.config(""))

	assert.Contains(t, app.Run("sync-crawl-success", "--dry-run"), "SummarySearchQuery: 2 examined, 1 would be updated: 1\n")
	app.Run("analyzerdb:sync-crawl-success-from-analyzer", "--data-type=SummaryProduct")
	assert.Equal(t, "1 1", site.statuses("search_queries"))

	assert.Equal(t, "SummarySearchQuery: 2 examined, 1 updated\n",
		app.Run("analyzerdb:sync-crawl-success-from-analyzer", "--data-type=SummarySearchQuery", "--limit=1"))
	assert.Equal(t, "2 1", site.statuses("search_queries"))
	assert.Regexp(t, `(?s)"パパ".*no row with exactly this key.*"ハハ".*spelled differently`, app.Run("sync-crawl-success", "--explain", "2"))

	assert.Regexp(t, `(?s)ON DELETE CASCADE.*SummarySearchQuery: 1 Crawling \(1\), 1 Success \(2\)`, app.Run("check"))
	assert.Contains(t, app.Try("sync-crawl-success", "--limit=0").Stderr, "from 1 to")
	assert.NoDirExists(t, app.DataDir, "it needs no NATS")
}

func TestCrawlNeedsNoZoneWhenBothSidesAreDatetimes(t *testing.T) {
	t.Parallel()
	datetimes := strings.NewReplacer(" timestamp NULL", " datetime NULL")
	console := testkit.MySQL(t, datetimes.Replace(schemas.Console))
	site := &crawlSite{analyzer: testkit.MySQL(t, datetimes.Replace(schemas.Analyzer)), console: console, consoleURL: console.URL}
	site.queueQuery(1, "before")
	site.crawlQuery("before")
	app := site.start(t, "")
	app.AwaitLog("taken to share one")

	site.queueQuery(2, "after")
	site.queueQuery(3, "same time")
	site.crawlQuery("after")
	site.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'same time', ?)", crawlQueued)
	app.Wait()
	assert.Equal(t, "2 2 1", site.statuses("search_queries"))
}
