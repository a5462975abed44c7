package mysql

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// BenchmarkReader has NATS in another process, so that a profile shows only reading and publishing.
func BenchmarkReader(b *testing.B) {
	for name, perTransaction := range map[string]int{"snapshot": 1000, "log": 100, "single": 1} {
		b.Run(name, func(b *testing.B) {
			rows := min(200_000, 20_000*perTransaction)
			db := testkit.MySQL(b, schemas.Analyzer, fmt.Sprintf(`CREATE PROCEDURE fill() BEGIN DECLARE done int DEFAULT 0; WHILE done < %d DO
				INSERT INTO products (mall_id, mall_product_id, jan_code, crawl_created_at)
				WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < %d)
				SELECT 1, CONCAT('B0', 10000000 + done + n), 4900000000000 + done + n, NOW() FROM s;
				SET done = done + %[2]d; END WHILE; END`, rows, perTransaction))
			p := newPipeTo(b, testkit.StartNATS(b).URL, db.URL, "products").start().sync()
			var spent int64
			for b.Loop() {
				b.StopTimer()
				p.stop()
				if name == "snapshot" {
					db.Exec("TRUNCATE products; CALL fill()")
					p = newPipeTo(b, testkit.StartNATS(b).URL, db.URL, "products")
				} else {
					db.Exec("CALL fill()")
				}
				b.StartTimer()
				before := processorTime(b)
				p.start().sync()
				spent += processorTime(b) - before
			}
			b.ReportMetric(float64(spent)/float64(b.N*rows), "cpu-ns/row")
		})
	}
}

func processorTime(b *testing.B) (nanoseconds int64) {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}
