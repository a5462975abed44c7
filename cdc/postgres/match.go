package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// matchableQuery lists the tables that a pattern can stand for. A partition is captured through its
// parent. An extension's tables, and those in a schema that an extension made, are its own business.
// So are the tables of a customer store ($1), which is known by its table of migrations ($2).
const matchableQuery = `
SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
 WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition AND nspname !~ '^pg_' AND nspname <> 'information_schema'
   AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
   AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_namespace'::regclass AND objid = n.oid AND deptype = 'e')
   AND NOT (relname = ANY ($1::name[] || $2::name) AND relnamespace IN (SELECT relnamespace FROM pg_class WHERE relname = $2::name))`

// catalog is the tables that the config names or matches, as they were at one time. It is shared, and must not be changed.
type catalog struct {
	tables []table
	// matching names those that only a pattern stands for.
	matching []cdc.TableName
	// snapshot and version are what versionQuery gave just before the tables were read.
	snapshot, version string
}

func (s *Source) readCatalog(ctx context.Context, db querier) (c catalog, err error) {
	if len(s.settings.Patterns()) > 0 {
		rows, _ := db.Query(ctx, matchableQuery, config.StoreTables, config.StoreMigrations)
		all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[cdc.TableName])
		if err != nil {
			return c, fmt.Errorf("list the tables: %w", err)
		}
		c.matching = cdc.Matching(s.settings, all)
	}
	c.tables, err = s.loadTables(ctx, db, slices.Concat(cdc.TableNames(s.settings), c.matching))
	return c, err
}

// versionQuery returns two texts. The first changes with any commit on the server. The second changes with any row that
// tablesQuery reads, since a changed row has a new xmin. It is left out if the first is still $1, so an idle server does no work.
// Temporary tables do not count, since some applications make them all the time.
const versionQuery = `
WITH temporary AS (SELECT oid FROM pg_class WHERE relpersistence = 't')
SELECT snapshot, CASE WHEN snapshot = $1 THEN $2 ELSE (
       SELECT concat_ws(' ', pg_postmaster_start_time(), count(*), sum(xmin::text::bigint),
                        (SELECT (oid, rolsuper, rolinherit, rolbypassrls) FROM pg_roles WHERE rolname = current_user))
         FROM (SELECT xmin FROM pg_class WHERE relpersistence <> 't'
               UNION ALL SELECT xmin FROM pg_attribute WHERE attnum > 0 AND attrelid NOT IN (TABLE temporary)
               UNION ALL SELECT xmin FROM pg_index WHERE indrelid NOT IN (TABLE temporary)
               UNION ALL SELECT xmin FROM pg_type WHERE typrelid = 0 AND typelem = 0
               UNION ALL SELECT xmin FROM pg_inherits
               UNION ALL SELECT xmin FROM pg_namespace
               UNION ALL SELECT xmin FROM pg_database
               UNION ALL SELECT xmin FROM pg_auth_members
               UNION ALL SELECT xmin FROM pg_publication
               UNION ALL SELECT xmin FROM pg_publication_rel) catalog_rows) END
  FROM concat_ws(' ', pg_postmaster_start_time(), pg_current_snapshot()) snapshot`

// fewTables is how many named tables are cheaper to read than the version of a catalog that may have very many more.
const fewTables = 20

// currentCatalog is readCatalog, but reuses the last answer while the catalog has not changed.
func (s *Source) currentCatalog(ctx context.Context, db querier) (catalog, error) {
	if len(s.settings.Patterns()) == 0 && len(s.settings.Tables) <= fewTables {
		return s.readCatalog(ctx, db)
	}
	var c catalog
	if last := s.lastCatalog.Load(); last != nil {
		c = *last
	}
	var snapshot, version string
	err := db.QueryRow(ctx, versionQuery, c.snapshot, c.version).Scan(&snapshot, &version)
	if err != nil {
		return c, fmt.Errorf("read the catalog's version: %w", err)
	}
	if version != c.version {
		if c, err = s.readCatalog(ctx, db); err != nil {
			return c, err
		}
	}
	c.snapshot, c.version = snapshot, version
	s.lastCatalog.Store(&c)
	return c, nil
}

// loadConfigured returns those of the reader's tables that exist.
func (r *reader) loadConfigured(ctx context.Context, db querier) ([]table, error) {
	c, err := r.currentCatalog(ctx, db)
	return r.ownTables(c), err
}

// ownTables leaves out the tables that a pattern matches but that this reader does not capture.
func (r *reader) ownTables(c catalog) []table {
	return slices.DeleteFunc(slices.Clone(c.tables), func(t table) bool {
		_, captured := r.settings.Table(t.Schema, t.Name)
		return !captured
	})
}

// presentName returns the name that a note's table has now, or the zero name if it was dropped.
func (r *reader) presentName(ctx context.Context, note string) (cdc.TableName, error) {
	name, err := optional[cdc.TableName](ctx, r.db,
		`SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1`, parseNote(note).tableOID())
	if name == nil {
		return cdc.TableName{}, err
	}
	return *name, nil
}

// watchPatterns tells capture when the catalog changes, and takes a matched table out of the publication once it is unfit.
// The application's updates of that table fail until then, so this waits for nothing else that capture may be doing.
func (r *reader) watchPatterns(ctx context.Context, w *capture.Writer) {
	var (
		version string
		took    time.Duration
	)
	for clock.Sleep(ctx, min(max(time.Second, 20*took), 3*time.Second)) == nil {
		started := time.Now()
		now, err := r.currentCatalog(ctx, r.db)
		if took = time.Since(started); err != nil { // Inspect reports a catalog that cannot be read
			continue
		}
		if err := r.unpublishUnfit(ctx, now.tables); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot take an unfit table out of the publication")
		}
		if now.version != version {
			version = now.version
			w.CatalogChanged()
		}
	}
}

func (r *reader) unpublishUnfit(ctx context.Context, tables []table) error {
	if !slices.ContainsFunc(tables, r.mustLeave) {
		return nil
	}
	pub, err := r.loadPublication(ctx, r.db)
	if err != nil || pub == nil || !pub.Owned {
		return err
	}
	for _, t := range tables { // one at a time, so that a lock on one does not keep the others in
		if r.mustLeave(t) && slices.Contains(pub.Tables, t.OID) {
			err = errors.Join(err, r.unpublish(ctx, []string{quote(t.name())}))
		}
	}
	return err
}
