package capture

import (
	"context"
	"errors"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// Source is a database that can be captured. No method keeps a connection, except through the reader that it returns.
type Source interface {
	// Check tests settings, privileges and tables, and changes nothing. It returns an error only when it cannot
	// tell, as when the server is down. Capture calls it at its start, every few seconds while a Reader is open,
	// and for each `tailrace wait`. A finding with a Table suspends that table alone, until Check no longer names it.
	Check(ctx context.Context) ([]cdc.Finding, error)
	// Examine is Check, and also says which tables the config's patterns match.
	Examine(ctx context.Context) (cdc.Examination, error)
	// Describe returns the tables that exist and that the config names or matches, with all their columns.
	Describe(ctx context.Context) ([]cdc.TableInfo, error)
	// Verify returns a cdc.Gap if the log cannot be read from that point, or a cdc.ProvisionalGap
	// if the changes may yet be had, as from another server. It changes nothing.
	Verify(ctx context.Context, from Resume) error
	// Open prepares to read the log. Without a log position it starts afresh at the present,
	// replacing whatever an earlier start left on the server.
	Open(ctx context.Context, from Resume) (Reader, error)
	// OpenTables connects for reading tables as they are now. settings, if not nil, takes the place of the source's config.
	OpenTables(ctx context.Context, settings *config.Source) (TableReader, error)
	// Teardown removes what Open made on the server.
	Teardown(ctx context.Context) error
}

// Reader is one connection to a source's log. Stream runs once; the other methods are called from other
// goroutines meanwhile. An error closes the Reader, unless the method's comment says otherwise.
type Reader interface {
	// LogPosition returns the point at which Stream starts, in the form that Writer.Commit takes.
	LogPosition() string
	// Stream hands committed transactions to w, in commit order, until ctx ends or it fails.
	// If Resume.Tx was set, that transaction comes first, from its beginning.
	Stream(ctx context.Context, w *Writer) error
	// Barrier returns once Stream has passed everything that was committed before the call.
	Barrier(ctx context.Context) error
	// Chunk reads some rows of a table while Stream is held between two transactions, and returns
	// the resume key of the last row that it emitted, or "" at the table's end. It returns
	// ErrNotVisible, before emitting a row, if queries cannot yet see all that the stream holds.
	//
	// Any other error but a gap leaves the Reader open: it is reported as a problem of that table, and the chunk is
	// tried again later. Its text must hold no row data. Return a cdc.TableError to give advice with it.
	Chunk(ctx context.Context, chunk Chunk, emit func(*Table, *Image) error) (next string, err error)
	// BeginRead is Chunk for a table without a key. It is called while Stream is held between two transactions, and the
	// result includes all that the stream holds. Either method returns ErrNotVisible if it finds that the table needs the other.
	BeginRead(ctx context.Context, table cdc.TableName) (ConsistentRead, error)
	// Release tells the source that the log before a log position is no longer needed.
	Release(logPosition string)
	// Inspect is called every few seconds, and after a Barrier that somebody waits for. It returns the bytes of
	// log that the server holds for this reader. If the changes of some tables are escaping capture, it returns a
	// cdc.TableError for each, joined by errors.Join. That suspends those tables and leaves the Reader open.
	Inspect(ctx context.Context, w *Writer) (retained int64, err error)
	// Define is called as often as Inspect. It describes the tables as they are now, and
	// leaves out those that are missing or whose rows the log cannot identify, as in the middle of a migration.
	Define(ctx context.Context) ([]Definition, error)
	// Close releases the connections. Stream has returned by then.
	Close()
}

// Transaction identifies a committed transaction. Its texts must need no escaping in JSON, and hold no '#'.
type Transaction struct {
	// ID is unique within one log. A restored server may use it again for another transaction.
	ID string
	// Committed is stored to the millisecond.
	Committed time.Time
	// Fingerprint tells the transaction from another with the same ID. It is part of
	// every event's source.tx, so it should be short, such as a hash in 8 hex digits.
	Fingerprint string
}

// Resume is where a source's stream ends.
type Resume struct {
	// Settings, if set, is the source's config with the tables to capture in place of its patterns. A Reader keeps to those.
	Settings *config.Source
	// LogPosition is that of the stream's last checkpoint, or "" to start afresh.
	LogPosition string
	// Tx, if not empty, is the ID of the last transaction after LogPosition with a change in the stream.
	// All before it are there in full; it may be there only in part.
	Tx string
	// Last is the last transaction that the stream has a record of, however long ago that was: Tx if
	// that is set, and otherwise the last one that was given to Writer.Commit, with or without changes.
	// A reader proves that the log continues the stream by finding it there again.
	//
	// It is zero if there was none since capture started afresh. In a stream that
	// tailrace wrote before it kept this record, it is zero or has no Fingerprint.
	Last Transaction
	// Notes holds what Writer.Note last recorded for the tables that are still configured.
	// A table's note is dropped when its suspension ends.
	Notes map[cdc.TableName]string
	// PendingChecks holds what Writer.AddPendingCheck recorded and no Writer.Note has removed.
	PendingChecks []string
	// Suspended names the tables that may be missing or unfit, so the Reader must open without relying on them.
	// When one is fit again, capture opens a new Reader, with that table no longer named here.
	Suspended map[cdc.TableName]bool
	// Unused is set when the stream has never held a message, so that anything
	// tailrace finds of itself on the server belongs to another stream.
	Unused bool
}

// Chunk asks for rows of a table in key order.
type Chunk struct {
	Table cdc.TableName
	// After is a resume key that Reader.Chunk returned, or "" for the table's start. It must be valid UTF-8.
	After string
	// Only, if set, asks for just the row with this resume key. See Writer.Reread.
	Only string
	// Limit is the most rows to read.
	Limit int
	// MaxBytes is about how much the rows may come to, for a reader that can have the server stop there.
	MaxBytes int

	full func() bool
}

// Full reports whether the rows emitted so far have used up the chunk's bytes or time. A reader asks after
// each row. If so it ends its query, which frees the table for ALTER TABLE, and returns that row's resume key.
func (c Chunk) Full() bool { return c.full != nil && c.full() }

// ErrNotVisible postpones a chunk: both engines log a commit a moment before queries
// see it, and a row read in that moment would overwrite the newer one in the stream.
var ErrNotVisible = errors.New("waiting for transactions to become visible")
