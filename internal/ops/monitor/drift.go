package monitor

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// This file finds the ways in which the config file has moved on from what is running.

// TableDigests returns, by part, a digest of the tables that the config gives to each source and sink.
// `run` puts them in its reports, so that a command can tell whether `run` has the config that the command has read.
func TableDigests(c *config.Config) map[string]string {
	digests := map[string]string{}
	for name, source := range c.Sources {
		digests[stream.CapturePart(name)] = source.TablesDigest()
	}
	for name, sink := range c.Sinks {
		digests[name] = sink.TablesDigest()
	}
	return digests
}

// staleTables returns a finding if a part runs with other tables than the config gives it.
func (m *Monitor) staleTables(report stream.Report) []cdc.Finding {
	if wanted := m.tableDigests[report.Part]; report.Tables == "" || wanted == "" || report.Tables == wanted {
		return nil
	}
	return []cdc.Finding{{
		Problem: fmt.Sprintf("it runs in %s with other tables than this config lists", report.Holder),
		Fix:     "give every copy of `run` the same config, and send each a SIGHUP; its log tells if it refuses the config",
	}}
}

// removedFollowers warns of the followers that the config no longer has. The stream keeps all that they have not read, until it is full.
func (m *Monitor) removedFollowers(ctx context.Context, bus *stream.Bus, source string) (findings []cdc.Finding, err error) {
	known, err := bus.Stream(source).Cursors().Followers(ctx)
	for _, name := range known {
		if !slices.Contains(m.processors.Followers(source), name) {
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("the stream keeps its history for %s, which the config no longer has, and so will fill up", name),
				Fix:     fmt.Sprintf("put it back in the config, or run: %s teardown %s --consumer %s", m.program, source, name),
			})
		}
	}
	return findings, err
}
