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
	Owned bool
	// Complete says that it publishes every operation, by the root of a partitioned table.
	Complete bool
	// Narrowed says that a table has a row filter or a column list.
	Narrowed bool
	Tables   []uint32
	Quoted   []string
}

// The columns that later versions add are read through JSON, so that one query serves all.
func (s *Source) loadPublication(ctx context.Context, db querier) (*publication, error) {
	return optional[publication](ctx, db, `
		SELECT pg_has_role(pubowner, 'USAGE'),
		       pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot
		           AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's',
		       EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid
		                  AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL),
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

// publishStatement returns the statement that gets all the tables published, or "" if they are.
// permitted tells whether this user may run it.
func (s *Source) publishStatement(srv server, pub *publication, tables []table) (statement string, permitted bool) {
	var missing []string
	permitted = pub == nil && srv.Creates || pub != nil && pub.Owned
	for _, table := range tables {
		if table.Membership == "" {
			missing, permitted = append(missing, "ONLY "+quote(table.name())), permitted && table.Owned
		}
	}
	list := strings.Join(missing, ", ")
	switch {
	case len(missing) == 0:
		return "", true
	case pub == nil:
		return fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s WITH (%s);", s.publication, list, publicationOptions(srv.Version)), permitted
	}
	return fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s;", s.publication, list), permitted
}

// publish makes the publication hold the configured tables and, if it is ours to change, no others.
func (s *Source) publish(ctx context.Context, db querier, srv server, tables []table) error {
	pub, err := s.loadPublication(ctx, db)
	if err != nil {
		return err
	}
	statement, _ := s.publishStatement(srv, pub, tables)
	for i := 0; pub != nil && pub.Owned && i < len(pub.Tables); i++ {
		if !slices.ContainsFunc(tables, func(t table) bool { return t.OID == pub.Tables[i] }) {
			statement += fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE ONLY %s;", s.publication, pub.Quoted[i])
		}
	}
	if statement == "" {
		return nil
	}
	if _, err := db.Exec(ctx, statement); err != nil {
		return fmt.Errorf("publish the tables: %w", err)
	}
	return nil
}

// stillPublished returns a Gap if a table is not published just as it was when its note was
// taken. Its changes may have gone unseen for a time, even if it is in the publication again.
func (s *Source) stillPublished(tables []table, notes map[cdc.TableName]string) error {
	memberships := map[cdc.TableName]string{}
	for _, table := range tables {
		memberships[table.name()] = table.Membership
	}
	for _, name := range cdc.TableNames(s.settings) {
		if then, _, _ := strings.Cut(notes[name], " "); then != "" && then != memberships[name] {
			return cdc.Gap("table %s is no longer in publication %s as it was: it was dropped, replaced or taken out, or the publication was altered",
				name, s.publication)
		}
	}
	return nil
}
