package pgcopy

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/processors"
	"github.com/tailrace/tailrace/sinks/pgtable"
	"github.com/tailrace/tailrace/sinks/pgverify"
)

// verify compares the copy with the source. The source's catalog, and not the stream, says which tables and columns there should be.
func (k *Sink) verify(ctx context.Context, v processors.Verification) ([]processors.Comparison, error) {
	examined, err := k.catalog.Examine(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the tables of source %s: %w", k.settings.Source, err)
	}
	captured, err := capture.Settings(ctx, v.Bus.Stream(k.settings.Source), k.source)
	if err != nil {
		return nil, err
	}
	sources := &pgverify.Sources{Database: k.catalog, Settings: captured}
	defer sources.Close()

	var subjects []pgverify.Subject
	for _, name := range slices.SortedFunc(slices.Values(slices.Concat(cdc.TableNames(k.source), examined.Matched)), cdc.TableName.Compare) {
		if k.Wants(name) {
			subjects = append(subjects, pgverify.Subject{
				Name: k.Destination(name).String(),
				Open: func(ctx context.Context, conn *pgx.Conn) (pgverify.Table, error) {
					return k.tableToVerify(ctx, conn, sources, name)
				},
				ReadAgain: func(ctx context.Context) error { return k.ReadAgain(ctx, v.Bus, name) },
			})
		}
	}
	results, err := pgverify.Verifier{Verification: v, Stream: v.Bus.Stream(k.settings.Source), Connect: k.Connect}.Verify(ctx, subjects)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", k.setting(), err)
	}
	return append(results, k.uncaptured(examined.Findings)...), nil
}

// uncaptured lists the tables that a pattern stands for but capture leaves out.
// Each is missing from the copy, or stale, so the copy cannot be called right.
func (k *Sink) uncaptured(findings []cdc.Finding) (results []processors.Comparison) {
	listed := map[cdc.TableName]bool{}
	for _, finding := range findings {
		if name := finding.Table; finding.LeftOut && name != (cdc.TableName{}) && k.Wants(name) && !listed[name] {
			listed[name] = true
			results = append(results, processors.Comparison{
				Table: k.Destination(name).String(),
				Error: fmt.Sprintf("it is not captured. `tailrace check` says how to admit it; to do without it, list it in sources.%s.except", k.settings.Source),
			})
		}
	}
	return results
}

func (k *Sink) tableToVerify(ctx context.Context, conn *pgx.Conn, sources *pgverify.Sources, name cdc.TableName) (t pgverify.Table, err error) {
	if t.Source, err = sources.Open(ctx, name); err != nil {
		return t, err
	}
	found, err := pgtable.Read(ctx, conn, k.Destination(name))
	if err != nil {
		return t, err
	}
	stored := found[k.Destination(name)]
	if stored.Foreign() {
		state, err := k.readState(ctx, conn)
		if err != nil {
			return t, err
		}
		stored = reclaim(stored, state.tables[name])
	}
	if refusal := cdc.Refusal(k.refusal(name, stored)); refusal != nil {
		return t, pgverify.MisfitError(refusal.Error())
	}
	var writer pgtable.Writer
	writer.Define(Definition(t.Source.Description))
	t.Layout = writer.Layout(stored)
	t.Columns = t.Layout.Sources()
	return t, nil
}
