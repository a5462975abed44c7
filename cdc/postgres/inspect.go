package postgres

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// inspectTopic is the topic of the findings that a reader shows in `tailrace status` beside those of Check.
const inspectTopic = "inspection"

// nothingToFix is the fix for a problem that may be over by the time it is found. If it is not, Check gives the real fix.
const nothingToFix = "nothing, unless `tailrace check` reports the table"

// Inspect compares the catalog with the tables' notes, to find the changes that the log does not carry.
func (r *reader) Inspect(ctx context.Context, w *capture.Writer) (int64, error) {
	now, err := r.observe(ctx)
	if err := cmp.Or(r.attachment.Err(), err); err != nil {
		return 0, err
	}
	var (
		unfit []error
		stale []cdc.TableName
	)
	for _, name := range cdc.TableNames(r.settings) {
		if r.from.Suspended[name] {
			continue
		}
		t := now.tables[name]
		if err := r.compareWithNote(name, t); err != nil {
			unfit = append(unfit, err)
			continue
		}
		switch moved, err := r.updateNote(ctx, t, now.checks[t.OID]); {
		case err != nil:
			return 0, err
		case moved:
			stale = append(stale, name)
		}
	}

	texts, done := r.notes.texts(), r.pending.takeDone()
	if !maps.Equal(texts, r.notes.stored) || done != nil || stale != nil {
		if err := w.Note(ctx, texts, done, stale); err != nil {
			return 0, err
		}
		r.notes.stored, r.renamesAsOf = texts, ""
		r.pending.setCovered(r.notes.coveredPartitions(slices.Collect(maps.Values(now.tables))))
	}
	if now.version != r.renamesAsOf {
		if err := w.FindRenames(ctx, func(note string) (cdc.TableName, error) { return r.presentName(ctx, note) }); err != nil {
			return 0, err
		}
		r.renamesAsOf = now.version
	}
	return now.retained, errors.Join(unfit...)
}

// observation is the server at one moment.
type observation struct {
	retained int64
	tables   map[cdc.TableName]table
	// version is the catalog's.
	version string
	// checks are the pending checks whose transactions had become visible before the tables were loaded.
	checks map[uint32][]pendingCheck
}

func (r *reader) observe(parent context.Context) (now observation, err error) {
	ctx, cancel := context.WithTimeout(parent, queryTimeout)
	defer cancel()
	if now.retained, err = r.checkSlot(ctx); err != nil {
		return now, err
	}
	if _, err := r.invisible.prune(ctx, r.db); err != nil {
		return now, err
	}
	now.checks = r.pending.take(func(c pendingCheck) bool { return !r.invisible.has(c.xid) })
	current, err := r.currentCatalog(ctx, r.db)
	if err != nil {
		return now, err
	}
	tables := r.ownTables(current)
	now.version = current.version
	srv, err := loadServer(ctx, r.db)
	if err != nil {
		return now, err
	}
	findings := srv.checkStandbys()
	now.tables = make(map[cdc.TableName]table, len(tables))
	for _, t := range tables {
		now.tables[t.name()], findings = t, append(findings, checkFullIdentity(t)...)
	}
	capture.SetFindings(parent, inspectTopic, findings...)
	return now, nil
}

// checkSlot returns the bytes of WAL that the slot keeps. It fails if the server no longer has our replication connection.
func (r *reader) checkSlot(ctx context.Context) (retained int64, err error) {
	slot, err := r.loadSlot(ctx, r.db)
	if err != nil {
		return 0, err
	}
	if slot == nil || slot.Holder != r.log.pid {
		return 0, errors.New("the server has dropped the replication connection")
	}
	// A slot lets go of confirmed WAL only at certain records, which an idle server stops writing. Any commit starts them again.
	if slot.RetainedConfirmed > 16*humanize.MiByte && time.Since(r.flushedAt) > 10*time.Second {
		r.flushedAt = time.Now()
		_, err = r.flushLog(ctx)
	}
	return slot.Retained, err
}

// compareWithNote returns a cdc.TableError unless a name still stands for the same table, which has a key
// and has been published in the same way all along. t is the zero table if there is none of that name.
func (r *reader) compareWithNote(name cdc.TableName, t table) error {
	switch note, noted := r.notes.current[name]; {
	case t.OID == 0:
		return missingChanges(name, "table %s was dropped or renamed", name)
	case !noted:
		return missingChanges(name, "table %s could not be added to publication %s, as happens while it is locked", name, r.publication)
	case note.tableOID() != t.OID:
		return replaced(name)
	case t.KeyOID == 0:
		return missingChanges(name, "the primary key of %s was dropped", name)
	case note.membership != t.Membership:
		return missingChanges(name, "table %s is no longer in publication %s as it was: it was taken out, if only for a while, or the publication was altered",
			name, r.publication)
	}
	return nil
}

// missingChanges returns the cdc.TableError for a table of which the log lacks some changes. Those that it has are still published.
func missingChanges(name cdc.TableName, problem string, args ...any) error {
	return &cdc.TableError{Finding: table{Schema: name.Schema, Name: name.Name}.incomplete(nothingToFix, problem, args...)}
}

func replaced(name cdc.TableName) error {
	return missingChanges(name, "table %s was replaced by another of the same name", name)
}

// updateNote brings a table's note up to date, and reports whether the table must be cleared and read again.
func (r *reader) updateNote(ctx context.Context, t table, checks []pendingCheck) (stale bool, err error) {
	old, note := r.notes.current[t.name()], tableNote{membership: t.Membership, keyOID: t.KeyOID}
	if t.watchFiles() {
		note.partitions = digestPartitions(t.Members, t.Members[len(t.Members)-1].OID)
	}
	r.notes.current[t.name()] = note
	keyChanged := old.keyOID != 0 && old.keyOID != note.keyOID
	filesChanged := old.partitions.newest != 0 && old.partitions != note.partitions
	if stale = lostPartition(t, checks); !stale && !keyChanged && !filesChanged {
		return false, nil
	}

	// The changes from before must be in the stream before the table is cleared, or they would follow the fresh rows.
	if err := r.Barrier(ctx); err != nil {
		return false, err
	}
	ofTable := func(c pendingCheck) bool { return c.table == t.OID }
	if keyChanged {
		// While a table has no key, its rows can share or swap key values, and applying such changes by key loses rows.
		unkeyed := func(c pendingCheck) bool { return ofTable(c) && c.partition == 0 }
		stale = stale || slices.ContainsFunc(checks, unkeyed) || len(r.pending.take(unkeyed)) > 0
	}
	if filesChanged && !stale {
		stale, err = r.rowsMoved(ctx, t, old.partitions)
	}
	if stale { // one snapshot serves for all writes to partitions so far
		r.pending.take(func(c pendingCheck) bool { return ofTable(c) && c.partition != 0 })
	}
	return stale, err
}
