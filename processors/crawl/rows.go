package crawl

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

// errAltered means that a table is no longer as it was described, and the join must be loaded again.
var errAltered = errors.New("the table was altered")

// applyRows matches the analyzer's events, which start at from, against the index.
// After an error it can be called again with the same events.
func (j *join) applyRows(ctx context.Context, events []cdc.Event, from stream.Cursor) error {
	if len(events) > 0 {
		j.analyzerHorizon.Extend()
	}
	found, err := j.matchRows(events, from)
	for l, all := range found {
		l.tally.examined(len(all))
	}
	return errors.Join(err, j.settle(ctx, found))
}

func (j *join) matchRows(events []cdc.Event, from stream.Cursor) (hits, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	found := hits{}
	var bytes int
	for i := range events {
		event := &events[i]
		bytes += len(event.Raw)
		for _, l := range j.lanes {
			if event.Table != l.rows.Name {
				continue
			}
			match := found.collect(l, event.Committed)
			var err error
			if l.rows.temporary {
				err = j.seeTemporary(l, event, from, match)
			} else {
				err = l.rows.decode(event.After, match)
			}
			if err != nil {
				return found, fmt.Errorf("%s: %w: %w", l.rows, errAltered, err)
			}
		}
	}
	j.memory.read += int64(bytes)
	return found, nil
}

// recall matches and remembers the temporary rows between two cursors, which the look-ups may have come too late for.
// The index was loaded after them, so the memory may forget what does not fit. Nothing else may use the join meanwhile.
func (j *join) recall(ctx context.Context, s *stream.Stream, from, to stream.Cursor) (err error) {
	var tables []cdc.TableName
	for _, l := range j.lanes {
		if l.rows.temporary && !slices.Contains(tables, l.rows.Name) {
			tables = append(tables, l.rows.Name)
		}
	}
	found := hits{}
	j.memory.read, err = s.History().Skim(ctx, from, to, tables, func(event *cdc.Event, before stream.Cursor, passed int64) {
		j.memory.read = passed
		for _, l := range j.lanes {
			if l.rows.temporary && event.Table == l.rows.Name {
				_ = j.seeTemporary(l, event, before, found.collect(l, event.Committed)) // a row from before a migration may lack a column
			}
		}
		j.memory.makeRoom()
	})
	if err != nil {
		return err
	}
	return j.settle(ctx, found)
}

// seeTemporary counts the row as it was before, too: it may be older than the stream.
func (j *join) seeTemporary(l *lane, event *cdc.Event, from stream.Cursor, match sighting) error {
	see := func(key console.Key, crawled mysqldb.Instant) {
		j.memory.add(laneKey{l, key}, crawled, event.Committed, from)
		match(key, crawled)
	}
	return errors.Join(l.rows.decode(event.Before, see), l.rows.decode(event.After, see))
}
