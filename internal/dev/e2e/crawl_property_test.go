package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

var (
	crawlSeed   = flag.Uint64("crawl.seed", 1, "seed of TestCrawlFollowsTheRule")
	crawlRounds = flag.Int("crawl.rounds", 12, "rounds of TestCrawlFollowsTheRule")
)

// crawlKind describes a data type in the test's own terms. Its views give
// a record, and an analyzer row, as mall, input type, value, JAN code and time.
type crawlKind struct {
	records, rows       string
	recordView, rowView string
	key                 string
	temporary           bool
}

var crawlKinds = []crawlKind{
	{
		records: "summary_wishlist_products", rows: "products", key: "input",
		recordView: "r.mall_id, r.input_type, r.input, NULL, r.updated_at",
		rowView:    "mall_id, input_type, mall_product_id, jan_code, crawl_created_at",
	}, {
		records: "summary_wishlist_product_reviews", rows: "reviews",
		recordView: fmt.Sprintf("(SELECT mall_id %[1]s), (SELECT input_type %[1]s), (SELECT input %[1]s), NULL, r.updated_at",
			"FROM summary_wishlist_products WHERE id = r.summary_wishlist_product_id"),
		rowView: "mall_id, 'any', mall_product_id, jan_code, crawl_created_at",
	}, {
		records: "summary_wishlist_categories", rows: "t_category_rankings", key: "category_id", temporary: true,
		recordView: "r.mall_id, '', r.category_id, NULL, r.updated_at",
		rowView:    "mall_id, '', category_id, NULL, crawl_created_at",
	}, {
		records: "summary_wishlist_search_queries", rows: "t_sq_rankings", key: "keyword", temporary: true,
		recordView: "r.mall_id, '', r.keyword, NULL, r.updated_at",
		rowView:    "mall_id, '', keyword, NULL, crawl_created_at",
	},
}

// crawlVerified states the rule: whether any of the rows verifies the record.
func crawlVerified(record []string, rows [][]string) bool {
	const mall, inputType, value, janCode, at = 0, 1, 2, 3, 4
	spelling := strings.NewReplacer("Jan", "jan", "RakutenId", "rakuten_id").Replace
	column := value
	if spelling(record[inputType]) == "jan" {
		column = janCode
	}
	return slices.ContainsFunc(rows, func(row []string) bool {
		return !slices.Contains([]string{row[mall], row[column], row[at], record[at]}, "NULL") &&
			row[mall] == record[mall] && row[column] == record[value] && row[at] > record[at] &&
			(row[inputType] == "any" || spelling(row[inputType]) == spelling(record[inputType]))
	})
}

// crawlWorld changes both databases at random.
type crawlWorld struct {
	*crawlSite
	*rand.Rand
	clock time.Time
	// seen holds every state of every analyzer row, by table.
	seen map[string][][]string
}

func (w *crawlWorld) pick(choices ...any) any { return choices[w.IntN(len(choices))] }

func (w *crawlWorld) value() any { return w.pick("ハハ", "パパ", "🍣", "🍺", "0123", "123") }

func (w *crawlWorld) inputType() any { return w.pick("jan", "Jan", "asin", "RakutenId", "rakuten_id") }

func (w *crawlWorld) mall() any { return w.pick(1, 1, 1, 2) }

// moment is near the clock, on either side of it, and now and then NULL.
func (w *crawlWorld) moment() any {
	if w.IntN(15) == 0 {
		return nil
	}
	return w.clock.Add(time.Duration(w.IntN(4)) * time.Second).Format(time.DateTime)
}

func (w *crawlWorld) changeConsole(kind crawlKind) {
	id, table := 1+w.IntN(8), kind.records
	switch action := w.IntN(10); {
	case action < 4 && kind.key == "":
		w.console.Exec("REPLACE INTO "+table+` (id, summary_wishlist_product_id, crawl_status, updated_at)
			SELECT ?, id, 1, ? FROM summary_wishlist_products WHERE id = ?`, id, w.moment(), 1+w.IntN(8))
	case action < 4 && kind.key == "input":
		w.console.Exec("INSERT INTO "+table+` (id, mall_id, input_type, input, crawl_status, updated_at) VALUES (?, ?, ?, ?, 1, ?)
			ON DUPLICATE KEY UPDATE input_type = VALUES(input_type)`, id, w.mall(), w.inputType(), w.value(), w.moment())
	case action < 4:
		w.console.Exec("REPLACE INTO "+table+" (id, mall_id, "+kind.key+", crawl_status, updated_at) VALUES (?, ?, ?, 1, ?)", id, w.mall(), w.value(), w.moment())
	case action < 6:
		w.console.Exec("UPDATE "+table+" SET crawl_status = 1, updated_at = ? WHERE id = ?", w.moment(), id)
	case action < 7:
		w.console.Exec("UPDATE "+table+" SET crawl_status = ? WHERE id = ?", w.pick(0, 1, 3, 4), id)
	case action < 9 && kind.key != "":
		w.console.Exec("UPDATE "+table+" SET "+kind.key+" = ?, mall_id = ? WHERE id = ?", w.value(), w.mall(), id)
	case action < 9:
		w.console.Exec("UPDATE IGNORE "+table+" SET id = ? WHERE id = ?", 1+w.IntN(8), id)
	default:
		w.console.Exec("DELETE FROM "+table+" WHERE id = ?", id)
	}
}

func (w *crawlWorld) changeAnalyzer(kind crawlKind) {
	id, table := 1+w.IntN(8), kind.rows
	switch action := w.IntN(12); {
	case action == 0:
		w.analyzer.Exec("DELETE FROM "+table+" WHERE id <= ?", id)
	case action == 1 && kind.temporary:
		w.analyzer.Exec("TRUNCATE " + table)
	case action < 4:
		w.analyzer.Exec("UPDATE "+table+" SET crawl_created_at = ? WHERE id = ?", w.moment(), id)
	case kind.temporary:
		w.analyzer.Exec("REPLACE INTO "+table+" VALUES (?, ?, ?, ?)", id, w.pick(w.mall(), w.mall(), 1, nil), w.value(), w.moment())
	case kind.key == "":
		w.analyzer.Exec("REPLACE INTO reviews VALUES (?, ?, ?, ?, ?)", id, w.mall(), w.pick(w.value(), nil), w.value(), w.moment())
	default:
		w.analyzer.Exec("REPLACE INTO products VALUES (?, ?, ?, ?, ?, NULL, ?)", id, w.mall(), w.value(), w.pick(w.value(), nil), w.inputType(), w.moment())
	}
	w.seen[table] = append(w.seen[table], w.analyzer.Rows("SELECT "+kind.rowView+" FROM "+table+" WHERE id = ?", id)...)
	if kind.temporary && w.IntN(2) == 0 {
		w.analyzer.Exec("DELETE FROM "+table+" WHERE id = ?", id)
	}
}

// logSuccesses has the server note each record at the moment that it is marked.
func (w *crawlWorld) logSuccesses() {
	w.console.Exec("CREATE TABLE marked (kind text, was int, mall int, input_type text, value text, jan text, at timestamp NULL) CHARSET utf8mb4")
	for _, kind := range crawlKinds {
		w.console.Exec(fmt.Sprintf(`CREATE TRIGGER log_%[1]s AFTER UPDATE ON %[1]s FOR EACH ROW INSERT INTO marked
			SELECT '%[1]s', OLD.crawl_status, %[2]s FROM DUAL WHERE NEW.crawl_status = 2 AND OLD.crawl_status <> 2`,
			kind.records, strings.ReplaceAll(kind.recordView, "r.", "NEW.")))
	}
}

func (w *crawlWorld) judge(t *testing.T, round int) {
	require.Zero(t, w.console.Int("SELECT COUNT(*) FROM marked WHERE was <> 1"), "only Crawling may change")
	for _, kind := range crawlKinds {
		for _, record := range w.console.Rows("SELECT mall, input_type, value, jan, at FROM marked WHERE kind = ?", kind.records) {
			require.True(t, crawlVerified(record, w.seen[kind.rows]), "round %d: false Success in %s: %v", round, kind.records, record)
		}
		rows := w.seen[kind.rows]
		if !kind.temporary {
			rows = w.analyzer.Rows("SELECT " + kind.rowView + " FROM " + kind.rows)
		}
		for _, record := range w.console.Rows("SELECT " + kind.recordView + ", r.id FROM " + kind.records + " r WHERE crawl_status = 1") {
			require.False(t, crawlVerified(record, rows), "round %d: missed Success in %s: %v", round, kind.records, record)
		}
	}
}

func TestCrawlFollowsTheRule(t *testing.T) {
	t.Parallel()
	w := &crawlWorld{
		crawlSite: newCrawlSite(t), Rand: rand.New(rand.NewPCG(*crawlSeed, 0)),
		clock: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), seen: map[string][][]string{},
	}
	w.logSuccesses()
	lagging := []*testkit.Proxy{testkit.NewProxy(t, w.console.URL), testkit.NewProxy(t, w.analyzer.URL)}
	w.consoleURL = lagging[0].URL
	config := strings.Replace(w.config("batch_size: 3, console_url: "+fmt.Sprintf("%q", w.console.URL)), w.analyzer.URL, lagging[1].URL, 1)
	app := testkit.NewApp(t, config).Start()
	app.Wait()

	for round := range *crawlRounds {
		for range 200 {
			kind := crawlKinds[w.IntN(len(crawlKinds))]
			switch dice := w.IntN(300); {
			case dice == 0:
				app.Kill()
				app.Start()
			case dice < 5:
				lagging[dice%2].Stall()
			case dice < 13:
				lagging[dice%2].Resume()
			case dice < 18:
				w.clock = w.clock.Add(time.Second)
			case dice < 160:
				w.changeAnalyzer(kind)
			default:
				w.changeConsole(kind)
			}
		}
		lagging[0].Resume()
		lagging[1].Resume()
		app.Wait()
		w.judge(t, round)
	}
	require.Equal(t, len(crawlKinds), w.console.Int("SELECT COUNT(DISTINCT kind) FROM marked"), "every data type must have been exercised")
}
