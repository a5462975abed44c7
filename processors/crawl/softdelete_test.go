package crawl

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/sinks/console"
)

const softDeleteSample = `SET @queued = '2026-01-01', @later = '2026-01-02', @mode = @@sql_mode, sql_mode = '';
	ALTER TABLE summary_wishlist_products ADD deleted_at timestamp NULL;
	ALTER TABLE summary_wishlist_product_reviews ADD removed datetime;
	ALTER TABLE products ADD deleted_at datetime;
	ALTER TABLE t_sq_rankings ADD deleted_at timestamp NULL;
	INSERT INTO summary_wishlist_products (id, mall_id, input_type, input, crawl_status, updated_at, deleted_at) VALUES
		(1, 1, 'asin', 'live', 1, @queued, NULL), (2, 1, 'asin', 'live', 1, @queued, @later),
		(3, 1, 'asin', 'gone', 1, @queued, NULL), (4, 1, 'asin', 'live', 1, @queued, '0000-00-00');
	INSERT INTO products (mall_id, mall_product_id, crawl_created_at, deleted_at) VALUES (1, 'live', @later, NULL), (1, 'gone', @later, @later);
	INSERT INTO summary_wishlist_product_reviews (id, summary_wishlist_product_id, crawl_status, updated_at, removed) VALUES
		(1, 1, 1, @queued, NULL), (2, 2, 1, @queued, NULL), (4, 4, 1, @queued, @later);
	INSERT INTO reviews (mall_id, mall_product_id, crawl_created_at) VALUES (1, 'live', @later);
	INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES (1, 1, 'a', 1, @queued);
	INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at, deleted_at) VALUES (1, 'a', @later, @later);
	SET sql_mode = @mode`

func TestPassHonoursSoftDeletes(t *testing.T) {
	db := reference(t, softDeleteSample)
	job := openJob(t, db.URL, allTables, "reviews: {console: {deleted_at: removed}}")
	pass(t, job)
	assert.Equal(t, []string{"1", "4"}, succeeded(db, "summary_wishlist_products"))
	assert.Equal(t, []string{"1"}, succeeded(db, "summary_wishlist_product_reviews"))
	assert.Equal(t, []string{"1"}, succeeded(db, "summary_wishlist_search_queries"), "a temporary row counts even if deleted")

	explained, err := job.Explain(t.Context(), "", 2)
	require.NoError(t, err)
	assert.Contains(t, explained[0].Verdict, "it is soft-deleted")
	assert.Contains(t, explained[1].Verdict, "its product, 2, is missing, is soft-deleted")
	deleted, review := explained[0].Record, explained[1].Record
	review.Key = deleted.Key
	explained, err = job.Explain(t.Context(), "SummaryProduct", 3)
	require.NoError(t, err)
	assert.Equal(t, []string{"it is soft-deleted"}, explained[0].Nearest[0].Differences)

	types, err := job.typesNamed(t.Context(), "")
	require.NoError(t, err)
	for i, record := range []console.Record{deleted, review} {
		changed, err := types[i].records().Mark(t.Context(), []console.Record{record})
		require.NoError(t, err)
		assert.Zero(t, changed, "the update spares what was deleted after it matched")
	}

	assert.Regexp(t, `false column deleted_at marks the deleted rows of .*products, but is not captured .*crawl.products.analyzer.deleted_at to ""`,
		problems(t, openJob(t, db.URL, "[summary_wishlist_products, {name: products, exclude: [deleted_at]}]", "")))
	assert.Contains(t, problems(t, openJob(t, db.URL, allTables, "reviews: {analyzer: {deleted_at: typo}}")), "has no column typo")
	pass(t, openJob(t, db.URL, allTables, `products: {console: {deleted_at: ""}, analyzer: {deleted_at: ""}}`))
	assert.Equal(t, []string{"1", "2", "3", "4"}, succeeded(db, "summary_wishlist_products"))
}

func TestVerifierFollowsSoftDeletesAndTheirMigrations(t *testing.T) {
	l := startLive(t, "", "")
	expect := func(products, reviews []string) {
		t.Helper()
		l.wait()
		assert.ElementsMatch(t, products, succeeded(l.console, "summary_wishlist_products"))
		assert.ElementsMatch(t, reviews, succeeded(l.console, "summary_wishlist_product_reviews"))
	}
	l.console.Exec(`INSERT INTO summary_wishlist_products (id, mall_id, input_type, input, crawl_status, updated_at) VALUES
			(1, 1, 'asin', 'B1', 1, '2026-01-01'), (2, 1, 'asin', 'B2', 1, '2026-01-01'), (3, 1, 'asin', 'B3', 1, '2026-01-01');
		INSERT INTO summary_wishlist_product_reviews (id, summary_wishlist_product_id, crawl_status, updated_at) VALUES (1, 1, 1, '2026-01-01');
		ALTER TABLE summary_wishlist_products ADD deleted_at timestamp NULL;
		UPDATE summary_wishlist_products SET deleted_at = NOW() WHERE id = 1`)
	l.wait()
	l.analyzer.Exec(`ALTER TABLE products ADD deleted_at timestamp NULL;
		INSERT INTO products (mall_id, mall_product_id, crawl_created_at, deleted_at) VALUES (1, 'B1', '2026-01-02', NULL), (1, 'B2', '2026-01-02', NOW());
		INSERT INTO reviews (mall_id, mall_product_id, crawl_created_at) VALUES (1, 'B1', '2026-01-02')`)
	expect(nil, nil)

	l.console.Exec("UPDATE summary_wishlist_products SET deleted_at = NULL")
	l.analyzer.Exec("UPDATE products SET deleted_at = NULL")
	expect([]string{"1", "2"}, []string{"1"})

	l.wait()
	l.console.Exec("ALTER TABLE summary_wishlist_products DROP deleted_at")
	l.analyzer.Exec("INSERT INTO products (mall_id, mall_product_id, crawl_created_at) VALUES (1, 'B3', '2026-01-02')")
	expect([]string{"1", "2", "3"}, []string{"1"})
}
