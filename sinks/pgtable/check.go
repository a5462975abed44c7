package pgtable

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Check reports what would keep rows from being written. It creates a missing table under
// another name, or runs the writer's statements on no rows, and undoes either. It blocks no reader.
func (l *Layout) Check(ctx context.Context, tx pgx.Tx) ([]cdc.Finding, error) {
	if !l.Table.Exists {
		trial := *l
		trial.Table.Name = fmt.Sprint("tailrace_check_", tx.Conn().PgConn().PID()) // the real name would hold up a writer that creates it now
		return l.tryAndUndo(ctx, tx, "create", "let the user in the URL create tables in schema "+l.Table.Schema, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, trial.createStatements())
			return err
		})
	}

	_, findings, err := l.dueFields(ctx, tx)
	if err != nil {
		return nil, err
	}
	for i := range findings {
		findings[i].Warning = true // the writer works around these
	}
	findings = append(findings, l.rowHazards()...)
	if !l.Table.Owned {
		finding, err := l.notOwned(ctx, tx)
		return append(findings, finding), err
	}
	user, err := currentUser(ctx, tx)
	keyMissing := slices.ContainsFunc(l.Key(), func(source string) bool { return l.fields[l.bySource[source]].stored == "" })
	if err != nil || keyMissing {
		return findings, err
	}
	statements := []Statement{l.DeleteWhere("false")}
	switch {
	case len(l.Key()) == 0:
	case l.exact():
		statements = append(statements, l.upsert(nil))
	default:
		statements = append(statements, l.Encode(nil).Upsert(nil))
	}
	grant := fmt.Sprintf("GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s;", l.Table.Quoted(), pgdb.Quote(user))
	refused, err := l.tryAndUndo(ctx, tx, "write to", grant, func(tx pgx.Tx) error {
		return Run(ctx, tx, statements...)
	})
	return append(findings, refused...), err
}

// tryAndUndo runs work and undoes it. grant is the fix for a missing privilege.
func (l *Layout) tryAndUndo(ctx context.Context, tx pgx.Tx, verb, grant string, work func(pgx.Tx) error) ([]cdc.Finding, error) {
	savepoint, err := tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	refusal := pgdb.Redact(work(savepoint))
	if refusal != nil && pgdb.CauseOf(refusal) == pgdb.AboutServer {
		return nil, refusal
	}
	if err := savepoint.Rollback(ctx); err != nil || refusal == nil {
		return nil, err
	}
	finding := cdc.Finding{
		Warning: pgdb.CauseOf(refusal) == pgdb.AboutLock,
		Problem: fmt.Sprintf("tailrace cannot %s table %s: %s", verb, l.Table.Name, refusal),
		Fix:     "remove the cause, which PostgreSQL's log describes",
	}
	if pgdb.IsDenied(refusal) {
		finding.Fix = grant
	}
	return []cdc.Finding{finding}, nil
}

// rowHazards warns of what users have added that will have rows refused or hidden.
func (l *Layout) rowHazards() (findings []cdc.Finding) {
	for _, column := range l.UserColumns() {
		if column.NotNull && column.Default == "" && !column.Computed && !l.Table.BeforeTriggers {
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("column %q of table %s is NOT NULL and has no default, so every new row will become a dead letter", column.Name, l.Table.Name),
				Fix:     fmt.Sprintf("ALTER TABLE %s ALTER %s DROP NOT NULL;", l.Table.Quoted(), pgdb.Quote(column.Name)),
			})
		}
	}
	if l.Table.RowSecurity {
		findings = append(findings, cdc.Finding{
			Warning: true,
			Problem: fmt.Sprintf("row security on table %s applies to tailrace, which can neither update nor delete the rows that it hides", l.Table.Name),
			Fix:     fmt.Sprintf("ALTER TABLE %s NO FORCE ROW LEVEL SECURITY;", l.Table.Quoted()),
		})
	}
	return findings
}
