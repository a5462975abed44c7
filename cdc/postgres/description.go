package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/cdc"
)

// valueTypeSQL gives cdc.ColumnInfo.ValueType for the row t of pg_type. It looks through
// domains and arrays. An enum's values are text, and an array of array domains counts as json.
const valueTypeSQL = `CASE WHEN ARRAY[t.typtype, (SELECT typtype FROM pg_type e WHERE e.oid = t.typelem)] && '{d,e}' THEN (
    WITH RECURSIVE within (oid, arrays, depth) AS (
        SELECT t.oid, 0, 0
        UNION ALL
        SELECT greatest(w.typbasetype, w.typelem), arrays + (w.typtype <> 'd')::int, depth + 1
          FROM within JOIN pg_type w USING (oid) WHERE w.typtype = 'd' OR w.typinput = 'array_in'::regproc)
    SELECT CASE WHEN arrays > 1 THEN 'json'
                ELSE CASE w.typtype WHEN 'e' THEN 'text' ELSE format_type(oid, NULL) END || repeat('[]', arrays) END
      FROM within JOIN pg_type w USING (oid) ORDER BY depth DESC LIMIT 1) END`

// description describes a table as the catalog has it.
func (r *reader) description(t table) cdc.Description {
	d := cdc.Description{Key: t.Key, KeyKind: t.KeyKind}
	for _, c := range r.captured(t) {
		d.Columns = append(d.Columns, cdc.Column{ColumnInfo: c.info(), ID: int(c.Attnum)})
	}
	return d
}

// loggedColumns describes the columns of a relation message, which gives their names and types as they were then.
func (r *reader) loggedColumns(ctx context.Context, message *pglogrepl.RelationMessage, previous *cdc.Description) ([]cdc.Column, error) {
	var (
		names            []string
		types, fallbacks []uint32
		modifiers        []int32
	)
	for _, c := range message.Columns {
		names, types, modifiers = append(names, c.Name), append(types, c.DataType), append(modifiers, c.TypeModifier)
		fallbacks = append(fallbacks, cmp.Or(r.types.loggedBases[c.DataType], pgtype.TextOID))
	}
	// A type that has since been dropped is described as the one by which events spell its values.
	rows, _ := r.db.Query(ctx, `
		SELECT '', CASE WHEN t.oid IS NULL THEN format_type(fallback, NULL) ELSE format_type(t.oid, modifier) END, coalesce(`+valueTypeSQL+`, '')
		  FROM unnest($1::oid[], $2::int[], $3::oid[]) WITH ORDINALITY AS logged (type, modifier, fallback, place)
		  LEFT JOIN pg_type t ON t.oid = type ORDER BY place`, types, modifiers, fallbacks)
	infos, err := pgx.CollectRows(rows, pgx.RowToStructByPos[cdc.ColumnInfo])
	if err != nil {
		return nil, err
	}
	rows, _ = r.db.Query(ctx, `
		SELECT attnum, attname::text, attgenerated::text, attisdropped FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 ORDER BY 1`, message.RelationID)
	today, err := pgx.CollectRows(rows, pgx.RowToStructByPos[attribute])
	if err != nil {
		return nil, err
	}
	today = slices.DeleteFunc(today, func(a attribute) bool { return !r.server.logs(column{Generated: a.Generated}) })

	columns := make([]cdc.Column, len(infos))
	for i, id := range columnNumbers(names, today, previous) {
		infos[i].Name = names[i]
		columns[i] = cdc.Column{ColumnInfo: infos[i], ID: id}
	}
	return columns, nil
}

// attribute is a column that a table has, or once had.
type attribute struct {
	Number          int
	Name, Generated string
	Dropped         bool
}

// columnNumbers works out which numbers the columns of a relation message had. The message
// lists them in the order of their numbers, but does not give those. It returns 0 where it cannot tell.
func columnNumbers(names []string, today []attribute, previous *cdc.Description) []int {
	numbers := make([]int, len(names))
	if len(today) >= len(names) && !slices.ContainsFunc(today[:len(names)], func(a attribute) bool { return a.Dropped }) {
		for i := range numbers {
			numbers[i] = today[i].Number
		}
		return numbers
	}
	// A column was dropped, either before the message or after it, so only the names can tell.
	before, now := map[string]int{}, map[string]int{}
	if previous != nil {
		for _, c := range previous.Columns {
			before[c.Name] = c.ID
		}
	}
	for _, a := range today {
		now[a.Name] = a.Number
	}
	last := 0
	for i, name := range names {
		switch number := cmp.Or(before[name], now[name]); {
		case number == 0, now[name] != 0 && now[name] != number:
		case number <= last: // the names have changed places
			return make([]int, len(names))
		default:
			numbers[i], last = number, number
		}
	}
	return numbers
}
