package analytics

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// After a load, nearly all rows are new. Those are written by COPY, which is several times faster than comparing each with the table.

// fewestNew is the number of orders from which it pays to ask whether rows are new.
const fewestNew = 200

// findNew notes whether the tables lack all the page's orders, and which of its customers they lack.
func (p *page) findNew(ctx context.Context, tx pgx.Tx) error {
	if len(p.changes.Orders) < fewestNew {
		return nil
	}
	ids := make([]string, len(p.changes.Orders))
	for i, order := range p.changes.Orders {
		ids[i] = order.ID
	}
	for _, name := range []string{ordersTable, personsTable} {
		if lacks, err := p.layouts[name].LacksAll(ctx, tx, ids); err != nil || !lacks || !p.layouts[name].TakesInserts() {
			return err
		}
	}
	p.ordersAreNew = true

	customers := p.layouts[customersTable]
	var stored []int64
	err := tx.QueryRow(ctx, `SELECT ARRAY(SELECT id::bigint FROM `+customers.Table.Quoted()+` WHERE id = ANY($1::bigint[]) ORDER BY 1)`, p.customerIDs).Scan(&stored)
	if err != nil || !customers.TakesInserts() {
		return err
	}
	p.newCustomers = make([]bool, len(p.customerIDs))
	for i, id := range p.customerIDs {
		_, found := slices.BinarySearch(stored, id)
		p.newCustomers[i] = !found
	}
	return nil
}

// rebuiltIndexes are those that tailrace gives the orders and their persons, apart from the keys.
var rebuiltIndexes = []string{"orders_customer_id_idx", "order_persons_id_idx", "order_persons_customer_id_idx"}

// dropIndexes calls pgdb.DropIndexes if the page begins a first load into empty tables.
func (p *page) dropIndexes(ctx context.Context, tx pgx.Tx) (definitions []string, err error) {
	if !p.changes.FirstLoad {
		return nil, nil
	}
	orders, persons := p.layouts[ordersTable].Table.Quoted(), p.layouts[personsTable].Table.Quoted()
	var inUse bool
	if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM `+orders+`)`).Scan(&inUse); err != nil || inUse {
		return nil, err
	}
	return pgdb.DropIndexes(ctx, tx.Conn(), []string{orders, persons}, rebuiltIndexes)
}
