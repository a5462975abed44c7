package mysql

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/cdc"
)

// statement works out what a user's statement does to the captured tables.
func (s *scanner) statement(ctx context.Context, q query) (err error) {
	var set *charset
	if q.collation != 0 {
		if set, err = s.layouts.charsets.byCollation(ctx, q.collation); err != nil {
			return err
		}
	}
	if !s.tx.open { // this is DDL, which may change a table in a way that its table map does not show
		clear(s.layouts.cache)
		s.indirect = nil
	}
	s.tx.steps++
	srv := s.layouts.server
	tokens := syntax{mode: q.mode, mariaDB: srv.mariaDB, version: srv.version}.tokenize(set.string(q.text))
	parsed := statement{
		tokenReader: tokenReader{tokens}, schema: string(q.schema), mariaDB: srv.mariaDB, strict: q.mode&modeStrict != 0,
		temporary: s.temporary.bySession[q.session], sessionSpecific: q.sessionSpecific,
	}
	var targets []cdc.TableName
	named := map[cdc.TableName]bool{}
	effects := parsed.effects()
	if s.onStatement != nil {
		s.onStatement(tokens, effects)
	}
	for _, e := range effects {
		if e.action == written {
			for _, table := range s.tables.matching(e.table) {
				named[table] = true
			}
		}
		if e.action == written || e.action == temporaryWritten && mayCallFunction(tokens, e.table) {
			targets = append(targets, e.table)
		}
		if err := s.record(q.session, e); err != nil {
			return err
		}
	}
	// A table that the statement names is read again anyway, so only the others can be changed unseen.
	if len(named) == len(s.tables.names) || !slices.ContainsFunc(targets, belongsToApplication) {
		return nil
	}
	return s.ruleOutIndirect(ctx, q, targets, tokens)
}

// record adds an effect to the open transaction, once for each captured table that it concerns.
func (s *scanner) record(owner session, e effect) error {
	captured := s.tables.matching(e.table)
	switch e.action {
	case temporaryWritten:
		return nil
	case temporaryCreated, temporaryDropped:
		if s.temporary.set(owner, e.table, e.action == temporaryCreated); len(captured) > 0 {
			s.temporary.save(s.tables)
		}
		return nil
	}
	if e.action == replaced && s.allRenames {
		rename := effect{action: renamed, table: s.tables.spelling(e.table), former: s.tables.spelling(e.former)}
		if err := s.onChange(s.tx, change{step: s.tx.steps, effect: &rename}); err != nil {
			return err
		}
	}
	for _, table := range captured {
		onTable := e
		onTable.table = table
		if err := s.onChange(s.tx, change{step: s.tx.steps, effect: &onTable}); err != nil {
			return err
		}
	}
	return nil
}

// apply publishes an effect on a captured table.
func (r *reader) apply(ctx context.Context, e effect) error {
	switch e.action {
	case renamed:
		return r.w.Renamed(ctx, e.former, e.table)
	case rowsUnlogged:
		return r.w.Resync(ctx, e.table)
	case written:
		return r.w.Suspend(missingChange(e.table, "table %s was changed by a session that logs statements instead of rows; binlog_format must be ROW", e.table))
	case versioned:
		return r.w.Suspend(&cdc.TableError{Finding: systemVersioned(e.table)})
	case altered:
		r.alter(e)
		return r.updateCascades(ctx, e)
	case dropped, renamedAway, replaced:
		e.alteration.Dropped = true
		r.alter(e)
	}
	if e.action == replaced {
		return r.w.Replaced(ctx, e.table)
	}
	if err := r.w.Truncate(e.table); err != nil {
		return err
	}
	// The statement may have meant a temporary table from before capture began. Reading the table puts back any rows that it still has.
	if e.maybeTemporary || e.action == renamedAway {
		return r.w.Refresh(ctx, e.table)
	}
	return nil
}

// missingChange returns the cdc.TableError for a change that the log has in a form that does not tell its rows.
// The table is read again to make up for it, and its other changes are still published meanwhile.
func missingChange(table cdc.TableName, problem string, args ...any) error {
	return &cdc.TableError{Finding: cdc.Finding{
		Table: table, LogIncomplete: true, Problem: fmt.Sprintf(problem, args...),
		Fix: "see that `tailrace check` passes, and that no session overrides the server's binlog settings; a session keeps those that it began with",
	}}
}

// alter reports a change of a table's definition, so that capture compares the table with the catalog.
func (r *reader) alter(e effect) {
	isWanted := wanted(r.settings, e.table)
	by := e.alteration
	for _, names := range []*[]string{&by.Removed, &by.Defined, &by.Defaulted} {
		*names = slices.DeleteFunc(slices.Clone(*names), func(column string) bool { return !isWanted(column) })
	}
	by.CascadeAdded = by.CascadeAdded && !r.server.logsCascades()
	r.altered.Store(true)
	r.checkpointDue = true
	r.w.Alter(e.table, by)
}

// updateCascades publishes a table's foreign keys if a statement may have changed them. The catalog
// may be ahead of the log here. Capture finds that out by the next such statement, and reads the table again.
func (r *reader) updateCascades(ctx context.Context, e effect) error {
	if !e.alteration.CascadeAdded && !e.alteration.ConstraintDropped {
		return nil
	}
	now, err := r.layouts.describeIfPossible(ctx, e.table)
	if err != nil || len(now.columns) == 0 {
		return err
	}
	return r.w.SetCascades(e.table, r.server.cascades(now))
}
