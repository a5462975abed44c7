package identity

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// unsoldPerson is a complete person on an order that is not sold, such as a cancelled one.
// Search reads them from the Scanner's copy of the source, so they are gone once the source deletes them.
type unsoldPerson struct {
	match.Record
	owner
	status string
}

// readUnsold returns the persons of those of the orders that are not sold, each orderer first, and reads their profiles.
// A person's profile is the one that they left when the order was withdrawn, or else one with a member of identical data. It flushes.
func (f *finder) readUnsold(ctx context.Context, orderIDs []string) ([]*unsoldPerson, error) {
	if len(orderIDs) == 0 {
		return nil, f.tx.flush(ctx)
	}
	var key hashKey
	orders, absent := f.tx.readOrders(orderIDs, true), map[string][]*absence{}
	readAbsent(f.tx, "order_id", orderIDs, func(a *absence) { absent[a.orderID] = append(absent[a.orderID], a) })
	pgdb.Scan(f.tx.Queue(`SELECT secret FROM identity_totals`), (*[]byte)(&key))
	if err := f.tx.flush(ctx); err != nil {
		return nil, err
	}

	var persons []*unsoldPerson
	for _, id := range slices.Sorted(maps.Keys(orders)) {
		if sold(f.settings, orders[id].row) {
			continue
		}
		records, _ := orders[id].records(f.settings, id)
		slices.SortFunc(records, ordererFirst)
		for i := range records {
			m := memberOf(&records[i])
			persons = append(persons, &unsoldPerson{
				Record: records[i], owner: owner{formerProfile(key, &m, absent[id]), m.fingerprint()},
				status: cmp.Or(textOf(orders[id].row.Get(f.settings.Orders.Status)), "no status"),
			})
		}
	}
	if len(persons) == 0 {
		return nil, nil
	}
	return persons, f.readOwners(ctx, persons)
}

func ordererFirst(a, b match.Record) int {
	switch {
	case a.Role == match.Orderer && b.Role != match.Orderer:
		return -1
	case a.Role != match.Orderer && b.Role == match.Orderer:
		return 1
	}
	return match.CompareIDs(a.PersonID, b.PersonID)
}

// formerProfile finds a person among the absent members of their order. Their contacts may have been edited since.
func formerProfile(key hashKey, m *member, absent []*absence) (number int64) {
	p := m.decoded()
	data, lookup := key.data(m), key.lookup(&p)
	for _, a := range absent {
		if a.data == data {
			return a.profile
		}
		if a.lookup == lookup {
			number = a.profile
		}
	}
	return number
}

// readOwners gives the persons without a profile that of a member with identical data, and reads all their profiles.
func (f *finder) readOwners(ctx context.Context, persons []*unsoldPerson) error {
	byFingerprint := map[int64]int64{}
	for _, p := range persons {
		byFingerprint[p.fingerprint] = 0
	}
	var fingerprint, number int64
	pgdb.Each(f.tx.Queue(`
		SELECT f, m.* FROM unnest($1::bigint[]) f, LATERAL (SELECT profile FROM identity_members WHERE fingerprint = f LIMIT 1) m`, sortedKeys(byFingerprint)),
		[]any{&fingerprint, &number}, func() error {
			byFingerprint[fingerprint] = number
			return nil
		})
	if err := f.tx.flush(ctx); err != nil {
		return err
	}
	var numbers []int64
	for _, p := range persons {
		if p.profile = cmp.Or(p.profile, byFingerprint[p.fingerprint]); p.profile != 0 {
			p.fingerprint, numbers = 0, append(numbers, p.profile)
		}
	}
	f.tx.readProfiles(numbers, "", f.profiles)
	return f.tx.flush(ctx)
}
