package cdc

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	capturedEvents = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "tailrace_captured_events_total", Help: "Events published to a source's stream.",
	}, []string{"source"})
	handled = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "tailrace_consumer_handled_total", Help: "Events or keys that a consumer has handled.",
	}, []string{"consumer"})
	batchSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "tailrace_consumer_batch_seconds", Help: "Time to handle one batch, retries included.",
	}, []string{"consumer"})
	buried = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "tailrace_dead_letters_total", Help: "Events or keys set aside as dead letters.",
	}, []string{"consumer"})
	retries = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "tailrace_retries_total", Help: "Failures after which a part tried again.",
	}, []string{"part"})
)
