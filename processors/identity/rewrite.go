package identity

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// A rewrite is a source transaction that removes orders and adds others, such as a reload under new row ids. The stages
// take its orders in many batches, so for a while the store lacks customers who are about to come back. Readers of
// analytics must not see that. The Scanner therefore sets identity_scanner.rewrite_since, and AnalyticsSync
// writes nothing until Stage1 and Stage2 are done with the work up to then. It then writes it all in one transaction.

// smallRewrite is the most events of a rewrite that needs none of this, since its orders travel in one message.
const smallRewrite = 200

// errRewriteUnderWay means that analytics must wait, as the store shows a rewrite half done.
var errRewriteUnderWay = errors.New("a rewrite of many orders has not been through Stage1 and Stage2")

// queueRewrite reads when the latest rewrite was passed on. That is null once analytics has it.
func (tx *storeTx) queueRewrite(since *pgtype.Timestamptz) {
	pgdb.Scan(tx.Queue(`SELECT rewrite_since FROM identity_scanner`), since)
}

// peekUnlessRewrite returns the work that is pending for some of AnalyticsSync's keys, or errRewriteUnderWay and the rewrite's time. It flushes.
func (tx *storeTx) peekUnlessRewrite(ctx context.Context, keys []string) (pending workList, rewrite pgtype.Timestamptz, err error) {
	tx.queueRewrite(&rewrite)
	tx.peek(Analytics, keys, &pending)
	if err = tx.flush(ctx); err == nil && rewrite.Valid {
		err = errRewriteUnderWay
	}
	return pending, rewrite, err
}

// writeRewrite writes all that is pending for analytics in one transaction, a page at a time, or returns errRewriteUnderWay.
// The keys stay pending. Handling them in the ordinary way then changes no row, and deals with those that analytics refuses.
func (s analyticsSync) writeRewrite(ctx context.Context, sink *analytics.Sink, since pgtype.Timestamptz) error {
	var unfinished bool
	err := s.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`SELECT EXISTS (SELECT FROM identity_owed WHERE key >= '' AND stage <> $1 AND since <= $2 AND NOT parked)`, int16(Analytics), since), &unfinished)
		return nil
	})
	if err != nil {
		return err
	}
	if unfinished {
		return errRewriteUnderWay
	}
	var keys []string
	for page, err := range PendingWork(s).pages(ctx, Analytics, pageSize) {
		if err != nil {
			return err
		}
		keys = append(keys, page...)
	}
	write := pagedWrite{analyticsSync: s, chooseKeys: func(tx *storeTx) ([]string, error) {
		var latest pgtype.Timestamptz
		tx.queueRewrite(&latest)
		switch err := tx.flush(ctx); {
		case err != nil || !latest.Valid: // another copy may have written it
			return nil, err
		case !latest.Time.Equal(since.Time):
			return nil, errRewriteUnderWay
		}
		return keys, nil
	}}
	if _, err := write.run(ctx, sink); err != nil && !cdc.IsPermanent(err) {
		return err
	}
	return s.write(ctx, func(tx *storeTx) error {
		tx.Queue(`UPDATE identity_scanner SET rewrite_since = NULL WHERE rewrite_since = $1`, since)
		return nil
	})
}
