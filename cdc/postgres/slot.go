package postgres

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// slot is tailrace's replication slot.
type slot struct {
	Lost      bool
	Confirmed pglogrepl.LSN
	// Holder is the process that reads the slot, or zero.
	Holder uint32
	// Retained is all the WAL that the slot holds; Stale is the part that is already confirmed.
	Retained, Stale int64
}

func (s *Source) loadSlot(ctx context.Context, db querier) (*slot, error) {
	return optional[slot](ctx, db, `
		SELECT coalesce(wal_status = 'lost', false) OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
		       coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(active_pid, 0),
		       coalesce(CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() - restart_lsn END, 0)::bigint,
		       coalesce(confirmed_flush_lsn - restart_lsn, 0)::bigint
		  FROM pg_replication_slots s WHERE slot_name = $1`, s.slot)
}

// Retained returns the bytes of WAL that the slot holds, whether or not it is being read.
func (s *Source) Retained(ctx context.Context) (bytes int64, err error) {
	err = s.briefly(ctx, func(ctx context.Context, db querier) error {
		slot, err := s.loadSlot(ctx, db)
		if slot != nil {
			bytes = slot.Retained
		}
		return err
	})
	return bytes, err
}

// Verify implements capture.Source.
func (s *Source) Verify(ctx context.Context, from capture.Resume) error {
	return s.briefly(ctx, func(ctx context.Context, db querier) error {
		slot, err := s.loadSlot(ctx, db)
		switch {
		case err != nil:
			return err
		case from.Unused && slot != nil:
			return cdc.Gap("slot %s exists but the stream is empty: NATS's storage was lost, or another tailrace has a source of this name", s.slot)
		case from.LogPosition == "":
			return nil
		case slot == nil:
			return cdc.Gap("slot %s is gone: it was dropped, or the server was replaced without it", s.slot)
		case slot.Lost:
			return cdc.Gap("the server has given up slot %s and removed its WAL, most likely at max_slot_wal_keep_size", s.slot)
		}
		if err := s.verifyPosition(ctx, slot, from); err != nil {
			return err
		}
		tables, err := loadTables(ctx, db, s.publication, cdc.TableNames(s.settings))
		if err != nil {
			return err
		}
		return s.stillPublished(tables, from.Notes)
	})
}

// verifyPosition catches what the server would pass over in silence: it starts from wherever it can.
func (s *Source) verifyPosition(ctx context.Context, slot *slot, from capture.Resume) error {
	position := cmp.Or(from.Tx, from.LogPosition)
	lsn, err := parsePosition(position)
	if err != nil {
		return cdc.Gap("the stream ends at %q, which is not a PostgreSQL position", position)
	}
	if slot.Confirmed > lsn {
		return cdc.Gap("the stream ends at %s but slot %s has moved on to %s: NATS lost messages, or something else read the slot",
			lsn, s.slot, slot.Confirmed)
	}
	conn, err := s.connectForReplication(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	history, end, err := loadHistory(ctx, conn)
	here := history.checkpoint(lsn)
	if from.Tx != "" {
		here = history.transaction(lsn)
	}
	if err == nil && (lsn > end || here != position) {
		return cdc.Gap("the stream ends at %s, which this server's WAL does not contain: it was restored, or promoted while behind", position)
	}
	return err
}

// createSlot replaces any earlier slot and returns where the new one starts.
func (s *Source) createSlot(ctx context.Context, db querier, srv server) (start pglogrepl.LSN, err error) {
	if err := s.dropSlot(ctx, db); err != nil {
		return 0, err
	}
	options := ""
	if srv.Version >= failoverVersion {
		options = ", failover => true"
	}
	slow := time.AfterFunc(5*time.Second, func() {
		zerolog.Ctx(ctx).Info().Msg("creating the slot; PostgreSQL first waits for the transactions that are open")
	})
	defer slow.Stop()
	err = db.QueryRow(ctx, "SELECT lsn::text FROM pg_create_logical_replication_slot($1, 'pgoutput'"+options+")", s.slot).Scan(&start)
	if err != nil {
		return 0, fmt.Errorf("create slot %s: %w", s.slot, err)
	}
	return start, nil
}

// freeSlot ends the session of an earlier reader, which may be frozen or cut off. The stream has fenced it out already.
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
