package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// reader follows one server's binlog.
type reader struct {
	source  *Source
	db      *sql.DB
	server  server
	tables  tableSet
	layouts *layouts
	from    string

	// These belong to Stream.
	w    *capture.Writer
	rows rowsDecoder
	// resumed is the transaction that must be published first, until it has been.
	resumed string
	// checkpointDue is set while the stream's last mark is of an earlier run, or from before an ALTER TABLE.
	checkpointDue bool
	prepared      preparedSet

	// chunkRows, which belongs to Chunk, is how many of a table's rows are read at once.
	chunkRows map[cdc.TableName]int

	// defined, which belongs to Define, is its last answer. That holds until the log shows a table to be altered.
	defined []capture.Definition
	altered atomic.Bool

	mu       sync.Mutex
	position logPosition
	// passed is the place up to which all is in the stream, and latest the transaction there.
	passed coordinates
	latest gtid
	// moved, if anyone waits, is closed when passed changes.
	moved chan struct{}
}

func (r *reader) LogPosition() string { return r.from }

// Release does nothing: MySQL drops its binlogs by age, whoever still needs them.
func (r *reader) Release(string) {}

func (r *reader) Close() { _ = r.db.Close() }

func (r *reader) Stream(ctx context.Context, w *capture.Writer) error {
	r.w, r.layouts.had = w, w.Had
	start, skipTo := r.position.start()
	s := &scanner{tables: r.tables, skipTo: skipTo}
	s.onChange = func(tx *transaction, c change) error {
		tx.buffer(c, r.source.bufferLimit)
		return nil
	}
	s.onEnd = func(tx *transaction) error { return r.finish(ctx, s, tx) }
	s.onIdle = func() error { return r.advance(s, w.Advance) }
	return r.scan(ctx, r.source.settings.ServerID, start, s)
}

// scan runs a dump through a scanner.
func (r *reader) scan(ctx context.Context, serverID uint32, start dumpRequest, s *scanner) error {
	s.layouts = r.layouts
	d := dump{source: r.source, server: r.server, id: serverID, start: start}
	d.handle = func(event *replication.BinlogEvent) error { return s.scan(ctx, event) }
	return d.run(ctx)
}

// finish publishes whatever a transaction that has ended commits.
func (r *reader) finish(ctx context.Context, s *scanner, tx *transaction) error {
	id, err := r.begin(tx)
	if err != nil {
		return err
	}
	work, err := r.committedBy(ctx, tx)
	if err != nil {
		return err
	}
	switch {
	case id == r.resumed:
		r.resumed = ""
	case work == nil || !work.hasChanges(): // a promoted replica may have some of its own before the resumed one
		return r.advance(s, r.w.Advance)
	case r.resumed != "":
		return cdc.Gap("the stream ends in transaction %s, but this server's binlog has %s in its place", r.resumed, id)
	}
	if err := r.checkpointIfDue(); err != nil {
		return err
	}
	if err := r.w.Begin(capture.Transaction{ID: id, Committed: tx.committed}); err != nil {
		return err
	}
	if work != nil {
		if err := r.publish(ctx, work); err != nil {
			return err
		}
	}
	if err := r.advance(s, r.w.Commit); err != nil {
		return err
	}
	return r.checkpointIfDue()
}

func (r *reader) begin(tx *transaction) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id, newRun, err := r.position.begin(tx)
	r.latest = tx.gtid
	r.checkpointDue = r.checkpointDue || newRun
	return id, err
}

// checkpointIfDue makes sure that a reader who resumes at a later change finds all that it needs in the last mark.
func (r *reader) checkpointIfDue() error {
	if !r.checkpointDue {
		return nil
	}
	r.checkpointDue = false
	if err := r.w.Advance(r.position.String()); err != nil {
		return err
	}
	return r.w.Checkpoint()
}

// pass moves to the scanner's place and gives the new checkpoint to record.
func (r *reader) advance(s *scanner, record func(checkpoint string) error) error {
	r.mu.Lock()
	err := r.position.advance(s.at, s.fileCreated)
	r.mu.Unlock()
	if err != nil {
		return err
	}
	if err := record(r.position.String()); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.passed = s.at
	if r.moved != nil {
		close(r.moved)
		r.moved = nil
	}
	return nil
}

func (r *reader) publish(ctx context.Context, tx *transaction) error {
	steps := 0
	write := func(c change) error {
		for ; steps < c.step; steps++ {
			r.w.Step()
		}
		switch {
		case tx.isUndone(c.step):
			return nil
		case c.layout == nil:
			return r.apply(ctx, *c.effect)
		}
		return r.rows.publish(r.w, c)
	}
	if tx.overflowed {
		return r.reread(ctx, tx, write)
	}
	for _, c := range tx.buffered {
		if err := write(c); err != nil {
			return err
		}
	}
	return nil
}

// reread fetches the changes of a transaction that was too large to hold, over a second connection.
func (r *reader) reread(ctx context.Context, tx *transaction, write func(change) error) error {
	same := func(found *transaction) error {
		if found.start != tx.start || found.gtid != tx.gtid {
			return fmt.Errorf("the transaction at %s is no longer there", tx.start)
		}
		return nil
	}
	s := &scanner{tables: r.tables, skipTo: tx.start}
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

// watch returns nil if the place has been passed, and otherwise a channel that tells when to look again.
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

// Inspect returns the bytes of binlog that are still to be read.
func (r *reader) Inspect(ctx context.Context, _ *capture.Writer) (unread int64, err error) {
	r.mu.Lock()
	passed := r.passed
	r.mu.Unlock()
	err = r.withConn(ctx, func(conn *sql.Conn) error {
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
	return unread, err
}

// withConn lends a connection that is known to lead to the server whose log is being read.
func (r *reader) withConn(ctx context.Context, use func(*sql.Conn) error) error {
	conn, err := r.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	var identity string
	if err := conn.QueryRowContext(ctx, r.server.identityQuery()).Scan(&identity); err != nil {
		return err
	}
	if err := r.server.confirm(identity); err != nil {
		return err
	}
	return use(conn)
}
