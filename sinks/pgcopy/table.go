package pgcopy

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// table is one of the source's tables, and its copy if it is wanted.
type table struct {
	name   cdc.TableName
	wanted bool
	// description is that of the table's latest event, or nil.
	description *cdc.Description
	// stored is state as the database has it.
	state, stored tableState

	// seen is what the catalog last said of the copy. layout is nil if that is missing or refused, or has not been read.
	seen    pgtable.Table
	layout  *pgtable.Layout
	refused bool
	// twin is set while a snapshot goes into a table of its own.
	twin     *pgtable.Layout
	findings []cdc.Finding

	// overlaps says that the snapshot may bring rows that are written already, or that the log will bring.
	overlaps bool
	// asked says that a snapshot was asked for, and has not begun.
	asked bool
}

func (s *session) table(name cdc.TableName) *table {
	t := s.tables[name]
	if t == nil {
		t = &table{name: name, wanted: s.Wants(name), state: tableState{Source: name}, stored: tableState{Source: name}, overlaps: true}
		s.tables[name] = t
	}
	return t
}

// targets returns the layouts through which a change from the log must be written.
func (t *table) targets() []*pgtable.Layout {
	var targets []*pgtable.Layout
	if t.layout != nil && !t.state.Frozen {
		targets = append(targets, t.layout)
	}
	if t.twin != nil {
		targets = append(targets, t.twin)
	}
	return targets
}

// reclaim restores tailrace's lines in the comment of a table whose comment a user has replaced.
func reclaim(found pgtable.Table, state tableState) pgtable.Table {
	if found.Foreign() && found.OID == state.OID {
		return found.Reclaim(state.Comment)
	}
	return found
}

// predatesExclusion reports whether a table that the copy has never had is described with a column that the config
// excludes. A new sink meets that in the stream's history. It passes over those events, so that the column is never written.
func (s *session) predatesExclusion(t *table) bool {
	if t.state.OID != 0 {
		return false
	}
	entry, _ := s.source.Table(t.name.Schema, t.name.Name)
	return slices.ContainsFunc(t.description.Columns, func(c cdc.Column) bool { return !entry.Wants(c.Name) })
}

// What fit does about a table that is missing. Only an event shows that the source still has the table.
const (
	createIfMissing = true
	leaveIfMissing  = false
)

// fit makes a table's copy match its description, and gets it ready for a snapshot that has begun.
//
// Altering a table locks its readers out until the commit. So if no transaction is open, each step has one of its own.
// The table then runs ahead of the cursor, which does no harm, since none of its rows has changed in between.
func (s *session) fit(ctx context.Context, t *table, create bool) error {
	if err := s.flushTouching(ctx, t); err != nil {
		return err
	}
	for again, ownTx := true, !s.inTx; again; {
		err := s.begin(ctx)
		if err == nil {
			again, err = s.fitStep(ctx, t, create)
		}
		if err == nil && ownTx {
			err = pgtable.Send(ctx, s.conn, s.saveEntry(quote(t.name), toJSON(t.state)), commitTx)
			s.inTx, t.stored = false, t.state
		}
		if err != nil {
			return err
		}
	}
	s.wakeRefill(t)
	s.report(ctx)
	return nil
}

// fitStep reads the catalog and makes one round of changes. It reports whether it made any.
func (s *session) fitStep(ctx context.Context, t *table, create bool) (changed bool, err error) {
	if err := s.readCatalog(ctx, t); err != nil {
		return false, err
	}
	t.layout, t.twin, t.findings = nil, nil, s.refusal(t.name, reclaim(t.seen, t.state))
	if t.refused = t.findings != nil; t.refused || !t.seen.Exists && !create {
		t.loseRows()
		return false, nil
	}
	layout := s.layoutOf(t)
	if replaced := t.seen.OID != t.state.OID || t.seen.File != t.state.File; replaced || layout.Lost() {
		if t.state.OID != 0 && !t.state.Due {
			zerolog.Ctx(ctx).Warn().Stringer("table", s.Destination(t.name)).Msg("a table of the copy was dropped, replaced, rewritten or lost a column, so it is read again")
		}
		t.loseRows()
	}
	if changed, err = s.alter(ctx, t, layout); err != nil {
		return false, err
	}
	if changed {
		err = s.readCatalog(ctx, t)
	}
	t.state.OID, t.state.File, t.state.Comment = t.seen.OID, t.seen.File, reclaim(t.seen, t.state).Comment
	if changed || err != nil {
		return changed, err
	}
	t.layout = layout

	if !layout.Keyed() {
		empty, err := s.isEmpty(ctx, layout)
		if err != nil {
			return false, err
		}
		if empty {
			return true, layout.AddKey(ctx, s.conn)
		}
		if t.state.Frozen = true; t.state.Snapshot != intoTwin {
			t.needSnapshot()
		}
	}
	return false, s.prepareSnapshot(ctx, t)
}

func (s *session) readCatalog(ctx context.Context, t *table) error {
	name := s.Destination(t.name)
	found, err := pgtable.Read(ctx, s.conn, name)
	t.seen = found[name]
	return err
}

func (s *session) layoutOf(t *table) *pgtable.Layout {
	writer := s.learned.writers[t.name]
	if writer == nil {
		writer = new(pgtable.Writer)
		s.learned.writers[t.name] = writer
	}
	writer.Define(Definition(t.description))
	layout := writer.Layout(reclaim(t.seen, t.state))
	layout.Note = s.note(t.name)
	return layout
}

// alter runs Layout.Alter within the open transaction.
func (s *session) alter(ctx context.Context, t *table, layout *pgtable.Layout) (altered bool, err error) {
	if !t.seen.Exists {
		if err := pgdb.CreateSchema(ctx, s.conn, t.seen.Schema); err != nil {
			return false, err
		}
	}
	err = pgx.BeginTxFunc(ctx, s.conn, pgx.TxOptions{BeginQuery: "SAVEPOINT fit", CommitQuery: "RELEASE fit"}, func(tx pgx.Tx) (err error) {
		altered, t.findings, err = layout.Alter(ctx, tx)
		return err
	})
	if layout.Erased && t.state.Snapshot != intoTwin { // a twin will bring the values
		t.needSnapshot()
	}
	return altered, err
}

func (s *session) isEmpty(ctx context.Context, layout *pgtable.Layout) (empty bool, err error) {
	err = s.conn.QueryRow(ctx, `SELECT NOT EXISTS (SELECT FROM `+layout.Table.Quoted()+`)`, pgx.QueryExecModeExec).Scan(&empty)
	return empty, err
}

func (s *session) sortedTables() []*table {
	return slices.SortedFunc(maps.Values(s.tables), func(a, b *table) int { return a.name.Compare(b.name) })
}

// report publishes the findings of all tables.
func (s *session) report(ctx context.Context) {
	var findings []cdc.Finding
	for _, t := range s.tables {
		if !t.refused || !t.state.Cleared {
			findings = append(findings, t.findings...)
		}
	}
	slices.SortFunc(findings, func(a, b cdc.Finding) int { return strings.Compare(a.Problem, b.Problem) })
	s.part.SetFindings(ctx, destinationTask, findings...)
}
