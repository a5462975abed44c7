package crawl

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

func TestWhichCrawlsADoubtHoldsBack(t *testing.T) {
	const hour, minute = time.Hour, time.Minute
	type aheads = []time.Duration
	for name, c := range map[string]struct {
		// How far the times of each table's commits are ahead. The commits are a day apart, and the last is at noon.
		records, rows aheads
		// The times to compare, from noon.
		queued, crawled time.Duration
		held            bool
	}{
		"a record behind":                    {aheads{-5 * hour}, nil, -5 * hour, -50 * minute, true},
		"its fresh crawl":                    {aheads{-5 * hour}, nil, -5 * hour, time.Second, false},
		"an older record of its table":       {aheads{-5 * hour}, nil, -7 * hour, -3 * hour, true},
		"an older record that was on time":   {aheads{0, -5 * hour}, nil, -7 * hour, -3 * hour, false},
		"a later record that was on time":    {aheads{0, -5 * hour}, nil, -hour, -minute, false},
		"a zone that changes":                {aheads{0, 0, 0, -hour}, nil, -hour, -minute, true},
		"a second commit":                    {aheads{-5 * hour, -5 * hour}, nil, -5 * hour, -minute, true},
		"a slow commit after the first":      {aheads{-5 * hour, -5*hour - 7*minute}, nil, -5*hour - 7*minute, -hour, true},
		"a commit on time after it":          {aheads{-5 * hour, 0}, nil, -29 * hour, -25 * hour, false},
		"a commit too late for the offset":   {aheads{-5 * hour, -97 * minute}, nil, -29 * hour, -25 * hour, false},
		"a record back-dated by an odd time": {aheads{-97 * minute}, nil, -97 * minute, -hour, false},
		"a back-dated crawl as well":         {aheads{-5 * hour}, aheads{-hour}, -5 * hour, -30 * minute, true},
		"both databases behind":              {aheads{-5 * hour}, aheads{-5 * hour}, -5 * hour, -5*hour + time.Second, false},
		"a row ahead":                        {aheads{0}, aheads{0, hour}, minute, hour, true},
		"a row ahead, and fresh":             {aheads{0}, aheads{0, hour}, -minute, hour, false},
		"an earlier row that was on time":    {aheads{0}, aheads{0, hour}, -2 * minute, -minute, false},
		"both databases ahead":               {aheads{hour}, aheads{hour}, hour - minute, hour, false},
	} {
		after := func(commits aheads) tableOffset {
			var d offsetDetector
			for i, ahead := range commits {
				committed := noon.AddDate(0, 0, i+1-len(commits))
				d.observe(committed.Add(ahead), committed)
			}
			column := timeColumn{table: new(mysqldb.Table), Column: &mysqldb.Column{Type: "timestamp"}}
			return tableOffset{column, d.offset, d.Doubt}.orFrom(nil)
		}
		doubts := weighDoubts(after(c.records), after(c.rows))
		assert.Equal(t, c.held, doubts.holdBack(mysqldb.InstantOf(noon.Add(c.queued)), mysqldb.InstantOf(noon.Add(c.crawled))), name)
	}
}

// queueProduct adds a Crawling product whose time is some minutes from now, and crawlProduct a row for one.
func queueProduct(db *testkit.DB, id int, input string, minutes int) {
	db.Exec(fmt.Sprintf(`INSERT INTO summary_wishlist_products (id, mall_id, input_type, input, crawl_status, updated_at)
		VALUES (%d, 1, 'asin', '%s', 1, NOW() + INTERVAL %d MINUTE)`, id, input, minutes))
}

func crawlProduct(db *testkit.DB, input string, minutes int) {
	db.Exec(fmt.Sprintf("INSERT INTO products (mall_id, mall_product_id, crawl_created_at) VALUES (1, '%s', NOW() + INTERVAL %d MINUTE)", input, minutes))
}

const newYork = -5 * 60

func TestNoStaleCrawlCountsWhileAnOffsetIsBeingProven(t *testing.T) {
	l := startLive(t, "", "")
	crawlProduct(l.analyzer, "stale", -50)
	queueProduct(l.console, 1, "stale", newYork)
	queueProduct(l.console, 2, "fresh", newYork)
	l.wait()
	assert.Empty(t, succeeded(l.console, "summary_wishlist_products"))

	crawlProduct(l.analyzer, "fresh", 1)
	l.wait()
	assert.Equal(t, []string{"2"}, succeeded(l.console, "summary_wishlist_products"))
}

func TestABackDatedRecordHoldsUpNoOtherAndIsOnlyDelayed(t *testing.T) {
	l := startLive(t, "", "")
	queueProduct(l.console, 1, "on time", 0)
	crawlProduct(l.analyzer, "back-dated", -50)
	queueProduct(l.console, 2, "back-dated", -60)
	l.wait()
	crawlProduct(l.analyzer, "on time", 1)
	l.wait()
	assert.Equal(t, []string{"1"}, succeeded(l.console, "summary_wishlist_products"))

	queueProduct(l.console, 3, "unanswered", 0)
	l.wait()
	assert.Equal(t, []string{"1", "2"}, succeeded(l.console, "summary_wishlist_products"))
}

func TestTheLastWriteShowsAnOffsetToCommandsWithoutEvents(t *testing.T) {
	db := reference(t)
	crawlProduct(db, "stale", -50)
	crawlProduct(db, "fresh", 1)
	queueProduct(db, 1, "stale", -9000)
	queueProduct(db, 2, "fresh", newYork-100)
	db.Exec("UPDATE summary_wishlist_products SET updated_at = NOW() + INTERVAL ? MINUTE WHERE id = 1", newYork)
	job := openJob(t, db.URL, allTables, "")

	_, findings, err := job.survey(t.Context())
	require.NoError(t, err)
	require.Len(t, findings, 1)
	assert.Contains(t, findings[0].Problem, "5h before its commit")
	assert.NoError(t, cdc.Refusal(findings))
	pass(t, job)
	assert.Equal(t, []string{"2"}, succeeded(db, "summary_wishlist_products"))

	queueProduct(db, 3, "unanswered", 0)
	pass(t, job)
	assert.Equal(t, []string{"1", "2"}, succeeded(db, "summary_wishlist_products"))
}
