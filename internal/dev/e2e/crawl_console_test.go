package e2e

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// queueQueries adds Crawling search queries with the ids from first to last, and one keyword.
func (s *crawlSite) queueQueries(first, last int, keyword string) {
	var rows []string
	for id := first; id <= last; id++ {
		rows = append(rows, fmt.Sprintf("(%d, 1, '%s', 1, '%s')", id, keyword, crawlQueued))
	}
	s.console.Exec("INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES " + strings.Join(rows, ","))
}

func (s *crawlSite) awaitQueryMarked(t *testing.T, id int) {
	testkit.EventuallyEqual(t, 2, func() int {
		return s.console.Int("SELECT crawl_status FROM summary_wishlist_search_queries WHERE id = ?", id)
	})
}

// holdLocks runs a statement in a transaction that stays open.
func holdLocks(t *testing.T, db *testkit.DB, statement string) *sql.Tx {
	holder, err := db.SQL.Begin()
	require.NoError(t, err)
	t.Cleanup(func() { _ = holder.Rollback() })
	_, err = holder.Exec(statement)
	require.NoError(t, err)
	return holder
}

// awaitUnhealthy waits until `status` fails and says something, and returns all that it says.
func awaitUnhealthy(t *testing.T, app *testkit.App, text string) (said string) {
	t.Helper()
	testkit.Eventually(t, "status is unhealthy and says "+text, func() bool {
		result := app.Try("status")
		said = result.Stdout + result.Stderr
		return result.Code != 0 && strings.Contains(said, text)
	})
	return said
}

// awaitWaitFails runs `wait`, which must never succeed, until it has got far enough to give the reason.
func awaitWaitFails(t *testing.T, app *testkit.App, reason string) {
	t.Helper()
	testkit.Eventually(t, "wait says "+reason, func() bool {
		result := app.Try("wait", "--timeout", "4s")
		require.NotZero(t, result.Code)
		return strings.Contains(result.Stderr, reason)
	})
}

func TestCrawlMakesADeadLetterOfAnyRefusal(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	site.console.Exec("CREATE TABLE audit (word varchar(50) CHARSET latin1, number int UNIQUE); INSERT INTO audit VALUES ('a', 1), ('b', 2)")
	site.console.Exec(`CREATE TRIGGER picky BEFORE UPDATE ON summary_wishlist_search_queries FOR EACH ROW IF NEW.crawl_status = 2 THEN CASE NEW.id
		WHEN 1 THEN INSERT INTO audit (number) VALUES (NEW.keyword);
		WHEN 2 THEN SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 1205, MESSAGE_TEXT = NEW.keyword;
		WHEN 3 THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 31337, MESSAGE_TEXT = NEW.keyword;
		WHEN 4 THEN SET NEW.status = (SELECT number FROM audit);
		WHEN 5 THEN SET NEW.crawl_status = 1;
		WHEN 6 THEN SET NEW.status = 0;
		ELSE IF NEW.id < 1000 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = NEW.keyword; END IF;
		END CASE; END IF`)
	site.queueQueries(1, 506, "private-word")
	site.queueQuery(1000, "later")
	webhook, slack := crawlSlack(t)
	app := site.start(t, "slack_webhook: "+webhook)

	site.crawlQuery("private-word")
	site.crawlQuery("later")
	assert.Contains(t, app.Try("wait", "--timeout", "60s").Stderr, "505 dead letters")
	assert.Equal(t, []string{"6", "1000"}, site.console.Strings("SELECT id FROM summary_wishlist_search_queries WHERE crawl_status = 2 ORDER BY id"))
	testkit.Eventually(t, "Slack hears of the letters", func() bool { return strings.Contains(slack(), "dead letter") })
	assert.NotContains(t, app.Log()+slack()+app.Try("status").Stdout, "private-word")
	oneCause := fmt.Sprintf("a record of %s.summary_wishlist_search_queries (MySQL error 1644, SQLSTATE 45000)", site.console.Name)
	assert.Equal(t, 500, strings.Count(app.Run("dead-letters", "list", "--json"), oneCause))

	// A letter goes when its record fails, is deleted, is queued again or is marked; also while tailrace is stopped.
	site.console.Exec(`UPDATE summary_wishlist_search_queries SET crawl_status = 3 WHERE id BETWEEN 7 AND 106;
		DELETE FROM summary_wishlist_search_queries WHERE id BETWEEN 107 AND 406`)
	assert.Contains(t, app.Try("wait").Stderr, "105 dead letters")
	app.Stop()
	site.analyzer.Exec("TRUNCATE t_sq_rankings")
	site.console.Exec("UPDATE summary_wishlist_search_queries SET updated_at = ? WHERE id BETWEEN 407 AND 506", crawlLater)
	site.console.Exec("DROP TRIGGER picky")
	app.Start().Wait()
	assert.Equal(t, 7, site.console.Int("SELECT COUNT(*) FROM summary_wishlist_search_queries WHERE crawl_status = 2"))
}

func TestCrawlMarksARecordSoonAfterItsLockEnds(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	site.queueQueries(1, 2000, "long")
	site.queueQuery(5000, "between")
	site.queueQuery(6000, "short")
	site.queueQuery(7000, "last")
	app := testkit.NewApp(t, site.config("")+"nats: {max_bytes: 2MiB, sync_interval: 1ms}").Start()
	app.Wait()
	long := holdLocks(t, site.console, "SELECT id FROM summary_wishlist_search_queries FORCE INDEX (PRIMARY) WHERE id <= 2000 LOCK IN SHARE MODE")
	short := holdLocks(t, site.console, "UPDATE summary_wishlist_search_queries SET status = 1 WHERE id = 6000")

	site.crawlQuery("long")
	site.crawlQuery("short")
	assert.Contains(t, awaitUnhealthy(t, app, "keeps them locked"), "summary_wishlist_search_queries")
	require.NoError(t, short.Commit())
	site.awaitQueryMarked(t, 6000)

	// More rows than the stream can hold go by, and the proof of the locked records with them.
	for range 12 {
		site.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) SELECT 1, CONCAT('k', id), NOW() FROM t_sq_rankings")
	}
	site.crawlQuery("last")
	site.awaitQueryMarked(t, 7000)
	site.analyzer.Exec("TRUNCATE t_sq_rankings")
	awaitWaitFails(t, app, "keeps them locked")

	app.Kill()
	require.NoError(t, long.Rollback())
	app.Start().Wait()
	assert.Equal(t, []string{"5000"}, site.console.Strings("SELECT id FROM summary_wishlist_search_queries WHERE crawl_status <> 2"))
}

func TestCrawlGoesOnWhileOneTableIsAway(t *testing.T) {
	t.Parallel()
	site := newCrawlSite(t)
	site.queueQuery(1, "swapped in")
	site.queueQuery(2, "back after a restart")
	app := site.start(t, "")
	othersGoOn := func(id int) {
		site.console.Exec("INSERT INTO summary_wishlist_categories (id, mall_id, category_id, crawl_status, updated_at) VALUES (?, 1, ?, 1, ?)", id, id, crawlQueued)
		site.analyzer.Exec("INSERT INTO t_category_rankings (mall_id, category_id, crawl_created_at) VALUES (1, ?, ?)", id, crawlLater)
		testkit.EventuallyEqual(t, 2, func() int {
			return site.console.Int("SELECT crawl_status FROM summary_wishlist_categories WHERE id = ?", id)
		})
	}

	site.analyzer.Exec("CREATE TABLE fresh LIKE t_sq_rankings; INSERT INTO fresh VALUES (1, 1, 'swapped in', '" + crawlLater + "')")
	site.analyzer.Exec("RENAME TABLE t_sq_rankings TO used, fresh TO t_sq_rankings")
	app.Wait()
	assert.Equal(t, "2 1", site.statuses("search_queries"))

	site.analyzer.Exec("DROP TABLE t_sq_rankings")
	site.queueQuery(3, "queued meanwhile")
	othersGoOn(1)
	awaitUnhealthy(t, app, "SummarySearchQuery is not being verified")
	app.Stop()
	assert.Contains(t, app.Try("check").Stdout, "t_sq_rankings does not exist")
	app.Start()
	othersGoOn(2)
	awaitWaitFails(t, app, "t_sq_rankings")
	site.analyzer.Exec("INSERT INTO used VALUES (1, 1, 'back after a restart', ?), (2, 1, 'queued meanwhile', ?)", crawlLater, crawlLater)
	site.analyzer.Exec("RENAME TABLE used TO t_sq_rankings")
	app.Wait()
	assert.Equal(t, "2 2 2", site.statuses("search_queries"))

	// A temporary row that comes and goes while the records are away still counts.
	site.queueQuery(4, "brief")
	site.console.Exec("RENAME TABLE summary_wishlist_search_queries TO away")
	site.crawlQuery("brief")
	site.analyzer.Exec("TRUNCATE t_sq_rankings")
	othersGoOn(3)
	site.console.Exec("RENAME TABLE away TO summary_wishlist_search_queries")
	app.Wait()
	assert.Equal(t, "2 2 2 2", site.statuses("search_queries"))
}

func TestCrawlIgnoresServerDefaultsAndWaitsOutAReadOnlyConsole(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.MySQL)
	site := &crawlSite{analyzer: testkit.NewDB(t, server, schemas.Analyzer), console: testkit.NewDB(t, server, schemas.Console)}
	site.consoleURL = site.console.URL
	site.console.SQL.SetMaxOpenConns(1) // the test's sessions keep the old defaults
	site.analyzer.SQL.SetMaxOpenConns(1)
	site.queueQueries(1, 5, "寿司")
	site.queueQuery(6, "後で")
	site.crawlQuery("寿司")
	site.console.Exec(fmt.Sprintf("CREATE USER marker@'127.0.0.1' IDENTIFIED BY 'pw'; GRANT SELECT, UPDATE (crawl_status, updated_at) ON %s.summary_wishlist_search_queries TO marker@'127.0.0.1'", site.console.Name))
	site.console.Exec(`SET GLOBAL sql_select_limit = 2, GLOBAL time_zone = '+09:00', GLOBAL autocommit = 0, GLOBAL sql_safe_updates = 1, GLOBAL max_join_size = 1,
		GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH', GLOBAL init_connect = 'SET NAMES latin1'
		/*!80000 , GLOBAL max_execution_time = 1, GLOBAL transaction_read_only = 1 */ /*M! , GLOBAL tx_read_only = 1 */`)
	_, address, _ := strings.Cut(site.console.URL, "@")
	app := testkit.NewApp(t, fmt.Sprintf(`
sources:
  analyzer: {url: %q, tables: [t_sq_rankings], snapshot: false}
  console: {url: %q, tables: [summary_wishlist_search_queries], snapshot: false}
crawl: {analyzer: analyzer, console: console, console_url: "mysql://marker:pw@%s"}`, site.analyzer.URL, site.console.URL, address)).Start()
	app.Wait()
	assert.Equal(t, "2 2 2 2 2 1", site.statuses("search_queries"))

	site.console.Exec("SET GLOBAL read_only = 1")
	assert.Contains(t, app.Try("check").Stdout, "is read-only")
	site.crawlQuery("後で")
	assert.NotContains(t, awaitUnhealthy(t, app, "read-only"), "dead letter")
	assert.NotZero(t, app.Try("wait", "--timeout", "1s").Code)
	site.console.Exec("SET GLOBAL read_only = 0")
	app.Wait()
	assert.Equal(t, "2 2 2 2 2 2", site.statuses("search_queries"))
}

func TestCrawlKeepsOneFollowersFaultWhileTheOtherWorks(t *testing.T) {
	t.Parallel()
	site, url := newCrawlSite(t), testkit.InProcessNATS(t)
	capture := testkit.NewApp(t, site.config("")+"nats: {url: "+url+"}").Start("--only", "capture")
	// Only the verifier reaches the analyzer through the proxy, and only the console's follower queries the analyzer.
	proxy := testkit.NewProxy(t, site.analyzer.URL)
	testkit.NewApp(t, strings.Replace(site.config(""), site.analyzer.URL, proxy.URL, 1)+"nats: {url: "+url+"}").Start("--only", "crawl")
	site.queueQueries(1, 1, "first")
	capture.Wait()

	proxy.Refuse()
	site.queueQuery(2, "needs a look-up")
	awaitUnhealthy(t, capture, "retrying")
	site.crawlQuery("first")
	site.awaitQueryMarked(t, 1)
	for range 3 {
		site.crawlQuery("anything")
		assert.Contains(t, capture.Try("status").Stdout, "retrying")
	}
	proxy.Resume()
	capture.Wait()
}
