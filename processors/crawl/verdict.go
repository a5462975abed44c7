package crawl

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// verdicts says of each record, in one sentence, why it has its status. A thousand records take a query for each key column.
func (j *Job) verdicts(ctx context.Context, t *dataType, records []console.Stored) ([]string, error) {
	verdicts := make([]string, 0, len(records))
	for page := range slices.Chunk(records, lookUpSize) {
		latest, err := t.rows().latestCrawls(ctx, page)
		if err != nil {
			return nil, err
		}
		for _, record := range page {
			crawled, found := latest[record.Key]
			verdicts = append(verdicts, j.verdict(t, record, crawled, found))
		}
	}
	return verdicts, nil
}

// latestCrawls returns the time of the newest live row for each of the records' keys that has one. That time may be NoTime.
func (t *analyzerTable) latestCrawls(ctx context.Context, stored []console.Stored) (map[console.Key]mysqldb.Instant, error) {
	records := make([]console.Record, len(stored))
	for i := range stored {
		records[i] = stored[i].Record
	}
	latest := map[console.Key]mysqldb.Instant{}
	for where, args := range t.withKeysOf(records) {
		err := t.query(ctx, fmt.Sprintf("(%s) AND %s", where, t.softDelete.Live("a")), args, func(row mysqldb.Row) {
			crawled := row.Instant(0)
			// Passing a time of its own keeps keys from skipping a row that has none.
			t.keys(t.textOf(row), never, func(key console.Key, _ mysqldb.Instant) {
				if known, seen := latest[key]; !seen || crawled > known {
					latest[key] = crawled
				}
			})
		})
		if err != nil {
			return nil, err
		}
	}
	return latest, nil
}

// verdict explains one record. found says that the analyzer has a row with its key, and crawled is the newest such row's time.
func (j *Job) verdict(t *dataType, record console.Stored, crawled mysqldb.Instant, found bool) string {
	_, inputType, _ := record.Key.Fields()
	updatedAt := t.records().UpdatedAt.Name
	switch {
	case record.Deleted:
		return "it is soft-deleted, so it is left alone"
	case !record.Crawling && found:
		return fmt.Sprintf("it is not Crawling, so it is left alone; %s has a row with this key, but %s may no longer say when the record was queued", t.rows(), updatedAt)
	case !record.Crawling:
		return fmt.Sprintf("it is not Crawling, so it is left alone; %s now has no row with exactly this key", t.rows())
	case record.Key == "" && t.records().Products != nil:
		return fmt.Sprintf("its product, %d, is missing, is soft-deleted or has a NULL in its key, so nothing can match", record.Parent)
	case record.Key == "":
		return "a field of its key is NULL, so nothing can match"
	case record.Queued == mysqldb.NoTime:
		return fmt.Sprintf("its %s is NULL, so nothing can match", updatedAt)
	case t.rows().column(inputType) == nil:
		return fmt.Sprintf("the config names no analyzer column for the input type %q, so nothing can match", inputType)
	case !found:
		return fmt.Sprintf("%s has no row with exactly this key", t.rows())
	case !crawled.After(record.Queued):
		return fmt.Sprintf("no row of %s with this key was crawled after the record was queued", t.rows())
	case j.cfg.Shadow:
		return "a crawl verifies it, but crawl.shadow is set, so only the cron job can mark it"
	}
	return "a crawl verifies it, so it is due to become Success; `tailrace status` shows whether the verifier is behind"
}
