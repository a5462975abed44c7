package identity

import (
	"context"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/pgdb"
)

// Replay never applies old data. It only says again that work is owed, and the stages then do
// that work on the present state. So it changes no result and no id, and undoes no review.

// ReplayEvents has the orders that the events name pass through the stages again.
func (s *Store) ReplayEvents(ctx context.Context, bus *cdc.Bus, events []cdc.Event) error {
	var orders, persons []string
	for _, event := range events {
		switch {
		case event.Key == "":
		case isOrders(s.settings, event.Table):
			orders = append(orders, idOf(event.Key))
		case isPersons(s.settings, event.Table):
			persons = append(persons, idOf(event.Key))
		}
	}
	var ofPersons []string
	err := s.read(ctx, func(q *session) error {
		pgdb.Scan(q.Queue(`SELECT ARRAY(SELECT order_id FROM identity_persons WHERE id = ANY($1))`, persons), &ofPersons)
		return nil
	})
	if err != nil {
		return err
	}
	return s.ReplayKeys(ctx, bus, Stage1, append(orders, ofPersons...))
}

// ReplayKeys has a stage handle keys from its queue again. It also serves to retry a dead letter.
func (s *Store) ReplayKeys(ctx context.Context, bus *cdc.Bus, stage Stage, keys []string) error {
	var owed debts
	for _, key := range keys {
		owed.add(stage, key, origin{})
	}
	err := s.write(ctx, func(q *session) error {
		q.owe(owed)
		return nil
	})
	if err != nil {
		return err
	}
	return announce(ctx, bus, owed)
}

// ReplayAll has a stage handle everything in the store again. It needs none of the queue's history.
func (s *Store) ReplayAll(ctx context.Context, bus *cdc.Bus, stage Stage) error {
	err := s.write(ctx, func(q *session) error {
		q.oweAll(stage)
		return nil
	})
	if err != nil {
		return err
	}
	return s.announceAll(ctx, bus, stage)
}

// allKeys holds a query for every key of each stage.
var allKeys = map[Stage]string{
	Stage1: `SELECT id FROM identity_orders`,
	Stage2: `SELECT profile::text FROM identity_profiles`,
	Analytics: `SELECT '` + orderPrefix + `' || id FROM identity_orders
		UNION ALL SELECT '` + customerPrefix + `' || customer FROM identity_ids`,
}

func (q *session) oweAll(stage Stage) {
	q.Queue(`INSERT INTO identity_owed (stage, since, key) SELECT $1, now(), * FROM (`+allKeys[stage]+`) keys`, int16(stage))
}
