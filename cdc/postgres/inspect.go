package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// Inspect looks in the catalog for what the log does not tell.
func (r *reader) Inspect(ctx context.Context, w *capture.Writer) (int64, error) {
	retained, tables, written, err := r.look(ctx)
	if err != nil {
		return 0, err
	}
	var stale []cdc.TableName
	tables = slices.DeleteFunc(tables, func(t table) bool { return !t.Partitioned })
	for _, table := range tables {
		if moved, err := r.watchPartitions(ctx, table, written); err != nil {
			return 0, err
		} else if moved {
			stale = append(stale, table.name())
		}
	}
	if maps.Equal(r.notes, r.noted) && r.followed == nil && stale == nil {
		return retained, nil
	}
	r.noted = maps.Clone(r.notes)
	if err := w.Note(ctx, r.noted, r.followed, stale); err != nil {
		return 0, err
	}
	r.followed = nil
	r.digested.Store(digestedPartitions(tables, r.noted))
	return retained, nil
}

func (r *reader) look(ctx context.Context) (retained int64, tables []table, written []sighting, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	slot, err := r.loadSlot(ctx, r.db)
	if err != nil {
		return 0, nil, nil, fmt.Errorf("look at the slot: %w", err)
	}
	if slot == nil || slot.Holder != r.conn.PID() {
		return 0, nil, nil, errors.New("the server has dropped the replication connection")
	}
	// A slot lets go of confirmed WAL only at certain records, which an idle server stops writing.
	if slot.Stale > 16*humanize.MiByte && time.Since(r.nudged) > 10*time.Second {
		r.nudged = time.Now()
		if _, err := r.touchLog(ctx); err != nil {
			return 0, nil, nil, err
		}
	}
	if _, err := r.unsettled.prune(ctx, r.db); err != nil {
		return 0, nil, nil, err
	}
	written = r.takeSightings(func(s sighting) bool { return !r.unsettled.has(s.xid) })
	if tables, err = loadTables(ctx, r.db, r.publication, cdc.TableNames(r.settings)); err != nil {
		return 0, nil, nil, err
	}
	return slot.Retained, tables, written, r.stillPublished(tables, r.notes)
}
