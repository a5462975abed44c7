package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Check implements capture.Source. Capture applies these same rules at its start and while it runs.
func (s *Source) Check(ctx context.Context) ([]cdc.Finding, error) {
	found, err := s.Examine(ctx)
	return found.Findings, err
}

// Examine implements capture.Source.
func (s *Source) Examine(ctx context.Context) (found cdc.Examination, err error) {
	err = s.withConn(ctx, func(ctx context.Context, db *pgx.Conn) error {
		srv, err := loadServer(ctx, db)
		if err != nil {
			return err
		}
		if err := s.attachment.Confirm(srv.Started); err != nil {
			return err
		}
		if srv.Version < oldestVersion {
			found.Findings = []cdc.Finding{refuse("upgrade PostgreSQL", "the server is version %d, and tailrace needs 14 or later", srv.Version/1_00_00)}
			return nil
		}
		if found.Findings, err = s.checkServer(ctx, db, srv); err != nil {
			return err
		}
		now, err := s.currentCatalog(ctx, db)
		if err != nil {
			return err
		}
		pub, err := s.loadPublication(ctx, db)
		if err != nil {
			return err
		}
		infos := describe(now.tables)
		findings := slices.Concat(found.Findings, cdc.CheckTables(s.settings, infos))
		for _, t := range now.tables {
			findings = append(findings, slices.Concat(checkLogging(srv, t), checkFullIdentity(t), s.checkAccess(srv, t))...)
		}
		stopsRun := func(f cdc.Finding) bool { return !f.Warning && !cdc.IsMatched(s.settings, f.Table) }
		// The statement that creates a publication should list every table.
		if pub != nil || !slices.ContainsFunc(findings, stopsRun) {
			findings = append(findings, s.checkPublication(srv, pub, now.tables)...)
		}
		found = cdc.Examine(s.settings, now.matching, infos, findings)
		found.DropsUnlogged = true
		return nil
	})
	return found, err
}

// Survey returns the problems that `run` waits out: a standby that holds the log back, and the transactions
// that would hold up a new slot if one is needed. They are not among the findings of Check, which would make `run` exit.
func (s *Source) Survey(ctx context.Context) (notes []string, findings []cdc.Finding, err error) {
	err = s.withShortConn(ctx, func(ctx context.Context, db querier) error {
		srv, err := loadServer(ctx, db)
		if err != nil {
			return err
		}
		slot, err := s.loadSlot(ctx, db)
		if err == nil && (slot == nil || slot.Lost || slot.Confirmed == 0) {
			findings, err = s.checkBlockers(ctx, db)
		}
		findings = append(findings, srv.checkStandbys()...)
		return err
	})
	return nil, findings, err
}

// checkServer applies the rules for the server and the role, and then opens a replication connection as a reader will.
func (s *Source) checkServer(ctx context.Context, db *pgx.Conn, srv server) ([]cdc.Finding, error) {
	slot, err := s.loadSlot(ctx, db)
	if err != nil {
		return nil, err
	}
	findings := srv.check(slot != nil)
	// A slot that is being read shows that replication works, and its reader may have the only WAL sender.
	if cdc.Refusal(findings) != nil || slot != nil && slot.Holder != 0 {
		return findings, nil
	}
	log, err := dialSender(ctx, db.Config())
	failure, _ := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil:
		log.close()
	case hasCode(err, tooManyConnections):
		return append(findings, refuse(srv.raise("max_wal_senders", srv.MaxSenders),
			"tailrace needs a WAL sender, and the server has none free: %s", failure.Message)), nil
	case isRefusal(err), hasCode(err, protocolViolation):
		return append(findings, refuse("point the url at the server itself, not at a connection pooler",
			"an ordinary connection works, but a replication connection does not: %s", failure.Message)), nil
	}
	return findings, err
}

// refuse returns a finding that stops the whole source.
func refuse(fix, problem string, args ...any) cdc.Finding {
	return cdc.Finding{Problem: fmt.Sprintf(problem, args...), Fix: fix}
}

func warn(fix, problem string, args ...any) cdc.Finding {
	return cdc.Finding{Warning: true, Problem: fmt.Sprintf(problem, args...), Fix: fix}
}

// unfit returns a finding that suspends this table alone.
func (t table) unfit(fix, problem string, args ...any) cdc.Finding {
	return cdc.Finding{Table: t.name(), Problem: fmt.Sprintf(problem, args...), Fix: fix}
}

// incomplete returns a finding that suspends this table, while the changes that the log does have are still published.
func (t table) incomplete(fix, problem string, args ...any) cdc.Finding {
	finding := t.unfit(fix, problem, args...)
	finding.LogIncomplete = true
	return finding
}

// unreadable returns a finding that holds up only this table's snapshots.
func (t table) unreadable(fix, problem string, args ...any) cdc.Finding {
	finding := t.unfit(fix, problem, args...)
	finding.LogIntact = true
	return finding
}

// checkLogging makes sure that the log has every change of a table, and identifies each changed row.
func checkLogging(srv server, t table) (findings []cdc.Finding) {
	if t.Deferrable {
		findings = append(findings, t.unfit(fmt.Sprintf("drop the primary key of %s and add it again without DEFERRABLE", quote(t.name())),
			"the primary key of %s is deferrable, so it cannot identify a row in the log", t.name()))
	}
	if t.PublishedAncestor != "" {
		findings = append(findings, t.incomplete(fmt.Sprintf("capture only one of the two, and keep %s out of the publication if it is not that one", t.PublishedAncestor),
			"table %s is a partition of %s, which is published too, so the log gives its changes under that name", t.name(), t.PublishedAncestor))
	}
	hasPrimaryKey := t.KeyKind == cdc.PrimaryKey
	if !hasPrimaryKey {
		findings = append(findings, checkIdentityWithoutPrimaryKey(t)...)
	}
	unlogged := slices.DeleteFunc(slices.Clone(t.Columns), srv.logs)
	for _, m := range t.Members {
		useKey := fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY DEFAULT;", m.Quoted)
		if !hasPrimaryKey {
			useKey = fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY (...); %s", quote(t.name()), useKey)
		}
		switch {
		case m.Kind == foreignTable:
			findings = append(findings, t.incomplete(fmt.Sprintf("detach %s, or capture the other partitions by their own names", m.Quoted),
				"partition %s is a foreign table, so its changes never reach the log", m.Quoted))
		case !m.Logged:
			findings = append(findings, t.incomplete(fmt.Sprintf("ALTER TABLE %s SET LOGGED;", m.Quoted),
				"table %s is unlogged, so its changes never reach the log", m.Quoted))
		case hasPrimaryKey && m.Identity != identityDefault && m.Identity != identityFull:
			findings = append(findings, t.incomplete(useKey, "the replica identity of %s is not its primary key; it must be DEFAULT or FULL", m.Quoted))
		case hasPrimaryKey && !m.HasKey:
			findings = append(findings, t.incomplete(fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY (%s);", m.Quoted, quoteList(t.Key)),
				"partition %s lacks the primary key of %s", m.Quoted, t.name()))
		case m.Identity == identityFull && srv.Version >= generatedVersion && len(unlogged) > 0:
			findings = append(findings, t.incomplete(useKey,
				"%s has a virtual column and replica identity FULL, so publishing it would make its updates fail", m.Quoted))
		}
	}
	for _, c := range unlogged {
		if slices.Contains(t.Key, c.Name) {
			findings = append(findings, t.unfit("upgrade to PostgreSQL 18, or choose another primary key",
				"column %s of the primary key of %s is generated, and this server does not log it", c.Name, t.name()))
		}
	}
	return findings
}

// checkFullIdentity warns of a setting that does less than it seems to. PostgreSQL does not pass a root's replica
// identity on to its partitions, and the log has an old row only if both the root and the partition are set to FULL.
func checkFullIdentity(t table) (findings []cdc.Finding) {
	const most = 10 // a table may have thousands of partitions
	if !t.Partitioned || t.KeyKind != cdc.PrimaryKey || t.root().Identity != identityFull {
		return nil
	}
	for _, m := range t.Members {
		if m.Kind == ordinaryTable && m.Identity == identityDefault && len(findings) < most {
			findings = append(findings, warn(fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY FULL;", m.Quoted),
				"%s has replica identity FULL but its partition %s has not, so events of that partition lack the old row", t.name(), m.Quoted))
		}
	}
	return findings
}

// checkAccess makes sure that a snapshot sees every row and column.
func (s *Source) checkAccess(srv server, t table) (findings []cdc.Finding) {
	settings, _ := s.settings.Table(t.Schema, t.Name)
	user := pgdb.Quote(srv.User)
	if !t.SchemaUsable {
		findings = append(findings, t.unreadable(fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;", pgdb.Quote(t.Schema), user),
			"role %s may not use schema %s", srv.User, t.Schema))
	}
	if slices.ContainsFunc(t.Columns, func(c column) bool { return settings.Wants(c.Name) && !c.Readable }) {
		findings = append(findings, t.unreadable(fmt.Sprintf("GRANT SELECT ON %s TO %s;", quote(t.name()), user),
			"role %s may not read table %s", srv.User, t.name()))
	}
	if t.RowSecurity {
		findings = append(findings, t.unreadable(fmt.Sprintf("ALTER ROLE %s BYPASSRLS;", user),
			"row security on %s would hide rows from a snapshot", t.name()))
	}
	return findings
}
