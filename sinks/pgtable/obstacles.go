package pgtable

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// While ALTER TABLE waits for its lock, new readers queue behind it. So the first wait is short. It grows
// only if it keeps failing on different transactions, as on a table that short reports never leave alone.
const (
	firstLockWait   = 200 * time.Millisecond
	longestLockWait = time.Second
	// autovacuumWait is for a weaker lock that delays no reader. Autovacuum gives way after deadlock_timeout, a second by default.
	autovacuumWait = 1500 * time.Millisecond
)

// Session is another client's transaction that holds a lock on a table.
type Session struct {
	PID         int
	User        string
	Transaction string
	// Writes says that it holds more than a reader's lock.
	Writes bool
}

// Querier is a pool or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// LockHolders returns the other sessions that hold a lock on the table.
func (t Table) LockHolders(ctx context.Context, db Querier) ([]Session, error) {
	rows, _ := db.Query(ctx, `
		SELECT coalesce(pid, 0), coalesce((SELECT usename::text FROM pg_stat_activity a WHERE a.pid = l.pid), ''),
		       virtualtransaction, bool_or(mode <> 'AccessShareLock')
		FROM pg_locks l WHERE relation = $1 AND granted AND pid IS DISTINCT FROM pg_backend_pid()
		 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		GROUP BY pid, virtualtransaction ORDER BY pid`, t.OID)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Session])
}

// WaitingFor describes sessions that are in the way, and how to get past them.
func WaitingFor(sessions []Session) (who, fix string) {
	if len(sessions) == 0 {
		return "other sessions", "pause the queries on this table for a few seconds"
	}
	var names, endings []string
	for _, s := range sessions {
		names = append(names, fmt.Sprintf("session %d of user %q", s.PID, s.User))
		endings = append(endings, fmt.Sprintf("pg_terminate_backend(%d)", s.PID))
	}
	return strings.Join(names, ", "), "let its transaction finish, or end it: SELECT " + strings.Join(endings, ", ") + ";"
}

// lock takes the lock that changing the table's comment needs, and if exclusive the one that changing
// its columns needs. It does not even try while a transaction that outlasted the last wait is still there.
// If it reports false, the transaction must be rolled back to a savepoint.
func (l *Layout) lock(ctx context.Context, tx pgx.Tx, exclusive bool) (bool, error) {
	w := l.writer
	stillThere := func(earlier []Session) ([]Session, error) {
		now, err := l.Table.LockHolders(ctx, tx)
		return slices.DeleteFunc(now, func(s Session) bool {
			return !exclusive && !s.Writes || !slices.ContainsFunc(earlier, func(e Session) bool { return e.Transaction == s.Transaction })
		}), err
	}
	var err error
	if w.lockHolders, err = stillThere(w.lockHolders); err != nil || len(w.lockHolders) > 0 {
		return false, err
	}
	before, err := l.Table.LockHolders(ctx, tx)
	if err != nil {
		return false, err
	}

	err = pgx.BeginFunc(ctx, tx, func(attempt pgx.Tx) error {
		statement := func(mode string, wait time.Duration) string {
			return fmt.Sprintf("SET LOCAL lock_timeout = %d; LOCK TABLE %s IN %s MODE;", wait.Milliseconds(), l.Table.Quoted(), mode)
		}
		sql := statement("SHARE UPDATE EXCLUSIVE", autovacuumWait)
		if exclusive {
			sql += statement("ACCESS EXCLUSIVE", min(firstLockWait*time.Duration(1+w.lockFailures), longestLockWait))
		}
		_, err := attempt.Exec(ctx, sql)
		return err
	})
	if err == nil {
		w.lockFailures = 0
		return true, nil
	}
	if pgdb.CauseOf(err) != pgdb.AboutLock {
		return false, err
	}
	w.lockFailures++
	w.lockHolders, err = stillThere(before)
	return false, err
}

// waitingForLock returns the finding for an ALTER TABLE that cannot
// get its lock. It is only a warning, since the wait ends by itself.
func (l *Layout) waitingForLock(due []field) cdc.Finding {
	what := "its comment"
	if len(due) > 0 {
		var names []string
		for _, f := range due {
			names = append(names, fmt.Sprintf("column %q", f.Name))
		}
		what = strings.Join(names, ", ")
	}
	who, fix := WaitingFor(l.writer.lockHolders)
	return cdc.Finding{
		Warning: true,
		Problem: fmt.Sprintf("table %s cannot be altered (%s) while it is locked by %s; only rows that need the change wait", l.Table.Name, what, who),
		Fix:     fix,
	}
}

// dependents names the objects that use a field's column. PostgreSQL never converts a column
// under the blocking ones, such as views. It rebuilds the others, such as indexes, if they suit the new type.
func (l *Layout) dependents(ctx context.Context, tx pgx.Tx, f field) (blocking, others []string, err error) {
	err = tx.QueryRow(ctx, `
		SELECT coalesce(array_agg(DISTINCT name) FILTER (WHERE blocking), '{}'), coalesce(array_agg(DISTINCT name) FILTER (WHERE NOT blocking), '{}')
		FROM (
			SELECT coalesce(
			           (SELECT pg_describe_object('pg_class'::regclass, ev_class, 0) FROM pg_rewrite r
			             WHERE classid = 'pg_rewrite'::regclass AND r.oid = objid AND rulename = '_RETURN'),
			           (SELECT pg_describe_object('pg_class'::regclass, adrelid, adnum) FROM pg_attrdef a
			             WHERE classid = 'pg_attrdef'::regclass AND a.oid = objid AND adnum <> refobjsubid),
			           pg_describe_object(classid, objid, objsubid)) AS name,
			       classid = ANY('{pg_rewrite,pg_trigger,pg_policy,pg_proc}'::regclass[]) AS blocking
			FROM pg_depend
			WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::text::regclass
			  AND refobjsubid = (SELECT attnum FROM pg_attribute WHERE attrelid = $1::text::regclass AND attname = $2)
			  AND NOT (classid = 'pg_constraint'::regclass AND (SELECT contype IN ('p', 'n') FROM pg_constraint c WHERE c.oid = objid))
			  AND NOT (classid = 'pg_class'::regclass AND (SELECT starts_with(relname, $3) FROM pg_class c WHERE c.oid = objid))) found`,
		l.Table.Quoted(), f.recorded.Name, ownPrefix).Scan(&blocking, &others)
	return blocking, others, err
}

func (l *Layout) conversionBlocked(f field, dependents []string) cdc.Finding {
	names, target := strings.Join(dependents, ", "), l.targetType(f)
	return cdc.Finding{
		Problem: fmt.Sprintf("column %q of table %s must change from %s to %s, but is used by %s; rows whose value the old type cannot hold wait",
			f.recorded.Name, l.Table.Name, f.stored, target, names),
		Fix: fmt.Sprintf("in one transaction, drop %s, run %s and create again what you dropped (pg_dump --schema-only prints it, with its grants)",
			names, l.convertStatement(f, target)),
	}
}

// explainRefusal describes a change to a column that PostgreSQL has refused.
func (l *Layout) explainRefusal(ctx context.Context, tx pgx.Tx, f field, refusal error) ([]cdc.Finding, error) {
	if target := l.targetType(f); f.stored != "" && f.stored != target && pgdb.CauseOf(refusal) != pgdb.AboutLock {
		_, others, err := l.dependents(ctx, tx, f)
		if err != nil {
			return nil, err
		}
		if len(others) > 0 {
			l.writer.failedWith[l.convertStatement(f, target)] = others
			return []cdc.Finding{l.conversionBlocked(f, others)}, nil
		}
	}
	return []cdc.Finding{{
		Problem: fmt.Sprintf("table %s cannot be given a column %q of type %s, so rows that need it wait: %s", l.Table.Name, f.Name, l.targetType(f), pgdb.Redact(refusal)),
		Fix:     "remove the cause, which PostgreSQL's log describes; tailrace keeps trying",
	}}, nil
}

func (l *Layout) notOwned(ctx context.Context, tx pgx.Tx) (cdc.Finding, error) {
	user, err := currentUser(ctx, tx)
	return cdc.Finding{
		Problem: fmt.Sprintf("user %s does not own table %s, so the table cannot follow the source's columns", user, l.Table.Name),
		Fix:     fmt.Sprintf("ALTER TABLE %s OWNER TO %s;", l.Table.Quoted(), pgdb.Quote(user)),
	}, err
}

func currentUser(ctx context.Context, tx pgx.Tx) (user string, err error) {
	err = tx.QueryRow(ctx, `SELECT current_user`).Scan(&user)
	return user, err
}
