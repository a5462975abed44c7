package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestCrawlSetsAsideWhatIsRejectedAtTheStart(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	site.console.Exec("ALTER TABLE summary_wishlist_search_queries ADD CONSTRAINT frozen CHECK (keyword <> 'frozen' OR crawl_status <> 2)")
	site.queueQuery(1, "frozen")
	site.queueQuery(2, "frozen")
	site.queueQuery(3, "free")
	site.crawlQuery("frozen")
	site.crawlQuery("free")
	app := testkit.NewApp(t, site.config("")).Start()
	assert.Contains(t, app.Try("wait").Stderr, "2 dead letters")
	assert.Equal(t, "1 1 2", site.statuses("search_queries"))
	assert.NotZero(t, app.Try("dead-letters", "retry", "--all").Code)

	site.analyzer.Exec("TRUNCATE t_sq_rankings")
	site.console.Exec("ALTER TABLE summary_wishlist_search_queries DROP CONSTRAINT frozen")
	site.console.Exec("UPDATE summary_wishlist_search_queries SET updated_at = ? WHERE id = 2", crawlLater)
	app.Run("dead-letters", "retry", "--all")
	app.Wait()
	assert.Equal(t, "2 1 2", site.statuses("search_queries"))
}

func TestCrawlGoesOnPastALockedRecord(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	site.queueQuery(1, "same batch")
	site.queueQuery(2, "same batch")
	site.queueQuery(3, "later")
	app := site.start(t, "remember: 1s")
	holder, err := site.console.SQL.Begin()
	require.NoError(t, err)
	defer holder.Rollback()
	_, err = holder.Exec("SELECT id FROM summary_wishlist_search_queries WHERE id = 1 FOR UPDATE")
	require.NoError(t, err)

	statuses := func() string { return site.statuses("search_queries") }
	site.crawlQuery("same batch")
	testkit.EventuallyEqual(t, "1 2 1", statuses)
	site.crawlQuery("later")
	testkit.EventuallyEqual(t, "1 2 2", statuses)
	site.analyzer.Exec("TRUNCATE t_sq_rankings")
	assert.Contains(t, app.Try("wait", "--timeout", "3s").Stderr, "still behind")

	app.Kill()
	require.NoError(t, holder.Rollback())
	app.Start().Wait()
	assert.Equal(t, "2 2 2", statuses())
}

func TestCrawlTellsSlackOfAStoppedSource(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	site.analyzer = testkit.NewDB(t, testkit.PrivateServer(t, devdb.MySQL), schemas.Analyzer)
	site.queueQuery(1, "寿司")
	webhook, slack := crawlSlack(t)
	app := site.start(t, "slack_webhook: "+webhook)
	app.Stop()

	site.crawlQuery("寿司")
	site.analyzer.Exec("FLUSH BINARY LOGS")
	testkit.Eventually(t, "one binlog is left", func() bool {
		files := site.analyzer.Strings("SHOW BINARY LOGS")
		site.analyzer.Exec("PURGE BINARY LOGS TO ?", files[len(files)-1])
		return len(files) == 1
	})
	app.Start()
	testkit.Eventually(t, "Slack hears of the stopped source", func() bool { return strings.Contains(slack(), "is stopped") })
	assert.Contains(t, slack(), "tailrace snapshot analyzer")
	assert.NotContains(t, slack(), "寿司")
}
