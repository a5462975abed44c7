package cdc

import (
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
)

// rateWindow is the least time over which a rate is taken, once a part has run that long.
const rateWindow = 5 * time.Second

// meter turns the running total of a part's work into a rate.
type meter struct {
	older, newer tally
	total        float64
}

type tally struct {
	at    time.Time
	total float64
}

// measure brings Rate and Progressed up to date.
func (r *Report) measure() {
	now, m := tally{time.Now(), workDone(r.Part)}, &r.meter
	switch {
	case m.older.at.IsZero():
		m.older, m.newer, m.total = now, now, now.total
		return
	case now.at.Sub(m.newer.at) >= rateWindow:
		m.older, m.newer = m.newer, now
	}
	if now.total != m.total {
		m.total, r.Progressed = now.total, now.at
	}
	r.Rate = (now.total - m.older.total) / max(now.at.Sub(m.older.at), leaseRenewal).Seconds()
}

// workDone returns the events or keys that a part has handled in this process.
func workDone(part string) float64 {
	counters := handled
	label, captures := strings.CutPrefix(part, CapturePart(""))
	if captures {
		counters = capturedEvents
	}
	var metric dto.Metric
	_ = counters.WithLabelValues(label).Write(&metric) // a counter always can
	return metric.GetCounter().GetValue()
}
