package monitor

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors"
)

// A missing report makes `status` wait and look again.
func TestOnlyAConfiguredPartCanLackAReport(t *testing.T) {
	kind := func(consumer string, opened ...*processors.Processor) processors.Kind {
		open := func(context.Context, processors.Env) ([]*processors.Processor, error) { return opened, nil }
		return processors.Kind{Consumers: []string{consumer}, Open: open}
	}
	configured := kind("crawl", &processors.Processor{Consumers: []*processors.Consumer{{Name: "crawl"}}})
	set, err := processors.Open(t.Context(), []processors.Kind{configured, kind("scanner")}, processors.Env{})
	require.NoError(t, err)
	m := &Monitor{config: &config.Config{}, processors: set}

	require.True(t, m.lacksReport(nil))
	require.False(t, m.lacksReport([]stream.Report{{Part: "crawl"}}))
}
