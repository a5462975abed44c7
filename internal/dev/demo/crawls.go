package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

const (
	requestPause = 1500 * time.Millisecond
	// The columns hold whole seconds, and an answer counts only if it is later than its request.
	crawlPause = 1500 * time.Millisecond
)

// crawlKind is one of the four data types. Its statements take a mall and a key; answer also takes
// the age of the crawled page, in seconds.
type crawlKind struct {
	key             func() string
	request, answer string
}

var keywords = []string{"ワイヤレスイヤホン", "日傘 完全遮光", "炊飯器 5合", "プロテイン", "モバイルバッテリー", "加湿器", "ドリップコーヒー", "ランドセル"}

var crawlKinds = []crawlKind{{
	key:     func() string { return fmt.Sprintf("B0%08X", rand.Uint32()) },
	request: `INSERT INTO summary_wishlist_products (mall_id, input, input_type, crawl_status, updated_at) VALUES (?, ?, 'asin', 1, now())`,
	answer:  `INSERT INTO products (mall_id, mall_product_id, input_type, crawl_created_at) VALUES (?, ?, 'asin', now() - INTERVAL ? SECOND)`,
}, {
	key: func() string { return fmt.Sprintf("49%011d", rand.Int64N(1e11)) },
	request: `INSERT INTO summary_wishlist_products (mall_id, input, input_type, updated_at) VALUES (?, ?, 'jan', now());
		INSERT INTO summary_wishlist_product_reviews (summary_wishlist_product_id, crawl_status, updated_at) VALUES (last_insert_id(), 1, now())`,
	answer: `INSERT INTO reviews (mall_id, jan_code, crawl_created_at) VALUES (?, ?, now() - INTERVAL ? SECOND)`,
}, {
	key:     func() string { return fmt.Sprint(100000 + rand.IntN(900000)) },
	request: `INSERT INTO summary_wishlist_categories (mall_id, category_id, crawl_status, updated_at) VALUES (?, ?, 1, now())`,
	// Rows of the t_ tables are temporary. These are gone before any polling job could see them.
	answer: `INSERT INTO t_category_rankings (mall_id, category_id, crawl_created_at) VALUES (?, ?, now() - INTERVAL ? SECOND);
		DELETE FROM t_category_rankings WHERE id = last_insert_id()`,
}, {
	key:     func() string { return pick(keywords) },
	request: `INSERT INTO summary_wishlist_search_queries (mall_id, keyword, crawl_status, updated_at) VALUES (?, ?, 1, now())`,
	answer: `INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (?, ?, now() - INTERVAL ? SECOND);
		DELETE FROM t_sq_rankings WHERE id = last_insert_id()`,
}}

// The stuck records, and the rows that nearly verify them. Their ids are fixed, so that seeding twice adds nothing.
const (
	stuckRecords = `INSERT IGNORE INTO summary_wishlist_products (id, mall_id, input_type, input, crawl_status, updated_at) VALUES
			(1, 1, 'asin', 'B07XJ8C8F5', 1, now() - INTERVAL 187 MINUTE),
			(2, 2, 'jan', '49012345', 1, now() - INTERVAL 1571 MINUTE),
			(3, 1, 'asin', 'B09NEVER00', 1, now() - INTERVAL 83 MINUTE);
		INSERT IGNORE INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES
			(1, 1, 'パン 冷凍', 1, now() - INTERVAL 308 MINUTE)`
	nearMisses = `INSERT IGNORE INTO products (id, mall_id, input_type, mall_product_id, jan_code, crawl_created_at) VALUES
			(1, 1, 'asin', 'B07XJ8C8F5', NULL, now() - INTERVAL 191 MINUTE),
			(2, 1, 'jan', 'shop:4901', '49012345', now() - INTERVAL 1565 MINUTE);
		INSERT IGNORE INTO t_sq_rankings (id, mall_id, keyword, crawl_created_at) VALUES (1, 1, 'ハン 冷凍', now() - INTERVAL 302 MINUTE)`
)

// seedStuckCrawls gives `crawl stuck` and the Crawls page something to explain: a
// stale crawl, one in another mall, one that never came, and one spelled differently.
func (a *Applications) seedStuckCrawls(ctx context.Context) error {
	if _, err := a.analyzer.ExecContext(ctx, nearMisses); err != nil {
		return fmt.Errorf("seed the analyzer: %w", err)
	}
	if _, err := a.console.ExecContext(ctx, stuckRecords); err != nil {
		return fmt.Errorf("seed the console: %w", err)
	}
	return nil
}

// requestCrawls asks for each kind of crawl in turn.
func (a *Applications) requestCrawls(ctx context.Context, later *errgroup.Group) error {
	for turn := 0; ; turn++ {
		kind := crawlKinds[turn%len(crawlKinds)]
		mall, key := 1+rand.IntN(2), kind.key()
		if _, err := a.console.ExecContext(ctx, kind.request, mall, key); err != nil {
			return fmt.Errorf("request a crawl: %w", err)
		}
		later.Go(func() error { return a.crawl(ctx, kind, mall, key) })
		if err := clock.Sleep(ctx, jitter(requestPause)); err != nil {
			return err
		}
	}
}

// crawl plays the crawler, which answers a request with an analyzer row. Now and then
// it first delivers a page that is older than the request, which must verify nothing.
func (a *Applications) crawl(ctx context.Context, kind crawlKind, mall int, key string) error {
	ages := []int{0}
	if rand.IntN(5) == 0 {
		ages = []int{3600, 0}
	}
	for _, age := range ages {
		if err := clock.Sleep(ctx, jitter(crawlPause)); err != nil {
			return err
		}
		if _, err := a.analyzer.ExecContext(ctx, kind.answer, mall, key, age); err != nil {
			return fmt.Errorf("deliver a crawl: %w", err)
		}
	}
	return nil
}
