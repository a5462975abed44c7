package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// streamEnd is what a new attempt learns from its stream.
type streamEnd struct {
	stream.View
	stream *stream.Stream
	state  streamState
	// lastIntact is the last message to build on. It is below LastSeq only if the stream is damaged.
	lastIntact uint64
	// outOfOrder says that lastIntact is low because NATS left a message out and stored later ones, and not because any are missing.
	outOfOrder bool
	// predecessor is the sequence after which the previous attempt started, and newestCheckpoint that of the checkpoint which says so.
	predecessor, newestCheckpoint uint64
}

// readEnd works out where capture stopped. Its error is a gap if the stream no longer says.
// If NATS has skipped a message and stored later ones, the stream ends just before those.
func readEnd(ctx context.Context, s *stream.Stream) (*streamEnd, error) {
	v, err := s.View(ctx)
	e := &streamEnd{View: v, stream: s, lastIntact: v.LastSeq}
	if err != nil || v.LastSeq == 0 {
		return e, err
	}
	msg, last, err := e.lastCheckpoint(ctx)
	if err != nil {
		return e, err
	}
	e.predecessor, e.newestCheckpoint = last.StartedAfter, msg.Sequence
	hole, err := e.firstHole(ctx)
	if err != nil {
		return e, err
	}
	if hole != 0 {
		e.lastIntact = hole - 1
	}
	skipped, err := firstSkipped(ctx, v, e.lastIntact)
	if err != nil {
		return e, err
	}
	if skipped != 0 {
		e.outOfOrder, e.lastIntact = hole == 0, skipped-1
	}
	if e.lastIntact < e.LastSeq {
		if msg, last, err = e.lastCheckpoint(ctx); err != nil {
			return e, err
		}
	}

	state := last.streamState
	state.Notice = stream.Notice{}
	if err := e.readTables(ctx, &state, msg, last); err != nil {
		return e, err
	}
	e.state = state
	if err := e.readLastEvent(ctx, msg.Sequence); err != nil {
		return e, err
	}
	// Followers never store a fragment's sequence as their cursor, so capture must not resume from a fragment either.
	for ; e.lastIntact < e.LastSeq; e.lastIntact-- {
		if msg, err := e.At(ctx, e.lastIntact); msg == nil || !s.IsFragment(msg.Subject) {
			return e, err
		}
	}
	return e, nil
}

// resume returns where a reader must start.
func (e *streamEnd) resume(source *config.Source) Resume {
	from := e.state.resume(source)
	from.Unused = e.LastSeq == 0
	return from
}

// bytesAfter estimates the size of the messages after a sequence.
func (e *streamEnd) bytesAfter(seq uint64) int {
	return int((e.LastSeq - seq) * (e.Bytes / max(e.Msgs, 1)))
}

func (e *streamEnd) checkpointLost() error {
	return cdc.Gap("stream %s has lost its checkpoint; it was purged or damaged", e.stream.Name())
}

// lastCheckpoint returns the last checkpoint up to e.lastIntact.
func (e *streamEnd) lastCheckpoint(ctx context.Context) (*jetstream.RawStreamMsg, storedCheckpoint, error) {
	msg, err := e.Last(ctx, e.stream.Subject(stream.AnyCheckpoint), stream.UpTo(e.lastIntact))
	if err != nil {
		return nil, storedCheckpoint{}, err
	}
	if msg == nil {
		return nil, storedCheckpoint{}, e.checkpointLost()
	}
	checkpoint, err := parseCheckpoint(msg.Data)
	return msg, checkpoint, err
}

// firstHole returns the first missing sequence that no earlier attempt has dealt with, or 0.
func (e *streamEnd) firstHole(ctx context.Context) (uint64, error) {
	deleted, err := e.firstDeleted(ctx)
	if err != nil || deleted != 0 && deleted <= e.newestCheckpoint {
		return deleted, err
	}
	// A search passes over a checkpoint that is damaged on disk, while a request for the newest finds none.
	// Where that one lies is unknown, so all that follows the newest readable one is given up.
	if newest, err := e.Newest(ctx, e.stream.Subject(stream.AnyCheckpoint)); newest == nil {
		return e.newestCheckpoint + 1, err
	}
	return deleted, nil
}

func (e *streamEnd) firstDeleted(ctx context.Context) (uint64, error) {
	if e.NumDeleted == 0 {
		return 0, nil
	}
	info, err := e.Info(ctx, jetstream.WithDeletedDetails(true))
	if err != nil {
		return 0, err
	}
	holes := slices.DeleteFunc(info.State.Deleted, func(seq uint64) bool { return seq <= e.predecessor })
	if len(holes) == 0 {
		return 0, nil
	}
	return slices.Min(holes), nil
}

// readTables fills the state's table list from the last checkpoint, and from those that it builds on.
func (e *streamEnd) readTables(ctx context.Context, state *streamState, msg *jetstream.RawStreamMsg, last storedCheckpoint) error {
	if last.Base == 0 {
		state.fullList = fullList{seq: msg.Sequence, bytes: len(last.Tables), written: msg.Time}
		return state.addTables(last.Tables)
	}
	full := &state.fullList
	*full = fullList{seq: last.Base, checkpointsSince: -1, bytesSince: e.bytesAfter(last.Base)}
	subjects, span := []string{e.stream.Subject(stream.AnyCheckpoint)}, stream.Range{From: last.Base, To: msg.Sequence}
	err := e.stream.Bus.Scan(ctx, e.stream.Name(), subjects, span, func(meta *jetstream.MsgMetadata, body []byte) error {
		checkpoint, err := parseCheckpoint(body)
		if err != nil {
			return err
		}
		if full.checkpointsSince++; checkpoint.Ordinal != full.checkpointsSince {
			return e.checkpointLost()
		}
		list := []byte(checkpoint.Tables)
		for seq := meta.Sequence.Stream - uint64(checkpoint.TableFragments); seq < meta.Sequence.Stream; seq++ {
			fragment, err := e.At(ctx, seq)
			if err != nil {
				return err
			}
			if fragment == nil {
				return e.checkpointLost()
			}
			list = append(list, fragment.Data...)
		}
		if checkpoint.Ordinal == 0 {
			full.bytes, full.written = len(list), meta.Timestamp
		}
		return state.addTables(list)
	})
	if err == nil && full.checkpointsSince != last.Ordinal {
		return e.checkpointLost()
	}
	return err
}

// readLastEvent adds to the state what the last event after a checkpoint says.
// It also lowers e.lastIntact to a message that exists.
func (e *streamEnd) readLastEvent(ctx context.Context, checkpoint uint64) error {
	last, err := e.Last(ctx, ">", stream.UpTo(e.lastIntact))
	if err != nil || last == nil {
		return err
	}
	e.lastIntact = last.Sequence
	for seq := e.lastIntact; seq > checkpoint; seq-- {
		msg, err := e.At(ctx, seq)
		if err != nil {
			return err
		}
		// Skip fragments whose event was never completed, and messages that another program has published to the stream.
		if msg != nil && e.stream.Bus.Names.IsEvent(msg.Subject) && e.state.addLastEvent(msg.Data) {
			break
		}
	}
	return nil
}

// addLastEvent records that the stream ends in this event. It reports false if the message is not an event.
func (s *streamState) addLastEvent(body []byte) bool {
	event, _ := cdc.ParseEvent(0, body)
	at, err := cdc.ParsePosition(event.Position)
	if err != nil {
		return false
	}
	if !cdc.FromLog(event.Position) {
		return true // a snapshot's events always follow a checkpoint, and add nothing to it
	}
	s.LastChange, s.OpenTx = at, event.Tx
	s.LastTx = txRecord{ID: at.Tx, CommittedMs: event.Committed.UnixMilli(), Fingerprint: TransactionOf(event).Fingerprint, Whole: event.TxEnd}
	if event.TxEnd {
		s.OpenTx = ""
	}
	return true
}

// removeDamagedTail deletes what follows a hole, so that it can be read from the source again, in order.
func (e *streamEnd) removeDamagedTail(ctx context.Context) error {
	for seq := e.lastIntact + 1; seq <= e.LastSeq; {
		msg, err := e.Next(ctx, ">", seq)
		if err != nil || msg == nil || msg.Sequence > e.LastSeq {
			return err
		}
		if err := e.DeleteMsg(ctx, msg.Sequence); err != nil {
			return fmt.Errorf("remove message %d, which follows a hole: %w", msg.Sequence, err)
		}
		seq = msg.Sequence + 1
	}
	return nil
}
