package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
)

// tableKey is what identifies a table's rows.
type tableKey struct {
	kind    cdc.KeyKind
	columns []string
}

// uniqueIndex is an index that PostgreSQL accepts as a replica identity.
type uniqueIndex struct {
	OID     uint32   `json:"oid"`
	Quoted  string   `json:"quoted"`
	Columns []string `json:"columns"`
	// IsIdentity says that it is the replica identity now.
	IsIdentity bool `json:"is_identity"`
	// OperatorSchemas is as in table.
	OperatorSchemas string `json:"operator_schemas"`
}

// uniqueIndexesSQL lists the uniqueIndex values of the row m of pg_class.
const uniqueIndexesSQL = `
    SELECT json_agg(json_build_object(
               'oid', indexrelid::bigint, 'quoted', (SELECT quote_ident(relname) FROM pg_class WHERE oid = indexrelid),
               'columns', key.columns, 'is_identity', indisreplident AND m.relreplident = 'i',
               'operator_schemas', (SELECT string_agg(DISTINCT opcnamespace::regnamespace::text, ', ') FROM pg_opclass
                                     WHERE oid = ANY (indclass) AND opcnamespace <> 'pg_catalog'::regnamespace))
               ORDER BY indnkeyatts, indexrelid)
      FROM pg_index, LATERAL (
           SELECT array_agg(attname ORDER BY place) AS columns, bool_and(attnotnull) AS filled
             FROM unnest(indkey) WITH ORDINALITY AS k (attnum, place)
             JOIN pg_attribute a ON a.attrelid = indrelid AND a.attnum = k.attnum WHERE place <= indnkeyatts) key
     WHERE indrelid = m.oid AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL AND key.filled`

// root returns the member that is the table itself.
func (t table) root() member {
	return t.Members[slices.IndexFunc(t.Members, func(m member) bool { return m.OID == t.OID })]
}

// chooseKey sets KeyKind. A table without a primary key gets the key that its replica identity gives it, if any.
func (t *table) chooseKey() {
	switch index := t.root().identityIndex(); {
	case len(t.Key) > 0:
		t.KeyKind = cdc.PrimaryKey
	case index.OID != 0:
		t.KeyKind, t.Key, t.KeyOID, t.OperatorSchemas = cdc.UniqueIndex, index.Columns, index.OID, index.OperatorSchemas
	case t.root().Identity == identityFull:
		t.KeyKind, t.KeyOID = cdc.WholeRow, t.OID
	}
}

func (m member) findIndex(match func(uniqueIndex) bool) uniqueIndex {
	if i := slices.IndexFunc(m.Indexes, match); i >= 0 {
		return m.Indexes[i]
	}
	return uniqueIndex{}
}

func (m member) identityIndex() uniqueIndex {
	return m.findIndex(func(index uniqueIndex) bool { return index.IsIdentity })
}

// identifiesBy reports whether the log gives the old values of these columns, or of all if there are none. It is for a table without a primary key.
func (m member) identifiesBy(key []string) bool {
	return m.Identity == identityFull || len(key) > 0 && slices.Equal(m.identityIndex().Columns, key)
}

// identityStatement returns the statement after which identifiesBy holds.
func (m member) identityStatement(key []string) string {
	if index := m.findIndex(func(index uniqueIndex) bool { return slices.Equal(index.Columns, key) }); index.OID != 0 {
		return fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY USING INDEX %s;", m.Quoted, index.Quoted)
	}
	return fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY FULL;", m.Quoted)
}

// checkIdentityWithoutPrimaryKey makes sure that the log identifies the rows of a table, and of all its partitions, in one way.
// The server refuses to update or delete the rows of a published table that has no replica identity.
func checkIdentityWithoutPrimaryKey(t table) []cdc.Finding {
	key := t.Key
	if t.KeyKind == "" {
		key = t.root().findIndex(func(uniqueIndex) bool { return true }).Columns
	}
	var lacking, statements []string
	for _, m := range t.Members {
		if m.Kind != foreignTable && !m.identifiesBy(key) {
			lacking, statements = append(lacking, m.Quoted), append(statements, m.identityStatement(key))
		}
	}
	switch fix := strings.Join(statements, " "); {
	case t.KeyKind == "":
		return []cdc.Finding{t.unfit(fix+" -- or ADD PRIMARY KEY (...)",
			"table %s has no primary key and no replica identity, so publishing it would make its updates and deletes fail", t.name())}
	case lacking != nil:
		return []cdc.Finding{t.unfit(fix, "table %s has no primary key, and its partition %s does not have its replica identity", t.name(), lacking[0])}
	}
	return nil
}
