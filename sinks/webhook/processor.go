// Package webhook is the sink that posts a source's events to an HTTP endpoint.
//
// It sends one request at a time, so events arrive in the stream's order. Its cursor is saved
// in NATS about once a second, so a crash makes it send that last second's events again.
package webhook

import (
	"context"
	"fmt"

	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors"
)

// ProcessorKind builds a processor for each of the config's sinks that has a webhook.
var ProcessorKind = processors.Kind{Section: "sinks", Open: openProcessors}

// sink is one configured webhook.
type sink struct {
	settings *config.Sink
	// source and catalog are the settings and the database of the source that it follows.
	source   *config.Source
	catalog  capture.Source
	endpoint *endpoint
}

func openProcessors(_ context.Context, env processors.Env) (opened []*processors.Processor, err error) {
	for _, settings := range env.Config.SinkList() {
		if settings.URL == "" {
			continue
		}
		s := &sink{settings: settings, source: env.Config.Sources[settings.Source], catalog: env.Sources[settings.Source]}
		if s.endpoint, err = newEndpoint(settings.Webhook); err != nil {
			return opened, fmt.Errorf("sinks.%s: %w", settings.Name, err)
		}
		consumer := &processors.Consumer{
			Name: settings.Name, Job: "Posts to a webhook", Sources: []string{settings.Source},
			Run: s.run, Retry: s.retry, Replay: processors.Replay{Events: s.replay, All: s.replayAll},
		}
		opened = append(opened, &processors.Processor{
			Name: "sink " + settings.Name, Consumers: []*processors.Consumer{consumer},
			Check: s.endpoint.check, Close: s.endpoint.client.CloseIdleConnections,
		})
	}
	return opened, nil
}
