package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
)

// table is what the catalog says of a captured table at present. Its fields are in the order of tablesQuery's columns.
type table struct {
	OID         uint32
	Schema      string
	Name        string
	Partitioned bool
	// File is the number of the table's file, which changes when it is truncated or rewritten. A partitioned table has none.
	File uint32
	// MaxAttnum is the highest column number that the table has ever used, dropped columns included.
	MaxAttnum uint16
	// Rows is the server's estimate.
	Rows    int64
	Columns []column
	// KeyKind is empty if the log cannot identify the table's rows. See chooseKey.
	KeyKind cdc.KeyKind `db:"-"`
	// Key names the key's columns. KeyOID changes if the key is dropped and added again, and is the table's own for whole rows.
	Key        []string
	KeyOID     uint32
	Deferrable bool
	// OperatorSchemas lists the schemas that hold the operators of the key's types, if any is an extension's.
	OperatorSchemas string
	// Members are the table and all its partitions, in OID order.
	Members []member

	// Our role owns the table, may use its schema, and is subject to its row security.
	Owned, SchemaUsable, RowSecurity bool

	// Membership identifies the table's entry in the publication, and is empty if it has none. It changes
	// when the table is replaced or published anew, and when the publication's settings change.
	Membership string
	// PublishedWithAll is set if the publication is FOR ALL TABLES, and Narrowed if it has a row filter or a column list for this table.
	PublishedWithAll, Narrowed bool
	// PublishedAncestor names a table, published or about to be, of which this one is a partition.
	PublishedAncestor string
}

type column struct {
	Name   string `json:"name"`
	Attnum uint16 `json:"attnum"`
	// Type is the type as the server prints it, such as numeric(12,2).
	Type    string `json:"type"`
	TypeOID uint32 `json:"type_oid"`
	// ValueType is set if Type is a domain, an enum or an array of one. See valueTypeSQL.
	ValueType string `json:"value_type"`
	// TypeIdentity is the type's OID, followed by a composite's field numbers. varchar counts as text, since they print the same.
	TypeIdentity string `json:"type_identity"`
	// Generated is "s" for stored, "v" for virtual, or empty.
	Generated string `json:"generated"`
	Readable  bool   `json:"readable"`
	// Stamp is the id of the transaction that last altered the column.
	Stamp string `json:"stamp"`
}

func (c column) info() cdc.ColumnInfo {
	return cdc.ColumnInfo{Name: c.Name, Type: c.Type, ValueType: c.ValueType}
}

func columnNames(columns []column) (names []string) {
	for _, c := range columns {
		names = append(names, c.Name)
	}
	return names
}

// member is a table or one of its partitions.
type member struct {
	OID    uint32 `json:"oid"`
	Quoted string `json:"quoted"`
	Kind   string `json:"kind"`
	// Identity is the replica identity. The primary key's own index counts as identityDefault.
	Identity string `json:"identity"`
	HasKey   bool   `json:"has_key"`
	Logged   bool   `json:"logged"`
	File     uint32 `json:"file"`
	// ChangedBy is the id of the transaction that last altered it, and AttachedBy of the one that made it a partition.
	ChangedBy  uint32 `json:"changed_by"`
	AttachedBy uint32 `json:"attached_by"`
	// Filled names the columns that were added with a default since the table was
	// last rewritten. Older rows show that default, which the log never carried.
	Filled []string `json:"filled"`
	// Indexes is loaded only for a table without a primary key.
	Indexes []uniqueIndex `json:"indexes"`
}

// Values of member.Kind and member.Identity, as the catalog and the log spell them.
const (
	ordinaryTable = "r"
	foreignTable  = "f"

	identityDefault = "d"
	identityFull    = "f"
	identityIndex   = "i"
	identityNothing = "n"
)

func (t table) name() cdc.TableName { return cdc.TableName{Schema: t.Schema, Name: t.Name} }

// tablesQuery takes no lock on the tables, which pg_partition_tree and pg_publication_tables would.
// It reads prqual and prattrs through JSON, because PostgreSQL 14 lacks them.
const tablesQuery = `
SELECT c.oid, n.nspname, c.relname, c.relkind = 'p', c.relfilenode, c.relnatts, tree.rows,
       (SELECT coalesce(json_agg(json_build_object(
                   'name', attname, 'type', format_type(atttypid, atttypmod), 'generated', attgenerated,
                   'value_type', ` + valueTypeSQL + `,
                   'readable', has_column_privilege(c.oid, attnum, 'SELECT'), 'attnum', attnum, 'stamp', a.xmin::text,
                   'type_identity', concat(CASE WHEN t.oid = 'varchar'::regtype THEN 'text'::regtype::oid ELSE t.oid END, ARRAY(
                       SELECT f.attnum FROM pg_attribute f WHERE f.attrelid = t.typrelid AND NOT f.attisdropped ORDER BY 1)),
                   'type_oid', t.oid::bigint)
                   ORDER BY attnum), '[]')
          FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
       ARRAY(SELECT attname::text
               FROM unnest(pk.conkey) WITH ORDINALITY AS k (attnum, place)
               JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum ORDER BY place),
       coalesce(pk.oid, 0), coalesce(pk.condeferrable, false),
       coalesce((SELECT string_agg(DISTINCT opcnamespace::regnamespace::text, ', ')
                   FROM pg_index JOIN pg_opclass o ON o.oid = ANY (indclass)
                  WHERE indexrelid = pk.conindid AND opcnamespace <> 'pg_catalog'::regnamespace), ''),
       tree.members,
       pg_has_role(c.relowner, 'USAGE'), has_schema_privilege(n.oid, 'USAGE'), row_security_active(c.oid),
       CASE WHEN puballtables OR entry.oid IS NOT NULL THEN concat(c.oid, '/', entry.oid, '/', pub.xmin) ELSE '' END,
       coalesce(puballtables, false), coalesce(to_jsonb(entry) ->> 'prqual', to_jsonb(entry) ->> 'prattrs') IS NOT NULL,
       CASE WHEN NOT c.relispartition THEN '' ELSE coalesce((
           SELECT min(relid::text) FROM pg_partition_ancestors(c.oid) JOIN pg_class a ON a.oid = relid JOIN pg_namespace s ON s.oid = a.relnamespace
            WHERE relid <> c.oid AND (puballtables OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = pub.oid AND prrelid = relid)
                  OR (s.nspname::text, a.relname::text) IN (SELECT * FROM unnest($2::text[], $3::text[])))), '') END
  FROM unnest($2::text[], $3::text[]) WITH ORDINALITY AS wanted (schema, name, place)
  JOIN pg_namespace n ON n.nspname = wanted.schema
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name AND c.relkind IN ('r', 'p')
  LEFT JOIN pg_constraint pk ON pk.conrelid = c.oid AND pk.contype = 'p'
  LEFT JOIN pg_publication pub ON pubname = $1
  LEFT JOIN pg_publication_rel entry ON entry.prpubid = pub.oid AND entry.prrelid = c.oid
 CROSS JOIN LATERAL (
       WITH RECURSIVE family (oid, attached) AS (
           SELECT c.oid, '0'
           UNION ALL
           SELECT inhrelid, pg_inherits.xmin::text FROM family JOIN pg_inherits ON inhparent = family.oid WHERE c.relkind = 'p')
       SELECT coalesce(sum(greatest(reltuples, 0)) FILTER (WHERE relkind = 'r'), 0)::bigint AS rows,
              json_agg(json_build_object(
                  'oid', oid::bigint, 'quoted', oid::regclass::text, 'logged', relpersistence = 'p', 'file', relfilenode::bigint,
                  'kind', relkind, 'changed_by', m.xmin::text::bigint, 'attached_by', attached::bigint,
                  'has_key', EXISTS (SELECT FROM pg_index WHERE indrelid = m.oid AND indisprimary),
                  'indexes', CASE WHEN pk.oid IS NULL THEN (` + uniqueIndexesSQL + `) END,
                  'filled', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = m.oid AND atthasmissing),
                  'identity', CASE WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = m.oid AND indisprimary AND indisreplident)
                                   THEN 'd' ELSE relreplident END) ORDER BY oid) AS members
         FROM family JOIN pg_class m USING (oid)) tree
 ORDER BY wanted.place`

// loadTable returns the zero table if there is none of that name.
func (s *Source) loadTable(ctx context.Context, db querier, name cdc.TableName) (table, error) {
	tables, err := s.loadTables(ctx, db, []cdc.TableName{name})
	if len(tables) == 0 {
		return table{}, err
	}
	return tables[0], nil
}

// loadTables returns those of the named tables that exist.
func (s *Source) loadTables(ctx context.Context, db querier, names []cdc.TableName) ([]table, error) {
	var schemas, tables []string
	for _, name := range names {
		schemas, tables = append(schemas, name.Schema), append(tables, name.Name)
	}
	rows, _ := db.Query(ctx, tablesQuery, s.publication, schemas, tables)
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[table])
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	for i := range found {
		found[i].chooseKey()
	}
	return found, nil
}

func describe(tables []table) []cdc.TableInfo {
	infos := make([]cdc.TableInfo, len(tables))
	for i, table := range tables {
		infos[i] = cdc.TableInfo{Name: table.name(), Key: table.Key, Rows: table.Rows}
		for _, column := range table.Columns {
			infos[i].Columns = append(infos[i].Columns, column.info())
		}
	}
	return infos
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
