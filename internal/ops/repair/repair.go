// Package repair holds the repairs that a command or the dashboard can make: replays (replay.go), retrying and
// dropping dead letters (retry.go), and waiting for a snapshot or forgetting a follower (source.go).
// Teardown is in package ownership.
//
// Replays and retries work from the calling process and move no consumer. They apply no old data: the
// processors only process the present state of the rows or keys that the old messages name.
package repair

import (
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors"
)

// Kit holds what repairs need.
type Kit struct {
	Config     *config.Config
	Bus        *stream.Bus
	Processors processors.Set
}

// Consumer returns the named consumer, unless it does not exist or the config lets it write nothing.
func (k Kit) Consumer(name string) (*processors.Consumer, error) {
	consumer, err := k.Processors.Consumer(name)
	if err != nil {
		return nil, err
	}
	return consumer, consumer.Replay.Refusal
}
