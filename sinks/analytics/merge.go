package analytics

import (
	"fmt"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// mergeCustomers moves every reference from retired ids to their successors, records the aliases, and deletes the retired customers.
func (p *page) mergeCustomers(items []int) (statements []pgtable.Statement) {
	retired := pick(p.retiredIDs, items) // in ascending order, which the search below relies on
	successors := make([]int64, len(retired))
	for i, id := range retired {
		successors[i] = p.changes.Aliases[id]
	}
	// width_bucket finds an id's place in $1 by binary search.
	const successorOf = `($2::bigint[])[width_bucket(%s, $1::bigint[])]`
	for _, name := range []string{ordersTable, personsTable, aliasesTable} {
		statements = append(statements, p.layouts[name].UpdateWhere(
			`customer_id = `+fmt.Sprintf(successorOf, "customer_id"), `customer_id = ANY($1::bigint[])`, retired, successors))
	}
	statements = append(statements, p.batches[aliasesTable].Upsert(items))

	customers := p.layouts[customersTable]
	if sql := inheritUserValues(customers, fmt.Sprintf(successorOf, "id")); sql != "" {
		statements = append(statements, pgtable.SQL(sql, retired, successors))
	}
	return append(statements, customers.DeleteWhere(`id = ANY($1::bigint[])`, retired))
}

// inheritUserValues returns a statement that hands the values in analysts' columns from retired customers ($1) to
// their successors ($2), or "" if there are no such columns. A successor keeps a value of its own. Where it has
// only NULL or the default, it gets the value of the oldest retired customer that has one.
//
// The statement deletes the retired rows first, since a column may be unique.
func inheritUserValues(customers *pgtable.Layout, successorOfID string) string {
	var oldest, set []string
	for i, column := range ownColumns(customers) {
		name, inherited := pgdb.Quote(column.Name), fmt.Sprintf("o.c%d", i)
		oldest = append(oldest, fmt.Sprintf("first_value(r.%s) OVER (PARTITION BY %s ORDER BY %s, id) AS c%d", name, successorOfID, isUnset(column, "r."+name), i))
		set = append(set, fmt.Sprintf("%s = CASE WHEN %s AND NOT %s THEN %s ELSE t.%[1]s END", name, isUnset(column, "t."+name), isUnset(column, inherited), inherited))
	}
	if len(set) == 0 {
		return ""
	}
	return fmt.Sprintf(`
		WITH retired AS (DELETE FROM %[1]s WHERE id = ANY($1::bigint[]) RETURNING *),
		oldest AS (SELECT DISTINCT ON (1) %[2]s AS successor, %[3]s FROM retired r)
		UPDATE %[1]s t SET %[4]s FROM oldest o WHERE t.id = ANY($2::bigint[]) AND t.id = o.successor`,
		customers.Table.Quoted(), successorOfID, strings.Join(oldest, ", "), strings.Join(set, ", "))
}
