package identity

import (
	"context"
	"errors"
	"slices"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// Analytics may be restored from a backup or emptied while the store counts its rows as written. So the store keeps
// an analytics.Stamp. It is compared with the present one before each batch, every few seconds, and at each `wait`.

// refillIfLost makes everything pending for AnalyticsSync if analytics may have lost rows, and reports whether it added work.
//
// written says that rows may have been written since the stamp was last stored. Otherwise it is stored only if the tables
// have changed, since on a server that has both databases, storing it would itself make the next stamp differ.
func (p *Pipeline) refillIfLost(ctx context.Context, written bool) (refilling bool, err error) {
	var stored *analytics.Stamp // it must be read first, or another copy could have stored a later one than ours
	if err = p.migrate(ctx); err == nil {
		err = p.db.QueryRow(ctx, `SELECT stamp FROM identity_analytics`).Scan(&stored)
	}
	if err != nil {
		return false, err
	}
	now, err := p.sink.Stamp(ctx)
	switch {
	case errors.Is(err, analytics.ErrNoTable) && stored != nil:
		_, err = p.Replay.replayKeys(ctx, Analytics, []string{tablesKey})
		return true, err
	case err != nil: // a write meets the same error, and reports it with its repair
		zerolog.Ctx(ctx).Debug().Err(err).Msg("cannot tell whether analytics has lost rows")
		return false, nil
	case stored == nil:
	case now.MayHaveLostRows(*stored):
		zerolog.Ctx(ctx).Info().Msg("analytics was restored, or one of its tables was emptied or rewritten, so all rows are compared with the store")
		if err := p.refill(ctx); err != nil {
			return false, err
		}
		refilling = true
	case slices.Equal(now.HasRows, stored.HasRows) && (!written || now.Transactions == stored.Transactions):
		return false, nil
	}
	return refilling, p.write(ctx, func(tx *storeTx) error {
		tx.Queue(`SET LOCAL synchronous_commit = off`) // an older stamp serves too
		tx.Queue(`UPDATE identity_analytics SET stamp = $1 WHERE stamp IS NOT DISTINCT FROM $2`, now, stored)
		return nil
	})
}

// wait serves processors.Store.Wait.
func (p *Pipeline) wait(ctx context.Context, monitored *Store) error {
	for refilling := true; refilling; {
		if _, err := monitored.Pending.Wait(ctx); err != nil {
			return err
		}
		err := consume.Retry(ctx, func() (err error) {
			refilling, err = p.refillIfLost(ctx, true)
			return err
		}, func(error) {})
		if err != nil {
			return err
		}
	}
	return nil
}

// refill also makes the ids pending that only analytics has. A backup brings back orders and customers that have since been erased.
func (p *Pipeline) refill(ctx context.Context) error {
	if err := p.sync.resendAll(ctx); err != nil {
		return err
	}
	return p.sink.EachID(ctx, func(ids analytics.IDs) error {
		return p.write(ctx, func(tx *storeTx) error {
			tx.Queue(`
				INSERT INTO identity_owed (stage, since, key)
				SELECT $1, (SELECT least(min(since), now()) FROM identity_owed WHERE stage = $1 AND NOT parked), * FROM (
					SELECT unnest($2::text[]) EXCEPT SELECT key COLLATE "default" FROM identity_owed WHERE key = ANY($2) AND stage = $1) keys`,
				int16(Analytics), keysOf(ids))
			return nil
		})
	})
}
