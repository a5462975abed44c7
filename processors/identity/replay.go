package identity

import (
	"context"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Replay never applies old data. It only says again that work is owed, and the stages then do
// that work on the present state. So it changes no result and no id, and undoes no review.
//
// Stage2 is the exception: its decisions rest on frequencies that have moved on since, so a second
// look could split or merge. A replay only wakes it for what it still owes, dead letters included.

// ReplayEvents has the orders that the events name pass through the stages again.
func (s *Store) ReplayEvents(ctx context.Context, bus *stream.Bus, events []cdc.Event) error {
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
func (s *Store) ReplayKeys(ctx context.Context, bus *stream.Bus, stage Stage, keys []string) error {
	owed, err := s.replayKeys(ctx, stage, keys)
	if err != nil {
		return err
	}
	return announce(ctx, bus, owed)
}

func (s *Store) replayKeys(ctx context.Context, stage Stage, keys []string) (debts, error) {
	var owed debts
	for _, key := range keys {
		owed.add(stage, key, origin{})
	}
	return owed, s.write(ctx, func(q *session) error {
		if stage == Stage2 {
			q.Queue(`UPDATE identity_owed SET parked = false WHERE stage = $1 AND key = ANY($2) AND parked`, int16(stage), keys)
		} else {
			q.owe(owed)
		}
		return nil
	})
}

// ReplayAll has a stage handle everything in the store again. It needs none of the queue's history.
func (s *Store) ReplayAll(ctx context.Context, bus *stream.Bus, stage Stage) error {
	return s.reopen(ctx, bus, stage, (*session).replayAll)
}

// DecideAll has Stage2 judge every customer anew, by today's frequencies and thresholds.
// Unlike a replay, it may split and merge customers.
func (s *Store) DecideAll(ctx context.Context, bus *stream.Bus) error {
	return s.reopen(ctx, bus, Stage2, (*session).oweAll)
}

func (q *session) replayAll(stage Stage) {
	if stage == Stage2 {
		q.Queue(`UPDATE identity_owed SET parked = false WHERE stage = $1 AND parked`, int16(stage))
	} else {
		q.oweAll(stage)
	}
}

func (s *Store) reopen(ctx context.Context, bus *stream.Bus, stage Stage, owe func(*session, Stage)) error {
	err := s.write(ctx, func(q *session) error {
		owe(q, stage)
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
	q.Queue(`INSERT INTO identity_owed (stage, key) SELECT $1, * FROM (`+allKeys[stage]+`) keys`, int16(stage))
}
