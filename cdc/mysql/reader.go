package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
)

// reader follows one server's binlog. It implements capture.Reader.
type reader struct {
	source *Source
	// settings has this reader's tables, where source.settings may have patterns.
	settings *config.Source
	db       *sql.DB
	server   server
	tables   tableSet
	layouts  *layouts
	// binlogOwner caches server.binlogOwner, since the anchor of every transaction needs it.
	binlogOwner string
	// from is the log position at which Stream starts.
	from string

	// Only Stream uses these.
	w    *capture.Writer
	rows rowsDecoder
	// resumed is the id of the transaction that must be published first, until it has been.
	resumed string
	// checkpointDue is set while the stream's last checkpoint lacks something that a reader would need in order to
	// resume at the next change: the present run of transactions (see logPosition), an ALTER TABLE or a temporary table.
	checkpointDue bool
	prepared      preparedSet
	// latestStart is where the last transaction that has begun starts.
	latestStart coordinates

	// chunkRows is how many of each table's rows to read at once. Only Chunk uses it.
	chunkRows map[cdc.TableName]int

	// defined is Define's last answer, which holds until Stream sets altered.
	defined []capture.Definition
	altered atomic.Bool

	// resets belongs to Inspect.
	resets resetWatch

	// Stream changes these while it holds mu, and may read them without it.
	mu    sync.Mutex
	state readerState
	// passed is the point up to which every change is in the stream, and latest the last transaction that has begun.
	passed coordinates
	latest gtid
	// passedPosition is the log position at passed.
	passedPosition string
	// moved is closed when passed changes. It is nil while nobody waits for that.
	moved chan struct{}
}

func (r *reader) LogPosition() string { return r.from }

// Release does nothing: the server purges binlogs by their age, whether or not a reader needs them.
func (r *reader) Release(string) {}

func (r *reader) Close() {
	r.source.attachment.Set("")
	_ = r.db.Close()
}

func (r *reader) Stream(ctx context.Context, w *capture.Writer) error {
	r.w, r.layouts.had = w, w.Had
	if last := r.state.anchor.server; last != "" && last != r.binlogOwner {
		if err := w.RestartSnapshots(ctx); err != nil {
			return err
		}
	}
	temporary, err := parseTemporaryTables(r.state.temporary)
	if err != nil {
		return err
	}
	start, skipTo := r.state.position.start()
	s := &scanner{tables: r.tables, skipTo: skipTo, temporary: temporary}
	store := newRowStore()
	s.onChange = func(tx *transaction, c change) error {
		tx.buffer(c, r.source.bufferLimit, store)
		return nil
	}
	s.onStatement, s.allRenames = r.noticeStatement, len(r.source.settings.Patterns()) > 0
	s.onEnd = func(tx *transaction) error { return r.finish(ctx, s, tx) }
	s.onIdle = func() error { return r.advance(s, false, w.Advance) }
	err = r.scan(ctx, r.source.settings.ServerID, start, s)
	if needed, ok := errors.AsType[*grantNeededError](err); ok {
		r.source.grantNeeded.Store(needed)
	}
	return err
}

// scan runs a dump through a scanner.
func (r *reader) scan(ctx context.Context, serverID uint32, start dumpRequest, s *scanner) error {
	s.layouts = r.layouts
	d := dump{source: r.source, server: r.server, id: serverID, start: start}
	d.handle = func(event *replication.BinlogEvent) error { return s.scan(ctx, event) }
	return d.run(ctx)
}

// finish takes a transaction that has ended, and publishes whatever changes it commits.
func (r *reader) finish(ctx context.Context, s *scanner, tx *transaction) error {
	id, err := r.begin(tx)
	if err != nil {
		return err
	}
	work, err := r.committedBy(ctx, tx)
	if err != nil {
		return err
	}
	captured := work != nil && work.hasChanges()
	switch {
	case id == r.resumed:
		r.resumed = ""
	case r.resumed != "" && captured:
		return cdc.Gap("the stream ends in transaction %s, but this server's binlog has %s in its place", r.resumed, id)
	case r.resumed != "": // a promoted replica may have some of its own before the resumed one
		return r.advance(s, true, r.w.Advance)
	case !captured && tx.steps == 0: // replicas make empty transactions of their own, so a fingerprint of one proves nothing
		return r.advance(s, true, r.w.Advance)
	}
	if captured {
		if err := r.checkpointIfDue(); err != nil {
			return err
		}
	}
	// Even without a captured change, the transaction becomes the stream's last. See continuity.
	if err := r.w.Begin(capture.Transaction{ID: id, Committed: tx.committed, Fingerprint: tx.fingerprint()}); err != nil {
		return err
	}
	if !captured {
		return r.advance(s, true, r.w.Commit)
	}
	if err := r.publish(ctx, s, work); err != nil {
		return err
	}
	if err := r.advance(s, true, r.w.Commit); err != nil {
		return err
	}
	return r.checkpointIfDue()
}

// begin tells the position of the next transaction, and returns that transaction's id.
func (r *reader) begin(tx *transaction) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id, newRun, err := r.state.position.begin(tx)
	r.latest, r.latestStart = tx.gtid, tx.start
	r.checkpointDue = r.checkpointDue || newRun
	return id, err
}

func (r *reader) checkpointIfDue() error {
	if !r.checkpointDue {
		return nil
	}
	r.checkpointDue = false
	if err := r.w.Advance(r.state.String()); err != nil {
		return err
	}
	return r.w.Checkpoint()
}

// advance moves to where the scanner is, and gives the new log position to record. ended says that a transaction ends there.
func (r *reader) advance(s *scanner, ended bool, record func(logPosition string) error) error {
	r.checkpointDue = r.checkpointDue || s.temporary.saved != r.state.temporary
	r.mu.Lock()
	err := r.state.advance(s, r.binlogOwner, ended)
	r.mu.Unlock()
	if err != nil {
		return err
	}
	position := r.state.String()
	if err := record(position); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.passed, r.passedPosition = s.at, position
	if r.moved != nil {
		close(r.moved)
		r.moved = nil
	}
	return nil
}

// publish hands a committed transaction's changes to the Writer.
func (r *reader) publish(ctx context.Context, s *scanner, tx *transaction) error {
	steps := 0
	write := func(c change) error {
		for ; steps < c.step; steps++ {
			r.w.Step()
		}
		switch {
		case c.effect != nil && c.effect.action == written: // no rollback undoes it in an engine such as MyISAM
			return r.apply(ctx, *c.effect)
		case tx.isUndone(c.step):
			return nil
		case c.layout == nil:
			return r.apply(ctx, *c.effect)
		case c.layout.unfit != nil:
			return r.w.Suspend(c.layout.unfit)
		}
		return r.rows.publish(r.w, c)
	}
	if tx.overflowed {
		return r.reread(ctx, tx, s.temporary.clone(), write)
	}
	for _, c := range tx.buffered {
		if err := write(c); err != nil {
			return err
		}
	}
	return nil
}

// reread fetches the changes of a transaction that was too large to buffer, over a second connection.
func (r *reader) reread(ctx context.Context, tx *transaction, temporary temporaryTables, write func(change) error) error {
	same := func(found *transaction) error {
		if found.start != tx.start || found.gtid != tx.gtid {
			return fmt.Errorf("the transaction at %s is no longer there", tx.start)
		}
		return nil
	}
	s := &scanner{tables: r.tables, skipTo: tx.start, temporary: temporary}
	s.onChange = func(found *transaction, c change) error {
		if err := same(found); err != nil {
			return err
		}
		return write(c)
	}
	s.onEnd = func(found *transaction) error {
		if err := same(found); err != nil {
			return err
		}
		return errStopDump
	}
	return r.scan(ctx, 0, requestFrom(tx.start), s)
}

func (r *reader) Barrier(ctx context.Context) error {
	var end logEnd
	err := r.withConn(ctx, func(conn *sql.Conn) (err error) {
		end, err = r.server.logEnd(ctx, conn)
		return err
	})
	if err != nil {
		return err
	}
	for {
		moved := r.watch(end.coordinates)
		if moved == nil {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// watch returns nil if the reader has passed a point, and otherwise a channel that is closed when it moves.
func (r *reader) watch(target coordinates) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.passed.before(target) {
		return nil
	}
	if r.moved == nil {
		r.moved = make(chan struct{})
	}
	return r.moved
}

// Inspect returns the bytes of binlog that are still to be read, or a gap if the binlogs were reset meanwhile.
func (r *reader) Inspect(ctx context.Context, _ *capture.Writer) (unread int64, err error) {
	r.mu.Lock()
	passed, position := r.passed, r.passedPosition
	r.mu.Unlock()
	var now logEnd
	err = r.withConn(ctx, func(conn *sql.Conn) (err error) {
		if now, err = r.server.logEnd(ctx, conn); err != nil {
			return err
		}
		files, err := logFiles(ctx, conn)
		for _, end := range files {
			if end.file == passed.file {
				unread += max(int64(end.offset)-int64(passed.offset), 0)
			} else if passed.file != "" && passed.before(end) {
				unread += int64(end.offset)
			}
		}
		return err
	})
	if err := cmp.Or(r.source.attachment.Err(), err); err != nil {
		return 0, err
	}
	return unread, r.ruleOutReset(ctx, progress{passed, position}, now.coordinates)
}

// ownConn returns a connection that is known to lead to the server whose log is being read.
func (r *reader) ownConn(ctx context.Context) (*sql.Conn, error) {
	conn, err := r.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	var identity string
	if err = conn.QueryRowContext(ctx, r.server.identityQuery()).Scan(&identity); err == nil {
		err = r.server.confirm(identity)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// withConn lends a connection from ownConn.
func (r *reader) withConn(ctx context.Context, use func(*sql.Conn) error) error {
	conn, err := r.ownConn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(conn)
}
