package sweep

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/sheet"
)

// ReadTable reads a sample from a table or view on the analytics server. The name is written as in SQL.
func ReadTable(ctx context.Context, name string, settings *config.Identity, options Options) (*Sample, error) {
	b, err := newBuilder("table "+name, settings, options)
	if err != nil {
		return nil, err
	}
	db, err := pgdb.Open(settings.Analytics, "")
	if err != nil {
		return nil, fmt.Errorf("identity.analytics: %w", err)
	}
	defer db.Close()
	var sample *Sample
	if err = db.Read(ctx, func(tx pgx.Tx) error { return b.readTable(ctx, tx, name) }); err == nil {
		sample, err = b.finish() // for a large sample, this takes longer than a transaction may stay idle
	}
	if pgdb.IsDenied(err) {
		err = fmt.Errorf("%w; a sweep only reads: GRANT USAGE on the schema and SELECT on the table to the user of that URL", err)
	}
	if err != nil {
		return nil, fmt.Errorf("table %s in identity.analytics: %w", name, err)
	}
	return sample, nil
}

func (b *builder) readTable(ctx context.Context, tx pgx.Tx, name string) error {
	if _, err := tx.Exec(ctx, `SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC`); err != nil {
		return err
	}
	var quoted string // the server parses the name, so only a table's own spelling reaches the query
	if err := tx.QueryRow(ctx, `SELECT $1::text::regclass::text`, name).Scan(&quoted); err != nil {
		return err
	}
	// Resuming needs the same order every time. Sorting by the first column's length first puts id 2 before id 10.
	// The simple protocol gives every type as text.
	rows, err := tx.Query(ctx, `SELECT * FROM `+quoted+` AS tailrace_sample
		ORDER BY strpos(tailrace_sample::text, ','), tailrace_sample::text COLLATE "C"`,
		pgx.QueryExecModeSimpleProtocol)
	if err != nil {
		return err
	}
	defer rows.Close()
	var cells []string
	cleaned := sheet.Rows{Visit: b.add}
	for _, column := range rows.FieldDescriptions() {
		cells = append(cells, column.Name)
	}
	if len(cells) > 0 {
		err = cleaned.Add(0, cells)
	}
	for line := 1; err == nil && rows.Next(); line++ {
		for i, value := range rows.RawValues() {
			cells[i] = string(value)
		}
		err = cleaned.Add(line, cells)
	}
	if err != nil {
		return err
	}
	return rows.Err()
}
