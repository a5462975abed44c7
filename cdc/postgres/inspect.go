package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
)

// Inspect looks in the catalog for what the log does not tell.
func (r *reader) Inspect(ctx context.Context, w *cdc.Writer) (int64, error) {
	retained, tables, err := r.look(ctx)
	if err != nil {
		return 0, err
	}
	var stale []cdc.TableName
	for _, table := range slices.DeleteFunc(tables, func(t table) bool { return !t.Partitioned }) {
		if moved, err := r.watchPartitions(ctx, table); err != nil {
			return 0, err
		} else if moved {
			stale = append(stale, table.name())
		}
	}
	if maps.Equal(r.notes, r.noted) {
		return retained, nil
	}
	r.noted = maps.Clone(r.notes)
	return retained, w.Note(ctx, r.noted, stale)
}

func (r *reader) look(ctx context.Context) (retained int64, tables []table, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	slot, err := r.loadSlot(ctx, r.db)
	if err != nil {
		return 0, nil, fmt.Errorf("look at the slot: %w", err)
	}
	if slot == nil || slot.Holder != r.conn.PID() {
		return 0, nil, errors.New("the server has dropped the replication connection")
	}
	// A slot lets go of confirmed WAL only at certain records, which an idle server stops writing.
	if slot.Stale > 16*humanize.MiByte && time.Since(r.nudged) > 10*time.Second {
		r.nudged = time.Now()
		if _, err := r.touchLog(ctx); err != nil {
			return 0, nil, err
		}
	}
	if _, err := r.unsettled.prune(ctx, r.db); err != nil {
		return 0, nil, err
	}
	if tables, err = loadTables(ctx, r.db, r.publication, cdc.TableNames(r.settings)); err != nil {
		return 0, nil, err
	}
	return slot.Retained, tables, r.stillPublished(tables, r.notes)
}

// partitions is a digest of a table's partitions that stays small however many there are.
// New ones have higher OIDs, so they can be told from changes among the old.
type partitions struct {
	newest      uint32
	oids, files uint64
}

const partitionsFormat = "%d %x %x"

// digestPartitions covers the members, which are in OID order, up to an OID.
func digestPartitions(members []member, newest uint32) partitions {
	var oids, files []byte
	for _, m := range members {
		if m.OID <= newest {
			oids, files = fmt.Appendln(oids, m.OID), fmt.Appendln(files, m.File)
		}
	}
	return partitions{newest, xxhash.Sum64(oids), xxhash.Sum64(files)}
}

// watchPartitions brings a table's note up to date, and reports whether a partition was dropped,
// detached, truncated or attached with rows in it. The log carries none of those.
func (r *reader) watchPartitions(ctx context.Context, t table) (moved bool, err error) {
	_, earlier, _ := strings.Cut(r.notes[t.name()], " ")
	now, then := digestPartitions(t.Members, t.newest()), partitions{}
	r.notes[t.name()] = t.Membership + " " + fmt.Sprintf(partitionsFormat, now.newest, now.oids, now.files)
	if n, _ := fmt.Sscanf(earlier, partitionsFormat, &then.newest, &then.oids, &then.files); n == 0 || now == then {
		return false, nil
	}
	return r.rowsMoved(ctx, t, then)
}

func (r *reader) rowsMoved(ctx context.Context, t table, then partitions) (moved bool, err error) {
	// The rows of a dropped partition must be in the stream before the table is cleared.
	if err := r.Barrier(ctx); err != nil {
		return false, err
	}
	old := digestPartitions(t.Members, then.newest)
	if old.oids != then.oids {
		return true, nil
	}
	if old.files != then.files { // harmless if the whole table was truncated, since that is logged
		if _, logged := r.truncated.LoadAndDelete(t.name()); !logged {
			return true, nil
		}
	}
	for _, m := range t.Members {
		if m.OID > then.newest && !moved && err == nil {
			moved, err = r.cameWithRows(ctx, t, m)
		}
	}
	return moved, err
}

// cameWithRows reports whether a new partition has a row that was written before it was attached.
// It reads through the root, which is all that the user may be allowed to read.
func (r *reader) cameWithRows(ctx context.Context, t table, partition member) (found bool, err error) {
	var bounds string
	if err := r.db.QueryRow(ctx, `SELECT coalesce(pg_get_partition_constraintdef($1), 'true')`, partition.OID).Scan(&bounds); err != nil {
		return false, err
	}
	err = r.db.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_inherits i WHERE inhrelid = $1 AND EXISTS (
		    SELECT FROM `+quote(t.name())+` t WHERE `+bounds+` AND t.tableoid = $1
		       AND (age(t.xmin), i.cmin::text::bigint) > (age(i.xmin), t.cmin::text::bigint)))`, partition.OID).Scan(&found)
	return found, err
}
