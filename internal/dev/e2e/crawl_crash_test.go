package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// The verifier runs in a copy of its own, and a lock of the test's holds its update. It is killed there, and again
// after its commit, when it cannot save its cursor. The crawled rows are gone by then: only the stream has them.
func TestCrawlLosesNothingAtAnyHandOver(t *testing.T) {
	t.Parallel()
	site, nats := newCrawlSite(t), testkit.StartNATS(t)
	proxy := testkit.NewProxy(t, nats.URL)
	capture := testkit.NewApp(t, site.config("remember: 1s")+"nats: {url: "+nats.URL+"}").Start("--only", "capture")
	verifier := testkit.NewApp(t, site.config("remember: 1s")+"nats: {url: "+proxy.URL+"}").Start("--only", "crawl")
	for id := 1; id <= 3; id++ {
		site.queueQuery(id, "寿司")
	}
	capture.Wait()

	gate, err := site.console.SQL.Begin()
	require.NoError(t, err)
	defer gate.Rollback()
	_, err = gate.Exec("SELECT id FROM summary_wishlist_search_queries FOR UPDATE")
	require.NoError(t, err)
	held := func() bool { // the check at the start runs the update too, on no records
		return site.console.Int("SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'UPDATE%' AND info NOT LIKE '%IN (NULL)%'") > 0
	}
	site.analyzer.Exec("BEGIN; INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, '寿司', '" + crawlLater + "'); DELETE FROM t_sq_rankings; COMMIT")
	testkit.Eventually(t, "the update is held", held)
	verifier.Kill()
	testkit.Eventually(t, "the server gives the update up", func() bool { return !held() })

	verifier.Start("--only", "crawl")
	testkit.Eventually(t, "the update is held again", held)
	proxy.Stall()
	const queueAgain = "UPDATE summary_wishlist_search_queries SET crawl_status = 1, updated_at = ? WHERE id = ?"
	_, err = gate.Exec(queueAgain, crawlLater, 2)
	require.NoError(t, err)
	require.NoError(t, gate.Commit())
	testkit.Eventually(t, "the update commits", func() bool { return site.statuses("search_queries") != "1 1 1" })
	require.Equal(t, "2 1 2", site.statuses("search_queries"), "a record queued again under the update")
	verifier.Kill()
	proxy.Refuse()
	proxy.Resume()

	site.console.Exec(queueAgain, crawlLater, 3)
	verifier.Start("--only", "crawl")
	capture.Wait()
	require.Equal(t, "2 1 1", site.statuses("search_queries"), "a record queued again before the row is delivered again")
}

// A first capture claims its stream before it takes its place in the binlog. Here it dies between the two.
func TestCrawlWaitsUntilCaptureHasItsPlace(t *testing.T) {
	t.Parallel()
	site, url := newCrawlSite(t), testkit.InProcessNATS(t)
	site.queueQuery(1, "寿司")
	capture := testkit.NewApp(t, site.config("")+"nats: {url: "+url+"}").Start("--only", "capture")
	testkit.Eventually(t, "both sources are captured", func() bool { return strings.Count(capture.Log(), `"capturing"`) == 2 })
	capture.Stop()

	ctx, js := t.Context(), testkit.JetStream(t, url)
	stream, err := js.Stream(ctx, ("CDC_" + "analyzer"))
	require.NoError(t, err)
	claim, err := stream.GetMsg(ctx, 1)
	require.NoError(t, err)
	require.NoError(t, js.DeleteStream(ctx, ("CDC_"+"analyzer")))
	_, err = js.CreateStream(ctx, stream.CachedInfo().Config)
	require.NoError(t, err)
	_, err = js.Publish(ctx, claim.Subject, claim.Data)
	require.NoError(t, err)

	capture.Copy().Start("--only", "crawl").AwaitLog("waiting for capture to begin")
	site.crawlQuery("寿司")
	capture.Start("--only", "capture").Wait()
	require.Equal(t, "2", site.statuses("search_queries"))
}

// NATS may lose all that follows the first claim. Capture then takes a later place, and no snapshot fills the gap.
func TestCrawlLooksAgainWhenCaptureHasLostItsPlace(t *testing.T) {
	t.Parallel()
	site, url := newCrawlSite(t), testkit.InProcessNATS(t)
	proxy := testkit.NewProxy(t, url)
	site.queueQuery(1, "寿司")
	capture := testkit.NewApp(t, site.config("")+"nats: {url: "+url+"}").Start("--only", "capture")
	testkit.NewApp(t, site.config("")+"nats: {url: "+proxy.URL+"}").Start("--only", "crawl")
	capture.Wait()
	capture.Stop()

	proxy.Refuse()
	stream, err := testkit.JetStream(t, url).Stream(t.Context(), ("CDC_" + "analyzer"))
	require.NoError(t, err)
	for seq := stream.CachedInfo().State.LastSeq; seq > 1; seq-- {
		require.NoError(t, stream.DeleteMsg(t.Context(), seq))
	}
	site.crawlQuery("寿司")
	proxy.Resume()
	capture.Start("--only", "capture").Wait()
	require.Equal(t, "2", site.statuses("search_queries"))
}
