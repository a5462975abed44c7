package postgres

import (
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/cdc"
)

// tableNote is what the catalog said of a table when the stream was last known to match it. It is kept in the
// checkpoints, so that a change which the log does not carry is noticed even if it is made while tailrace is stopped.
type tableNote struct {
	// membership identifies the table's entry in the publication. See table.Membership.
	membership string
	// partitions is zero for a table whose files are not watched. See table.watchFiles.
	partitions partitionDigest
	// keyOID is table.KeyOID, or zero in a note of the first release.
	keyOID uint32
}

const (
	digestFormat = "%d %x %x"
	keyLabel     = " key="
)

// String gives the stored form, such as "16385/16392/741 16388 9f3c 51aa key=16390". The digest in the middle is optional.
func (n tableNote) String() string {
	text := n.membership
	if p := n.partitions; p.newest != 0 {
		text += " " + fmt.Sprintf(digestFormat, p.newest, p.oids, p.files)
	}
	if n.keyOID != 0 {
		text += fmt.Sprint(keyLabel, n.keyOID)
	}
	return text
}

func parseNote(text string) (n tableNote) {
	text, key, _ := strings.Cut(text, keyLabel)
	membership, digest, _ := strings.Cut(text, " ")
	n.membership = membership
	_, _ = fmt.Sscanf(digest, digestFormat, &n.partitions.newest, &n.partitions.oids, &n.partitions.files)
	_, _ = fmt.Sscan(key, &n.keyOID)
	return n
}

// tableOID returns the OID with which the membership begins, or zero if there is none.
func (n tableNote) tableOID() (oid uint32) {
	_, _ = fmt.Sscanf(n.membership, "%d/", &oid)
	return oid
}

// tableNotes holds a note for each table that is or was published.
type tableNotes struct {
	current map[cdc.TableName]tableNote
	// stored is what the stream has.
	stored map[cdc.TableName]string
}

// newTableNotes takes the stream's notes, and starts one for each published table that has none yet.
func newTableNotes(stored map[cdc.TableName]string, tables []table) tableNotes {
	notes := tableNotes{current: map[cdc.TableName]tableNote{}, stored: stored}
	for _, t := range tables {
		if t.Membership != "" {
			notes.current[t.name()] = tableNote{membership: t.Membership, keyOID: t.KeyOID}
		}
	}
	for name, text := range stored {
		notes.current[name] = parseNote(text)
	}
	return notes
}

func (n tableNotes) texts() map[cdc.TableName]string {
	texts := make(map[cdc.TableName]string, len(n.current))
	for name, note := range n.current {
		texts[name] = note.String()
	}
	return texts
}

// namesByOID tells which table each configured name stands for in the stream. It may since have been renamed or dropped.
func (n tableNotes) namesByOID(tables []table) map[uint32]cdc.TableName {
	names := map[uint32]cdc.TableName{}
	for _, t := range tables {
		if _, noted := n.current[t.name()]; !noted {
			names[t.OID] = t.name()
		}
	}
	for name, note := range n.current {
		names[note.tableOID()] = name
	}
	return names
}

// coveredPartitions returns the partitions that are certainly part of a note's digest, so that dropping one would change the digest.
func (n tableNotes) coveredPartitions(tables []table) map[uint32]bool {
	covered := map[uint32]bool{}
	for _, t := range tables {
		if noted := n.current[t.name()].partitions; noted.newest != 0 && digestPartitions(t.Members, noted.newest).oids == noted.oids {
			for _, m := range t.Members {
				covered[m.OID] = m.OID <= noted.newest
			}
		}
	}
	return covered
}

// partitionDigest stands for a table's partitions, and stays small however many there are.
// New partitions have higher OIDs, so adding one can be told from a change among the old ones.
type partitionDigest struct {
	// newest is the highest OID that the digest covers.
	newest uint32
	// oids changes when a partition is dropped, detached or attached, and files when one is truncated or rewritten.
	oids, files uint64
}

// digestPartitions covers the members, which are in OID order, up to an OID.
func digestPartitions(members []member, newest uint32) partitionDigest {
	var oids, files []byte
	for _, m := range members {
		if m.OID <= newest {
			oids, files = fmt.Appendln(oids, m.OID, m.AttachedBy), fmt.Appendln(files, m.File)
		}
	}
	return partitionDigest{newest, xxhash.Sum64(oids), xxhash.Sum64(files)}
}
