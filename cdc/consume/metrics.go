package consume

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	handled = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "tailrace_consumer_handled_total", Help: "Events or keys that a consumer has handled.",
	}, []string{"consumer"})
	batchSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "tailrace_consumer_batch_seconds", Help: "Time to handle one batch, retries included.",
	}, []string{"consumer"})
	deadLettered = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "tailrace_dead_letters_total", Help: "Events or keys set aside as dead letters.",
	}, []string{"consumer"})
)
