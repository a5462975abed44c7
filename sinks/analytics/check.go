package analytics

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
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

	var batch pgx.Batch
	tables := map[string]pgtable.Table{}
	batch.Queue(`SET LOCAL lock_timeout = '1s'`)
	pgtable.QueueRead(&batch, tableNames[:], tables)
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	if findings = foreignTables(tables); len(findings) > 0 {
		return findings, nil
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
