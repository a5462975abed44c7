package analytics

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/internal/lib/seal"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// A row that is deleted may come back, after a reload or when a wrong cancellation is undone. The values in analysts' columns
// are kept for that. They may be personal data, so they are sealed under the row's former data, which is not kept, and the
// store's secret. That also keeps them from a stranger who is given the row's id.

// Memory says how long analysts' values outlive their rows. The zero Memory keeps none.
type Memory struct {
	For time.Duration
	// Secret returns a value that analytics' readers do not know, so that they cannot open the values by guessing names.
	Secret func(context.Context) ([]byte, error)
}

// keptTable has a row for each secret that a deleted row's values are sealed under. It is created when first needed.
const (
	keptTable  = "tailrace_kept_values"
	keptExists = `SELECT to_regclass(quote_ident(current_schema()) || '.` + keptTable + `') IS NOT NULL`
	createKept = `CREATE TABLE ` + keptTable + ` (
		table_name text, row_key text, number bigint GENERATED ALWAYS AS IDENTITY, sealed bytea NOT NULL, deleted_at timestamptz NOT NULL DEFAULT now(),
		PRIMARY KEY (table_name, row_key, number));
		COMMENT ON TABLE ` + keptTable + ` IS 'Written by tailrace. The values of your own columns in deleted rows, encrypted, in case the rows come back.'`
)

// keeper is the sink's Memory at work.
type keeper struct {
	Memory
	// expireAt is when to look for values that are too old, in Unix nanoseconds. It starts at zero, for those of earlier processes.
	expireAt atomic.Int64
}

func (k *keeper) expiryDue() bool { return time.Now().UnixNano() >= k.expireAt.Load() }

// expire deletes the values that are too old, if that is due. It looks at least hourly, for those of other copies.
func (k *keeper) expire(ctx context.Context, db *pgdb.DB) error {
	if !k.expiryDue() {
		return nil
	}
	var exists bool
	next := time.Hour
	err := db.QueryRow(ctx, keptExists).Scan(&exists)
	if exists {
		err = db.QueryRow(ctx, `
			WITH expired AS (DELETE FROM `+keptTable+` WHERE deleted_at <= now() - $1::interval)
			SELECT least(min(deleted_at) + $1::interval - now(), $2::interval) FROM `+keptTable+` WHERE deleted_at > now() - $1::interval`, k.For, next).Scan(&next)
	}
	if err != nil {
		return fmt.Errorf("delete old rows of %s in analytics: %w", keptTable, notAboutRows(err))
	}
	k.expireAt.Store(time.Now().Add(next).UnixNano())
	return nil
}

// around keeps the values of the rows that write deletes, and gives the rows that it brings back theirs.
// It does nothing more than write unless analysts have added a column.
func (k *keeper) around(ctx context.Context, tx pgx.Tx, p *page, write func() error) (err error) {
	tables := p.tablesWithOwnValues()
	if len(tables) == 0 || k.For <= 0 {
		return write()
	}
	v := vault{tx: tx, keeper: k}
	if err := tx.QueryRow(ctx, keptExists).Scan(&v.exists); err != nil {
		return err
	}
	present := make([][]keptRow, len(tables))
	for i, t := range tables {
		if err := v.keep(ctx, t); err != nil {
			return notAboutRows(err)
		}
		if present[i], err = v.awaited(ctx, t); err != nil {
			return notAboutRows(err)
		}
	}
	if err := write(); err != nil {
		return err
	}
	for i, t := range tables {
		if err := v.restore(ctx, t, present[i]); err != nil {
			return notAboutRows(err)
		}
	}
	return nil
}

// vault is keptTable within one transaction.
type vault struct {
	*keeper
	tx     pgx.Tx
	exists bool
	secret []byte
}

func (v *vault) loadSecret(ctx context.Context) (err error) {
	if v.secret == nil {
		if v.secret, err = v.Secret(ctx); err != nil {
			return errors.New("read the customer store's secret: " + err.Error()) // not wrapped, since it is no error of analytics
		}
	}
	return nil
}

// keptRow is a row of one of the tables. Its values can be opened by any of its secrets.
type keptRow struct {
	Key     string
	Secrets []string
	// Values is a JSON object of texts by column name, and Sealed has all that keptTable holds for the row, newest first.
	Values []byte
	Sealed [][]byte
}

func (v *vault) query(ctx context.Context, sql string, args ...any) ([]keptRow, error) {
	rows, _ := v.tx.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowToStructByNameLax[keptRow])
}

// keep seals the values of the rows that are about to be deleted.
func (v *vault) keep(ctx context.Context, t ownValues) error {
	var leaving []keptRow
	for _, selection := range t.leaving {
		rows, err := v.query(ctx, t.selectValues(selection.condition), selection.args...)
		if err != nil {
			return err
		}
		leaving = append(leaving, rows...)
	}
	if len(leaving) == 0 {
		return nil
	}
	if err := v.loadSecret(ctx); err != nil {
		return err
	}
	if !v.exists {
		if _, err := v.tx.Exec(ctx, createKept); err != nil {
			return err
		}
		v.exists = true
	}
	var rows [][]any
	for _, row := range leaving {
		for _, secret := range row.Secrets {
			rows = append(rows, []any{t.name(), row.Key, seal.Seal(slices.Concat(v.secret, []byte(secret)), row.Values)})
		}
	}
	v.expireAt.Store(min(v.expireAt.Load(), time.Now().Add(v.For).UnixNano()))
	_, err := v.tx.CopyFrom(ctx, pgx.Identifier{keptTable}, []string{"table_name", "row_key", "sealed"}, pgx.CopyFromRows(rows))
	return err
}

// awaited returns those of the page's rows that the table has, and for which values are kept.
func (v *vault) awaited(ctx context.Context, t ownValues) ([]keptRow, error) {
	if !v.exists || len(t.arriving) == 0 {
		return nil, nil
	}
	if len(t.retired) > 0 { // a customer may be merged as they come back
		_, err := v.tx.Exec(ctx, `
			UPDATE `+keptTable+` SET row_key = ARRAY[($3::bigint[])[array_position($2::text[], row_key)]]::text WHERE table_name = $1 AND row_key = ANY($2)`,
			t.name(), t.retired, t.successors)
		if err != nil {
			return nil, err
		}
	}
	condition, ids := t.layout.KeyStartsWith(t.arriving)
	return v.query(ctx, fmt.Sprintf(`
		SELECT * FROM (
			SELECT %[1]s AS key, %[2]s AS secrets,
			       ARRAY(SELECT sealed FROM %[3]s WHERE table_name = $2 AND row_key = %[1]s AND deleted_at > now() - $3::interval ORDER BY number DESC) AS sealed
			FROM %[4]s t WHERE %[5]s OFFSET 0) found
		WHERE cardinality(sealed) > 0`, t.key(), t.secrets, keptTable, t.layout.Table.Quoted(), condition), ids, t.name(), v.For)
}

// restore gives the rows that are back their values. Those in present were there before the page was written.
func (v *vault) restore(ctx context.Context, t ownValues, present []keptRow) error {
	rows, err := v.awaited(ctx, t)
	if err != nil || len(rows) == 0 {
		return err
	}
	if err := v.loadSecret(ctx); err != nil {
		return err
	}
	wasPresent := map[string]bool{}
	for _, row := range present {
		wasPresent[row.Key] = true
	}
	var (
		keys   []string
		values []json.RawMessage
		isNew  []bool
		items  []int
	)
	for _, row := range rows {
		if opened, ok := v.open(row); ok {
			items, keys, values, isNew = append(items, len(keys)), append(keys, row.Key), append(values, opened), append(isNew, !wasPresent[row.Key])
		}
	}
	savepoint, err := pgtable.NewSavepoint(ctx, v.tx)
	if err != nil {
		return err
	}
	statements := func(items []int) []pgtable.Statement {
		return []pgtable.Statement{
			t.restore(pick(keys, items), pick(values, items), pick(isNew, items)),
			pgtable.SQL(`DELETE FROM `+keptTable+` WHERE table_name = $1 AND row_key = ANY($2)`, t.name(), pick(keys, items)),
		}
	}
	// Values that are refused, as when another row has taken a unique one, stay kept. The row itself must not wait for them.
	return savepoint.Isolate(ctx, items, statements, func(int, error) {})
}

func (v *vault) open(row keptRow) (values []byte, ok bool) {
	for _, sealed := range row.Sealed {
		for _, secret := range row.Secrets {
			if values, ok := seal.Open(slices.Concat(v.secret, []byte(secret)), sealed); ok {
				return values, true
			}
		}
	}
	return nil, false
}
