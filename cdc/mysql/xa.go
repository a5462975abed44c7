package mysql

import (
	"context"
	"slices"

	"github.com/tailrace/tailrace/cdc"
)

// preparedSet holds the XA transactions that are prepared, and not yet committed or rolled back.
// It is only a cache: after a restart, findPrepared looks them up in the log.
type preparedSet struct {
	byXID         map[string]*transaction
	bufferedBytes int
}

func (p *preparedSet) add(tx *transaction, limit int) {
	if p.byXID == nil {
		p.byXID = map[string]*transaction{}
	}
	if p.bufferedBytes+tx.bufferedBytes > limit && tx.hasChanges() {
		tx.dropBuffer()
	}
	if !tx.overflowed {
		p.bufferedBytes += tx.bufferedBytes
	}
	for i := range tx.buffered { // the next transaction takes over the rowStore
		tx.buffered[i].rows = slices.Clone(tx.buffered[i].rows)
	}
	p.byXID[tx.xid] = tx
}

func (p *preparedSet) take(xid string) *transaction {
	tx := p.byXID[xid]
	if tx != nil && !tx.overflowed {
		p.bufferedBytes -= tx.bufferedBytes
	}
	delete(p.byXID, xid)
	return tx
}

// committedBy returns the transaction whose changes tx commits: itself, an XA transaction that was prepared earlier, or nil.
func (r *reader) committedBy(ctx context.Context, tx *transaction) (*transaction, error) {
	switch tx.outcome {
	case committed:
		return tx, nil
	case xaPrepared:
		r.prepared.add(tx, r.source.bufferLimit)
	case xaCommitted:
		if prepared := r.prepared.take(tx.xid); prepared != nil {
			return prepared, nil
		}
		return r.findPrepared(ctx, tx)
	case xaRolledBack:
		r.prepared.take(tx.xid)
	case rolledBack:
		tx.undone = []span{{0, tx.steps}}
		return tx, nil
	}
	return nil, nil
}

// findPrepared searches the files, newest first, for the XA PREPARE that belongs to an XA COMMIT.
func (r *reader) findPrepared(ctx context.Context, commit *transaction) (*transaction, error) {
	files, err := logFiles(ctx, r.db)
	if err != nil {
		return nil, err
	}
	for _, end := range slices.Backward(files) {
		if end.file == commit.start.file {
			end = commit.start
		}
		if commit.start.before(end) {
			continue
		}
		if found, err := r.lastPrepared(ctx, commit.xid, end); found != nil || err != nil {
			return found, err
		}
	}
	return nil, cdc.Gap("the XA transaction that commits at %s was prepared in a binlog that has been purged", commit.start)
}

// lastPrepared returns the last XA PREPARE of an xid in one file, up to end. Its rows are left to be read again.
func (r *reader) lastPrepared(ctx context.Context, xid string, end coordinates) (found *transaction, err error) {
	s := &scanner{}
	s.onIdle = func() error {
		if s.at.before(end) {
			return nil
		}
		return errStopDump
	}
	s.onEnd = func(tx *transaction) error {
		if tx.outcome == xaPrepared && tx.xid == xid {
			found = tx
			tx.dropBuffer()
		}
		return s.onIdle()
	}
	err = r.scan(ctx, 0, requestFrom(coordinates{file: end.file}), s)
	return found, err
}
