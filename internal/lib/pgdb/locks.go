package pgdb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// lockHolder is somebody else's transaction that has locked some of our tables, or rows in them.
type lockHolder struct {
	Transaction string
	// PID is zero for a prepared transaction.
	PID          int
	User, Tables string
	// WholeTable says that nothing can be written to one of the tables, and Blocking that a session of tailrace is waiting for this one.
	WholeTable, Blocking bool
}

// Readers and autovacuum take the two modes that are left out. Neither keeps rows from being written.
const lockHoldersQuery = `
	SELECT virtualtransaction, coalesce(l.pid, 0), coalesce(usename::text, ''), string_agg(DISTINCT relname::text, ', '),
	       bool_or(mode NOT IN ('RowShareLock', 'RowExclusiveLock')),
	       EXISTS (SELECT FROM pg_stat_activity ours WHERE ours.application_name LIKE 'tailrace%' AND ours.datname = current_database()
	                  AND coalesce(l.pid, 0) = ANY (pg_blocking_pids(ours.pid)))
	  FROM pg_locks l JOIN pg_class c ON c.oid = relation LEFT JOIN pg_stat_activity a ON a.pid = l.pid
	 WHERE relation = ANY (ARRAY(SELECT to_regclass(name)::oid FROM unnest($1::text[]) name))
	   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	   AND granted AND mode NOT IN ('AccessShareLock', 'ShareUpdateExclusiveLock') AND coalesce(application_name, '') NOT LIKE 'tailrace%'
	 GROUP BY virtualtransaction, l.pid, usename ORDER BY 2`

// Locks reports the other sessions whose locks keep tailrace from writing to the tables, whose names must be quoted where SQL
// needs that. It looks twice, to leave out the transactions that are about to end anyway. setting names the URL's config key.
func (db *DB) Locks(ctx context.Context, setting string, tables ...string) (findings []cdc.Finding, err error) {
	load := func() ([]lockHolder, error) {
		rows, _ := db.Query(ctx, lockHoldersQuery, tables)
		return pgx.CollectRows(rows, pgx.RowToStructByPos[lockHolder])
	}
	earlier, err := load()
	if err != nil || len(earlier) == 0 {
		return nil, err
	}
	if err := clock.Sleep(ctx, 500*time.Millisecond); err != nil {
		return nil, err
	}
	later, err := load()
	for _, holder := range later {
		if i := slices.IndexFunc(earlier, func(e lockHolder) bool { return e.Transaction == holder.Transaction }); i >= 0 {
			holder.Blocking = holder.Blocking || earlier[i].Blocking
			findings = append(findings, holder.finding(setting))
		}
	}
	return findings, err
}

// finding is only a warning for locked rows that tailrace is not waiting for just now.
func (h lockHolder) finding(setting string) cdc.Finding {
	what, who := "rows of "+h.Tables, fmt.Sprintf("session %d of user %q", h.PID, h.User)
	fix := fmt.Sprintf("let its transaction finish, or end it: SELECT pg_terminate_backend(%d);", h.PID)
	if h.WholeTable {
		what = h.Tables
	}
	if h.PID == 0 {
		who, fix = "a prepared transaction", "find it in pg_prepared_xacts, and finish it with COMMIT PREPARED or ROLLBACK PREPARED"
	}
	return cdc.Finding{Warning: !h.WholeTable && !h.Blocking, Problem: fmt.Sprintf("%s has locked %s in %s", who, what, setting), Fix: fix}
}
