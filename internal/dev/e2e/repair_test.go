package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// withHistory leaves a merge, a rejected merge and a withdrawn order in the streams, and returns what analytics holds.
func (a *agency) withHistory() string {
	a.Start().Wait()
	a.book(1, "Sprzedana", janKowalski)
	a.book(2, "Sprzedana", janekKowalski)
	a.book(3, "Sprzedana", annaNowak)
	a.book(4, "Sprzedana", strings.Replace(annaNowak, "NULL", "'501 204 377'", 1))
	a.book(5, "Sprzedana", mariaZielinska)
	a.Wait()
	for _, review := range gjson.Parse(a.Run("review", "list", "--json")).Array() {
		if strings.Contains(review.Raw, "Nowak") {
			a.Run("review", "reject", review.Get("id").Raw)
		}
	}
	a.rainbow.Exec("DELETE FROM orders WHERE id = 5")
	a.expectTravellers("Jan Kowalski 1,2", "Anna Nowak 3", "Anna Nowak 4")
	return everything(a.analytics)
}

func newReviewingAgency(t *testing.T) *agency {
	return newMappedAgency(t, testkit.Postgres(t, schemas.Rainbow), "orders, order_persons", "thresholds: {merge: 1000}")
}

const emptyAnalytics = "TRUNCATE orders, order_persons, customers, customer_aliases"

func TestRepairReplayChangesNothing(t *testing.T) {
	t.Parallel()
	a := newReviewingAgency(t)
	before := a.withHistory()
	for _, consumer := range []string{"scanner", "stage1", "stage2", "analytics"} {
		for _, offset := range [][]string{{"--from-seq", "1"}, {"--from-seq", "2"}, {"--from-time", "1h"}, {"--all"}} {
			a.Run(append([]string{"replay", consumer}, offset...)...)
		}
		a.Wait()
		require.Equal(t, before, everything(a.analytics), "after replaying %s", consumer)
	}
	require.Contains(t, a.Try("replay", "crawl", "--all").Stderr, "no crawl section")
	require.Contains(t, a.Try("replay", "stage1", "--from-seq", "1", "--source", "rainbow").Stderr, "does not read")
	require.Contains(t, a.Try("replay", "stage3", "--all").Stderr, "stage2")
}

func TestRepairReplayRebuildsAnalyticsWhileRunIsDown(t *testing.T) {
	t.Parallel()
	a := newReviewingAgency(t)
	before := a.withHistory()
	a.analytics.Exec(`DELETE FROM order_persons WHERE order_id > 1; DELETE FROM orders WHERE id > 1`) // emptied tables would be refilled unasked
	damaged := everything(a.analytics)
	require.NotEqual(t, before, damaged)
	require.Contains(t, a.Run("replay", "analytics", "--from-seq", "1", "--dry-run"), "Would replay")
	a.Wait()
	require.Equal(t, damaged, everything(a.analytics))

	a.Stop()
	a.Run("replay", "analytics", "--from-seq", "1")
	a.Start().Wait()
	require.Equal(t, before, everything(a.analytics))
}

func TestRepairOfADroppedAnalyticsTableOrColumnNeedsNoCommand(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()
	for i, drop := range []string{"DROP TABLE order_persons", "ALTER TABLE orders DROP amount"} {
		a.analytics.Exec(drop)
		a.book(2+i, "Sprzedana", annaNowak)
		a.Wait()
		require.Equal(t, []string{"4999.00"}, a.analytics.Strings("SELECT amount FROM orders o JOIN order_persons ON order_id = o.id WHERE o.id = 1"), drop)
	}
}

func TestRepairAfterHistoryHasExpired(t *testing.T) {
	t.Parallel()
	a := newReviewingAgency(t)
	a.Configure(a.config("orders, order_persons", "thresholds: {merge: 1000}") + "nats: {history: 1s, sync_interval: 10ms}")
	before := a.withHistory()
	for _, consumer := range []string{"analytics", "scanner"} {
		testkit.Eventually(t, "history expires", func() bool {
			refusal := a.Try("replay", consumer, "--from-seq", "1", "--dry-run").Stderr
			return strings.Contains(refusal, "expired") && strings.Contains(refusal, "replay "+consumer+" --all")
		})
	}
	a.analytics.Exec(emptyAnalytics)
	a.Run("replay", "analytics", "--all")
	a.Wait()
	require.Equal(t, before, everything(a.analytics))

	// With the store gone too, all comes from Rainbow again; only ids and reviews are lost.
	a.Stop()
	a.store.Exec("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
	highest := a.analytics.Int("SELECT max(id) FROM customers")
	fix := regexp.MustCompile(`in analytics run (.+); in the store run (.+); and then`).FindStringSubmatch(a.Try("check").Stdout)
	require.NotNil(t, fix)
	a.analytics.Exec(fix[1])
	a.store.Exec(fix[2])
	a.Start()
	a.expectTravellers("Jan Kowalski 1,2", "Anna Nowak 3,4")
	require.Greater(t, a.analytics.Int("SELECT min(id) FROM customers"), highest, "no id is given out twice")
}

func TestRepairAfterNATSStorageIsLost(t *testing.T) {
	t.Parallel()
	a := newReviewingAgency(t)
	a.withHistory()
	const ids = "SELECT customer_id FROM orders WHERE id <= 3 ORDER BY id"
	before := a.analytics.Strings(ids)
	a.Kill()
	require.NoError(t, os.RemoveAll(a.DataDir))
	a.rainbow.Exec("DELETE FROM orders WHERE id = 4")
	a.book(6, "Sprzedana", piotrWisniewski)

	a.Start().AwaitLog("tailrace snapshot rainbow")
	a.Run("snapshot", "rainbow")
	a.expectTravellers("Jan Kowalski 1,2", "Anna Nowak 3", "Piotr Wiśniewski 6")
	require.Equal(t, before, a.analytics.Strings(ids))
}

func TestRepairDeadLetters(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()
	a.analytics.Exec("ALTER TABLE orders ADD CONSTRAINT unlucky CHECK (id NOT IN (13, 17))")
	a.store.Exec("ALTER TABLE identity_persons ADD CONSTRAINT unlucky CHECK (id <> '211')")
	a.book(13, "Sprzedana", annaNowak)
	a.book(14, "Sprzedana", mariaZielinska)
	a.book(17, "Sprzedana", annaNowak)
	a.book(21, "Sprzedana", piotrWisniewski)

	require.Equal(t, 3, a.Try("wait").Code)
	require.Equal(t, []string{"1", "14", "21"}, a.analytics.Strings("SELECT id FROM orders ORDER BY id"))
	list := a.Run("dead-letters", "list", "--json")
	ofScanner := gjson.Get(list, `#(consumer=="scanner").id`).Str
	require.Contains(t, a.Run("dead-letters", "list"), "unlucky")
	require.NotContains(t, list+a.Log(), "Piotr")
	require.Contains(t, a.Run("dead-letters", "show", ofScanner), "Piotr")

	a.Run("dead-letters", "retry", ofScanner)
	require.Equal(t, 3, a.Try("wait").Code)
	a.Run("dead-letters", "drop", gjson.Get(a.Run("dead-letters", "list", "--json"), `#(consumer=="scanner").id`).Str)
	a.store.Exec("ALTER TABLE identity_persons DROP CONSTRAINT unlucky")
	a.analytics.Exec("ALTER TABLE orders DROP CONSTRAINT unlucky")
	a.Run("dead-letters", "retry", "--all")
	a.expectTravellers("Jan Kowalski 1", "Anna Nowak 13,17", "Maria Zielińska 14")
	require.Contains(t, a.Try("dead-letters", "show", ofScanner).Stderr, "no dead letter")

	a.Run("replay", "scanner", "--all")
	a.expectTravellers("Jan Kowalski 1", "Anna Nowak 13,17", "Maria Zielińska 14", "Piotr Wiśniewski 21")
}

func TestRepairReplayOfCrawlFindsADeletedRow(t *testing.T) {
	t.Parallel()
	s := newCrawlSite(t)
	app := s.start(t, "shadow: true")
	s.queueQuery(1, "すし")
	s.queueQuery(2, "そば")
	s.crawlQuery("すし")
	s.analyzer.Exec("DELETE FROM t_sq_rankings")
	app.Wait()
	app.Stop()
	s.crawlQuery("そば")
	require.Contains(t, app.Try("replay", "crawl", "--all").Stderr, "crawl.shadow")
	require.Equal(t, "1 1", s.statuses("search_queries"))
	s.analyzer.Exec("DELETE FROM t_sq_rankings")

	app.Configure(s.config(""))
	app.Run("replay", "crawl", "--from-seq", "1")
	require.Equal(t, "2 1", s.statuses("search_queries"))
}
