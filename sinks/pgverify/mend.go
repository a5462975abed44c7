package pgverify

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// mendRows repairs the damaged rows that it safely can. since is the stream's end before they were read from the source.
// finishRepair sees to the others, and to a table without a key, where a row that is written twice would be there twice.
func (c *comparison) mendRows(ctx context.Context, damaged suspects, since uint64) error {
	if c.Resend != nil {
		var keys [][]string
		for _, s := range damaged {
			keys = append(keys, s.key())
		}
		return c.Resend(ctx, keys)
	}
	if len(c.Layout.Key()) == 0 {
		return nil
	}
	err := pgdb.Redact(pgx.BeginFunc(ctx, c.reading, func(tx pgx.Tx) error { return c.writeRows(ctx, tx, damaged, since) }))
	if cdc.IsPermanent(err) || errors.Is(err, errMayCascade) || pgdb.CauseOf(err) == pgdb.AboutLock {
		return nil
	}
	return err
}

// writeRows never puts old data over new. Its lock lets readers in, but keeps the sink out. So whatever the sink
// has written is in the stream by now, and a row without an event since it was read can have got no newer value.
func (c *comparison) writeRows(ctx context.Context, tx pgx.Tx, damaged suspects, since uint64) error {
	if _, err := tx.Exec(ctx, "LOCK TABLE "+c.Layout.Table.Quoted()+" IN SHARE ROW EXCLUSIVE MODE"); err != nil {
		return err
	}
	if err := c.ruleOutCascades(ctx, since); err != nil {
		return err
	}
	if err := c.readChanges(ctx, damaged, since); err != nil {
		return err
	}
	changes := c.Layout.NewChanges()
	for _, s := range damaged {
		switch {
		case s.puts+s.deletes > 0:
		case s.expectedRows == 0:
			changes.Delete(c.Layout.KeyValues(s.key()))
		case s.values != nil:
			changes.Put(s.values)
		}
	}
	return pgtable.Run(ctx, tx, changes.Statements()...)
}

var errMayCascade = errors.New("a foreign key may have changed the rows")

// ruleOutCascades fails if MySQL may have changed the table's rows since a sequence without logging that.
func (c *comparison) ruleOutCascades(ctx context.Context, since uint64) error {
	if len(c.Source.Description.Cascades) == 0 {
		return nil
	}
	end, err := c.streamEnd(ctx)
	if err != nil {
		return err
	}
	return c.Stream.History().Scan(ctx, stream.Range{From: since + 1, To: end}, func(e cdc.Event) error {
		if e.Op == cdc.Update || e.Op == cdc.Delete {
			return errMayCascade
		}
		return nil
	})
}
