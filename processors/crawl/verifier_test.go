package crawl

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/mysql"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// live is capture and the verifier, running in the test's process.
type live struct {
	analyzer, console *testkit.DB
	bus               *stream.Bus
	t                 *testing.T
}

func startLive(t *testing.T, nats, settings string) live {
	l := live{analyzer: testkit.MySQL(t, schemas.Analyzer), console: testkit.MySQL(t, schemas.Console), t: t}
	url := testkit.InProcessNATS(t)
	cfg := loadConfig(t, fmt.Sprintf(`
nats: {url: %q, sync_interval: 1ms, %s}
sources:
  analyzer: {url: %q, tables: [products, reviews, t_sq_rankings]}
  console: {url: %q, tables: [summary_wishlist_products, summary_wishlist_product_reviews, summary_wishlist_search_queries]}
crawl: {analyzer: analyzer, console: console, %s}`, url, nats, l.analyzer.URL, l.console.URL, settings))
	job, err := Open(cfg, nil)
	require.NoError(t, err)
	l.bus, err = stream.NewBus(t.Context(), testkit.JetStream(t, url).Conn(), cfg.NATS)
	require.NoError(t, err)

	var parts sync.WaitGroup
	t.Cleanup(func() {
		parts.Wait()
		job.Close()
	})
	for name, settings := range cfg.Sources {
		source, err := mysql.New(settings)
		require.NoError(t, err)
		require.NoError(t, l.bus.Stream(name).Provision(t.Context(), Name))
		parts.Go(func() { _ = capture.Run(t.Context(), l.bus, settings, source) })
	}
	parts.Go(func() { _ = job.Run(t.Context(), l.bus) })
	l.wait()
	return l
}

func (l live) wait() {
	ctx, cancel := context.WithTimeout(l.t.Context(), testkit.Patience)
	defer cancel()
	for _, source := range []string{"analyzer", "console"} {
		progress := l.bus.Stream(source).Progress()
		captured, err := progress.AwaitCapture(ctx)
		require.NoError(l.t, err)
		_, err = progress.AwaitFollower(ctx, Name, captured.Seq)
		require.NoError(l.t, err)
	}
}

func awaitGauge(t *testing.T, gauge prometheus.Gauge, want float64) {
	testkit.EventuallyEqual(t, want, func() float64 { return testutil.ToFloat64(gauge) })
}

func TestReviewsFollowTheirProducts(t *testing.T) {
	l := startLive(t, "", "")
	l.analyzer.Exec("INSERT INTO reviews (mall_id, mall_product_id, crawl_created_at) VALUES (1, 'new', '2026-01-02')")
	l.console.Exec(`INSERT INTO summary_wishlist_products (id, mall_id, input_type, input) VALUES (1, 1, 'asin', 'old'), (2, 1, 'asin', 'old');
		INSERT INTO summary_wishlist_product_reviews (id, summary_wishlist_product_id, crawl_status, updated_at) VALUES (1, 1, 1, '2026-01-01'), (2, 2, 1, '2026-01-01')`)
	l.wait()
	reviews := indexed.WithLabelValues("SummaryProductReview")
	awaitGauge(t, reviews, 2)

	l.console.Exec("UPDATE summary_wishlist_products SET input = 'new' WHERE id = 1; DELETE FROM summary_wishlist_products WHERE id = 2")
	l.wait()
	assert.Equal(t, []string{"1"}, succeeded(l.console, "summary_wishlist_product_reviews"))
	awaitGauge(t, reviews, 0) // though the cascade logged nothing
}

func TestOnlyTemporaryRowsCountOnceDeleted(t *testing.T) {
	l := startLive(t, "", "remember: 1s")
	l.analyzer.Exec(`INSERT INTO products (mall_id, mall_product_id, crawl_created_at) VALUES (1, 'B1', NOW() + INTERVAL 1 HOUR);
		INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'ahead', NOW() + INTERVAL 1 HOUR);
		DELETE FROM products; TRUNCATE t_sq_rankings`)
	awaitGauge(t, remembered, 1)
	l.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'now', NOW()); TRUNCATE t_sq_rankings")
	awaitGauge(t, remembered, 2)
	awaitGauge(t, remembered, 1)

	l.console.Exec(`INSERT INTO summary_wishlist_products (mall_id, input_type, input, crawl_status, updated_at) VALUES (1, 'asin', 'B1', 1, NOW());
		INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES (1, 1, 'ahead', 1, NOW())`)
	l.wait()
	assert.Empty(t, succeeded(l.console, "summary_wishlist_products"))
	assert.Equal(t, []string{"1"}, succeeded(l.console, "summary_wishlist_search_queries"))
}

func TestRememberedRowsDoNotFillTheStream(t *testing.T) {
	l := startLive(t, "max_bytes: 2MiB", "")
	l.console.Exec("INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES (1, 1, 'last', 1, '2026-01-01')")
	l.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'first', NOW())")
	for range 13 {
		l.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) SELECT 1, CONCAT('k', id), NOW() FROM t_sq_rankings")
	}
	l.analyzer.Exec("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'last', NOW())")
	l.wait()
	assert.Equal(t, []string{"1"}, succeeded(l.console, "summary_wishlist_search_queries"))
}
