package pgtable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Alter creates the table, or adds, renames and converts tailrace's columns, as the source requires. It drops nothing,
// except from an Exact table. What it cannot do now it describes in findings, and tries again at a later call if the
// obstacle may have gone. For an Exact table, a lock that it cannot get is an error.
//
// If altered is true, commit at once: until then the table may be locked against readers, and lock_timeout is short.
func (l *Layout) Alter(ctx context.Context, tx pgx.Tx) (altered bool, findings []cdc.Finding, err error) {
	if !l.Table.Exists {
		_, err := tx.Exec(ctx, l.createStatements())
		return err == nil, nil, err
	}
	due, findings, err := l.dueFields(ctx, tx)
	dropIndexes, addIndexes := l.indexStatements()
	onlyColumns := dropIndexes == "" && addIndexes == "" && !l.Table.commentLost
	if err != nil || len(due) == 0 && onlyColumns && l.comment(nil) == l.Table.Comment {
		return false, findings, err
	}
	if !l.Table.Owned {
		finding, err := l.notOwned(ctx, tx)
		return false, append(findings, finding), err
	}

	savepoint, err := tx.Begin(ctx)
	if err != nil {
		return false, nil, err
	}
	locked, err := l.lock(ctx, savepoint, len(due) > 0 || dropIndexes != "")
	switch {
	case err != nil:
		return false, nil, err
	case !locked && l.exact():
		who, fix := WaitingFor(l.writer.lockHolders)
		return false, nil, fmt.Errorf("table %s must be altered to follow its source, but is locked by %s. Fix: %s", l.Table.Name, who, fix)
	case !locked:
		return false, append(findings, l.waitingForLock(due)), savepoint.Rollback(ctx)
	}
	if dropIndexes != "" {
		if _, err := savepoint.Exec(ctx, dropIndexes); err != nil {
			return false, nil, err
		}
	}
	var done []string
	for _, f := range due {
		blocked, err := l.alterColumn(ctx, savepoint, f)
		if err != nil {
			return false, nil, err
		}
		if findings = append(findings, blocked...); len(blocked) == 0 {
			done = append(done, f.Source)
		}
	}
	comment := l.comment(done)
	if len(done) == 0 && onlyColumns && comment == l.Table.Comment {
		return false, findings, savepoint.Rollback(ctx) // which lets go of the lock
	}
	if _, err := savepoint.Exec(ctx, addIndexes+l.commentStatement(comment)); err != nil {
		return false, nil, err
	}
	return true, findings, savepoint.Commit(ctx)
}

func (l *Layout) createStatements() string {
	name := func(source string) string { return pgdb.Quote(l.fields[l.bySource[source]].Name) }
	var columns, key, sources []string
	for _, f := range l.fields {
		column := name(f.Source) + " " + string(l.targetType(f))
		if f.NotNull {
			column += " NOT NULL"
		}
		columns, sources = append(columns, column), append(sources, f.Source)
	}
	for _, source := range l.Key() {
		key = append(key, name(source))
	}
	if len(key) > 0 {
		columns = append(columns, "PRIMARY KEY ("+list(key)+")")
	}
	statements := []string{fmt.Sprintf("CREATE TABLE %s (%s)", l.Table.Quoted(), list(columns))}
	for _, source := range l.writer.definition.Indexes {
		statements = append(statements, fmt.Sprintf("CREATE INDEX ON %s (%s)", l.Table.Quoted(), name(source)))
	}
	return strings.Join(append(statements, l.commentStatement(l.comment(sources))), "; ")
}

// comment returns the table's comment as it should be once the named fields have been altered.
func (l *Layout) comment(altered []string) string {
	record := Definition{Key: l.Key()}
	for _, f := range l.fields {
		switch {
		case f.gone: // if Alter has dropped the column, the next call takes it out of the record
			f.recorded.Dropped = f.recorded.Dropped || slices.Contains(altered, f.Source)
			record.Columns = append(record.Columns, f.recorded)
		case !l.needsAltering(f) || slices.Contains(altered, f.Source):
			record.Columns = append(record.Columns, f.Column)
		case f.stored != "":
			record.Columns = append(record.Columns, f.recorded)
		}
	}
	return l.Table.commentWith(l.Note, record)
}

func (l *Layout) commentStatement(comment string) string {
	return fmt.Sprintf("COMMENT ON TABLE %s IS %s", l.Table.Quoted(), pgdb.Literal(comment))
}

func (l *Layout) needsAltering(f field) bool {
	return f.Name != f.recorded.Name || l.targetType(f) != f.stored
}

// dueFields returns the fields that are worth locking the table for, and findings about the others that are not as they should be.
func (l *Layout) dueFields(ctx context.Context, tx pgx.Tx) (due []field, findings []cdc.Finding, err error) {
	if due, findings, err = l.goneFields(ctx, tx); err != nil {
		return nil, nil, err
	}
	findings = append(l.nameClashes(), findings...)
	for _, f := range l.fields {
		if f.gone || !l.needsAltering(f) {
			continue
		}
		if target := l.targetType(f); f.stored != "" && f.stored != target {
			blocking, others, err := l.dependents(ctx, tx, f)
			if err != nil {
				return nil, nil, err
			}
			if len(blocking) == 0 && slices.Equal(others, l.writer.failedWith[l.convertStatement(f, target)]) {
				blocking = others
			}
			if len(blocking) > 0 {
				findings = append(findings, l.conversionBlocked(f, blocking))
				continue
			}
		}
		due = append(due, f)
	}
	return due, findings, nil
}

// alterColumn returns a finding if PostgreSQL refuses, and an error only if the server fails.
func (l *Layout) alterColumn(ctx context.Context, tx pgx.Tx, f field) ([]cdc.Finding, error) {
	if f.gone {
		return nil, l.dropColumn(ctx, tx, f)
	}
	alter := func(statements string) error {
		return pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
			_, err := savepoint.Exec(ctx, statements)
			return err
		})
	}
	var rename string
	if f.stored != "" && f.Name != f.recorded.Name {
		rename = fmt.Sprintf("ALTER TABLE %s RENAME %s TO %s", l.Table.Quoted(), pgdb.Quote(f.recorded.Name), pgdb.Quote(f.Name))
	}
	var err error
	target := l.targetType(f)
	switch f.stored {
	case "":
		err = alter(fmt.Sprintf("ALTER TABLE %s ADD %s %s", l.Table.Quoted(), pgdb.Quote(f.Name), target))
	case target:
		err = alter(rename)
	default:
		if err = alter(l.convertStatement(f, target) + rename); isAboutValues(err) && l.exact() {
			err = alter(l.eraseStatement(f, target) + rename)
			l.Erased = l.Erased || err == nil
		} else if isAboutValues(err) {
			target = Text
			err = alter(l.convertStatement(f, Text) + rename)
		}
	}
	if err == nil {
		zerolog.Ctx(ctx).Info().Str("table", l.Table.Name).Str("column", f.Name).Str("type", string(target)).Msg("altered a table to follow its source")
		return nil, nil
	}
	if pgdb.CauseOf(err) == pgdb.AboutServer {
		return nil, err
	}
	return l.explainRefusal(ctx, tx, f, err)
}

func (l *Layout) convertStatement(f field, to Type) string {
	column := pgdb.Quote(f.recorded.Name)
	value := column + "::text"
	if zero, isDate := zeroDates[f.stored]; isDate && l.exact() && to == f.Type.wider() {
		value = fmt.Sprintf("replace(%s, '%s', '%s')", value, zeroDateCell, zero)
	}
	return fmt.Sprintf("ALTER TABLE %s ALTER %s TYPE %s USING %s::%[3]s;", l.Table.Quoted(), column, to, value)
}

// isAboutValues reports whether a conversion failed because of the values in the column.
func isAboutValues(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (strings.HasPrefix(refusal.Code, "22") || strings.HasPrefix(refusal.Code, "23"))
}
