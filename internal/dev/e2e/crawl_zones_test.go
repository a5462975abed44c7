package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// queueAt adds a Crawling search query whose updated_at is some minutes from now.
func (s *crawlSite) queueAt(id int, keyword string, minutes int) {
	s.console.Exec("INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES (?, 1, ?, 1, NOW() + INTERVAL ? MINUTE)", id, keyword, minutes)
}

func (s *crawlSite) crawlAt(keyword string, minutes int) {
	s.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, ?, NOW() + INTERVAL ? MINUTE)", keyword, minutes)
}

const tokyoMinutes = 9 * 60

func TestCrawlNoticesTokyoTimeInATimestampColumn(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	webhook, slack := crawlSlack(t)
	app := site.start(t, "console_time_zone: Asia/Tokyo, slack_webhook: "+webhook)
	assert.Contains(t, app.Run("check"), "applies to DATETIME columns only")

	site.queueAt(1, "fresh", tokyoMinutes)
	site.queueAt(2, "stale", tokyoMinutes)
	site.crawlAt("stale", -5)
	site.crawlAt("fresh", 1)
	const advice = `set crawl.console_timestamp_zone to the zone that the application writes, which looks like "+09:00"`
	assert.Contains(t, awaitUnhealthy(t, app, "9h after their commits"), advice)
	testkit.Eventually(t, "Slack hears of it", func() bool { return strings.Contains(slack(), "9h after their commits") })
	check := app.Try("check")
	assert.NotZero(t, check.Code)
	assert.Contains(t, check.Stdout, advice)

	app.Stop()
	app.Configure(site.config(`console_timestamp_zone: "+09:00"`))
	app.Start().Wait()
	site.queueAt(3, "live", tokyoMinutes)
	site.crawlAt("live", 1)
	app.Wait()
	assert.Equal(t, "2 1 2", site.statuses("search_queries"))
	app.Run("check")
}

func TestCrawlCountsNoStaleCrawlWhileTimesAreOff(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		records, rows    int
		problem, setting string
	}{
		"rows ahead":     {0, tokyoMinutes, "9h after", "analyzer_timestamp_zone: Asia/Tokyo"},
		"records behind": {-5 * 60, 0, "5h before", `console_timestamp_zone: "-05:00"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site := newCrawlSite(t)
			app := site.start(t, "")
			id := 100
			testkit.Eventually(t, "the offset is noticed", func() bool {
				id++
				site.queueAt(id, "unanswered", c.records)
				site.crawlAt("unasked", c.rows)
				return strings.Contains(app.Log(), c.problem)
			})
			site.crawlAt("stale", c.rows-50)
			site.queueAt(1, "stale", c.records)
			site.queueAt(2, "fresh", c.records)
			site.crawlAt("fresh", c.rows+1)
			site.awaitQueryMarked(t, 2)

			app.Stop()
			app.Start()
			assert.Contains(t, awaitUnhealthy(t, app, c.problem), "_timestamp_zone")
			awaitWaitFails(t, app, c.problem)
			app.Stop()
			app.Configure(site.config(c.setting))
			app.Start().Wait()
			assert.Equal(t, []string{"2"}, site.console.Strings("SELECT id FROM summary_wishlist_search_queries WHERE crawl_status = 2"))
		})
	}
}

func TestCrawlKeepsADoubtAboutTheZoneThroughARestart(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	app := site.start(t, "")
	site.crawlAt("stale", -50)
	site.queueAt(1, "stale", -5*60)
	app.Wait()
	testkit.Eventually(t, "status warns", func() bool { return strings.Contains(app.Run("status"), "5h before its commit") })

	app.Stop()
	// The table no longer shows the offset: its last write has stored another time.
	site.console.Exec("INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, updated_at) VALUES (2, 1, 'later', NOW() - INTERVAL 97 MINUTE)")
	app.Start().Wait()
	assert.Equal(t, "1 0", site.statuses("search_queries"))
}
