package postgres

import (
	"context"
	"slices"
	"sync"
)

// watchFiles reports whether rows can come or go without being logged, in ways that only the table's files and partitions show.
// That is so for a partitioned table. It is also so in a publication FOR ALL TABLES, which lets a table be UNLOGGED for a while.
func (t table) watchFiles() bool { return t.Partitioned || t.PublishedWithAll }

// truncations holds the transaction in which the log last emptied each table, by the table's OID.
type truncations struct{ sync.Map }

// explains reports whether a member's present file was made by a TRUNCATE of the whole table, which is logged.
func (t *truncations) explains(table uint32, m member) bool {
	xid, _ := t.Load(table)
	return xid == m.ChangedBy
}

// lostPartition reports whether the log has written to a partition that the table no longer has.
func lostPartition(t table, checks []pendingCheck) bool {
	return slices.ContainsFunc(checks, func(c pendingCheck) bool {
		return c.partition != 0 && !slices.ContainsFunc(t.Members, func(m member) bool { return m.OID == c.partition })
	})
}

// rowsMoved reports whether, since a digest was taken, a partition was dropped, detached, truncated,
// rewritten, or attached with rows in it. The log carries none of those. It must have been read up to the present.
func (r *reader) rowsMoved(ctx context.Context, t table, noted partitionDigest) (moved bool, err error) {
	old := digestPartitions(t.Members, noted.newest)
	unexplained := func(m member) bool { return m.OID <= noted.newest && m.File != 0 && !r.truncations.explains(t.OID, m) }
	if old.oids != noted.oids || old.files != noted.files && slices.ContainsFunc(t.Members, unexplained) {
		return true, nil
	}
	for _, m := range t.Members {
		if m.OID > noted.newest && !moved && err == nil {
			moved, err = r.hasUnloggedRows(ctx, t, m)
		}
	}
	if isRefusal(err) { // the role may not read the table, say; in doubt it is read again
		return true, nil
	}
	return moved, err
}

// hasUnloggedRows reports whether a new partition has a row that the log may lack: one that was written before the
// partition was attached or, if the partition has been rewritten as by SET LOGGED, any row at all.
// It reads through the root, which may be all that the role is allowed to read.
func (r *reader) hasUnloggedRows(ctx context.Context, t table, partition member) (found bool, err error) {
	var bounds string
	if err := r.db.QueryRow(ctx, `SELECT coalesce(pg_get_partition_constraintdef($1), 'true')`, partition.OID).Scan(&bounds); err != nil {
		return false, err
	}
	// A table's first file has the number of its OID.
	rewritten := partition.File != partition.OID && !r.truncations.explains(t.OID, partition)
	err = r.db.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_inherits i WHERE inhrelid = $1 AND EXISTS (
		    SELECT FROM `+quote(t.name())+` t WHERE `+bounds+` AND t.tableoid = $1
		       AND ($2 OR (age(t.xmin), i.cmin::text::bigint) > (age(i.xmin), t.cmin::text::bigint))))`, partition.OID, rewritten).Scan(&found)
	return found, err
}
