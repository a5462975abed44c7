package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
)

// table is what the catalog says of a captured table at present.
type table struct {
	OID         uint32
	Schema      string
	Name        string
	Partitioned bool
	// File changes when the table is truncated or rewritten. A partitioned table has none.
	File uint32
	// MaxAttnum counts its columns, the dropped ones too.
	MaxAttnum  uint16
	Rows       int64
	Columns    []column
	Key        []string
	Deferrable bool
	// Members are the table and all its partitions.
	Members   []member
	Owned     bool
	Reachable bool // the user may use its schema
	Secured   bool // row security applies to the user
	// Membership changes whenever the table is replaced or published anew, or the publication's
	// settings change. It is empty if the table is not published.
	Membership string
	// Operators is a search path with the operators of the key's types, if any is an extension's.
	Operators string
}

type column struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// ValueType is set if Type is a domain or an array of one, and names the base type. An array of array domains counts as json.
	ValueType string `json:"value_type"`
	// Generated is "s" for stored, "v" for virtual, or empty.
	Generated string `json:"generated"`
	Readable  bool   `json:"readable"`
	Number    uint16 `json:"number"`
	// Form identifies the type, and a composite one's fields; varchar counts as text.
	Form string `json:"form"`
	// Labels are an enum's, oldest first.
	Labels []string `json:"labels"`
	// Stamp is the transaction that last altered the column.
	Stamp string `json:"stamp"`
}

type member struct {
	OID    uint32 `json:"oid"`
	Quoted string `json:"quoted"`
	// Identity is d (default), f (full), n (nothing) or i (an index other than the primary key).
	Identity string `json:"identity"`
	Logged   bool   `json:"logged"`
	File     uint32 `json:"file"`
	// Changed and Attached are the transactions that last changed it, and that made it a partition.
	Changed  uint32 `json:"changed"`
	Attached uint32 `json:"attached"`
	// Filled names the columns that were added with a default since the last rewrite.
	Filled []string `json:"filled"`
}

func (t table) name() cdc.TableName { return cdc.TableName{Schema: t.Schema, Name: t.Name} }

func (t table) newest() uint32 { return t.Members[len(t.Members)-1].OID }

// tablesQuery takes no lock on the tables, which pg_partition_tree and pg_publication_tables would.
const tablesQuery = `
SELECT c.oid, n.nspname, c.relname, c.relkind = 'p', c.relfilenode, c.relnatts, tree.rows,
       (SELECT coalesce(json_agg(json_build_object(
                   'name', attname, 'type', format_type(atttypid, atttypmod), 'generated', attgenerated,
                   'value_type', CASE WHEN 'd' IN (t.typtype, (SELECT typtype FROM pg_type e WHERE e.oid = t.typelem)) THEN (
                       WITH RECURSIVE within (oid, arrays, depth) AS (
                           SELECT t.oid, 0, 0
                           UNION ALL
                           SELECT greatest(w.typbasetype, w.typelem), arrays + (w.typtype <> 'd')::int, depth + 1
                             FROM within JOIN pg_type w USING (oid) WHERE w.typtype = 'd' OR w.typinput = 'array_in'::regproc)
                       SELECT CASE WHEN arrays > 1 THEN 'json' ELSE format_type(oid, NULL) || repeat('[]', arrays) END
                         FROM within ORDER BY depth DESC LIMIT 1) END,
                   'readable', has_column_privilege(c.oid, attnum, 'SELECT'), 'number', attnum, 'stamp', a.xmin::text,
                   'form', concat(CASE WHEN t.oid = 'varchar'::regtype THEN 'text'::regtype::oid ELSE t.oid END, ARRAY(
                       SELECT f.attnum FROM pg_attribute f WHERE f.attrelid = t.typrelid AND NOT f.attisdropped ORDER BY 1)),
                   'labels', ARRAY(SELECT enumlabel FROM pg_enum e WHERE enumtypid IN (t.oid, typelem, typbasetype) ORDER BY e.oid))
                   ORDER BY attnum), '[]')
          FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
       ARRAY(SELECT attname::text
               FROM unnest(pk.conkey) WITH ORDINALITY AS k (attnum, place)
               JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum ORDER BY place),
       coalesce(pk.condeferrable, false), tree.members,
       pg_has_role(c.relowner, 'USAGE'), has_schema_privilege(n.oid, 'USAGE'), row_security_active(c.oid),
       coalesce((SELECT concat(c.oid, '/', r.oid, '/', p.xmin)
                   FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
                  WHERE pubname = $1 AND (puballtables OR r.oid IS NOT NULL)), ''),
       coalesce((SELECT string_agg(DISTINCT opcnamespace::regnamespace::text, ', ')
                   FROM pg_index JOIN pg_opclass o ON o.oid = ANY (indclass)
                  WHERE indexrelid = pk.conindid AND opcnamespace <> 'pg_catalog'::regnamespace), '')
  FROM unnest($2::text[], $3::text[]) WITH ORDINALITY AS wanted (schema, name, place)
  JOIN pg_namespace n ON n.nspname = wanted.schema
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name AND c.relkind IN ('r', 'p')
  LEFT JOIN pg_constraint pk ON pk.conrelid = c.oid AND pk.contype = 'p'
 CROSS JOIN LATERAL (
       WITH RECURSIVE family (oid, attached) AS (
           SELECT c.oid, '0'
           UNION ALL
           SELECT inhrelid, pg_inherits.xmin::text FROM family JOIN pg_inherits ON inhparent = family.oid WHERE c.relkind = 'p')
       SELECT coalesce(sum(greatest(reltuples, 0)) FILTER (WHERE relkind = 'r'), 0)::bigint AS rows,
              json_agg(json_build_object(
                  'oid', oid::bigint, 'quoted', oid::regclass::text, 'logged', relpersistence = 'p', 'file', relfilenode::bigint,
                  'changed', m.xmin::text::bigint, 'attached', attached::bigint,
                  'filled', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = m.oid AND atthasmissing),
                  'identity', CASE WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = m.oid AND indisprimary AND indisreplident)
                                   THEN 'd' ELSE relreplident END) ORDER BY oid) AS members
         FROM family JOIN pg_class m USING (oid)) tree
 ORDER BY wanted.place`

// loadTables returns those of the named tables that exist.
func loadTables(ctx context.Context, db querier, publication string, names []cdc.TableName) ([]table, error) {
	var schemas, tables []string
	for _, name := range names {
		schemas, tables = append(schemas, name.Schema), append(tables, name.Name)
	}
	rows, _ := db.Query(ctx, tablesQuery, publication, schemas, tables)
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[table])
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	return found, nil
}

func describe(tables []table) []cdc.TableInfo {
	infos := make([]cdc.TableInfo, len(tables))
	for i, table := range tables {
		infos[i] = cdc.TableInfo{Name: table.name(), Key: table.Key, Rows: table.Rows}
		for _, column := range table.Columns {
			infos[i].Columns = append(infos[i].Columns, cdc.ColumnInfo{Name: column.Name, Type: column.Type, ValueType: column.ValueType})
		}
	}
	return infos
}

// server holds the settings and privileges that capture depends on.
type server struct {
	Version     int
	User        string
	Database    string
	WALLevel    string
	Standby     bool
	Replicates  bool
	Creates     bool
	FreeSlots   int
	WALKeepSize string
}

// The versions, as server_version_num gives them, that bring something tailrace uses.
const (
	oldestVersion    = 14_00_00
	failoverVersion  = 17_00_00
	generatedVersion = 18_00_00
)

// logs reports whether the log carries a column's values.
func (s server) logs(c column) bool {
	return c.Generated == "" || c.Generated == "s" && s.Version >= generatedVersion
}

func loadServer(ctx context.Context, db querier) (server, error) {
	rows, _ := db.Query(ctx, `
		SELECT current_setting('server_version_num')::int, current_user::text, current_database()::text,
		       current_setting('wal_level'), pg_is_in_recovery(),
		       rolsuper OR rolreplication OR EXISTS (
		           SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
		       has_database_privilege(current_database(), 'CREATE'),
		       current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
		       coalesce(current_setting('max_slot_wal_keep_size', true), '')
		  FROM pg_roles WHERE rolname = current_user`)
	return pgx.CollectExactlyOneRow(rows, pgx.RowToStructByPos[server])
}

// optional returns a query's only row, or nil.
func optional[T any](ctx context.Context, db querier, sql string, args ...any) (*T, error) {
	rows, _ := db.Query(ctx, sql, args...)
	found, err := pgx.CollectExactlyOneRow(rows, pgx.RowToAddrOfStructByPos[T])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return found, err
}
