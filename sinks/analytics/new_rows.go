package analytics

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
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

// sentCustomers holds the customers that the earlier pages of a transaction have written, by id. A customer comes with each page that has one of their orders.
type sentCustomers map[int64]string

// leaveOut takes the customers out of a page's changes that have been sent as they are, and notes the others.
func (sent sentCustomers) leaveOut(changes Changes) Changes {
	changes.Customers = slices.DeleteFunc(slices.Clone(changes.Customers), func(customer string) bool {
		id := cdc.Row(customer).Get("id").Int()
		same := sent[id] == customer
		sent[id] = customer
		return same
	})
	for id := range changes.Aliases {
		delete(sent, id)
	}
	for _, id := range changes.Erased {
		delete(sent, id)
	}
	return changes
}
