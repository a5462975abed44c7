package crawl

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// BenchmarkUnmatchedRow measures what one analyzer row costs beside 100,000 Crawling records.
func BenchmarkUnmatchedRow(b *testing.B) {
	job := openJob(b, reference(b).URL, allTables, "")
	types, err := job.typesNamed(b.Context(), "")
	require.NoError(b, err)
	m := job.newMatcher(types)
	for _, t := range types {
		events := make([]cdc.Event, 100_000)
		for i := range events {
			t.index.put(console.Record{ID: uint64(i), Key: console.NewKey("2", "", fmt.Sprint(i)), Queued: mysqldb.Instant(i)})
			events[i] = cdc.Event{Op: cdc.Create, Table: t.rows().Name, Seq: 1, Committed: time.Now(), After: cdc.Row(fmt.Sprintf(
				`{"id":%[1]d,"mall_id":1,"mall_product_id":"B%09[1]d","jan_code":"49%011[1]d","input_type":"asin",`+
					`"category_id":"%[1]d","keyword":"寿司 %[1]d","crawl_created_at":"2026-01-01T10:00:00Z"}`, i))}
		}
		b.Run(t.name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i = (i + 1) % len(events) {
				m.matchRows(events[i:i+1], stream.Cursor{})
				m.cache.makeRoom()
			}
		})
	}
}
