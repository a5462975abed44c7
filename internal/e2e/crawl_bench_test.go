package e2e

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/testkit"
)

var (
	crawlRecords = flag.Int("crawl.records", 100_000, "Crawling records in BenchmarkCrawlStartUp")
	crawlRows    = flag.Int("crawl.rows", 5, "analyzer rows per record in BenchmarkCrawlStartUp, from 1 to 10")
)

// BenchmarkCrawlStartUp times a first start, from `run` until `wait` returns, and reads the process's
// peak memory. Every record has analyzer rows with its key, and one record in ten a fresh one.
func BenchmarkCrawlStartUp(b *testing.B) {
	const chunk = 10_000
	site := newCrawlSite(b)
	site.console.Exec(`CREATE TABLE digits (d int); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
		CREATE TABLE numbers SELECT a.d + 10*b.d + 100*c.d + 1000*d.d n FROM digits a, digits b, digits c, digits d ORDER BY n`)
	records := max(*crawlRecords/chunk, 1) * chunk
	for from := 0; from < records; from += chunk {
		site.console.Exec(`INSERT INTO summary_wishlist_products (mall_id, input_type, input, crawl_status, updated_at)
			SELECT 1 + n % 3, 'asin', CONCAT('B', LPAD(n + ?, 9, '0')), 1, ? FROM numbers`, from, crawlQueued)
		site.analyzer.Exec(`INSERT INTO products (mall_id, mall_product_id, crawl_created_at)
			SELECT 1 + n % 3, CONCAT('B', LPAD(n + ?, 9, '0')), ? + INTERVAL (n % 10 = 0) - d MINUTE
			FROM `+site.console.Name+".numbers, "+site.console.Name+".digits WHERE d < ?", from, crawlQueued, *crawlRows)
	}
	testkit.Binary(b)

	var (
		peak float64
		cpu  time.Duration
	)
	for b.Loop() {
		app := testkit.NewApp(b, site.config("")).Start()
		app.Wait()

		b.StopTimer()
		peak = max(peak, crawlPeakMegabytes(b, app))
		app.Stop()
		cpu += app.CPUTime()
		require.Equal(b, records/10, site.console.Int("SELECT COUNT(*) FROM summary_wishlist_products WHERE crawl_status = 2"))
		site.console.Exec("UPDATE summary_wishlist_products SET crawl_status = 1 WHERE crawl_status = 2")
		b.StartTimer()
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/start")
	b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/start")
	b.ReportMetric(peak, "peak-MB")
}

func crawlPeakMegabytes(b *testing.B, app *testkit.App) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", app.PID()))
	require.NoError(b, err, "peak memory is read from Linux's /proc")
	kilobytes, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	require.NoError(b, err)
	return kilobytes * 1024 / 1e6
}
