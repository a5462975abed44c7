package postgres

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// A server that was restored from a backup writes other changes at the positions that it has lost, and a copy of its disk
// even has our slot. So a plausible position proves nothing. Before a reader resumes, it reads the log again from the last
// transaction that the stream has a record of, up to the stream's log position, and requires two things:
//
//  1. That transaction is there, with the same commit time and id. Then the WAL before it is the same as well.
//  2. No other transaction follows before the stream's log position. The stream passed over that range because it held none.
//
// If the slot is confirmed beyond that transaction, the server will not send it again, and need not: we confirm only what we have
// read from this very server, so any backup that has the confirmation also has the transaction.

// Until a real transaction comes, a stream has an empty one that marks where it began. Its ID is one of these, and an LSN.
const (
	// slotCreated marks the position at which the slot was created.
	slotCreated = "created:"
	// firstRecorded marks the end of a stream from a release that kept no record of its last transaction.
	firstRecorded = "upgraded:"
)

// transactionOf identifies the transaction that a message begins. The stream keeps the commit time
// to the millisecond, so the fingerprint is made of the rest: the microseconds and the low bits of the id.
func (t timelines) transactionOf(begin *pglogrepl.BeginMessage) capture.Transaction {
	microseconds := uint32(begin.CommitTime.Nanosecond() / 1000 % 1000)
	return capture.Transaction{
		ID: t.transactionID(begin.FinalLSN), Committed: begin.CommitTime,
		Fingerprint: fmt.Sprintf("%08x", begin.Xid<<10|microseconds),
	}
}

// sameTransaction compares one from the log with the stream's record, which may lack the time and the fingerprint if an old release made it.
func sameTransaction(logged, recorded capture.Transaction) bool {
	return logged.ID == recorded.ID &&
		(recorded.Committed.IsZero() || logged.Committed.UnixMilli() == recorded.Committed.UnixMilli()) &&
		(recorded.Fingerprint == "" || logged.Fingerprint == recorded.Fingerprint)
}

// resumeLSN returns where replication must start. The server skips only the
// transactions that committed before it, so an unfinished one comes again whole.
func resumeLSN(from capture.Resume) (pglogrepl.LSN, error) {
	position := cmp.Or(from.Tx, from.LogPosition)
	lsn, err := parsePosition(position)
	if err != nil {
		return 0, cdc.ProvisionalGap("the stream ends at %q, which is not a PostgreSQL position", position)
	}
	return lsn, nil
}

// Verify implements capture.Source. If the slot is in use, or reading the log again takes long, it leaves the reading to Open.
func (s *Source) Verify(ctx context.Context, from capture.Resume) error {
	return s.withConn(ctx, func(ctx context.Context, db *pgx.Conn) error {
		s.proven.Store(nil)
		slot, err := s.loadSlot(ctx, db)
		switch {
		case err != nil:
			return err
		case from.Unused && slot != nil:
			return cdc.ProvisionalGap("slot %s exists but the stream is empty: NATS's storage was lost, or another tailrace has a source of this name", s.slot)
		case from.LogPosition == "":
			return nil
		}
		if err := s.verifySlot(slot, from); err != nil {
			return err
		}
		srv, err := loadServer(ctx, db)
		if err != nil || len(srv.AbsentStandbys) > 0 { // the server would send nothing
			return err
		}
		if err := s.prove(ctx, db.Config(), slot, from); err == nil {
			s.proven.Store(&from)
		} else if cdc.IsGap(err) {
			return err
		}
		return nil
	})
}

// verifySlot catches a slot that has passed the stream. The server would not complain: it starts from wherever it can.
func (s *Source) verifySlot(slot *slot, from capture.Resume) error {
	lsn, err := resumeLSN(from)
	switch {
	case err != nil:
		return err
	case slot == nil:
		return cdc.ProvisionalGap("slot %s is gone: it was dropped, or the server was replaced without it", s.slot)
	case slot.Lost:
		return cdc.Gap("the server has given up slot %s and removed its WAL, most likely at max_slot_wal_keep_size", s.slot)
	case slot.Confirmed > lsn:
		return cdc.Gap("the stream ends at %s but slot %s has moved on to %s: NATS lost messages, or something else read the slot",
			lsn, s.slot, slot.Confirmed)
	}
	return nil
}

// takeOverSlot ends an earlier reader's session, and proves that the log continues the stream unless Verify just has.
func (s *Source) takeOverSlot(ctx context.Context, db querier, server *pgx.ConnConfig, from capture.Resume) error {
	if err := s.freeSlot(ctx, db); err != nil {
		return err
	}
	if proven := s.proven.Swap(nil); proven != nil && proven.LogPosition == from.LogPosition && proven.Last == from.Last {
		return nil
	}
	slot, err := s.loadSlot(ctx, db)
	if err != nil {
		return err
	}
	if err := s.verifySlot(slot, from); err != nil {
		return err
	}
	if err := s.prove(ctx, server, slot, from); err != nil {
		return err
	}
	return s.freeSlot(ctx, db)
}

// prove returns a gap unless the log continues the stream. Any other error means that it cannot tell. The slot is left as it was.
func (s *Source) prove(ctx context.Context, server *pgx.ConnConfig, slot *slot, from capture.Resume) error {
	log, err := dialSender(ctx, server)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer log.close()

	plan, err := planProof(from, slot.Confirmed, log.timelines, log.walEnd)
	if err != nil || plan.start >= plan.end {
		return err
	}
	if slot.Holder != 0 {
		return fmt.Errorf("slot %s is being read by process %d", s.slot, slot.Holder)
	}
	if err := log.start(ctx, s.slot, s.publication, plan.start); err != nil {
		return err
	}
	go log.keepAlive(ctx, true)
	err = plan.run(log)
	return cmp.Or(ctx.Err(), s.gapIfStuck(err, plan.start))
}

// proof is a range of the log, and what it must hold.
type proof struct {
	// The range has the transactions whose commit record starts at start or later, and before end.
	start, end pglogrepl.LSN
	// expected is the only one that it may and must have. If its ID is empty, it may have none.
	expected capture.Transaction
}

// planProof returns the range of the log that must be read again, or a gap if the positions alone show one.
func planProof(from capture.Resume, confirmed pglogrepl.LSN, server timelines, walEnd pglogrepl.LSN) (proof, error) {
	end, err := resumeLSN(from)
	if err != nil {
		return proof{}, err
	}
	stored, here := from.LogPosition, server.logPosition(end)
	if from.Tx != "" {
		stored, here = from.Tx, server.transactionID(end)
	}
	if end > walEnd || here != stored {
		return proof{}, cdc.Gap("the stream ends at %s, which this server's WAL does not contain: it was restored, or promoted while behind", stored)
	}
	if from.Tx != "" {
		return proof{start: end, end: end + 1, expected: cmp.Or(from.Last, capture.Transaction{ID: from.Tx})}, nil
	}
	if from.Last.ID == "" { // an old release wrote the stream, and left nothing to compare with
		return proof{}, nil
	}

	position := strings.TrimPrefix(strings.TrimPrefix(from.Last.ID, slotCreated), firstRecorded)
	last, err := parsePosition(position)
	switch {
	case err != nil:
		return proof{}, cdc.ProvisionalGap("the stream's last transaction is %q, which is not one of PostgreSQL", from.Last.ID)
	case strings.HasPrefix(from.Last.ID, slotCreated) && confirmed < last:
		return proof{}, restored("the slot is older than the one that was created for this stream at %s", position)
	case position != from.Last.ID || confirmed > last: // there is no transaction to meet again
		return proof{start: max(last, confirmed), end: end}, nil
	}
	return proof{start: last, end: end, expected: from.Last}, nil
}

func restored(evidence string, args ...any) error {
	return cdc.Gap("%s: the server was restored from a backup or replaced, and has been written to since", fmt.Sprintf(evidence, args...))
}

// run reads the range from a sender that was started at p.start.
func (p proof) run(log *sender) error {
	const longestSilence = 3 * queryTimeout
	awaited := p.expected.ID != ""
	for {
		_ = log.conn.Conn().SetReadDeadline(time.Now().Add(longestSilence))
		message, reached, err := log.receive()
		if err != nil {
			return err
		}
		if message != nil && pglogrepl.MessageType(message[0]) == pglogrepl.MessageTypeBegin {
			var begin pglogrepl.BeginMessage
			if err := begin.Decode(message[1:]); err != nil {
				return err
			}
			switch found := log.timelines.transactionOf(&begin); {
			case awaited && sameTransaction(found, p.expected):
				awaited, reached = false, begin.FinalLSN+1
			case awaited || begin.FinalLSN >= p.end:
				reached = p.end
			default:
				return restored("the log has a transaction at %s that it did not have when the stream passed that position", found.ID)
			}
		}
		if reached >= p.end && awaited {
			return restored("the log no longer has the stream's last transaction, which was committed at %s", p.expected.ID)
		} else if reached >= p.end {
			return nil
		}
	}
}

// recordBeginning gives a stream that has no record of its last transaction an empty one, from which later proofs can start.
func (r *reader) recordBeginning(w *capture.Writer) error {
	if r.from.Last.ID != "" || r.from.Tx != "" {
		return nil
	}
	kind := firstRecorded
	if r.from.LogPosition == "" {
		kind = slotCreated
	}
	if err := w.Begin(capture.Transaction{ID: kind + r.LogPosition(), Committed: time.Now()}); err != nil {
		return err
	}
	return w.Commit(r.LogPosition())
}
