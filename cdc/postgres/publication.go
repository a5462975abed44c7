package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
)

// publication is tailrace's publication, whoever made it.
type publication struct {
	// Owned is set if our role may alter it.
	Owned bool
	// Complete says that it publishes every operation, by the root of a partitioned table.
	Complete bool
	// Tables holds the OIDs of the tables that it lists, and Quoted their names.
	Tables []uint32
	Quoted []string
}

// loadPublication returns nil if there is none. It reads pubgencols through JSON, because servers before 18 lack that column.
func (s *Source) loadPublication(ctx context.Context, db querier) (*publication, error) {
	return optional[publication](ctx, db, `
		SELECT pg_has_role(pubowner, 'USAGE'),
		       pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot
		           AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's',
		       ARRAY(SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid ORDER BY prrelid),
		       ARRAY(SELECT prrelid::regclass::text FROM pg_publication_rel WHERE prpubid = p.oid ORDER BY prrelid)
		  FROM pg_publication p WHERE pubname = $1`, s.publication)
}

// publicationOptions leave column lists to tailrace: in a publication they can make an UPDATE fail.
func publicationOptions(version int) string {
	options := "publish = 'insert, update, delete, truncate', publish_via_partition_root = true"
	if version >= generatedVersion {
		options += ", publish_generated_columns = stored"
	}
	return options
}

// publishable returns the tables that are not yet published and are fit to be.
// Publishing an unfit one could make the application's own updates fail.
func publishable(srv server, tables []table) []table {
	return slices.DeleteFunc(slices.Clone(tables), func(t table) bool {
		return t.Membership != "" || len(t.Key) == 0 || cdc.Refusal(checkLogging(srv, t)) != nil
	})
}

// publishStatement returns the statement that adds tables to the publication, or creates it if pub is nil.
func (s *Source) publishStatement(srv server, pub *publication, tables ...table) string {
	var names []string
	for _, t := range tables {
		names = append(names, "ONLY "+quote(t.name()))
	}
	list := strings.Join(names, ", ")
	switch {
	case pub != nil:
		return fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s;", s.publication, list)
	case list != "":
		list = " FOR TABLE " + list
	}
	return fmt.Sprintf("CREATE PUBLICATION %s%s WITH (%s);", s.publication, list, publicationOptions(srv.Version))
}

// checkPublication makes sure that the publication has, or can be given, all changes of the tables.
func (s *Source) checkPublication(srv server, pub *publication, tables []table) (findings []cdc.Finding) {
	missing := publishable(srv, tables)
	if pub == nil {
		if len(missing) > 0 && (!srv.MayCreate || slices.ContainsFunc(missing, func(t table) bool { return !t.Owned })) {
			findings = append(findings, refuse(s.publishStatement(srv, nil, missing...)+" -- as the tables' owner",
				"publication %s does not exist, and role %s may not publish the configured tables", s.publication, srv.User))
		}
		return findings
	}
	if !pub.Complete {
		findings = append(findings, refuse(fmt.Sprintf("ALTER PUBLICATION %s SET (%s);", s.publication, publicationOptions(srv.Version)),
			"publication %s leaves out some operations, partitions or columns", s.publication))
	}
	for _, t := range missing {
		if !pub.Owned || !t.Owned {
			findings = append(findings, t.incomplete(s.publishStatement(srv, pub, t)+" -- as the owner of the table and the publication",
				"publication %s lacks table %s, and role %s may not add it", s.publication, t.name(), srv.User))
		}
	}
	for _, t := range tables {
		if t.Narrowed {
			drop := fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE ONLY %s; ", s.publication, quote(t.name()))
			findings = append(findings, t.incomplete(drop+s.publishStatement(srv, pub, t),
				"publication %s has a row filter or a column list on %s, which a snapshot would not obey; use include or exclude in the config",
				s.publication, t.name()))
		}
	}
	return findings
}

// publish makes the publication hold the configured tables that are fit and, if it is
// ours to change, no table that is not configured. It returns the tables as they are then.
func (r *reader) publish(ctx context.Context) ([]table, error) {
	tables, err := r.loadConfigured(ctx, r.db)
	if err != nil {
		return nil, err
	}
	pub, err := r.loadPublication(ctx, r.db)
	if err != nil {
		return nil, err
	}
	missing := slices.DeleteFunc(publishable(r.server, tables), func(t table) bool { return r.from.Suspended[t.name()] })
	var statements []string
	if pub == nil || len(missing) > 0 {
		statements = append(statements, r.publishStatement(r.server, pub, missing...))
	}
	if extra := pub.others(tables); len(extra) > 0 {
		statements = append(statements, fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE ONLY %s;", r.publication, strings.Join(extra, ", ONLY ")))
	}
	if len(statements) == 0 {
		return tables, nil
	}
	for _, statement := range statements {
		// A lock on one table must not hold up the others. Inspect suspends a table that was left out, which gets it another try.
		_, err := r.db.Exec(ctx, "SET LOCAL lock_timeout = '3s'; "+statement)
		if err != nil && (pub == nil || !hasCode(err, lockNotAvailable)) {
			return nil, fmt.Errorf("publish the tables: %w", err)
		}
	}
	return r.loadConfigured(ctx, r.db)
}

// others returns the quoted names of the tables in the publication that are not among these, if we may take them out.
func (p *publication) others(tables []table) (quoted []string) {
	if p == nil || !p.Owned {
		return nil
	}
	configured := map[uint32]bool{}
	for _, t := range tables {
		configured[t.OID] = true
	}
	for i, oid := range p.Tables {
		if !configured[oid] {
			quoted = append(quoted, p.Quoted[i])
		}
	}
	return quoted
}
