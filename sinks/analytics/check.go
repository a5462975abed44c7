package analytics

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// Check tries what Write will do, and undoes it. It also tests that the customers are those of the store that issuer reads.
func (s *Sink) Check(ctx context.Context, issuer func() (Issuer, error)) ([]cdc.Finding, error) {
	findings, err := s.db.CheckSchema(ctx, setting)
	if err != nil || len(findings) > 0 {
		return findings, err
	}
	tx, err := s.db.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx)

	var (
		batch pgx.Batch
		user  string
	)
	tables, kept := map[string]pgtable.Table{}, map[string]pgtable.Table{}
	batch.Queue(`SET LOCAL lock_timeout = '1s'`)
	pgtable.QueueRead(&batch, tableNames[:], tables)
	pgtable.QueueRead(&batch, []string{keptTable}, kept)
	pgdb.Scan(batch.Queue(`SELECT current_user`), &user)
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	if findings = foreignTables(tables); len(findings) > 0 {
		return findings, nil
	}
	if table := kept[keptTable]; table.Exists && !table.Owned {
		findings = append(findings, cdc.Finding{
			Problem: fmt.Sprintf("user %s does not own table %s, which holds the values of your own columns in deleted rows", user, keptTable),
			Fix:     fmt.Sprintf("ALTER TABLE %s OWNER TO %s;", table.Quoted(), pgdb.Quote(user)),
		})
	}
	definitions, _ := s.readDefinitions(ctx, tables) // the source's own check reports that error
	for _, name := range tableNames {
		if !definitions[name].HasKey() {
			continue
		}
		var writer pgtable.Writer
		writer.Define(definitions[name])
		found, err := writer.Layout(tables[name]).Check(ctx, tx)
		if findings = append(findings, found...); err != nil {
			return findings, fmt.Errorf("%s: %w", setting, err)
		}
	}
	if cdc.Refusal(findings) != nil {
		return findings, nil
	}
	found, err := checkIssuer(ctx, tx, tables[customersTable], issuer)
	return append(findings, found...), err
}
