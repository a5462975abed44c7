package console

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// tables returns a console with n Crawling products, each with a Crawling review.
func tables(t *testing.T, n int, statements ...string) (db *testkit.DB, products, reviews *Table) {
	db = testkit.MySQL(t, append([]string{schemas.Console}, statements...)...)
	for id := 1; id <= n; id++ {
		db.Exec(`INSERT INTO summary_wishlist_products (id, mall_id, input_type, input, crawl_status, updated_at)
			VALUES (?, 1, 'RakutenId', 'ハハ', 1, '2026-01-01 10:00:00')`, id)
		db.Exec(`INSERT INTO summary_wishlist_product_reviews (id, summary_wishlist_product_id, crawl_status, updated_at)
			VALUES (?, ?, 1, '2026-01-01 10:00:00')`, id, id)
	}
	path := filepath.Join(t.TempDir(), "tailrace.yaml")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `
sources: {gb: {url: %q, tables: [summary_wishlist_products, summary_wishlist_product_reviews, products, reviews]}}
crawl: {analyzer: gb, console: gb}`, db.URL), 0o600))
	cfg, err := config.Load(path)
	require.NoError(t, err)

	console, err := Open(db.URL, cfg.Crawl)
	require.NoError(t, err)
	t.Cleanup(func() { console.Close() })
	reviews, err = console.Table(t.Context(), &cfg.Crawl.Reviews)
	require.NoError(t, err)
	return db, reviews.Products, reviews
}

func crawling(t *testing.T, table *Table) (records []Record) {
	require.NoError(t, table.EachCrawling(t.Context(), func(page []Record) error {
		records = append(records, page...)
		return nil
	}))
	return records
}

func TestMarkSparesRecordsThatMovedOn(t *testing.T) {
	db, products, reviews := tables(t, 10)
	matchedProducts, matchedReviews := crawling(t, products), crawling(t, reviews)
	db.Exec(`UPDATE summary_wishlist_products SET updated_at = '2026-01-01 10:00:01' WHERE id = 1;
		UPDATE summary_wishlist_products SET crawl_status = 3 WHERE id = 2;
		UPDATE summary_wishlist_products SET input = 'パパ' WHERE id = 3;
		UPDATE summary_wishlist_products SET input = 'ハハ ' WHERE id = 4;
		UPDATE summary_wishlist_products SET mall_id = 2 WHERE id = 5;
		UPDATE summary_wishlist_products SET input_type = 'asin' WHERE id = 6;
		UPDATE summary_wishlist_products SET updated_at = NULL WHERE id = 7;
		DELETE FROM summary_wishlist_products WHERE id = 8;
		UPDATE summary_wishlist_products SET input_type = 'rakuten_id', status = 5 WHERE id = 9;
		UPDATE summary_wishlist_product_reviews SET updated_at = '2026-01-01 10:00:01' WHERE id = 10`)

	changed, err := products.Mark(t.Context(), matchedProducts)
	require.NoError(t, err)
	assert.Equal(t, 2, changed)
	assert.Equal(t, []string{"9", "10"}, db.Strings("SELECT id FROM summary_wishlist_products WHERE crawl_status = 2 ORDER BY id"))

	_, err = reviews.Mark(t.Context(), matchedReviews)
	require.NoError(t, err)
	assert.Equal(t, []string{"1", "2", "7", "9"}, db.Strings("SELECT id FROM summary_wishlist_product_reviews WHERE crawl_status = 2 ORDER BY id"))
}

func TestMarkChangesNothingButTheStatus(t *testing.T) {
	const automatic = ` MODIFY updated_at timestamp NULL ON UPDATE CURRENT_TIMESTAMP,
		ADD touched datetime(3) DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP(3)`
	db, products, reviews := tables(t, 1,
		"ALTER TABLE summary_wishlist_products"+automatic, "ALTER TABLE summary_wishlist_product_reviews"+automatic)
	for _, table := range []*Table{products, reviews} {
		_, err := table.Mark(t.Context(), crawling(t, table))
		require.NoError(t, err)
		assert.Equal(t, 1, db.Int("SELECT COUNT(*) FROM "+table.SQL()+
			" WHERE crawl_status = 2 AND updated_at = '2026-01-01 10:00:00' AND touched = '2020-01-01'"), table.String())
	}
}

// markBehind starts Mark while an application's transaction holds locks, and returns once Mark waits for one.
func markBehind(t *testing.T, db *testkit.DB, table *Table, records []Record) (changed chan int) {
	changed = make(chan int, 1)
	waits := func() string { return db.Rows("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_waits'")[0][1] }
	before := waits()
	go func() {
		n, err := table.Mark(t.Context(), records)
		for errors.Is(err, ErrLocked) {
			n, err = table.Mark(t.Context(), records)
		}
		assert.NoError(t, err)
		changed <- n
	}()
	testkit.Eventually(t, "the update waits for a lock", func() bool { return waits() != before })
	return changed
}

func TestDeadlockIsRetried(t *testing.T) {
	db, products, _ := tables(t, 20)
	records, retries := crawling(t, products)[:2], testutil.ToFloat64(lockRetries)
	app, err := db.SQL.Begin()
	require.NoError(t, err)
	defer app.Rollback()
	// The server rolls back the smaller transaction, which has to be ours.
	_, err = app.Exec("UPDATE summary_wishlist_products SET status = 1 WHERE id >= 2")
	require.NoError(t, err)

	changed := markBehind(t, db, products, records)
	_, err = app.Exec("UPDATE summary_wishlist_products SET status = 1 WHERE id = 1")
	require.NoError(t, err)
	require.NoError(t, app.Commit())

	assert.Equal(t, 2, <-changed)
	assert.Greater(t, testutil.ToFloat64(lockRetries), retries)
	assert.Contains(t, db.Rows("SHOW ENGINE INNODB STATUS")[0][2], "LATEST DETECTED DEADLOCK")
}

func TestRecordQueuedAgainDuringTheUpdateStaysCrawling(t *testing.T) {
	db, products, _ := tables(t, 2)
	records := crawling(t, products)
	app, err := db.SQL.Begin()
	require.NoError(t, err)
	defer app.Rollback()
	_, err = app.Exec("UPDATE summary_wishlist_products SET updated_at = '2026-01-01 12:00:00' WHERE id = 2")
	require.NoError(t, err)

	_, err = products.Mark(t.Context(), records)
	require.ErrorIs(t, err, ErrLocked)
	changed := markBehind(t, db, products, records)
	require.NoError(t, app.Commit())

	assert.Equal(t, 1, <-changed)
	assert.Equal(t, []string{"2", "1"}, db.Strings("SELECT crawl_status FROM summary_wishlist_products ORDER BY id"))
}
