package identity

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/sinks/analytics"
)

const selectIssuer = `
	SELECT store::text, quote_ident(current_schema()), (SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM identity_customer_ids) FROM identity_totals`

// state is what the store holds about some orders and customer ids.
type state struct {
	orders  map[string]sourceOrder
	members map[string][]member
	// profileOf maps the customer ids that were asked for to their profiles.
	profileOf map[int64]int64
	// customerOf maps the profiles of all the above to their present ids.
	customerOf customersByProfile
}

// customersByProfile maps profiles to their customer ids. It has no entry for one that Stage2 has yet to evaluate.
type customersByProfile map[int64]int64

// syncPage is what AnalyticsSync has read for some keys.
type syncPage struct {
	analytics.Changes
	// held has the keys of the orders that are left out, as the Scanner holds them.
	held map[string]bool
	// takenAlong is the pending work of the customers' other ids, which the changes cover too. So analytics never shows half a merge.
	takenAlong workList
}

// readState leaves out the customers that have been sent before in the same view, and adds the others to sent.
func (s analyticsSync) readState(ctx context.Context, tx *storeTx, keys []string, sent customersByProfile) (page syncPage, err error) {
	changes := &page.Changes
	orderIDs, customerIDs := splitKeys(keys)
	st := state{members: make(map[string][]member, len(orderIDs)), profileOf: map[int64]int64{}, customerOf: sent}
	var profiles []int64
	changes.ResendAll = func() error { return s.resendAll(ctx) }
	var mapping string
	pgdb.Scan(tx.Queue(`SELECT *, (`+selectMapping+`) FROM (`+selectIssuer+`) issuer`), &changes.Issuer.Store, &changes.Issuer.Schema, &changes.Issuer.LastID, &mapping)
	pgdb.Scan(tx.Queue(`SELECT orders_snapshot + persons_snapshot FROM identity_scanner`), &changes.Snapshots)
	st.orders = tx.readOrders(orderIDs, false)
	var m member
	query := tx.Queue(`SELECT profile, order_id, person_id, role FROM identity_members WHERE order_id = ANY($1)`, orderIDs)
	pgdb.Each(query, []any{&m.profile, &m.orderID, &m.personID, &m.role}, func() error {
		st.members[m.orderID], profiles = append(st.members[m.orderID], m), append(profiles, m.profile)
		return nil
	})
	var customer, number int64
	pgdb.Each(tx.Queue(`SELECT customer, profile FROM identity_ids WHERE customer = ANY($1)`, customerIDs), []any{&customer, &number}, func() error {
		st.profileOf[customer], profiles = number, append(profiles, number)
		return nil
	})
	if err := tx.flush(ctx); err != nil {
		return page, err
	}
	if err := s.checkMapping(mapping); err != nil && len(orderIDs) > 0 {
		return page, err
	}

	var summary string
	profiles = slices.DeleteFunc(profiles, func(number int64) bool { return sent[number] != 0 })
	slices.Sort(profiles)
	profiles = slices.Compact(profiles)
	query = tx.Queue(`SELECT profile, customer, summary FROM identity_profiles WHERE profile = ANY($1) AND summary <> ''`, profiles)
	pgdb.Each(query, []any{&number, &customer, &summary}, func() error {
		st.customerOf[number], changes.Customers = customer, append(changes.Customers, summary)
		return nil
	})
	tx.peekOtherIDs(profiles, st.profileOf, &page.takenAlong)
	if err := tx.flush(ctx); err != nil {
		return page, err
	}
	_, otherIDs := splitKeys(page.takenAlong.keys(Analytics))

	page.held = map[string]bool{}
	for _, id := range orderIDs {
		switch order := st.orders[id]; {
		case order.held:
			page.held[orderKey(id)] = true
		case sold(s.settings, order.row):
			changes.Orders = append(changes.Orders, st.order(id))
		default:
			changes.Withdrawn = append(changes.Withdrawn, id)
		}
	}
	changes.Aliases, changes.Erased = st.retired(append(customerIDs, otherIDs...))
	return page, nil
}

// peekOtherIDs reads the pending work of those ids of some profiles that profileOf lacks, and adds the ids to it.
func (tx *storeTx) peekOtherIDs(profiles []int64, profileOf map[int64]int64, into *workList) {
	var customer, number int64
	item, asked := workItem{stage: Analytics}, maps.Clone(profileOf)
	query := tx.Queue(`
		SELECT customer, profile, w.* FROM identity_ids,
		LATERAL (SELECT `+workColumns+` FROM identity_owed WHERE key = '`+customerPrefix+`' || customer AND stage = $1 AND NOT parked OFFSET 0) w
		WHERE profile = ANY($2) AND EXISTS (SELECT FROM identity_owed WHERE key BETWEEN '`+customerPrefix+`0' AND '`+customerPrefix+`a')`, int16(Analytics), profiles)
	pgdb.Each(query, append([]any{&customer, &number}, item.fields()...), func() error {
		if asked[customer] == 0 {
			profileOf[customer], *into = number, append(*into, item)
		}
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
