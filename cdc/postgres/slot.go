package postgres

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// slot is tailrace's replication slot.
type slot struct {
	// Lost is set once the server has removed WAL that the slot needs.
	Lost bool
	// Confirmed is zero while the slot is being created.
	Confirmed pglogrepl.LSN
	// Holder is the process that reads the slot, or zero.
	Holder uint32
	// Retained is the bytes of WAL that the slot keeps, and RetainedConfirmed how many of them we have already confirmed.
	Retained, RetainedConfirmed int64
}

// loadSlot returns nil if there is none.
func (s *Source) loadSlot(ctx context.Context, db querier) (*slot, error) {
	found, err := optional[slot](ctx, db, `
		SELECT coalesce(wal_status = 'lost', false) OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
		       coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(active_pid, 0),
		       coalesce(CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() - restart_lsn END, 0)::bigint,
		       coalesce(confirmed_flush_lsn - restart_lsn, 0)::bigint
		  FROM pg_replication_slots s WHERE slot_name = $1`, s.slot)
	if err != nil {
		return nil, fmt.Errorf("look at slot %s: %w", s.slot, err)
	}
	return found, nil
}

// Retained returns the bytes of WAL that the slot keeps, whether or not it is being read.
func (s *Source) Retained(ctx context.Context) (bytes int64, err error) {
	err = s.withShortConn(ctx, func(ctx context.Context, db querier) error {
		slot, err := s.loadSlot(ctx, db)
		if slot != nil {
			bytes = slot.Retained
		}
		return err
	})
	return bytes, err
}

// createSlot replaces any earlier slot and returns where the new one starts. db must be a pool.
func (s *Source) createSlot(ctx context.Context, db querier, srv server) (start pglogrepl.LSN, err error) {
	if err := s.dropSlot(ctx, db); err != nil {
		return 0, err
	}
	options := ""
	if srv.Version >= failoverVersion {
		options = ", failover => true"
	}
	defer s.reportBlockers(ctx, db)()
	err = db.QueryRow(ctx, "SELECT lsn::text FROM pg_create_logical_replication_slot($1, 'pgoutput'"+options+")", s.slot).Scan(&start)
	if err != nil {
		return 0, fmt.Errorf("create slot %s: %w", s.slot, err)
	}
	return start, nil
}

// reportBlockers keeps the transactions that hold up the slot's creation among capture's findings, until stop is called.
func (s *Source) reportBlockers(ctx context.Context, db querier) (stop func()) {
	const topic = "slot creation"
	watching, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for clock.Sleep(watching, time.Second) == nil {
			if findings, err := s.checkBlockers(watching, db); err == nil { // an outage also fails the creation, which reports it
				capture.SetFindings(ctx, topic, findings...)
			}
		}
	})
	return func() {
		cancel()
		watcher.Wait()
		capture.SetFindings(ctx, topic)
	}
}

// freeSlot ends the session of an earlier reader, which may be frozen or cut off. That reader can no longer write to the stream.
func (s *Source) freeSlot(ctx context.Context, db querier) error {
	_, err := db.Exec(ctx, `SELECT pg_terminate_backend(active_pid, 3000) FROM pg_replication_slots WHERE slot_name = $1 AND active`, s.slot)
	if err != nil {
		return fmt.Errorf("slot %s is in use by another session: %w", s.slot, err)
	}
	return nil
}

func (s *Source) dropSlot(ctx context.Context, db querier) error {
	if err := s.freeSlot(ctx, db); err != nil {
		return err
	}
	_, err := db.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1`, s.slot)
	return err
}
