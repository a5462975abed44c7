package identity

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors"
	"github.com/tailrace/tailrace/sinks/analytics"
	"github.com/tailrace/tailrace/sinks/pgverify"
)

// verify compares the orders in analytics with the source's, and the rest with the store.
// A repair only makes keys pending, so AnalyticsSync writes their present state and never an old one.
func (p *Pipeline) verify(ctx context.Context, database capture.Source, v processors.Verification) ([]processors.Comparison, error) {
	sources, events := &pgverify.Sources{Database: database}, v.Bus.Stream(p.source.Name)
	defer sources.Close()
	return p.sink.Verify(ctx, v, analytics.Truth{
		Stream: events, Orders: p.sync.eachOrder, Customers: p.sync.eachCustomer, KeepsDeleted: p.settings.OnDelete == config.Keep,
		SoldOrders: func(ctx context.Context) (*pgverify.Source, error) {
			orders, err := sources.Open(ctx, tableName(p.settings.Orders.Table))
			if err == nil {
				orders.Keep = func(order cdc.Row) bool { return sold(p.settings, order) }
			}
			return orders, err
		},
		Issuer: func() (analytics.Issuer, error) { return p.issuer(ctx) },
		Affected: func(ctx context.Context, span stream.Range) (analytics.IDs, error) {
			return p.affected(ctx, events, span)
		},
		Resend: func(ctx context.Context, ids analytics.IDs) error {
			return p.Replay.Keys(ctx, v.Bus, Analytics, keysOf(ids))
		},
		ReadAgain: func(ctx context.Context) error {
			return errors.Join(events.Requests().Snapshot(ctx, p.sourceTables()...), p.Replay.All(ctx, v.Bus, Analytics))
		},
	})
}

func (p *Pipeline) sourceTables() []cdc.TableName {
	tables := []cdc.TableName{tableName(p.settings.Orders.Table)}
	if p.settings.Persons != nil {
		tables = append(tables, tableName(p.settings.Persons.Table))
	}
	return tables
}

// keysOf returns the keys by which AnalyticsSync's queue knows some ids.
func keysOf(ids analytics.IDs) (keys []string) {
	for _, id := range ids.Orders {
		keys = append(keys, orderKey(id))
	}
	for _, id := range ids.Customers {
		keys = append(keys, customerPrefix+id)
	}
	return keys
}

func (s analyticsSync) eachOrder(ctx context.Context, visit func(analytics.Changes) error) error {
	const query = `SELECT ARRAY(SELECT id FROM identity_orders WHERE id > $1 ORDER BY id LIMIT $2)`
	return s.eachPage(ctx, query, "", orderPrefix, func(_ []string, changes analytics.Changes) error { return visit(changes) })
}

func (s analyticsSync) eachCustomer(ctx context.Context, visit func(analytics.Changes) error) error {
	const query = `SELECT ARRAY(SELECT customer::text FROM identity_ids i WHERE customer > $1::text::bigint ORDER BY i.customer LIMIT $2)`
	return s.eachPage(ctx, query, "0", customerPrefix, func(ids []string, changes analytics.Changes) error {
		// An id may also come with the pages that have other ids of its customer.
		first, _ := strconv.ParseInt(ids[0], 10, 64)
		last, _ := strconv.ParseInt(ids[len(ids)-1], 10, 64)
		outside := func(id int64) bool { return id < first || id > last }
		changes.Customers = slices.DeleteFunc(changes.Customers, func(customer string) bool { return outside(cdc.Row(customer).Get("id").Int()) })
		maps.DeleteFunc(changes.Aliases, func(retired, _ int64) bool { return outside(retired) })
		return visit(changes)
	})
}

// eachPage reads the state of all the ids that a query lists. The query takes the last id so far, and a limit.
func (s analyticsSync) eachPage(ctx context.Context, query, after, prefix string, visit func(ids []string, changes analytics.Changes) error) error {
	for {
		var (
			ids     []string
			changes analytics.Changes
		)
		err := s.read(ctx, func(tx *storeTx) (err error) {
			pgdb.Scan(tx.Queue(query, after, batchSizes[Stage1]), &ids)
			if err := tx.flush(ctx); err != nil {
				return err
			}
			keys := make([]string, len(ids))
			for i, id := range ids {
				keys[i] = prefix + id
			}
			page, err := s.readState(ctx, tx, keys, customersByProfile{})
			changes = page.Changes
			return err
		})
		if err != nil || len(ids) == 0 {
			return err
		}
		if err := visit(ids, changes); err != nil {
			return err
		}
		after = ids[len(ids)-1]
	}
}

// affected returns the orders that a part of the stream has events of, their customers with all their ids, and those customers' other orders.
func (p *Pipeline) affected(ctx context.Context, events *stream.Stream, span stream.Range) (ids analytics.IDs, err error) {
	var orders []string
	err = events.History().Scan(ctx, span, func(e cdc.Event) error {
		if isOrders(p.settings, e.Table) {
			orders = append(orders, idOf(e.Key))
		} else {
			orders = append(orders, textOf(e.Before.Get(p.settings.Persons.OrderID)), textOf(e.After.Get(p.settings.Persons.OrderID)))
		}
		return nil
	}, p.sourceTables()...)
	if err != nil {
		return ids, err
	}
	slices.Sort(orders)
	err = p.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`
			SELECT $1::text[] || ARRAY(SELECT order_id::text COLLATE "default" FROM identity_members WHERE profile = ANY(profiles)),
			       ARRAY(SELECT customer::text FROM identity_ids WHERE profile = ANY(profiles))
			  FROM (SELECT ARRAY(SELECT profile FROM identity_members WHERE order_id = ANY($1)) AS profiles OFFSET 0) touched`,
			slices.Compact(orders)), &ids.Orders, &ids.Customers)
		return nil
	})
	return ids, err
}
