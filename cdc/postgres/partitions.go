package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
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

// notedPartitions returns the digest in a table's note, if it has one yet.
func notedPartitions(note string) (p partitions, found bool) {
	_, digest, _ := strings.Cut(note, " ")
	n, _ := fmt.Sscanf(digest, partitionsFormat, &p.newest, &p.oids, &p.files)
	return p, n > 0
}

// digestedPartitions returns the partitions that are certainly among those of the notes' digests.
func digestedPartitions(tables []table, notes map[cdc.TableName]string) *map[uint32]bool {
	digested := map[uint32]bool{}
	for _, t := range tables {
		if then, found := notedPartitions(notes[t.name()]); found && digestPartitions(t.Members, then.newest).oids == then.oids {
			for _, m := range t.Members {
				digested[m.OID] = m.OID <= then.newest
			}
		}
	}
	return &digested
}

// sighting says that a transaction wrote to a partition. One that came and went between two looks leaves no other trace.
type sighting struct{ root, partition, xid uint32 }

const leadFormat = "%d %d %d"

func (s sighting) lead() string { return fmt.Sprintf(leadFormat, s.root, s.partition, s.xid) }

// sight holds a sighting for the next look. Unless a digest covers the partition, the stream
// gets it too: this reader may stop before it looks, and the next would resume past the write.
func (r *reader) sight(w *capture.Writer, s sighting) error {
	if (*r.digested.Load())[s.partition] {
		r.written.LoadOrStore(s, false)
		return nil
	}
	r.written.Store(s, true)
	return w.AddPendingCheck(s.lead())
}

// resumeSightings takes up what an earlier reader left unchecked.
func (r *reader) resumeSightings(leads []string) error {
	for _, lead := range leads {
		var s sighting
		if _, err := fmt.Sscanf(lead, leadFormat, &s.root, &s.partition, &s.xid); err != nil {
			return fmt.Errorf("read the stream's lead %q: %w", lead, err)
		}
		r.written.Store(s, true)
		r.unsettled.add(s.xid)
	}
	return nil
}

func (r *reader) takeSightings(wanted func(sighting) bool) (taken []sighting) {
	for key, isLead := range r.written.Range {
		if s, _ := key.(sighting); wanted(s) {
			r.written.Delete(s)
			taken = append(taken, s)
			if isLead == true {
				r.followed = append(r.followed, s.lead())
			}
		}
	}
	return taken
}

// watchPartitions brings a table's note up to date, and reports whether a partition was dropped,
// detached, truncated or attached with rows in it. The log carries none of those.
func (r *reader) watchPartitions(ctx context.Context, t table, written []sighting) (moved bool, err error) {
	then, found := notedPartitions(r.notes[t.name()])
	now := digestPartitions(t.Members, t.newest())
	r.notes[t.name()] = t.Membership + " " + fmt.Sprintf(partitionsFormat, now.newest, now.oids, now.files)
	vanished := slices.ContainsFunc(written, func(s sighting) bool {
		return s.root == t.OID && !slices.ContainsFunc(t.Members, func(m member) bool { return m.OID == s.partition })
	})
	if !vanished && (!found || now == then) {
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
		r.takeSightings(func(s sighting) bool { return s.root == t.OID })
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
