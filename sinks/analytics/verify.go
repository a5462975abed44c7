package analytics

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/processors"
	"github.com/tailrace/tailrace/sinks/pgtable"
	"github.com/tailrace/tailrace/sinks/pgverify"
)

// Truth is what Verify compares the tables with.
type Truth struct {
	Stream *stream.Stream
	// SoldOrders opens the source's own table.
	SoldOrders func(context.Context) (*pgverify.Source, error)
	// KeepsDeleted says that an order stays when the source deletes it.
	KeepsDeleted bool
	// Orders visits each of the store's orders once, and Customers each of its customers and aliases.
	Orders, Customers func(ctx context.Context, visit func(Changes) error) error
	Issuer            func() (Issuer, error)
	// Affected returns the ids whose rows a part of the stream may have changed.
	Affected func(context.Context, stream.Range) (IDs, error)
	// Resend has some ids written again. ReadAgain has everything read from the source and written again.
	Resend    func(context.Context, IDs) error
	ReadAgain func(context.Context) error
}

// IDs names orders and customers. The latter may be retired.
type IDs struct{ Orders, Customers []string }

// part is some columns of a table that are compared together.
type part struct {
	table string
	// derived says that the rows come from the store. Otherwise they are the source's orders.
	derived bool
}

// parts ends with the two halves of orders: the source's columns, and the customer.
var parts = []part{{customersTable, true}, {aliasesTable, true}, {personsTable, true}, {ordersTable, false}, {ordersTable, true}}

// ids returns the list that has the first column of the table's key.
func (p part) ids(all *IDs) *[]string {
	if p.table == customersTable || p.table == aliasesTable {
		return &all.Customers
	}
	return &all.Orders
}

// Verify compares the four tables with what they should hold.
func (s *Sink) Verify(ctx context.Context, v processors.Verification, truth Truth) ([]processors.Comparison, error) {
	invented, err := s.inventedCustomers(ctx, truth.Issuer, v.Repair)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	var subjects []pgverify.Subject
	for _, p := range parts {
		subjects = append(subjects, pgverify.Subject{
			Name: p.table, ReadAgain: truth.ReadAgain,
			Open: func(ctx context.Context, conn *pgx.Conn) (pgverify.Table, error) {
				return s.tableToVerify(ctx, conn, p, truth)
			},
		})
	}
	results, err := pgverify.Verifier{Verification: v, Stream: truth.Stream, Connect: s.connect}.Verify(ctx, subjects)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	if invented.Differs() && results[0].Unconfirmed { // they are what stops all writing, and cannot be lag
		results[0] = invented
	} else if invented.Repaired {
		results[0] = results[0].Plus(invented)
	}
	last := len(results) - 1
	return append(results[:last-1], results[last-1].Plus(results[last])), nil
}

func (s *Sink) connect(ctx context.Context) (*pgx.Conn, error) {
	pooled, err := s.db.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := pooled.Exec(ctx, pgtable.ExactSettings); err != nil {
		pooled.Release()
		return nil, err
	}
	return pooled.Hijack(), nil
}

func (s *Sink) tableToVerify(ctx context.Context, conn *pgx.Conn, p part, truth Truth) (t pgverify.Table, err error) {
	tables := map[string]pgtable.Table{}
	var batch pgx.Batch
	pgtable.QueueRead(&batch, []string{p.table}, tables)
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return t, err
	}
	if refusal := cdc.Refusal(foreignTables(tables)); refusal != nil {
		return t, pgverify.MisfitError(refusal.Error())
	}
	shape, err := s.describe(ctx)
	if err != nil {
		return t, &sourceError{err}
	}
	var writer pgtable.Writer
	writer.Define(shape.definitions()[p.table])
	t.Layout = writer.Layout(tables[p.table])
	t.Columns = t.Layout.Sources()
	t.Resend = func(ctx context.Context, keys [][]string) error {
		var ids IDs
		for _, key := range keys {
			*p.ids(&ids) = append(*p.ids(&ids), key[0])
		}
		return truth.Resend(ctx, ids)
	}
	// The source says which orders there should be, unless they are kept after it has deleted them. Then the store has a say too.
	switch {
	case p.table == ordersTable && p.derived && !truth.KeepsDeleted:
		t.Ignore = []processors.DifferenceKind{processors.Missing, processors.Stray}
	case !p.derived && truth.KeepsDeleted:
		t.Ignore = []processors.DifferenceKind{processors.Stray}
	}
	if !p.derived {
		t.Columns = slices.DeleteFunc(t.Columns, func(source string) bool { return source == ordererColumn })
		t.Source, err = truth.SoldOrders(ctx)
		return t, err
	}
	if t.Derived = p.derivedRows(truth, shape.Key); p.table == ordersTable {
		t.Columns = []string{shape.Key, ordererColumn}
	}
	return t, nil
}

// derivedRows reads a table's rows from the store. orderKey is the source's name for an order's id.
func (p part) derivedRows(truth Truth, orderKey string) *pgverify.Derived {
	pages := truth.Orders
	if p.table == customersTable || p.table == aliasesTable {
		pages = truth.Customers
	}
	read := func(ctx context.Context, visit func(pgtable.Row) error) error {
		return pages(ctx, func(changes Changes) error {
			for _, row := range changes.rows(orderKey)[p.table] {
				switch {
				case p.table == ordersTable:
					row = pgtable.Row{Values: row.Extra}
				case p.table == personsTable && !row.Values.Get("customer_id").Exists(): // that is being decided
					continue
				}
				if err := visit(row); err != nil {
					return err
				}
			}
			return nil
		})
	}
	affected := func(ctx context.Context, span stream.Range) (func([]string) bool, error) {
		all, err := truth.Affected(ctx, span)
		ids := slices.Sorted(slices.Values(*p.ids(&all)))
		return func(key []string) bool {
			_, found := slices.BinarySearch(ids, key[0])
			return found
		}, err
	}
	return &pgverify.Derived{Read: read, Affected: affected}
}

// inventedCustomers finds those whose ids the store has yet to give out. They stop all writing, since they may
// show that the store was restored from a backup: see checkIssuer. If nothing refers to any of them, somebody has added
// them by hand, and a repair deletes them.
func (s *Sink) inventedCustomers(ctx context.Context, readIssuer func() (Issuer, error), repair bool) (c processors.Comparison, err error) {
	c.Table = customersTable
	err = s.db.Write(ctx, func(tx pgx.Tx) error {
		var batch pgx.Batch
		tables := map[string]pgtable.Table{}
		pgtable.QueueRead(&batch, tableNames[:], tables)
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil || foreignTables(tables) != nil {
			return err
		}
		var issuer Issuer
		findings, err := checkIssuer(ctx, tx, tables[customersTable], func() (_ Issuer, err error) {
			issuer, err = readIssuer()
			return issuer, err
		})
		if err != nil || len(findings) == 0 {
			return err
		}
		c.Problem = cdc.Refusal(findings).Error()
		if !repair || tables[customersTable].Note() != issuer.note() || !tables[personsTable].Exists {
			return nil
		}
		rows, _ := tx.Query(ctx, `DELETE FROM customers WHERE id > $1 AND NOT EXISTS (SELECT FROM order_persons WHERE customer_id > $1) RETURNING id`, issuer.LastID)
		ids, err := pgx.CollectRows(rows, pgx.RowTo[int64])
		if len(ids) > 0 {
			c = processors.Comparison{Table: customersTable, Stray: int64(len(ids)), Repaired: true}
		}
		for _, id := range ids[:min(len(ids), pgverify.MostListed)] {
			c.Keys = append(c.Keys, processors.Difference{Kind: processors.Stray, Key: map[string]string{"id": strconv.FormatInt(id, 10)}})
		}
		return err
	})
	return c, err
}
