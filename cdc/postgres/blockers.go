package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// blocker is a transaction that holds up the creation of the slot.
// PostgreSQL waits for every transaction that has written something, in any database of the server.
type blocker struct {
	XID      string
	Database string
	// Prepared is the name of a prepared transaction, as an SQL literal. For an ordinary transaction it is empty, and PID is set.
	Prepared string
	PID      int
	// Awaited is set if the slot's creation has begun and is waiting for this transaction now.
	Awaited bool
}

func (b blocker) finding(slot string) cdc.Finding {
	if b.Prepared != "" {
		return refuse(fmt.Sprintf("finish it, in database %s: COMMIT PREPARED %s; or ROLLBACK PREPARED %[2]s;", b.Database, b.Prepared),
			"slot %s cannot be created while prepared transaction %s is open in database %s", slot, b.Prepared, b.Database)
	}
	finding := refuse(fmt.Sprintf("wait for it, or roll it back with: SELECT pg_terminate_backend(%d);", b.PID),
		"slot %s cannot be created until the long transaction of process %d in database %s ends", slot, b.PID, b.Database)
	finding.Warning = !b.Awaited
	return finding
}

// The server hides the age of other roles' transactions, unless the role is in pg_read_all_stats.
// Such a transaction is found only once the slot's creation waits for it.
const blockersQuery = `
SELECT transaction::text, database::text, quote_literal(gid), 0, false FROM pg_prepared_xacts
UNION ALL
SELECT backend_xid::text, coalesce(datname, '')::text, '', pid, awaited
  FROM pg_stat_activity, LATERAL (SELECT EXISTS (
           SELECT FROM pg_replication_slots WHERE slot_name = $1 AND pid = ANY (pg_blocking_pids(active_pid)))) creation (awaited)
 WHERE backend_xid IS NOT NULL AND (awaited OR xact_start < now() - interval '10 seconds')
 ORDER BY 1`

// checkBlockers queries twice, a second apart, to leave out the transactions that are about to end anyway.
func (s *Source) checkBlockers(ctx context.Context, db querier) (findings []cdc.Finding, err error) {
	load := func() ([]blocker, error) {
		rows, _ := db.Query(ctx, blockersQuery, s.slot)
		return pgx.CollectRows(rows, pgx.RowToStructByPos[blocker])
	}
	earlier, err := load()
	if err != nil || len(earlier) == 0 {
		return nil, err
	}
	if err := clock.Sleep(ctx, time.Second); err != nil {
		return nil, err
	}
	later, err := load()
	for _, b := range later {
		if slices.ContainsFunc(earlier, func(e blocker) bool { return e.XID == b.XID }) {
			findings = append(findings, b.finding(s.slot))
		}
	}
	return findings, err
}
