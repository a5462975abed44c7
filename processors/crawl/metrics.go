package crawl

import (
	"context"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
)

var (
	examinedTotal = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "tailrace_crawl_examined_total",
		Help: "Crawling records that were looked up in the analyzer or matched by one of its rows.",
	}, []string{"data_type"})
	updatedTotal = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "tailrace_crawl_updated_total",
		Help: "Records that were marked Success.",
	}, []string{"data_type"})
	indexed = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "tailrace_crawl_index_records",
		Help: "Crawling records in the index.",
	}, []string{"data_type"})
	oldestAge = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "tailrace_crawl_oldest_crawling_seconds",
		Help: "Time since the oldest Crawling record was queued, or 0 if there is none.",
	}, []string{"data_type"})
	remembered = promauto.NewGauge(prometheus.GaugeOpts{
		Name: "tailrace_crawl_remembered_rows",
		Help: "Keys of temporary analyzer rows that are held for records still to come.",
	})
	verdicts = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "tailrace_crawl_shadow_verdicts_total",
		Help: "In shadow mode, records that were verified by both, tailrace_only or other_only.",
	}, []string{"data_type", "verified_by"})
	latency = promauto.NewHistogram(prometheus.HistogramOpts{
		Name:    "tailrace_crawl_latency_seconds",
		Help:    "Time from the commit that completes a match to the commit of its Success.",
		Buckets: prometheus.ExponentialBuckets(0.001, 2, 20),
	})
)

// counters count one data type's records, for the metrics and for the next log line.
type counters struct {
	typeName                          string
	examinedMetric, updatedMetric     prometheus.Counter
	examinedUnlogged, updatedUnlogged atomic.Int64
}

func newCounters(typeName string) *counters {
	return &counters{
		typeName:       typeName,
		examinedMetric: examinedTotal.WithLabelValues(typeName),
		updatedMetric:  updatedTotal.WithLabelValues(typeName),
	}
}

func (c *counters) examined(records int) {
	c.examinedMetric.Add(float64(records))
	c.examinedUnlogged.Add(int64(records))
}

func (c *counters) updated(records int) {
	c.updatedMetric.Add(float64(records))
	c.updatedUnlogged.Add(int64(records))
}

// log writes and returns the counts since the last call. It is silent when there are none.
func (c *counters) log(ctx context.Context) (examined, updated int64) {
	examined, updated = c.examinedUnlogged.Swap(0), c.updatedUnlogged.Swap(0)
	if examined > 0 || updated > 0 {
		zerolog.Ctx(ctx).Info().Str("data_type", c.typeName).Int64("examined", examined).Int64("updated", updated).Msg("verified crawls")
	}
	return examined, updated
}
