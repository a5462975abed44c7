package pgtable

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// TakesInserts reports whether Batch.Insert is safe for new rows. It would not notice that a trigger or a policy had one skipped.
func (l *Layout) TakesInserts() bool { return !l.Table.RowSecurity && !l.Table.BeforeTriggers }

// LacksAll reports whether no row's key starts with one of the given values.
func (l *Layout) LacksAll(ctx context.Context, tx pgx.Tx, values []string) (lacks bool, err error) {
	condition, arg := l.KeyStartsWith(values)
	err = tx.QueryRow(ctx, `SELECT NOT EXISTS (SELECT FROM `+l.Table.Quoted()+` t WHERE `+condition+`)`, arg).Scan(&lacks)
	return lacks, err
}
