package identity

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// analyticsSync is the last stage. It copies orders and customers from the store to analytics.
type analyticsSync struct{ *database }

// syncOutcome is what became of the keys of one batch.
type syncOutcome struct {
	written  []string
	refused  map[string]error
	findings []cdc.Finding
}

// synchronize is AnalyticsSync: it copies the present state of the given orders and customers. Their pending work is
// read in the same view as that state. Once analytics has committed, report is called, and then the work of written
// keys is cleared and that of refused keys is parked. Keys that analytics postponed stay pending, and so do held orders.
func (s analyticsSync) synchronize(ctx context.Context, sink *analytics.Sink, keys []string, report func(syncOutcome) error) error {
	reader := &syncReader{analyticsSync: s, keys: slices.SortedFunc(slices.Values(keys), match.CompareIDs)}
	write := func() (analytics.Result, error) {
		defer reader.stop()
		return sink.Write(ctx, func() (analytics.Changes, error) { return reader.first(ctx) })
	}
	result, err := write()
	if errors.Is(err, errRewriteUnderWay) {
		if err = s.writeRewrite(ctx, sink, reader.rewrite); err == nil {
			result, err = write()
		}
	}
	if errors.Is(err, errRewriteUnderWay) {
		return nil // the keys stay pending, and the queue sends them again
	}
	if err != nil {
		return err
	}

	reasons := map[string]error{}
	for id, reason := range result.Orders {
		reasons[orderKey(id)] = reason
	}
	for id, reason := range result.Customers {
		reasons[customerKey(id)] = reason
	}
	var written, refused workList
	outcome := syncOutcome{refused: map[string]error{}, findings: result.Findings}
	for _, work := range reader.pending {
		if reason := reasons[work.key]; reason == nil {
			written = append(written, work)
		} else if cdc.IsPermanent(reason) {
			refused, outcome.refused[work.key] = append(refused, work), reason
		}
	}
	outcome.written = written.keys(Analytics)
	if err := report(outcome); err != nil || len(written)+len(refused) == 0 {
		return err
	}

	for key, from := range written.origins() {
		if from.committed.Valid && strings.HasPrefix(key, orderPrefix) {
			analyticsLatency.Observe(time.Since(from.committed.Time).Seconds())
		}
	}
	return s.write(ctx, func(tx *storeTx) error {
		tx.Queue(`SET LOCAL synchronous_commit = off`) // if this is lost, the same rows are written again
		tx.clear(Analytics, written)
		if len(refused) > 0 {
			tx.parkPeeked(Analytics, refused)
		}
		return nil
	})
}

// failOnRefusal is the report of a caller that keeps no dead letters.
func failOnRefusal(outcome syncOutcome) error {
	return errors.Join(slices.Collect(maps.Values(outcome.refused))...)
}

// analyticsWorker makes dead letters of the keys that analytics refuses, and shows the problems with its tables.
func (p *Pipeline) analyticsWorker(bus *stream.Bus) consume.Worker {
	var written atomic.Bool
	return consume.Worker{
		Batch: batchSizes[Analytics],
		Handle: func(ctx context.Context, keys []string, letters consume.KeyLetters) error {
			if _, err := p.refillIfLost(ctx, false); err != nil { // afterwards, an emptied table would have rows again
				return err
			}
			defer written.Store(true)
			return p.sync.synchronize(ctx, p.sink, keys, func(outcome syncOutcome) error {
				bus.Parts.Part(Analytics.String()).SetFindings(ctx, tablesKey, outcome.findings...)
				return errors.Join(letters.Refuse(ctx, outcome.refused), letters.Succeed(ctx, outcome.written))
			})
		},
		Pending: func(ctx context.Context) ([]string, error) {
			if _, err := p.refillIfLost(ctx, written.Swap(false)); err != nil {
				return nil, err
			}
			keys, err := p.Pending.unannounced(ctx, Analytics)
			if p.sink.NeedsWrite() {
				keys = append(keys, tablesKey)
			}
			return keys, err
		},
		Park: func(ctx context.Context, key string) error { return p.Pending.park(ctx, Analytics, key) },
	}
}

const selectIssuer = `
	SELECT store::text, quote_ident(current_schema()), (SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM identity_customer_ids) FROM identity_totals`

// state is what the store holds about some orders and customer ids.
type state struct {
	orders  map[string]sourceOrder
	members map[string][]member
	// profileOf maps the customer ids that were asked for to their profiles.
	profileOf map[int64]int64
	// customerOf maps the profiles of all the above to their present ids.
	customerOf map[int64]int64
}

// readState leaves out the orders that the Scanner holds, and returns their keys.
func (s analyticsSync) readState(ctx context.Context, tx *storeTx, keys []string) (changes analytics.Changes, held map[string]bool, err error) {
	st := state{nil, map[string][]member{}, map[int64]int64{}, map[int64]int64{}}
	orderIDs, customerIDs := splitKeys(keys)
	changes.ResendAll = func() error { return s.resendAll(ctx) }
	var mapping string
	pgdb.Scan(tx.Queue(`SELECT *, (`+selectMapping+`) FROM (`+selectIssuer+`) issuer`), &changes.Issuer.Store, &changes.Issuer.Schema, &changes.Issuer.LastID, &mapping)
	pgdb.Scan(tx.Queue(`SELECT orders_snapshot + persons_snapshot FROM identity_scanner`), &changes.Snapshots)
	st.orders = tx.readOrders(orderIDs, false)
	var m member
	query := tx.Queue(`SELECT profile, order_id, person_id, role FROM identity_members WHERE order_id = ANY($1)`, orderIDs)
	pgdb.Each(query, []any{&m.profile, &m.orderID, &m.personID, &m.role}, func() error {
		st.members[m.orderID], st.customerOf[m.profile] = append(st.members[m.orderID], m), 0
		return nil
	})
	var customer, number int64
	pgdb.Each(tx.Queue(`SELECT customer, profile FROM identity_ids WHERE customer = ANY($1)`, customerIDs), []any{&customer, &number}, func() error {
		st.profileOf[customer], st.customerOf[number] = number, 0
		return nil
	})
	if err := tx.flush(ctx); err != nil {
		return changes, nil, err
	}
	if err := s.checkMapping(mapping); err != nil && len(orderIDs) > 0 {
		return changes, nil, err
	}

	var summary string
	query = tx.Queue(`SELECT profile, customer, summary FROM identity_profiles WHERE profile = ANY($1) AND summary <> ''`, slices.Collect(maps.Keys(st.customerOf)))
	pgdb.Each(query, []any{&number, &customer, &summary}, func() error {
		st.customerOf[number], changes.Customers = customer, append(changes.Customers, summary)
		return nil
	})
	if err := tx.flush(ctx); err != nil {
		return changes, nil, err
	}

	held = map[string]bool{}
	for _, id := range orderIDs {
		switch order := st.orders[id]; {
		case order.held:
			held[orderKey(id)] = true
		case sold(s.settings, order.row):
			changes.Orders = append(changes.Orders, st.order(id))
		default:
			changes.Withdrawn = append(changes.Withdrawn, id)
		}
	}
	changes.Aliases, changes.Erased = st.retired(customerIDs)
	return changes, held, nil
}

// selectArriving lists the orders that have no members yet, and are on their way to Stage1: pending, or early in a snapshot (see scan).
const selectArriving = `
	SELECT key AS id FROM identity_owed w
	WHERE stage = 1 AND NOT parked AND NOT EXISTS (SELECT FROM identity_members WHERE order_id = w.key)
	UNION ALL SELECT id FROM identity_orders o
	WHERE (SELECT reading_persons AND NOT holding ? 'resync' FROM identity_scanner) AND NOT EXISTS (SELECT FROM identity_persons WHERE order_id = o.id)`

// resendAll makes every order and customer pending, but for the orders that will come by themselves.
// They count as old as the oldest pending work, so that a `wait` for that waits for them too.
func (s analyticsSync) resendAll(ctx context.Context) error {
	return s.write(ctx, func(tx *storeTx) error {
		tx.Queue(`
			INSERT INTO identity_owed (stage, since, key)
			SELECT $1, (SELECT least(min(since), now()) FROM identity_owed WHERE stage = $1 AND NOT parked), * FROM (
				`+allKeys[Analytics]+` EXCEPT SELECT '`+orderPrefix+`' || id FROM (`+selectArriving+`) orders) keys`, int16(Analytics))
		return nil
	})
}

func splitKeys(keys []string) (orderIDs []string, customerIDs []int64) {
	for _, key := range keys {
		if id, isOrder := strings.CutPrefix(key, orderPrefix); isOrder {
			orderIDs = append(orderIDs, id)
		} else if id, err := strconv.ParseInt(strings.TrimPrefix(key, customerPrefix), 10, 64); err == nil {
			customerIDs = append(customerIDs, id)
		}
	}
	return orderIDs, customerIDs
}

// order gives no customer to a member whose profile Stage2 has yet to see; Stage2 will then send the order again.
// Of several orderers, the one with the lowest id gives the order its customer.
func (st state) order(id string) analytics.Order {
	order, members := analytics.Order{ID: id, Row: st.orders[id].row, JSONNull: st.orders[id].jsonNull}, st.members[id]
	slices.SortFunc(members, func(a, b member) int { return match.CompareIDs(a.personID, b.personID) })
	for _, m := range members {
		customer := st.customerOf[m.profile]
		order.Persons = append(order.Persons, analytics.Person{ID: m.personID, Role: m.role, Customer: customer})
		if m.role == config.Orderer {
			order.Customer = cmp.Or(order.Customer, customer)
		}
	}
	return order
}

func (st state) retired(ids []int64) (aliases map[int64]int64, erased []int64) {
	aliases = map[int64]int64{}
	for _, id := range ids {
		switch current := st.customerOf[st.profileOf[id]]; current {
		case 0:
			erased = append(erased, id)
		case id:
		default:
			aliases[id] = current
		}
	}
	return aliases, erased
}
