package identity

import (
	"context"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Replay has stages do their work again. It never applies old data: it marks keys as pending, and the
// stages then work on the present state. So it changes no result and no id, and undoes no review.
//
// Stage2 is the exception. Its decisions rest on frequencies that have moved on since, so a second evaluation
// could split or merge. A replay only wakes it for work that is still pending, dead letters included.
type Replay struct{ *database }

// Events has the orders that the events name pass through the stages again.
func (s Replay) Events(ctx context.Context, bus *stream.Bus, events []cdc.Event) error {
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
	err := s.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT order_id FROM identity_persons WHERE id = ANY($1))`, persons), &ofPersons)
		return nil
	})
	if err != nil {
		return err
	}
	return s.Keys(ctx, bus, Stage1, append(orders, ofPersons...))
}

// Keys has a stage handle keys from its queue again. It also serves to retry a dead letter.
func (s Replay) Keys(ctx context.Context, bus *stream.Bus, stage Stage, keys []string) error {
	work, err := s.replayKeys(ctx, stage, keys)
	if err != nil {
		return err
	}
	return announce(ctx, bus, work)
}

func (s Replay) replayKeys(ctx context.Context, stage Stage, keys []string) (workList, error) {
	var work workList
	for _, key := range keys {
		work.add(stage, key, origin{})
	}
	return work, s.write(ctx, func(tx *storeTx) error {
		if stage == Stage2 {
			tx.Queue(`UPDATE identity_owed SET parked = false WHERE stage = $1 AND key = ANY($2) AND parked`, int16(stage), keys)
		} else {
			tx.addPending(work)
		}
		return nil
	})
}

// All has a stage handle everything in the store again. It needs none of the queue's history.
func (s Replay) All(ctx context.Context, bus *stream.Bus, stage Stage) error {
	return s.redoAll(ctx, bus, stage, (*storeTx).replayAll)
}

// DecideAll has Stage2 evaluate every customer anew, by today's frequencies
// and thresholds. Unlike a replay, it may split and merge customers.
func (s Replay) DecideAll(ctx context.Context, bus *stream.Bus) error {
	return s.redoAll(ctx, bus, Stage2, (*storeTx).addAllPending)
}

func (tx *storeTx) replayAll(stage Stage) {
	if stage == Stage2 {
		tx.Queue(`UPDATE identity_owed SET parked = false WHERE stage = $1 AND parked`, int16(stage))
	} else {
		tx.addAllPending(stage)
	}
}

func (s Replay) redoAll(ctx context.Context, bus *stream.Bus, stage Stage, addPending func(*storeTx, Stage)) error {
	err := s.write(ctx, func(tx *storeTx) error {
		addPending(tx, stage)
		return nil
	})
	if err != nil {
		return err
	}
	return PendingWork(s).announceAll(ctx, bus, stage)
}

// allKeys holds a query for every key of each stage.
var allKeys = map[Stage]string{
	Stage1: `SELECT id FROM identity_orders`,
	Stage2: `SELECT profile::text FROM identity_profiles WHERE summary <> '' OR customer = 0`,
	Analytics: `SELECT '` + orderPrefix + `' || id FROM identity_orders
		UNION ALL SELECT '` + customerPrefix + `' || customer FROM identity_ids`,
}

func (tx *storeTx) addAllPending(stage Stage) {
	tx.Queue(`INSERT INTO identity_owed (stage, key) SELECT $1, * FROM (`+allKeys[stage]+`) keys`, int16(stage))
}
