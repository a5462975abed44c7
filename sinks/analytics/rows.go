package analytics

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// step is one kind of change, such as withdrawing orders. Its items are numbered
// from zero, and each is written whole or not at all: an order together with its persons.
type step struct {
	count      int
	statements func(items []int) []pgtable.Statement
	// problem, if set, returns the reason why an item must not even be tried.
	problem func(item int) error
	leftOut func(item int, reason error)
}

// ready returns the items that have no problem, and records the others as left out.
func (s step) ready() []int {
	items := make([]int, 0, s.count)
	for item := range s.count {
		if s.problem != nil {
			if reason := s.problem(item); reason != nil {
				s.leftOut(item, reason)
				continue
			}
		}
		items = append(items, item)
	}
	return items
}

// write sends all of a page at once. Only if the server refuses a row does it go through the steps one by one.
func (p *page) write(ctx context.Context, tx pgx.Tx, result Result) error {
	if err := p.findNew(ctx, tx); err != nil {
		return err
	}
	steps := p.steps(result)
	var all []pgtable.Statement
	for _, step := range steps {
		if items := step.ready(); len(items) > 0 {
			all = append(all, step.statements(items)...)
		}
	}
	if len(all) == 0 {
		return nil
	}
	savepoint, err := pgtable.NewSavepoint(ctx, tx)
	if err != nil {
		return err
	}
	if err := savepoint.Try(ctx, all...); !cdc.IsPermanent(err) {
		return err
	}
	for _, step := range steps {
		if err := savepoint.Isolate(ctx, step.ready(), step.statements, step.leftOut); err != nil {
			return err
		}
	}
	return nil
}

// steps are in an order that suits foreign keys between the tables: a customer is written before
// the rows that name it, and deleted after them. A row whose customer was left out is left out too.
func (p *page) steps(result Result) []step {
	changes := p.changes
	return []step{{
		count: len(p.customerIDs), statements: p.writeCustomers,
		problem: func(i int) error { return p.batches[customersTable].Problems[i] },
		leftOut: func(i int, reason error) { result.Customers[p.customerIDs[i]] = reason },
	}, {
		count: len(changes.Withdrawn), statements: p.withdrawOrders,
		leftOut: func(i int, reason error) { result.Orders[changes.Withdrawn[i]] = reason },
	}, {
		count: len(changes.Orders), statements: p.writeOrders,
		problem: func(i int) error {
			reason := cmp.Or(p.batches[ordersTable].Problems[i], result.Customers[changes.Orders[i].Customer])
			for n, person := range changes.Orders[i].Persons {
				reason = cmp.Or(reason, p.batches[personsTable].Problems[p.firstPerson[i]+n], result.Customers[person.Customer])
			}
			return reason
		},
		leftOut: func(i int, reason error) { result.Orders[changes.Orders[i].ID] = reason },
	}, {
		count: len(p.retiredIDs), statements: p.mergeCustomers,
		problem: func(i int) error {
			return cmp.Or(p.batches[aliasesTable].Problems[i], result.Customers[changes.Aliases[p.retiredIDs[i]]])
		},
		leftOut: func(i int, reason error) { result.Customers[p.retiredIDs[i]] = reason },
	}, {
		count: len(changes.Erased), statements: p.eraseCustomers,
		leftOut: func(i int, reason error) { result.Customers[changes.Erased[i]] = reason },
	}}
}

func pick[T any](all []T, items []int) []T {
	picked := make([]T, len(items))
	for n, i := range items {
		picked[n] = all[i]
	}
	return picked
}

// writeCustomers also ends the aliases of ids that are in use again, as after a split.
func (p *page) writeCustomers(items []int) []pgtable.Statement {
	var added, others []int
	for _, i := range items {
		if p.newCustomers != nil && p.newCustomers[i] {
			added = append(added, i)
		} else {
			others = append(others, i)
		}
	}
	statements := []pgtable.Statement{p.layouts[aliasesTable].DeleteWhere(`retired_id = ANY($1::bigint[])`, pick(p.customerIDs, items))}
	if len(others) > 0 {
		statements = append(statements, p.batches[customersTable].Upsert(others))
	}
	if len(added) > 0 {
		statements = append(statements, p.batches[customersTable].Insert(added))
	}
	return statements
}

func (p *page) withdrawOrders(items []int) []pgtable.Statement {
	ids := pick(p.changes.Withdrawn, items)
	return []pgtable.Statement{p.layouts[personsTable].Delete(ids), p.layouts[ordersTable].Delete(ids)}
}

func (p *page) writeOrders(items []int) []pgtable.Statement {
	var (
		ids              []string
		present, decided []int
	)
	for _, i := range items {
		ids = append(ids, p.changes.Orders[i].ID)
		for n, person := range p.changes.Orders[i].Persons {
			if present = append(present, p.firstPerson[i]+n); person.Customer != 0 {
				decided = append(decided, p.firstPerson[i]+n)
			}
		}
	}
	persons := p.batches[personsTable]
	if p.ordersAreNew {
		return []pgtable.Statement{p.batches[ordersTable].Insert(items), persons.Insert(decided)}
	}
	return []pgtable.Statement{p.batches[ordersTable].Upsert(items), persons.DeleteOthers(ids, present), persons.Upsert(decided)}
}

// eraseCustomers removes customers that have no successor, and every reference to them.
func (p *page) eraseCustomers(items []int) []pgtable.Statement {
	const ofThem = `customer_id = ANY($1::bigint[])`
	ids := pick(p.changes.Erased, items)
	return []pgtable.Statement{
		p.layouts[ordersTable].UpdateWhere(`customer_id = NULL`, ofThem, ids),
		p.layouts[personsTable].DeleteWhere(ofThem, ids),
		p.layouts[aliasesTable].DeleteWhere(ofThem, ids),
		p.layouts[aliasesTable].DeleteWhere(`retired_id = ANY($1::bigint[])`, ids), // it may have left its customer in a split
		p.layouts[customersTable].DeleteWhere(`id = ANY($1::bigint[])`, ids),
	}
}
