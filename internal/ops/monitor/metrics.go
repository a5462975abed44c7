package monitor

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// These gauges describe the whole installation, so every copy gives the same values: take their max, not their sum.
var (
	healthy     = gauge("healthy", "Whether `tailrace status` finds no problem.")
	natsUp      = gauge("nats_up", "Whether NATS answers this copy.")
	storeUp     = gauge("store_up", "Whether a processor's store answers this copy.", "processor")
	partState   = gauge("part_state", "1 for the state that a part is in, 0 for the others.", "part", "state")
	partProblem = gauge("part_problem", "Whether a part goes on only by leaving something out, such as a table that cannot be captured.", "part")

	sourceLag      = gauge("source_lag_seconds", "Age of the changes being read or, if none can be, the time since any could.", "source")
	sourceRetained = gauge("source_retained_bytes", "WAL or binlog that the source holds for tailrace.", "source")
	sourceSnapshot = gauge("source_snapshot_tables", "Tables whose snapshot is unfinished.", "source")
	streamMessages = gauge("stream_messages", "Messages in a source's stream.", "source")
	streamBytes    = gauge("stream_bytes", "Size of a source's stream.", "source")
	streamMaxBytes = gauge("stream_max_bytes", "Size at which a source's stream holds capture back.", "source")

	consumerPending     = gauge("consumer_pending", "Events or keys that a consumer has not finished.", "consumer", "stream")
	consumerInFlight    = gauge("consumer_in_flight", "Messages delivered to a consumer and not finished.", "consumer", "stream")
	consumerRedelivered = gauge("consumer_redelivered", "Unfinished messages that were delivered more than once.", "consumer", "stream")
	consumerLag         = gauge("consumer_lag_seconds", "Age of the oldest work that a consumer has not finished.", "consumer", "stream")
	consumerLost        = gauge("consumer_lost", "Messages that expired before a consumer read them.", "consumer", "stream")
	consumerLetters     = gauge("consumer_dead_letters", "Dead letters that await a retry or a drop.", "consumer", "stream")
)

var partStates = []stream.State{stream.Running, stream.Starting, stream.Retrying, stream.Full, stream.Stopped, Stalled, Down}

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("tailrace_"+name, help, labels, nil)
}

// Describe implements prometheus.Collector. It describes nothing, since the processors add gauges of their own.
func (m *Monitor) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector. What is not known is left out, and never given as zero.
func (m *Monitor) Collect(out chan<- prometheus.Metric) {
	s, g := m.Status(context.Background()), gauges(out)
	g.flag(healthy, s.Healthy)
	g.flag(natsUp, s.natsErr == nil)
	for _, store := range s.stores {
		g.store(store)
	}
	if s.natsErr != nil {
		return
	}

	states, problems := map[string]stream.State{}, map[string]bool{}
	for _, source := range s.Sources {
		states[stream.CapturePart(source.Name)] = source.State
		problems[stream.CapturePart(source.Name)] = cdc.Refusal(source.findings) != nil
		g.source(source)
	}
	for _, consumer := range s.Consumers {
		if consumer.State != External && states[consumer.Name] != Stalled {
			states[consumer.Name], problems[consumer.Name] = consumer.State, cdc.Refusal(consumer.findings) != nil
		}
		g.consumer(consumer)
	}
	for part, actual := range states {
		g.flag(partProblem, problems[part], part)
		for _, state := range partStates {
			g.flag(partState, state == actual, part, string(state))
		}
	}
}

type gauges chan<- prometheus.Metric

func (g gauges) set(description *prometheus.Desc, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(description, prometheus.GaugeValue, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(description, err)
	}
	g <- metric
}

func (g gauges) flag(description *prometheus.Desc, on bool, labels ...string) {
	var value float64
	if on {
		value = 1
	}
	g.set(description, value, labels...)
}

func (g gauges) store(s storeStatus) {
	g.flag(storeUp, s.err == nil, s.processor)
	g.flag(gauge(s.processor+"_store_up", "Whether "+s.title+" answers this copy."), s.err == nil)
	if s.err == nil {
		for _, total := range s.Totals {
			g.set(gauge(s.processor+"_"+total.Name, total.Help), float64(total.Value))
		}
	}
}

func (g gauges) source(s Source) {
	g.set(sourceLag, s.LagSeconds, s.Name)
	if s.RetainedBytes != nil {
		g.set(sourceRetained, float64(*s.RetainedBytes), s.Name)
	}
	g.set(sourceSnapshot, float64(len(s.Snapshots)), s.Name)
	g.set(streamMessages, float64(s.Stream.Messages), s.Name)
	g.set(streamBytes, float64(s.Stream.Bytes), s.Name)
	g.set(streamMaxBytes, float64(s.Stream.MaxBytes), s.Name)
}

func (g gauges) consumer(c Consumer) {
	g.set(consumerPending, float64(c.Pending), c.Name, c.Stream)
	g.set(consumerInFlight, float64(c.InFlight), c.Name, c.Stream)
	g.set(consumerRedelivered, float64(c.Redelivered), c.Name, c.Stream)
	g.set(consumerLag, c.LagSeconds, c.Name, c.Stream)
	g.set(consumerLost, float64(c.Lost), c.Name, c.Stream)
	g.set(consumerLetters, float64(c.DeadLetters), c.Name, c.Stream)
}
