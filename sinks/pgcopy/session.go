package pgcopy

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// session is one connection's worth of following the stream.
type session struct {
	*Sink
	learned *lessons
	stream  *stream.Stream
	part    *stream.Part
	owner   owner
	// end ends the session with a cause.
	end context.CancelCauseFunc
	// refillDue wakes refill.
	refillDue chan struct{}

	// mu guards the connection and all below.
	mu   sync.Mutex
	conn *pgx.Conn
	// synchronous is the server's own setting of synchronous_commit. Most of our commits do without it.
	synchronous string

	// tables has every table of the source that is known, since one that is not copied may still cascade into one that is.
	tables map[cdc.TableName]*table
	// links holds the cascades from each parent table. It is nil if a description has changed since it was made.
	links map[cdc.TableName][]*link

	// reached is the cursor after the last events given, committed the one in the database,
	// and durable one that the database will still have after a crash.
	reached, committed, durable stream.Cursor
	reachedAt, durableAt        time.Time
	// inSourceTx says that reached is within a transaction of the source, of which openBytes have come.
	inSourceTx bool
	openBytes  int64
	// holding says that the start of that transaction is stored: see held.go.
	holding bool

	// pending are changes that have not been sent, and inTx says that the connection has a transaction open.
	pending      []change
	pendingBytes int
	inTx         bool
	// movedFrom is the old row of the latest change of a key.
	movedFrom cdc.Row

	inspectAt time.Time
	// refilling says that refill is at work.
	refilling bool
}

// Connect returns a connection that is set up for the copy's tables. The caller must close it.
func (k *Sink) Connect(ctx context.Context) (*pgx.Conn, error) {
	pooled, err := k.db.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	conn := pooled.Hijack()
	// Our statements name every schema, and a user's trigger may need the usual search path.
	if _, err := conn.Exec(ctx, pgtable.ExactSettings+"; RESET search_path; SET application_name = 'tailrace copy'"); err != nil {
		closeConn(ctx, conn)
		return nil, err
	}
	return conn, nil
}

// closeConn closes a connection even after ctx has ended.
func closeConn(ctx context.Context, conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the server rolls back whatever is open
}

func (k *Sink) openSession(ctx context.Context, bus *stream.Bus, learned *lessons) (*session, error) {
	conn, err := k.Connect(ctx)
	if err != nil {
		k.db.Reset() // the pool's other connections are from before the outage too
		return nil, err
	}
	s := &session{
		Sink: k, learned: learned, stream: bus.Stream(k.settings.Source), part: bus.Parts.Part(k.settings.Name),
		refillDue: make(chan struct{}, 1), conn: conn, tables: map[cdc.TableName]*table{},
	}
	if err := s.load(ctx); err != nil {
		closeConn(ctx, conn)
		return nil, err
	}
	return s, nil
}

// load takes the copy over, and reads its cursor and what is known of its tables.
func (s *session) load(ctx context.Context) error {
	state, err := s.takeOver(ctx)
	if err != nil {
		return err
	}
	err = s.conn.QueryRow(ctx, `SELECT current_setting('synchronous_commit'), set_config('synchronous_commit', 'off', false)`).Scan(&s.synchronous, nil)
	if err != nil {
		return err
	}
	saved, err := s.stream.Cursors().Load(ctx, s.settings.Name)
	if err != nil {
		return err
	}
	s.committed, s.reached = state.cursor, state.cursor
	// A new sink reads the stream's history. For one that has lost its cursor, that would put old rows over newer ones.
	missed := s.learned.missed || state.cursor.Seq == 0 && saved.Seq > 0 || state.owner != owner{} && state.owner != s.owner
	for name, stored := range state.tables {
		t := s.table(name)
		if t.state, t.stored = stored, stored; missed || !t.wanted {
			t.state.Snapshot = noSnapshot
			t.loseRows()
		}
	}
	if missed {
		if s.reached, err = s.lastCheckpoint(ctx); err != nil {
			return err
		}
		err = s.dropHeld(ctx)
	} else {
		s.holding, err = tableExists(ctx, s.conn, s.ownTable("held"))
		s.inSourceTx = s.holding
	}
	if err != nil {
		return err
	}
	if err := s.commit(ctx, s.saveEntry(ownerEntry, toJSON(s.owner))); err != nil {
		return err
	}
	s.learned.missed = false

	descriptions, err := s.stream.History().Descriptions(ctx, s.reached.Seq)
	for name, description := range descriptions {
		s.table(name).description = description
	}
	return err
}

// lastCheckpoint returns a cursor at the present end of the stream, or nearly.
func (s *session) lastCheckpoint(ctx context.Context) (stream.Cursor, error) {
	v, err := s.stream.View(ctx)
	if err != nil {
		return stream.Cursor{}, err
	}
	last, err := v.Last(ctx, s.stream.Subject(stream.AnyCheckpoint), func(*jetstream.RawStreamMsg) bool { return true })
	if last == nil {
		return stream.Cursor{}, err
	}
	return stream.Cursor{Seq: last.Sequence, Stored: last.Time.UnixNano()}, nil
}

// follow runs the session, and returns what ended it.
func (s *session) follow(ctx context.Context) error {
	defer closeConn(ctx, s.conn)
	var refilling sync.WaitGroup
	defer refilling.Wait()
	ctx, s.end = context.WithCancelCause(ctx)
	refilling.Go(func() { s.end(s.refill(ctx)) })

	if s.work(ctx, s.inspect) == nil {
		s.end(consume.Follow(ctx, s.stream, consume.Follower{
			Name: s.settings.Name, From: s.reached, Describe: true, SplitAtTransactions: true,
			Apply: func(_ context.Context, events []cdc.Event, _, to stream.Cursor) error {
				return s.work(ctx, func(ctx context.Context) error { return s.apply(ctx, events, to) })
			},
			Between: func(context.Context, bool) { _ = s.work(ctx, s.between) },
			Saved: func() stream.Cursor {
				s.mu.Lock()
				defer s.mu.Unlock()
				return s.durable
			},
			Confirm: func(asker context.Context, _ uint64) error { return s.confirm(ctx, asker) },
		}))
	}
	return context.Cause(ctx)
}

var (
	errSessionEnded = errors.New("the session has ended")
	errPanic        = errors.New("a handler panicked")
)

// work runs do with the session to itself. An error or a panic may leave a transaction half done, so it ends the session.
func (s *session) work(ctx context.Context, do func(context.Context) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return errSessionEnded
	}
	err := errPanic
	defer func() {
		if err != nil {
			s.end(err)
		}
	}()
	if err = do(ctx); err != nil {
		return errSessionEnded
	}
	return nil
}

// errCutShort keeps the part of a transaction that came before a gap from being committed. The tables are read again instead.
var errCutShort = cdc.Gap("the stream lacks the end of a transaction")

// apply takes a batch of events. It commits unless they end within a transaction of the source.
func (s *session) apply(ctx context.Context, events []cdc.Event, to stream.Cursor) error {
	if len(events) > 0 {
		defer func() { s.reachedAt = time.Now() }()
	}
	for i := range events {
		if e := &events[i]; e.Raw != nil || e.Op == cdc.TransactionEnd {
			if s.inSourceTx && (e.Op == cdc.TransactionEnd || e.Tx == "") {
				return errCutShort
			}
			s.inSourceTx, s.openBytes = e.Tx != "" && !e.TxEnd, s.openBytes+int64(len(e.Raw))
		}
	}
	var err error
	switch {
	case s.inSourceTx && (s.holding || s.learned.mustHold):
		s.reached = to
		return s.hold(ctx, events)
	case s.inSourceTx && s.openBytes > s.streamBytes/4:
		return errMustHold
	case s.holding:
		err = s.writeHeld(ctx)
	}
	if err == nil {
		err = s.write(ctx, events)
	}
	if s.reached = to; err != nil || s.inSourceTx {
		return err
	}
	s.openBytes = 0
	if err := s.commit(ctx); err != nil {
		return err
	}
	s.part.SetRunning(ctx, destinationTask)
	return nil
}

// between does what is due between batches, and once a second when there are none.
func (s *session) between(ctx context.Context) error {
	switch idle := time.Since(s.reachedAt); {
	case s.reached != s.committed && idle > longestPause:
		return errMustHold
	case s.inTx: // the server ends a transaction that is idle for long, as it is during changes to tables that are not copied
		return s.conn.Ping(ctx)
	case s.reached != s.committed:
		return nil
	case time.Now().After(s.inspectAt):
		return s.inspect(ctx)
	case idle >= durableEvery:
		s.part.SetRunning(ctx, destinationTask)
		return s.commitState(ctx)
	}
	return nil
}

// durableEvery is how often a commit waits for the disk. A crash of the server may undo the commits since,
// but their cursors with them, and the stream keeps all that follows the last durable one.
const durableEvery = 500 * time.Millisecond

// commit writes the pending changes, some more statements, the tables' states and the cursor, and ends the transaction.
func (s *session) commit(ctx context.Context, more ...pgtable.Statement) error {
	if slices.ContainsFunc(s.pending, func(c change) bool { return c.op == cascadeOp }) { // it may make a table due a snapshot
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	var changed []*table
	for _, t := range s.tables {
		if t.state != t.stored {
			changed, more = append(changed, t), append(more, s.saveEntry(quote(t.name), toJSON(t.state)))
		}
	}
	durable := time.Since(s.durableAt) >= durableEvery
	if durable {
		more = append(more, pgtable.SQL(`SELECT set_config('synchronous_commit', $1, true)`, s.synchronous))
	}
	if err := s.flush(ctx, append(more, s.moveCursor(s.reached), commitTx)...); err != nil {
		return err
	}
	s.inTx, s.committed = false, s.reached
	if durable {
		s.durable, s.durableAt = s.committed, time.Now()
	}
	for _, t := range changed {
		t.stored = t.state
	}
	s.wakeRefill(changed...)
	return nil
}

// commitState commits if a table's state has changed, or the last commit is not yet durable. It does nothing within a source's transaction.
func (s *session) commitState(ctx context.Context) error {
	changed := s.durable != s.committed
	for _, t := range s.tables {
		changed = changed || t.state != t.stored
	}
	if !changed && !s.inTx || s.reached != s.committed {
		return nil
	}
	s.durableAt = time.Time{}
	return s.commit(ctx)
}

var (
	beginTx  = pgtable.SQL("BEGIN")
	commitTx = pgtable.SQL("COMMIT")
)

// begin opens a transaction unless one is open.
func (s *session) begin(ctx context.Context) error {
	if s.inTx {
		return nil
	}
	s.inTx = true
	return pgtable.Send(ctx, s.conn, beginTx, s.moveCursor(s.committed))
}

// flushTouching sends the pending changes if one of them may write to the table.
func (s *session) flushTouching(ctx context.Context, t *table) error {
	if !slices.ContainsFunc(s.pending, func(c change) bool { return c.table == t || c.op == cascadeOp }) {
		return nil
	}
	return s.flush(ctx)
}
