package capture

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
)

// A table without a key cannot be read in chunks. No key tells where to go on, and a row that came both from a chunk and from
// the log would count twice. So it is read whole, as of one moment, and the rows go into the stream just where the log has that moment:
//
//  1. The Reader begins a ConsistentRead.
//  2. The log goes on, up to the first transaction that the read does not include, or up to its end.
//  3. A truncate and all rows are published. The log waits meanwhile.
//  4. The log goes on. PostgreSQL may yet deliver a transaction that the read included, and its changes of the table are left out.
//
// None of this is stored. After a crash the table is read from the start, and the next truncate discards what came before.

// ConsistentRead is a table's rows as of one moment.
type ConsistentRead interface {
	// Includes reports whether the rows show the changes of the transaction that Stream is giving to Writer.Begin.
	// It may be called after Close.
	Includes() bool
	// Read emits all rows. Its errors are treated as those of Reader.Chunk.
	Read(ctx context.Context, emit func(*Table, *Image) error) error
	// Close frees the table and the connection.
	Close()
}

// ErrNoPause postpones a ConsistentRead on a server that does not tell which transactions it includes, because the table was being written just then.
var ErrNoPause = fmt.Errorf("%w: the table is being written", ErrNotVisible)

// wholeRead is a snapshot of a table without a key, from step 1 to step 4.
type wholeRead struct {
	ConsistentRead
	table *tableState
	// publish does step 3 and closes the ConsistentRead, unless that has been done. The caller must hold the transaction lock.
	publish func() error
	// published says that all rows are in the stream.
	published bool
}

// alreadyRead is called as a transaction begins, and does step 3 if that is due.
// It returns the table whose changes in this transaction the stream has as rows already, if any.
func (w *Writer) alreadyRead() (*tableState, error) {
	switch read := w.wholeRead; {
	case read == nil:
	case !read.Includes():
		return nil, read.publish()
	case read.published:
		return read.table, nil
	}
	return nil, nil
}

// readWhole takes the snapshot of a table without a key.
func (s *snapshotter) readWhole(ctx context.Context, table *tableState) error {
	// The read must not stay open while capture works through a backlog.
	if err := s.reader.Barrier(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var (
		read = &wholeRead{table: table}
		once sync.Once
	)
	read.publish = func() (err error) {
		once.Do(func() {
			defer read.Close()
			err = s.publishWhole(ctx, read)
		})
		return err
	}
	err := s.w.between(func() (err error) {
		if table.Phase == live {
			return nil // it has been suspended meanwhile
		}
		if read.ConsistentRead, err = s.reader.BeginRead(ctx, table.TableName); err != nil {
			return s.recordRead(ctx, table, err)
		}
		s.w.wholeRead, table.beingRead = read, true
		return nil
	})
	if err != nil || read.ConsistentRead == nil {
		cancel()
		return err
	}
	defer once.Do(read.Close) // if Stream's goroutine is reading, this waits for it
	defer cancel()

	if err := s.reader.Barrier(ctx); err != nil {
		return err
	}
	return s.w.between(func() error {
		s.w.wholeRead = nil
		if err := read.publish(); err != nil || !read.published || !table.beingRead {
			return err
		}
		s.w.endSnapshot(ctx, table.TableName)
		return s.w.checkpoint()
	})
}

// publishWhole publishes a truncate and the rows, after telling followers that the snapshot begins anew here.
func (s *snapshotter) publishWhole(ctx context.Context, read *wholeRead) error {
	w, table, started := s.w, read.table, time.Now().UnixMilli()
	if !table.beingRead { // it was suspended, or is due a later snapshot
		return nil
	}
	w.state.tables.edit(table.TableName)
	table.Phase, table.Rows, table.beginDue = clearing, 0, true
	if err := w.checkpoint(); err != nil {
		return err
	}
	if err := w.addUnlogged(change{op: cdc.Truncate, table: w.tableWithoutColumns(table.TableName), resync: true}, started); err != nil {
		return err
	}
	err := read.Read(ctx, func(layout *Table, row *Image) error {
		if err := w.addUnlogged(change{op: cdc.Read, table: layout, after: row}, started); err != nil {
			return err
		}
		if table.Rows++; w.sinceCheckpoint < w.checkpointSpacing {
			return nil
		}
		w.state.tables.edit(table.TableName)
		err := w.checkpoint()
		s.logProgress(ctx, table, err)
		// A full stream would end the attempt, and a table that is larger than the stream would never be read to its end.
		s.stream.Retention().AwaitRoom(ctx)
		return err
	})
	read.published = err == nil
	return errors.Join(s.recordRead(ctx, table, err), w.checkpoint())
}

// endSnapshot has the next checkpoint tell followers that a table's snapshot is done.
func (w *Writer) endSnapshot(ctx context.Context, name cdc.TableName) {
	table := w.state.tables.edit(name)
	zerolog.Ctx(ctx).Info().Stringer("table", name).Int64("rows", table.Rows).Msg("snapshot done")
	table.snapshotState, w.state.End = snapshotState{}, append(w.state.End, name)
}

// checkKeyed returns a cdc.TableError if the log gives rows a key that the stream's rows lack, or the reverse. Consumers could not apply such changes.
func (t *Table) checkKeyed() error {
	known := t.state.Shape
	if known == nil || known.Key == 0 || known.keyless() == t.keyless() {
		return nil
	}
	what := "lost"
	if known.keyless() {
		what = "got"
	}
	return cdc.Unfit(t.Name, "nothing, unless `tailrace check` reports the table", "table %s has %s its primary key or unique index, so it must be read again", t.Name, what)
}
