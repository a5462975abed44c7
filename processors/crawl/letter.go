package crawl

import (
	"context"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/sinks/console"
)

// letterKey names a verified record in a dead letter. It fixes the time and the key that were
// verified, so the verdict outlasts a temporary row and never applies to a record that has moved on.
func letterKey(l *lane, record console.Record) string {
	return fmt.Sprintf("%s %d %s %x", l.name, record.ID, record.Queued, xxhash.Sum64String(string(record.Key)))
}

// Retry marks the record that a dead letter's key names, if it is still as it was verified.
func (j *Job) Retry(ctx context.Context, key string) error {
	if j.cfg.Shadow {
		return errors.New("crawl.shadow is set, so nothing is written; remove it, or drop the letter")
	}
	var name string
	var id uint64
	if _, err := fmt.Sscan(key, &name, &id); err != nil {
		return fmt.Errorf("%q names no record; drop the letter instead", key)
	}
	dataTypes, err := j.dataTypes(name)
	if err != nil {
		return err
	}
	lanes, err := j.lanes(ctx, dataTypes)
	if err != nil {
		return err
	}
	l := lanes[0]
	stored, err := l.records.Fetch(ctx, []uint64{id})
	if err != nil || letterKey(l, stored[id].Record) != key {
		return err
	}
	_, err = l.records.Mark(ctx, []console.Record{stored[id].Record})
	return err
}
