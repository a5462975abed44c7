package mysql

import (
	"context"
	"slices"

	"github.com/tailrace/tailrace/cdc"
)

// statement looks at what a user's statement does to the captured tables.
func (s *scanner) statement(ctx context.Context, q query) (err error) {
	var set *charset
	if q.collation != 0 {
		if set, err = s.layouts.charsets.byCollation(ctx, q.collation); err != nil {
			return err
		}
	}
	if !s.tx.open { // a table may have changed in a way that its map does not show
		clear(s.layouts.cache)
		s.indirect = nil
	}
	s.tx.steps++
	tokens := tokenize(set.string(q.text), q.mode)
	var targets []cdc.TableName
	for _, effect := range (&statement{tokens: tokens, schema: string(q.schema), strict: q.mode&modeStrict != 0}).effects() {
		if effect.action == written {
			targets = append(targets, effect.table)
		}
		for _, table := range s.tables.matching(effect.table) {
			if err := s.affect(table, effect); err != nil {
				return err
			}
		}
	}
	if len(s.tables.names) == 0 || !slices.ContainsFunc(targets, belongsToApplication) {
		return nil
	}
	return s.ruleOutIndirect(ctx, q, targets, tokens)
}

func (s *scanner) affect(table cdc.TableName, e effect) error {
	switch e.table = table; e.action {
	case written:
		return cdc.Gap("at %s, table %s was changed by a session that logs statements instead of rows; binlog_format must be ROW", s.tx.start, table)
	case renamed:
		return cdc.Gap("at %s, table %s was renamed, or replaced by renaming another table", s.tx.start, table)
	default:
		return s.onChange(s.tx, change{step: s.tx.steps, effect: &e})
	}
}

// apply publishes an effect that affect has let through.
func (r *reader) apply(ctx context.Context, e effect) error {
	switch e.action {
	case truncated:
		return r.w.Truncate(e.table)
	case rowsUnlogged:
		return r.w.Resync(ctx, e.table)
	}
	settings, _ := r.source.settings.Table(e.table.Schema, e.table.Name)
	unwanted := func(column string) bool { return !settings.Wants(column) }
	by := e.alteration
	for _, names := range []*[]string{&by.Removed, &by.Defined, &by.Defaulted} {
		*names = slices.DeleteFunc(slices.Clone(*names), unwanted)
	}
	by.Dropped = e.action == dropped
	r.altered.Store(true)
	r.checkpointDue = true
	r.w.Alter(e.table, by)
	if by.Dropped {
		return r.w.Truncate(e.table)
	}
	return nil
}
