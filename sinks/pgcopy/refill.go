package pgcopy

import (
	"context"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/wake"
)

// ReadAgain has the copy of some tables made equal to the source, by a snapshot. That is how a dead letter is retried
// and a replay is done: an event of the past could put old values over new, and a snapshot comes in the stream's order.
func (k *Sink) ReadAgain(ctx context.Context, bus *stream.Bus, tables ...cdc.TableName) error {
	if len(tables) == 0 {
		return nil
	}
	return bus.Stream(k.settings.Source).Requests().Snapshot(ctx, tables...)
}

func (k *Sink) replayEvents(bus *stream.Bus) func(context.Context, []cdc.Event) error {
	asked := map[cdc.TableName]bool{}
	return func(ctx context.Context, events []cdc.Event) error {
		var tables []cdc.TableName
		for _, event := range events {
			if !asked[event.Table] && k.Wants(event.Table) {
				tables = append(tables, event.Table)
			}
			asked[event.Table] = true
		}
		return k.ReadAgain(ctx, bus, tables...)
	}
}

func (k *Sink) replayAll(ctx context.Context, bus *stream.Bus) error {
	source := bus.Stream(k.settings.Source)
	v, err := source.View(ctx)
	if err != nil {
		return err
	}
	descriptions, err := source.History().Descriptions(ctx, v.LastSeq)
	if err != nil {
		return err
	}
	var tables []cdc.TableName
	for name := range descriptions {
		if k.Wants(name) {
			tables = append(tables, name)
		}
	}
	return k.ReadAgain(ctx, bus, tables...)
}

func (t *table) isDue() bool { return t.state.Due && t.wanted && !t.refused }

func (s *session) dueTables() (due []*table) {
	for _, t := range s.tables {
		if t.isDue() {
			due = append(due, t)
		}
	}
	return due
}

func (s *session) wakeRefill(tables ...*table) {
	if slices.ContainsFunc(tables, (*table).isDue) {
		wake.Up(s.refillDue)
	}
}

// refill gets a snapshot for each table that is due one, until ctx ends. The stream often
// has that snapshot already, as after an ALTER TABLE, so it asks only once the session has caught up.
func (s *session) refill(ctx context.Context) error {
	for {
		var due []cdc.TableName
		err := s.work(ctx, func(context.Context) error {
			s.refilling = len(s.dueTables()) > 0
			return nil
		})
		if err == nil && !s.refilling {
			select {
			case <-s.refillDue:
				continue
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if err == nil {
			err = s.afterCatchingUp(ctx, func(context.Context) error {
				for _, t := range s.dueTables() {
					due, t.asked = append(due, t.name), true
				}
				return nil
			})
		}
		if err == nil && len(due) > 0 {
			if err = s.ReadAgain(ctx, s.stream.Bus, due...); err == nil {
				err = s.afterCatchingUp(ctx, s.giveUp)
			}
		}
		if err != nil {
			return err
		}
	}
}

// afterCatchingUp runs do once capture has finished its snapshots, and the session has been given all that the stream had then.
func (s *session) afterCatchingUp(ctx context.Context, do func(context.Context) error) error {
	end, err := s.stream.Progress().AwaitCapture(ctx)
	for done := false; err == nil && !done; {
		err = s.work(ctx, func(ctx context.Context) error {
			if done = s.reached.Seq >= end.Seq; done {
				return do(ctx)
			}
			return nil
		})
		if err == nil && !done {
			err = clock.Sleep(ctx, 10*time.Millisecond)
		}
	}
	return err
}

// giveUp stops waiting for the snapshots that were asked for and did not begin. The source no longer
// has those tables, or has suspended them. They stay frozen, so their next event makes them due again.
func (s *session) giveUp(ctx context.Context) error {
	for _, t := range s.tables {
		if t.asked {
			t.asked, t.state.Due, t.state.Frozen = false, false, true
			if err := s.dropTwin(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}
