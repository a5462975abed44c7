package analytics

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// This file has the SQL that reads and writes the values in analysts' own columns. The table is always called t.

// ownColumns returns the analysts' columns whose values can pass to another row.
func ownColumns(layout *pgtable.Layout) []pgtable.StoredColumn {
	return slices.DeleteFunc(layout.UserColumns(), func(c pgtable.StoredColumn) bool { return c.Computed || strings.HasPrefix(c.Default, "nextval(") })
}

// isUnset returns a condition that holds if a value of the column is NULL or the default.
func isUnset(column pgtable.StoredColumn, value string) string {
	if column.Default == "" {
		return value + " IS NULL"
	}
	return fmt.Sprintf("(%[1]s IS NULL OR %[1]s::text IS NOT DISTINCT FROM (%[2]s)::%[3]s::text)", value, column.Default, column.Type)
}

// ownValues is a table to which analysts have added columns, with what a page does to its rows.
type ownValues struct {
	layout  *pgtable.Layout
	columns []pgtable.StoredColumn
	// secrets is an SQL array of texts by which a row that is back can be told from another with its id.
	secrets string
	// leaving selects the rows that the page deletes, and arriving has the first key column of those that it writes.
	leaving  []selection
	arriving []string
	// For customers, retired has the keys of those that the page merges, and successors the ids that they lead to.
	retired    []string
	successors []int64
}

type selection struct {
	condition string
	args      []any
}

func (p *page) tablesWithOwnValues() (tables []ownValues) {
	for _, name := range tableNames {
		if columns := ownColumns(p.layouts[name]); len(columns) > 0 {
			t := ownValues{layout: p.layouts[name], columns: columns}
			t.fill(p)
			tables = append(tables, t)
		}
	}
	return tables
}

func (t *ownValues) fill(p *page) {
	customer := "t.customer_id"
	switch t.name() {
	case customersTable:
		customer, t.arriving = "t.id", texts(p.customerIDs)
		for _, id := range p.retiredIDs {
			t.retired, t.successors = append(t.retired, fmt.Sprintf("{%d}", id)), append(t.successors, p.changes.Aliases[id])
		}
	case aliasesTable:
		t.arriving = texts(p.retiredIDs)
	default:
		t.fillOrders(p)
	}
	// An order outlasts its customer, but loses the link to their data.
	if erased := p.changes.Erased; len(erased) > 0 {
		t.leaving = append(t.leaving, selection{customer + " = ANY($1::bigint[])", []any{erased}})
	}

	// Any two of the three will do, since a customer's name or birth date depends on which of their orders are there.
	t.secrets = fmt.Sprintf(`ARRAY(SELECT unnest(ARRAY[(c.first_name, c.last_name)::text, (c.first_name, c.birth_date)::text, (c.last_name, c.birth_date)::text])
		FROM %s c WHERE c.id = %s)`, p.layouts[customersTable].Table.Quoted(), customer)
	if t.name() == ordersTable { // it may have no customer
		var columns []string
		for _, source := range t.layout.Sources() {
			if _, stored := t.layout.Stored(source); stored != "" && source != ordererColumn {
				columns = append(columns, "t."+t.layout.Column(source))
			}
		}
		t.secrets += " || ROW(" + strings.Join(columns, ", ") + ")::text"
	}
}

// fillOrders serves orders and order_persons, whose keys both start with the order's id.
func (t *ownValues) fillOrders(p *page) {
	if len(p.changes.Withdrawn) > 0 {
		condition, ids := t.layout.KeyStartsWith(p.changes.Withdrawn)
		t.leaving = append(t.leaving, selection{condition, []any{ids}})
	}
	var persons []int
	for i, order := range p.changes.Orders {
		rows := p.batches[personsTable].Problems[p.firstPerson[i]:][:len(order.Persons)]
		if slices.ContainsFunc(rows, func(problem error) bool { return problem != nil }) {
			continue
		}
		t.arriving = append(t.arriving, order.ID)
		for n := range order.Persons {
			persons = append(persons, p.firstPerson[i]+n)
		}
	}
	if t.name() == personsTable && len(t.arriving) > 0 {
		condition, args := p.batches[personsTable].Others(t.arriving, persons)
		t.leaving = append(t.leaving, selection{condition, args})
	}
}

func texts(ids []int64) []string {
	all := make([]string, len(ids))
	for i, id := range ids {
		all[i] = strconv.FormatInt(id, 10)
	}
	return all
}

func (t ownValues) name() string { return t.layout.Table.Name }

// key returns the SQL for a row's key as the text of an array, such as {7}.
func (t ownValues) key() string {
	var columns []string
	for _, source := range t.layout.Key() {
		columns = append(columns, "t."+t.layout.Column(source)+"::text")
	}
	return "ARRAY[" + strings.Join(columns, ", ") + "]::text"
}

// selectValues returns the query for the rows that meet a condition and have a value of an analyst's.
func (t ownValues) selectValues(condition string) string {
	var names, values, defaults []string
	for _, column := range t.columns {
		value := "t." + pgdb.Quote(column.Name)
		names, values = append(names, pgdb.Literal(column.Name)), append(values, value+"::text")
		if column.Default == "" {
			defaults = append(defaults, value+" IS NULL")
		} else { // an analyst may have put NULL in place of the default
			defaults = append(defaults, value+" IS NOT NULL AND "+isUnset(column, value))
		}
	}
	return fmt.Sprintf(`SELECT %s AS key, %s AS secrets, json_object(ARRAY[%s], ARRAY[%s]) AS values FROM %s t WHERE %s AND NOT (%s) FOR UPDATE OF t`,
		t.key(), t.secrets, strings.Join(names, ", "), strings.Join(values, ", "), t.layout.Table.Quoted(), condition, strings.Join(defaults, " AND "))
}

// restore puts values into the rows with the given keys. A row that is not new keeps those that it has.
func (t ownValues) restore(keys []string, values []json.RawMessage, isNew []bool) pgtable.Statement {
	var set []string
	for _, column := range t.columns {
		name := pgdb.Quote(column.Name)
		set = append(set, fmt.Sprintf("%[1]s = CASE WHEN k.own ? %[2]s AND (k.is_new OR %[3]s) THEN (k.own ->> %[2]s)::%[4]s ELSE t.%[1]s END",
			name, pgdb.Literal(column.Name), isUnset(column, "t."+name), column.Type))
	}
	first := t.layout.Key()[0]
	_, kind := t.layout.Stored(first)
	return pgtable.SQL(fmt.Sprintf(`
		UPDATE %s t SET %s FROM unnest($1::text[], $2::jsonb[], $3::boolean[]) k (key, own, is_new)
		WHERE t.%s = ANY(ARRAY(SELECT (key::text[])[1]::%s FROM unnest($1::text[]) key)) AND %s = k.key`,
		t.layout.Table.Quoted(), strings.Join(set, ", "), t.layout.Column(first), kind, t.key()), keys, values, isNew)
}
