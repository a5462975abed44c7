package crawl

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const allTables = `[products, reviews, t_category_rankings, t_sq_rankings, summary_wishlist_products,
  summary_wishlist_product_reviews, summary_wishlist_categories, summary_wishlist_search_queries]`

// reference returns one database with the tables of both.
func reference(t testing.TB, statements ...string) *testkit.DB {
	return testkit.MySQL(t, append([]string{schemas.Analyzer, schemas.Console}, statements...)...)
}

func loadConfig(t testing.TB, text string) *config.Config {
	path := filepath.Join(t.TempDir(), "tailrace.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	cfg, err := config.Load(path)
	require.NoError(t, err)
	return cfg
}

// openJob takes further keys of the crawl section in YAML's flow style.
func openJob(t testing.TB, url, tables, settings string) *Job {
	text := fmt.Sprintf("sources: {gb: {url: %q, tables: %s}}\ncrawl: {analyzer: gb, console: gb, %s}", url, tables, settings)
	job, err := Open(loadConfig(t, text), nil)
	require.NoError(t, err)
	t.Cleanup(func() { job.Close() })
	return job
}

func pass(t *testing.T, job *Job) []Outcome {
	outcomes, err := job.Pass(t.Context(), "")
	require.NoError(t, err)
	return outcomes
}

func succeeded(db *testkit.DB, table string) []string {
	return db.Strings("SELECT id FROM " + table + " WHERE crawl_status = 2 ORDER BY id")
}

const sample = `SET @queued = '2026-01-01 10:00:00', @later = '2026-01-01 10:00:01';
	INSERT INTO summary_wishlist_products (id, mall_id, input_type, input, crawl_status, updated_at) VALUES
		(1, 1, 'Jan', '0123', 1, @queued), (2, 1, 'jan', '123', 1, @queued), (3, 2, 'jan', '0123', 1, @queued),
		(4, 1, 'RakutenId', 'shop:1', 1, @queued), (5, 1, 'asin', 'shop:1', 1, @queued), (6, 1, 'asin', 'B1', 1, @later),
		(7, 1, 'asin', 'B1', 3, @queued), (8, 1, 'asin', 'B1', 1, NULL), (9, 1, 'isbn', 'B1', 1, @queued), (10, 1, 'asin', 'b1', 1, @queued);
	INSERT INTO products (mall_id, input_type, mall_product_id, jan_code, crawl_created_at) VALUES
		(1, 'jan', '123', '0123', @later), (1, 'rakuten_id', 'shop:1', NULL, @later), (1, 'asin', 'B1', NULL, @later);
	INSERT INTO summary_wishlist_product_reviews (id, summary_wishlist_product_id, crawl_status, updated_at) VALUES
		(1, 1, 1, @later), (2, 2, 1, @queued), (3, 6, 1, @queued), (4, 10, 1, @queued);
	INSERT INTO reviews (mall_id, mall_product_id, jan_code, crawl_created_at) VALUES (1, 'B1', '0123', @later), (NULL, NULL, '123', @later);
	INSERT INTO summary_wishlist_categories (id, mall_id, category_id, crawl_status, updated_at) VALUES (1, 1, '7', 1, @queued), (2, 1, '8', 1, @queued);
	INSERT INTO t_category_rankings (mall_id, category_id, crawl_created_at) VALUES (1, '7', @later), (1, '8', NULL), (1, '8 ', @later);
	INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES
		(1, 1, 'ハハ', 1, @queued), (2, 1, 'パパ', 1, @queued), (3, 1, '🍣', 1, @queued), (4, 1, '🍺', 1, @queued), (5, 1, 'it''s ?\\', 1, @queued);
	INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'ハハ', @later), (1, '🍣', @later), (1, 'it''s ?\\', @later)`

func TestPassAppliesTheRule(t *testing.T) {
	db := reference(t, sample)
	job := openJob(t, db.URL, allTables, "batch_size: 2")

	dryRun, err := job.DryRun(t.Context(), "summarysearchquery")
	require.NoError(t, err)
	assert.Equal(t, []Outcome{{DataType: "SummarySearchQuery", Examined: 5, Due: []uint64{1, 3, 5}}}, dryRun)

	assert.Equal(t, []Outcome{
		{DataType: "SummaryProduct", Examined: 9, Updated: 2}, {DataType: "SummaryProductReview", Examined: 4, Updated: 1},
		{DataType: "SummaryCategory", Examined: 2, Updated: 1}, {DataType: "SummarySearchQuery", Examined: 5, Updated: 3},
	}, pass(t, job))
	assert.Equal(t, []string{"1", "4"}, succeeded(db, "summary_wishlist_products"))
	assert.Equal(t, []string{"3"}, succeeded(db, "summary_wishlist_product_reviews"))
	assert.Equal(t, []string{"1"}, succeeded(db, "summary_wishlist_categories"))
	assert.Equal(t, []string{"1", "3", "5"}, succeeded(db, "summary_wishlist_search_queries"))

	_, err = job.Pass(t.Context(), "Product")
	assert.ErrorContains(t, err, "use one of SummaryProduct, SummaryProductReview")
}

func TestScanAndLookUpsAgree(t *testing.T) {
	const digit = "(SELECT 0 d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
	for name, spacing := range map[string]int{"dense ids are scanned": 15, "sparse ids are looked up": 1_000_000} {
		t.Run(name, func(t *testing.T) {
			db := reference(t, fmt.Sprintf(`INSERT INTO summary_wishlist_categories (id, mall_id, category_id, crawl_status, updated_at)
				SELECT n + 1, n %% 3, n, 1, '2026-01-01' FROM (SELECT a.d + 10*b.d + 100*c.d + 1000*d.d + 10000*e.d n
				FROM %[1]s a, %[1]s b, %[1]s c, %[1]s d, %[1]s e) numbers WHERE n < 12000;
				INSERT INTO t_category_rankings SELECT id * %d, mall_id, category_id, updated_at + INTERVAL (id %% 4 = 0) SECOND
				FROM summary_wishlist_categories`, digit, spacing))
			assert.Equal(t, Outcome{DataType: "SummaryCategory", Examined: 12000, Updated: 3000}, pass(t, openJob(t, db.URL, allTables, ""))[2])
			assert.Zero(t, db.Int("SELECT COUNT(*) FROM summary_wishlist_categories WHERE (crawl_status = 2) <> (id % 4 = 0)"))
		})
	}
}

func TestMappedTablesAndZones(t *testing.T) {
	db := testkit.MySQL(t, "CREATE TABLE `検索 語` (no int PRIMARY KEY, shop int, word varchar(20) CHARSET utf8mb4, state tinyint, `order` datetime(3), extra json);"+
		`CREATE TABLE hits (shop varchar(5), word varchar(20) CHARSET sjis, seen timestamp(3) NULL);
		SET time_zone = '+00:00';
		INSERT INTO hits VALUES ('1', '寿司', '2026-01-01 01:00:00.002')`,
		"INSERT INTO `検索 語` VALUES (1, 1, '寿司', 10, '2026-01-01 10:00:00.001', NULL), (2, 1, '寿司', 10, '2026-01-01 10:00:00.002', NULL), (3, 1, '🍣', 10, '2026-01-01', NULL)")
	const tables, mapping = "[検索 語, hits]", `statuses: {crawling: 10, success: 20}, search_queries: {
		console: {table: 検索 語, mall: SHOP, key: word, status: state, updated_at: order},
		analyzer: {table: hits, mall: shop, key: word, crawled_at: seen}}`

	_, err := openJob(t, db.URL, tables, mapping).Pass(t.Context(), "")
	require.ErrorContains(t, err, "set crawl.console_time_zone")

	pass(t, openJob(t, db.URL, tables, mapping+", console_time_zone: Asia/Tokyo"))
	assert.Equal(t, []string{"20", "10", "10"}, db.Strings("SELECT state FROM `検索 語` ORDER BY no"))
}

func TestRejectedRecordHoldsUpNoOther(t *testing.T) {
	db := reference(t, sample, "ALTER TABLE summary_wishlist_search_queries ADD CHECK (keyword <> 'ハハ' COLLATE utf8mb4_bin OR crawl_status <> 2)")
	_, err := openJob(t, db.URL, allTables, "").Pass(t.Context(), "")
	assert.True(t, cdc.IsPermanent(err))
	assert.ErrorContains(t, err, "summary_wishlist_search_queries, record 1,")
	assert.Equal(t, []string{"3", "5"}, succeeded(db, "summary_wishlist_search_queries"))
}

func TestExplain(t *testing.T) {
	job := openJob(t, reference(t, sample).URL, allTables, "")
	for id, want := range map[uint64]struct{ verdict, difference string }{
		1:  {verdict: "due to become Success"},
		2:  {"no row with exactly this key", "spelled differently"},
		3:  {"no row with exactly this key", "another mall"},
		5:  {"no row with exactly this key", `its input type is "rakuten_id"`},
		6:  {"was crawled after the record was queued", "crawled at the very time the record was queued, not after it"},
		7:  {verdict: "it is not Crawling"},
		8:  {"its updated_at is NULL", "a time is NULL"},
		9:  {`input type "isbn"`, "mall_product_id is not the column for isbn"},
		10: {"no row with exactly this key", "spelled differently"},
	} {
		explanations, err := job.Explain(t.Context(), "SummaryProduct", id)
		require.NoError(t, err)
		assert.Contains(t, explanations[0].Verdict, want.verdict, id)
		var differences []string
		for _, candidate := range explanations[0].Nearest {
			differences = append(differences, candidate.Differences...)
		}
		if want.difference != "" {
			assert.Contains(t, differences, want.difference, id)
		}
	}
	_, err := job.Explain(t.Context(), "", 99)
	assert.ErrorContains(t, err, "there is no record 99")
}

func problems(t *testing.T, job *Job) (text string) {
	findings, err := job.Check(t.Context())
	require.NoError(t, err)
	for _, finding := range findings {
		text += fmt.Sprintln(finding.Warning, finding.Problem, finding.Fix)
	}
	return text
}

func TestCheckNamesWhatDoesNotFit(t *testing.T) {
	db := reference(t, sample)
	job := openJob(t, db.URL, allTables, "")
	assert.Regexp(t, `^true .*input type "isbn".*\n$`, problems(t, job))
	counts, err := job.Counts(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "SummaryProduct: 9 Crawling (1), 1 Failed (3)", counts[0].String())

	db.Exec(`ALTER TABLE summary_wishlist_products RENAME COLUMN input TO code, MODIFY updated_at date;
		ALTER TABLE products DROP INDEX mall_id_2; DROP TABLE reviews`)
	got := problems(t, openJob(t, db.URL, `[products, reviews, summary_wishlist_products, summary_wishlist_product_reviews,
		summary_wishlist_categories, {name: t_category_rankings, exclude: [mall_id]}]`, ""))
	for _, want := range []string{
		`false .* has no column input .*crawl.products.console.key`,
		`false column updated_at .* is date`,
		"true .*ADD INDEX \\(`mall_id`, `jan_code`\\)",
		`false table .*reviews does not exist`,
		`false .* needs column mall_id of .*t_category_rankings, which is not captured`,
		`true SummarySearchQuery is not verified`,
	} {
		assert.Regexp(t, want, got)
	}
}

func TestCheckGrantsTheLeastPrivileges(t *testing.T) {
	db := reference(t, sample)
	user := "verifier_" + db.Name
	db.Exec(fmt.Sprintf("CREATE USER %[1]s@'127.0.0.1' IDENTIFIED BY 'pw'; GRANT SELECT ON %[2]s.* TO %[1]s@'127.0.0.1'", user, db.Name))
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	address.User = url.UserPassword(user, "pw")
	job := openJob(t, address.String(), allTables, "")

	findings, err := job.Check(t.Context())
	require.NoError(t, err)
	require.Error(t, cdc.Refusal(findings))
	for _, finding := range findings {
		if !finding.Warning {
			db.Exec(finding.Fix)
		}
	}
	findings, err = job.Check(t.Context())
	require.NoError(t, err)
	require.NoError(t, cdc.Refusal(findings))
	pass(t, job)
	assert.Equal(t, []string{"3"}, succeeded(db, "summary_wishlist_product_reviews"))
}

func TestReplayTrustsOnlyTemporaryRows(t *testing.T) {
	db := reference(t, sample)
	event := func(table, row string) cdc.Event {
		return cdc.Event{Op: cdc.Create, Table: cdc.TableName{Schema: db.Name, Name: table}, After: cdc.Row(row)}
	}
	const after, before = `"crawl_created_at":"2026-01-03T00:00:00Z"}`, `"crawl_created_at":"2025-12-30T00:00:00Z"}`
	require.NoError(t, openJob(t, db.URL, allTables, "").Replayer().Replay(t.Context(), []cdc.Event{
		event("products", `{"mall_id":1,"input_type":"jan","jan_code":"0123",`+after),
		event("products", `{"mall_id":1,"input_type":"jan","jan_code":"123",`+after),
		event("t_sq_rankings", `{"mall_id":1,"keyword":"パパ",`+after),
		event("t_sq_rankings", `{"mall_id":1,"keyword":"🍺",`+before),
		event("summary_wishlist_products", `{"id":6,"mall_id":1,"input_type":"asin","input":"B1","crawl_status":1,"updated_at":"2020-01-01T00:00:00Z"}`),
	}))
	assert.Equal(t, []string{"1"}, succeeded(db, "summary_wishlist_products"))
	assert.Equal(t, []string{"3"}, succeeded(db, "summary_wishlist_product_reviews"))
	assert.Equal(t, []string{"2"}, succeeded(db, "summary_wishlist_search_queries"))
}

func TestEachReplaySeesNewRecords(t *testing.T) {
	db := reference(t)
	job := openJob(t, db.URL, allTables, "")
	events := []cdc.Event{{Op: cdc.Create, Table: cdc.TableName{Schema: db.Name, Name: "t_sq_rankings"},
		After: `{"mall_id":1,"keyword":"new","crawl_created_at":"2026-01-03T00:00:00Z"}`}}
	require.NoError(t, job.Replayer().Replay(t.Context(), events))
	db.Exec("INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES (1, 1, 'new', 1, '2026-01-01')")
	require.NoError(t, job.Replayer().Replay(t.Context(), events))
	assert.Equal(t, []string{"1"}, succeeded(db, "summary_wishlist_search_queries"))
}

func TestPassOutwaitsALock(t *testing.T) {
	db := reference(t, sample)
	app, err := db.SQL.Begin()
	require.NoError(t, err)
	defer app.Rollback()
	_, err = app.Exec("UPDATE summary_wishlist_search_queries SET status = 1 WHERE id = 3")
	require.NoError(t, err)

	job, done := openJob(t, db.URL, allTables, ""), make(chan error, 1)
	go func() {
		_, err := job.Pass(t.Context(), "")
		done <- err
	}()
	testkit.EventuallyEqual(t, []string{"1", "5"}, func() []string { return succeeded(db, "summary_wishlist_search_queries") })
	require.NoError(t, app.Commit())
	require.NoError(t, <-done)
	assert.Equal(t, []string{"1", "3", "5"}, succeeded(db, "summary_wishlist_search_queries"))
}
