package analytics

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// Stamp is a few facts about the database that show whether it has been restored or emptied. It costs one small query.
type Stamp struct {
	// Storage changes when the database or a table is made anew, truncated or rewritten, and when the server recovers to an earlier time.
	Storage string `json:"storage"`
	// HasRows has an entry for each table.
	HasRows []bool `json:"has_rows"`
	// Transactions counts those of the server. It falls when a copy of the disk is put back.
	Transactions int64 `json:"transactions"`
}

// MayHaveLostRows compares a stamp with an earlier one. It also reports true after
// some harmless events, such as VACUUM FULL or the withdrawal of the only order.
func (s Stamp) MayHaveLostRows(earlier Stamp) bool {
	for i, hadRows := range earlier.HasRows {
		if hadRows && !s.HasRows[i] {
			return true
		}
	}
	return s.Storage != earlier.Storage || s.Transactions < earlier.Transactions
}

// ErrNoTable says that one of the tables is missing. The next Write creates it.
var ErrNoTable = errors.New("a table is missing from analytics")

var selectStamp = func() string {
	var files, hasRows []string
	for _, name := range tableNames {
		files, hasRows = append(files, fmt.Sprintf("pg_relation_filenode('%s'::text::regclass)", name)), append(hasRows, "EXISTS (SELECT FROM "+name+")")
	}
	return fmt.Sprintf(`
		SELECT concat_ws(' ', (SELECT oid FROM pg_database WHERE datname = current_database()), (pg_control_checkpoint()).timeline_id, %s),
		       ARRAY[%s], pg_snapshot_xmax(pg_current_snapshot())::text::bigint`, strings.Join(files, ", "), strings.Join(hasRows, ", "))
}()

// Stamp returns the present one. It does not wait long for a server or a lock.
func (s *Sink) Stamp(ctx context.Context) (stamp Stamp, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var batch pgx.Batch
	batch.Queue(`SELECT set_config('lock_timeout', '100ms', true)`)
	pgdb.Scan(batch.Queue(selectStamp), &stamp.Storage, &stamp.HasRows, &stamp.Transactions)
	err = s.db.SendBatch(ctx, &batch).Close()
	const undefinedTable = "42P01"
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == undefinedTable {
		return stamp, ErrNoTable
	}
	return stamp, err
}

// EachID visits the ids that the tables have, some at a time. An id may come twice.
func (s *Sink) EachID(ctx context.Context, visit func(IDs) error) error {
	tables := map[string]pgtable.Table{}
	var batch pgx.Batch
	pgtable.QueueRead(&batch, tableNames[:], tables)
	if err := s.db.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	for _, name := range tableNames {
		if column, ok := idColumn(tables[name]); ok {
			if err := s.eachIDIn(ctx, name, column, visit); err != nil {
				return pgdb.Redact(err)
			}
		}
	}
	return nil
}

// idColumn returns the quoted name of the first column of a table's key.
func idColumn(table pgtable.Table) (string, bool) {
	recorded, _ := table.Recorded()
	for _, column := range recorded.Columns {
		if len(recorded.Key) > 0 && column.Source == recorded.Key[0] {
			return pgdb.Quote(column.Name), true
		}
	}
	return "", false
}

func (s *Sink) eachIDIn(ctx context.Context, table, column string, visit func(IDs) error) error {
	const idsInPage = 50_000
	var (
		page IDs
		id   string
	)
	ids := part{table: table}.ids(&page)
	rows, _ := s.db.Query(ctx, fmt.Sprintf("SELECT %s::text FROM %s", column, table))
	_, err := pgx.ForEachRow(rows, []any{&id}, func() error {
		if *ids = append(*ids, id); len(*ids) < idsInPage {
			return nil
		}
		defer func() { *ids = nil }()
		return visit(page)
	})
	if err != nil {
		return err
	}
	return visit(page)
}
