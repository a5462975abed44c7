package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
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
		       ARRAY(SELECT prrelid::regclass::text AS quoted FROM pg_publication_rel WHERE prpubid = p.oid ORDER BY prrelid)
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
	return slices.DeleteFunc(slices.Clone(tables), func(t table) bool { return t.Membership != "" || !fitToPublish(srv, t) })
}

func fitToPublish(srv server, t table) bool {
	return cdc.Refusal(checkLogging(srv, t)) == nil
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
		return s.checkCreation(srv, missing)
	}
	if !pub.Complete {
		findings = append(findings, refuse(fmt.Sprintf("ALTER PUBLICATION %s SET (%s);", s.publication, publicationOptions(srv.Version)),
			"publication %s leaves out some operations, partitions or columns", s.publication))
	}
	for _, t := range missing {
		if !pub.Owned || !t.Owned {
			findings = append(findings, s.mayNotAdd(srv, t))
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

// checkCreation is checkPublication for a publication that does not exist yet.
func (s *Source) checkCreation(srv server, tables []table) (findings []cdc.Finding) {
	foreign := slices.DeleteFunc(slices.Clone(tables), func(t table) bool { return t.Owned })
	named := func(t table) bool { return !cdc.IsMatched(s.settings, t.name()) }
	if !srv.MayCreate && (len(tables) > 0 || len(s.settings.Patterns()) > 0) || slices.ContainsFunc(foreign, named) {
		return []cdc.Finding{refuse(s.publishStatement(srv, nil, tables...)+" -- as the tables' owner",
			"publication %s does not exist, and role %s may not publish the configured tables", s.publication, srv.User)}
	}
	for _, t := range foreign {
		findings = append(findings, s.mayNotAdd(srv, t))
	}
	if len(findings) > 0 { // the fixes must work before the first run too
		findings[0].Fix = fmt.Sprintf("%s ALTER PUBLICATION %s OWNER TO %s; %s", s.publishStatement(srv, nil), s.publication, pgdb.Quote(srv.User), findings[0].Fix)
	}
	return findings
}

func (s *Source) mayNotAdd(srv server, t table) cdc.Finding {
	return t.incomplete(s.publishStatement(srv, &publication{}, t)+" -- as the owner of the table and the publication",
		"publication %s lacks table %s, and role %s may not add it", s.publication, t.name(), srv.User)
}

// tablesPerStatement keeps a change of the publication from using up the server's table of locks.
const tablesPerStatement = 500

// publish makes the publication hold the reader's tables that are fit and, if it is ours
// to change, no table that the config does not ask for. It returns the tables as they are then.
func (r *reader) publish(ctx context.Context) ([]table, error) {
	now, err := r.currentCatalog(ctx, r.db)
	if err != nil {
		return nil, err
	}
	pub, err := r.loadPublication(ctx, r.db)
	if err != nil {
		return nil, err
	}
	if pub == nil {
		pub = &publication{Owned: true}
		if _, err := r.db.Exec(ctx, r.publishStatement(r.server, nil)); err != nil {
			return nil, fmt.Errorf("create the publication: %w", err)
		}
	}
	missing := slices.DeleteFunc(publishable(r.server, r.ownTables(now)), func(t table) bool {
		return r.from.Suspended[t.name()] || !t.Owned || !pub.Owned
	})
	for tables := range slices.Chunk(missing, tablesPerStatement) {
		if err := r.alterPublication(ctx, r.publishStatement(r.server, pub, tables...)); err != nil {
			return nil, err
		}
	}
	if err := r.unpublish(ctx, pub.others(slices.DeleteFunc(slices.Clone(now.tables), r.mustLeave))); err != nil {
		return nil, err
	}
	return r.loadConfigured(ctx, r.db)
}

// mustLeave reports whether a table is in the publication only because of a pattern, and is no longer fit to be.
// One that is fit stays even while it is left out, since its owner may have added it for us.
func (r *reader) mustLeave(t table) bool {
	return t.Membership != "" && !fitToPublish(r.server, t) && cdc.IsMatched(r.Source.settings, t.name())
}

func (r *reader) unpublish(ctx context.Context, quoted []string) error {
	for names := range slices.Chunk(quoted, tablesPerStatement) {
		if err := r.alterPublication(ctx, fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE ONLY %s;", r.publication, strings.Join(names, ", ONLY "))); err != nil {
			return err
		}
	}
	return nil
}

// alterPublication gives up quietly if a table is locked, or was dropped a moment ago, since one table
// must not hold up the others. Inspect suspends a table that was left out, which gets it another try.
func (r *reader) alterPublication(ctx context.Context, statement string) error {
	_, err := r.db.Exec(ctx, "SET LOCAL lock_timeout = '3s'; "+statement)
	if err != nil && !hasCode(err, lockNotAvailable) && !hasCode(err, undefinedTable) {
		return fmt.Errorf("publish the tables: %w", err)
	}
	return nil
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
