package crawl

import (
	"context"
	"errors"
	"fmt"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// errAltered means that a table is no longer as it was described, and the join must be loaded again.
var errAltered = errors.New("the table was altered")

// applyRows matches the analyzer's events, which start at from, against the index.
// Events up to the sequence loaded were in the stream when the join was loaded.
// After an error it can be called again with the same events.
func (j *join) applyRows(ctx context.Context, events []cdc.Event, from cdc.Cursor, loaded uint64) error {
	if len(events) > 0 {
		j.analyzerHorizon.Extend()
	}
	found, err := j.matchRows(events, from, loaded)
	for l, all := range found {
		l.tally.examined(len(all))
	}
	return errors.Join(err, j.settle(ctx, found))
}

func (j *join) matchRows(events []cdc.Event, from cdc.Cursor, loaded uint64) (hits, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	found := hits{}
	var bytes int
	for i := range events {
		event := &events[i]
		bytes += len(event.Raw)
		for _, l := range j.lanes {
			// The look-ups at the start covered what a permanent table held by then.
			if event.Table != l.rows.Name || event.Seq <= loaded && !l.rows.temporary {
				continue
			}
			match := found.collect(l, event.Committed)
			var err error
			if l.rows.temporary {
				err = j.seeTemporary(l, event, from, match)
			} else {
				err = l.rows.decode(event.After, match)
			}
			if err != nil && event.Seq > loaded {
				return found, fmt.Errorf("%s: %w: %w", l.rows, errAltered, err)
			}
		}
	}
	j.memory.read += int64(bytes)
	return found, nil
}

// seeTemporary counts the row as it was before, too: it may be older than the stream.
func (j *join) seeTemporary(l *lane, event *cdc.Event, from cdc.Cursor, match sighting) error {
	see := func(key console.Key, crawled mysqldb.Instant) {
		j.memory.add(laneKey{l, key}, crawled, event.Committed, from)
		match(key, crawled)
	}
	return errors.Join(l.rows.decode(event.Before, see), l.rows.decode(event.After, see))
}
