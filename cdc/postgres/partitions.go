package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/cdc"
)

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
			oids, files = fmt.Appendln(oids, m.OID, m.Attached), fmt.Appendln(files, m.File)
		}
	}
	return partitions{newest, xxhash.Sum64(oids), xxhash.Sum64(files)}
}

// sighting says that a transaction wrote to a partition. One that came and went between two looks leaves no other trace.
type sighting struct {
	root           cdc.TableName
	partition, xid uint32
}

func (r *reader) takeSightings(wanted func(sighting) bool) (taken []sighting) {
	for key := range r.written.Range {
		if s, _ := key.(sighting); wanted(s) {
			r.written.Delete(s)
			taken = append(taken, s)
		}
	}
	return taken
}

// watchPartitions brings a table's note up to date, and reports whether a partition was dropped,
// detached, truncated or attached with rows in it. The log carries none of those.
func (r *reader) watchPartitions(ctx context.Context, t table, written []sighting) (moved bool, err error) {
	_, earlier, _ := strings.Cut(r.notes[t.name()], " ")
	now, then := digestPartitions(t.Members, t.newest()), partitions{}
	r.notes[t.name()] = t.Membership + " " + fmt.Sprintf(partitionsFormat, now.newest, now.oids, now.files)
	vanished := slices.ContainsFunc(written, func(s sighting) bool {
		return s.root == t.name() && !slices.ContainsFunc(t.Members, func(m member) bool { return m.OID == s.partition })
	})
	if n, _ := fmt.Sscanf(earlier, partitionsFormat, &then.newest, &then.oids, &then.files); n == 0 || now == then && !vanished {
		return false, nil
	}
	// The rows of a dropped partition must be in the stream before the table is cleared.
	if err := r.Barrier(ctx); err != nil {
		return false, err
	}
	if moved = vanished; !moved {
		moved, err = r.rowsMoved(ctx, t, then)
	}
	if moved { // one snapshot serves for them all
		r.takeSightings(func(s sighting) bool { return s.root == t.name() })
	}
	return moved, err
}

func (r *reader) rowsMoved(ctx context.Context, t table, then partitions) (moved bool, err error) {
	old := digestPartitions(t.Members, then.newest)
	// New files are harmless if they all come from truncating the whole table, since that is logged.
	truncation, _ := r.truncated.Load(t.name())
	unlogged := func(m member) bool { return m.OID <= then.newest && m.File != 0 && truncation != m.Changed }
	if old.oids != then.oids || old.files != then.files && slices.ContainsFunc(t.Members, unlogged) {
		return true, nil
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
