package crawl

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

func namesOf(cases []Case) (names []string) {
	for _, c := range cases {
		names = append(names, fmt.Sprint(strings.TrimPrefix(c.DataType, "Summary"), c.ID))
	}
	return names
}

func TestStuckRecordsHaveTheVerdictsOfExplain(t *testing.T) {
	job := openJob(t, reference(t, sample).URL, allTables, "")
	all, err := job.Stuck(t.Context(), StuckQuery{OlderThan: StuckAfter})
	require.NoError(t, err)
	require.Len(t, all.Records, 20)
	for _, c := range all.Records {
		explained, err := job.Explain(t.Context(), c.DataType, c.ID)
		require.NoError(t, err)
		assert.Equal(t, explained[0].Verdict, c.Verdict)
		if nearest := explained[0].Nearest; strings.HasPrefix(c.Verdict, "a crawl verifies it") {
			assert.Equal(t, "verifies it", nearest[0].Remark)
		} else if len(nearest) > 0 {
			assert.NotEmpty(t, nearest[0].Differences)
		}
	}

	var paged []Case
	for skip := 0; skip < 24; skip += 3 {
		page, err := job.Stuck(t.Context(), StuckQuery{OlderThan: StuckAfter, Skip: skip, Limit: 3})
		require.NoError(t, err)
		assert.Equal(t, 20, page.Total)
		paged = append(paged, page.Records...)
	}
	assert.Equal(t, namesOf(all.Records), namesOf(paged))
}

func TestReportCountsLiveRecordsAndOutlastsAMissingTable(t *testing.T) {
	db := reference(t, `SET @mode = @@sql_mode, sql_mode = '';
		ALTER TABLE summary_wishlist_categories ADD deleted_at timestamp NULL;
		INSERT INTO summary_wishlist_categories (id, mall_id, category_id, crawl_status, updated_at, deleted_at) VALUES
			(1, 1, 'a', 1, NULL, NULL), (2, 1, 'a', 1, '0000-00-00', NULL), (3, 1, 'a', 1, NOW() - INTERVAL 2 HOUR, NULL),
			(4, 1, 'a', 1, NOW() - INTERVAL 9 HOUR, NOW()), (5, 1, 'a', 1, NOW() - INTERVAL 5 MINUTE, NULL), (6, 1, 'a', 3, NOW() - INTERVAL 9 HOUR, NULL);
		INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES (1, 1, 'パパ', 1, NOW() - INTERVAL 3 HOUR);
		INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, 'ハハ', NOW());
		DROP TABLE reviews; SET sql_mode = @mode`)
	job := openJob(t, db.URL, allTables, "")
	report, err := job.Report(t.Context(), StuckQuery{OlderThan: StuckAfter, Limit: 10})
	require.NoError(t, err)
	assert.Equal(t, []string{"SearchQuery1", "Category3", "Category1", "Category2"}, namesOf(report.Stuck.Records))
	assert.Equal(t, "spelled differently", report.Stuck.Records[0].Nearest[0].Remark)
	assert.Contains(t, report.Stuck.Findings[0].Problem, "SummaryProductReview is not being verified")

	require.Len(t, report.Types, 3)
	assert.Nil(t, report.Types[0].OldestSeconds)
	categories := report.Types[1]
	assert.Equal(t, []console.Count{{Status: "Crawling (1)", Records: 4}, {Status: "Failed (3)", Records: 1}}, categories.Statuses)
	assert.Equal(t, 3, categories.Stuck)
	assert.InDelta(t, 2*3600, *categories.OldestSeconds, 600)

	report, err = job.Report(t.Context(), StuckQuery{DataType: "summarycategory", OlderThan: time.Minute, Limit: 2})
	require.NoError(t, err)
	assert.Equal(t, []string{"Category3", "Category5"}, namesOf(report.Stuck.Records))
	assert.Equal(t, 4, report.Stuck.Total)
	assert.Equal(t, 1, report.Types[2].Stuck, "the other data types are still summed up")

	report, err = job.Report(t.Context(), StuckQuery{OlderThan: 24 * time.Hour, Limit: 2})
	require.NoError(t, err)
	assert.InDelta(t, 2*3600, *report.Types[1].OldestSeconds, 600, "the oldest record need not be stuck")
}

func TestAgesFollowTheConsolesZone(t *testing.T) {
	datetimes := strings.NewReplacer(" timestamp NULL", " datetime NULL")
	db := testkit.MySQL(t, datetimes.Replace(schemas.Analyzer), datetimes.Replace(schemas.Console),
		`SET @tokyo = UTC_TIMESTAMP() + INTERVAL 9 HOUR;
		INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES (1, 1, 'a', 1, @tokyo - INTERVAL 2 HOUR), (2, 1, 'b', 1, @tokyo)`)
	for settings, warned := range map[string]bool{"console_time_zone: Asia/Tokyo, analyzer_time_zone: Asia/Tokyo": false, "": true} {
		list, err := openJob(t, db.URL, allTables, settings).Stuck(t.Context(), StuckQuery{OlderThan: StuckAfter})
		require.NoError(t, err)
		require.Equal(t, []string{"SearchQuery1"}, namesOf(list.Records), settings)
		assert.InDelta(t, 2*3600, *list.Records[0].AgeSeconds, 1000, settings)
		assert.Equal(t, warned, len(list.Findings) > 0, settings)
	}
}

func TestIndexKnowsItsOldestRecord(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	x, times := newIndex(), map[uint64]mysqldb.Instant{}
	for range 5000 {
		id, queued := random.Uint64N(6), []mysqldb.Instant{mysqldb.NoTime, 1, 2, 3, 4}[random.IntN(5)]
		if delete(times, id); random.IntN(3) == 0 {
			x.remove(id)
		} else if x.put(console.Record{ID: id, Queued: queued}); queued != mysqldb.NoTime {
			times[id] = queued
		}
		want := mysqldb.NoTime
		for _, at := range times {
			if want == mysqldb.NoTime || at < want {
				want = at
			}
		}
		if random.IntN(2) == 0 {
			require.Equal(t, want, x.firstQueued())
		}
	}
}
