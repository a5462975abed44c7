package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Check implements capture.Source.
func (s *Source) Check(ctx context.Context) (findings []cdc.Finding, err error) {
	err = s.briefly(ctx, func(ctx context.Context, db querier) error {
		srv, err := loadServer(ctx, db)
		if err != nil {
			return err
		}
		if srv.Version < oldestVersion {
			findings = []cdc.Finding{refuse("upgrade PostgreSQL", "the server is version %d, and tailrace needs 14 or later", srv.Version/1_00_00)}
			return nil
		}
		tables, err := loadTables(ctx, db, s.publication, cdc.TableNames(s.settings))
		if err != nil {
			return err
		}
		pub, err := s.loadPublication(ctx, db)
		if err != nil {
			return err
		}
		slot, err := s.loadSlot(ctx, db)
		if err != nil {
			return err
		}
		findings = slices.Concat(checkServer(srv, slot != nil), cdc.CheckTables(s.settings, describe(tables)))
		for _, table := range tables {
			findings = slices.Concat(findings, checkIdentity(srv, table), s.checkAccess(srv, table))
		}
		if cdc.Refusal(findings) == nil { // publishing an unfit table would make the application's updates fail
			findings = append(findings, s.checkPublication(srv, pub, tables)...)
		}
		return nil
	})
	return findings, err
}

func refuse(fix, problem string, args ...any) cdc.Finding {
	return cdc.Finding{Problem: fmt.Sprintf(problem, args...), Fix: fix}
}

func warn(fix, problem string, args ...any) cdc.Finding {
	return cdc.Finding{Warning: true, Problem: fmt.Sprintf(problem, args...), Fix: fix}
}

func checkServer(srv server, hasSlot bool) (findings []cdc.Finding) {
	if srv.WALLevel != "logical" {
		findings = append(findings, refuse("ALTER SYSTEM SET wal_level = logical; -- then restart PostgreSQL",
			"wal_level is %s, and must be logical", srv.WALLevel))
	}
	if srv.Standby {
		findings = append(findings, refuse("point the url at the primary, or list all hosts and add ?target_session_attrs=primary",
			"the server is a standby, and capture needs the primary"))
	}
	if !srv.Replicates {
		findings = append(findings, refuse(fmt.Sprintf("ALTER ROLE %s REPLICATION;", pgdb.Quote(srv.User)),
			"role %s may not use replication", srv.User))
	}
	if !hasSlot && srv.FreeSlots < 1 {
		findings = append(findings, refuse("ALTER SYSTEM SET max_replication_slots = 32; -- or more; then restart PostgreSQL",
			"all replication slots are taken, and tailrace needs one"))
	}
	if srv.WALKeepSize == "-1" {
		findings = append(findings, warn("ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf(); -- as much as the disk can spare",
			"max_slot_wal_keep_size is unlimited, so a long outage of tailrace could fill the server's disk"))
	}
	return findings
}

// checkIdentity makes sure that the log identifies each changed row by its primary key.
func checkIdentity(srv server, t table) (findings []cdc.Finding) {
	if t.Deferrable {
		findings = append(findings, refuse(fmt.Sprintf("drop the primary key of %s and add it again without DEFERRABLE", quote(t.name())),
			"the primary key of %s is deferrable, so it cannot identify a row in the log", t.name()))
	}
	unlogged := slices.DeleteFunc(slices.Clone(t.Columns), srv.logs)
	for _, m := range t.Members {
		useKey := fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY DEFAULT;", m.Quoted)
		switch {
		case !m.Logged:
			findings = append(findings, refuse(fmt.Sprintf("ALTER TABLE %s SET LOGGED;", m.Quoted),
				"table %s is unlogged, so its changes never reach the log", m.Quoted))
		case m.Identity != "d" && m.Identity != "f":
			findings = append(findings, refuse(useKey, "the replica identity of %s is not its primary key; it must be DEFAULT or FULL", m.Quoted))
		case m.Identity == "f" && srv.Version >= generatedVersion && len(unlogged) > 0:
			findings = append(findings, refuse(useKey,
				"%s has a virtual column and replica identity FULL, so publishing it would make its updates fail", m.Quoted))
		}
	}
	for _, c := range unlogged {
		if slices.Contains(t.Key, c.Name) {
			findings = append(findings, refuse("upgrade to PostgreSQL 18, or choose another primary key",
				"column %s of the primary key of %s is generated, and this server does not log it", c.Name, t.name()))
		}
	}
	return findings
}

// checkAccess makes sure that a snapshot sees every row and column.
func (s *Source) checkAccess(srv server, t table) (findings []cdc.Finding) {
	settings, _ := s.settings.Table(t.Schema, t.Name)
	user := pgdb.Quote(srv.User)
	if !t.Reachable {
		findings = append(findings, refuse(fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;", pgdb.Quote(t.Schema), user),
			"role %s may not use schema %s", srv.User, t.Schema))
	}
	if slices.ContainsFunc(t.Columns, func(c column) bool { return settings.Wants(c.Name) && !c.Readable }) {
		findings = append(findings, refuse(fmt.Sprintf("GRANT SELECT ON %s TO %s;", quote(t.name()), user),
			"role %s may not read table %s", srv.User, t.name()))
	}
	if t.Secured {
		findings = append(findings, refuse(fmt.Sprintf("ALTER ROLE %s BYPASSRLS;", user),
			"row security on %s would hide rows from the snapshot", t.name()))
	}
	return findings
}

func (s *Source) checkPublication(srv server, pub *publication, tables []table) (findings []cdc.Finding) {
	if statement, permitted := s.publishStatement(srv, pub, tables); !permitted {
		findings = append(findings, refuse(statement+" -- as the tables' owner",
			"publication %s lacks configured tables, and role %s may not publish them", s.publication, srv.User))
	}
	if pub != nil && !pub.Complete {
		findings = append(findings, refuse(fmt.Sprintf("ALTER PUBLICATION %s SET (%s);", s.publication, publicationOptions(srv.Version)),
			"publication %s leaves out some operations, partitions or columns", s.publication))
	}
	if pub != nil && pub.Narrowed {
		findings = append(findings, refuse(fmt.Sprintf("ALTER PUBLICATION %s SET TABLE %s;", s.publication, strings.Join(pub.Quoted, ", ")),
			"publication %s has a row filter or a column list, which a snapshot would not obey; use include or exclude in the config", s.publication))
	}
	return findings
}
