package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parseCrawl(tables, settings string) (*Config, error) {
	return parse([]byte(`
sources:
  pg: {url: "postgres://u@h/d", tables: [orders]}
  gb: {url: "mysql://u@h/gb", tables: [` + tables + `]}
crawl: {console: gb, ` + settings + `}`))
}

func TestCrawlFillsInWhatIsNotGiven(t *testing.T) {
	c, err := parseCrawl("other.products, summary_wishlist_products, reviews, summary_wishlist_product_reviews",
		`analyzer: gb, console_time_zone: "+09:00", statuses: {crawling: 0}, products: {analyzer: {inputs: {isbn: code}, input_type: ""}}`)
	require.NoError(t, err)
	crawl := c.Crawl

	assert.Equal(t, []*CrawlType{&crawl.Products, &crawl.Reviews}, crawl.Types())
	assert.Equal(t, "other.products", crawl.Products.Analyzer.Table.String())
	assert.Empty(t, *crawl.Products.Analyzer.InputType)
	assert.Equal(t, map[string]string{"isbn": "code"}, crawl.Reviews.Analyzer.Inputs)
	assert.Equal(t, "Crawling", crawl.Statuses.Name(0))
	assert.Equal(t, "Success", crawl.Statuses.Name(2))
	assert.Equal(t, 9, time.Unix(0, 0).In(crawl.ConsoleZone.Location).Hour())
}

func TestCrawlRefusesWhatCannotWork(t *testing.T) {
	const products = "products, summary_wishlist_products"
	for _, c := range []struct{ tables, settings, want string }{
		{products, "analyzer: pg", "not a MySQL or MariaDB database"},
		{"products", "analyzer: gb", "summary_wishlist_products is not captured"},
		{products, "analyzer: gb, categories: {console: {table: typo}, analyzer: {table: tpyo}}", "typo is not captured"},
		{"a.products, b.products, summary_wishlist_products", "analyzer: gb", "one of [a.products b.products"},
		{"other", "analyzer: gb", "none of the tables"},
		{"reviews, summary_wishlist_product_reviews", "analyzer: gb", "takes its key from its product"},
		{products, "analyzer: gb, analyzer_time_zone: Tokyo", "not a time zone"},
		{products, "analyzer: gb, statuses: {crawling: 2}", "must differ"},
		{products, "analyzer: gb, batch_size: -1", "from 1 to"},
		{products, "analyzer: gb, remember: 600", "with a unit"},
		{products, "analyzer: gb, products: {analyzer: {key: code}}", "use analyzer.inputs"},
		{products, "analyzer: gb, slack_webhook: hooks.example/hush", "must look like"},
	} {
		_, err := parseCrawl(c.tables, c.settings)
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "hush")
	}
}
