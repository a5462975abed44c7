package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc/capture"
)

// Define implements capture.Reader. A column's Type leaves out lengths such as varchar(20)'s:
// a change that could cut a value short always rewrites the table, which shows in Storage and the column's Stamp.
func (r *reader) Define(ctx context.Context) ([]capture.Definition, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	tables, err := r.loadConfigured(ctx, r.db)
	if err != nil {
		return nil, err
	}
	labels, err := r.loadLabels(ctx, tables)
	var definitions []capture.Definition
	for _, t := range slices.DeleteFunc(tables, func(t table) bool { return t.KeyKind == "" }) {
		definition := capture.Definition{Name: t.name(), Storage: fmt.Sprint(t.File), MaxAttnum: t.MaxAttnum, Description: r.description(t)}
		for _, c := range r.captured(t) {
			definition.Columns = append(definition.Columns, capture.ColumnDefinition{
				Name: c.Name, Type: c.TypeIdentity, Labels: labels[c.TypeOID], Key: slices.Contains(t.Key, c.Name),
				Filled: slices.ContainsFunc(t.Members, func(m member) bool { return slices.Contains(m.Filled, c.Name) }),
				Attnum: c.Attnum, Stamp: c.Stamp,
			})
		}
		definitions = append(definitions, definition)
	}
	return definitions, err
}

// captured returns the columns that a table's events have.
func (r *reader) captured(t table) []column {
	settings, _ := r.settings.Table(t.Schema, t.Name)
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c column) bool { return !settings.Wants(c.Name) || !r.server.logs(c) })
}

// firstUserOID is the lowest OID of anything that is not built in.
const firstUserOID = 16384

// labelsQuery walks from each type to all the types inside it: a domain's base, an array's element,
// a composite's fields and a range's bounds. Labels come as raw bytes, since the server may be unable to convert them.
const labelsQuery = `
WITH RECURSIVE inside (outermost, oid) AS (
    SELECT oid, oid FROM unnest($1::oid[]) oid
    UNION
    SELECT outermost, part FROM inside JOIN pg_type t USING (oid), LATERAL (
        VALUES (t.typbasetype), (t.typelem)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) parts (part)
     WHERE part >= $2)
SELECT outermost, 0::oid, convert_to(string_agg(attrelid || '.' || attnum, ' ' ORDER BY attrelid, attnum), 'SQL_ASCII')
  FROM inside JOIN pg_type USING (oid) JOIN pg_attribute ON attrelid = typrelid AND attnum > 0 AND NOT attisdropped GROUP BY 1
UNION ALL
SELECT outermost, e.oid, convert_to(enumlabel, 'SQL_ASCII') FROM inside JOIN pg_enum e ON enumtypid = inside.oid
 ORDER BY 1, 2`

// loadLabels returns, by a column's type, the texts that decide how its values print. The first lists the fields of
// any composites in the type, and the rest are the labels of any enums in it, oldest first. So renaming a label or altering
// a composite changes an entry, and has the table read again, while adding a label only appends one.
func (r *reader) loadLabels(ctx context.Context, tables []table) (map[uint32][]string, error) {
	var types []uint32
	for _, t := range tables {
		for _, c := range t.Columns {
			if c.TypeOID >= firstUserOID {
				types = append(types, c.TypeOID)
			}
		}
	}
	if types == nil {
		return nil, nil
	}
	rows, _ := r.db.Query(ctx, labelsQuery, types, firstUserOID)
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		Type, Order uint32
		Text        []byte
	}])
	if err != nil {
		return nil, fmt.Errorf("read the columns' types: %w", err)
	}
	labels := map[uint32][]string{}
	for _, label := range found {
		text, err := r.charset.toString(ctx, label.Text)
		if err != nil {
			return nil, err
		}
		labels[label.Type] = append(labels[label.Type], text)
	}
	return labels, nil
}
