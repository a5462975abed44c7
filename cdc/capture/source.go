package capture

import (
	"context"
	"errors"

	"github.com/tailrace/tailrace/cdc"
)

// Source is a database that can be captured. No method keeps a connection, except through the Reader.
type Source interface {
	// Check tests settings, privileges and tables, and changes nothing. It
	// returns an error only when it cannot tell, as when the server is down.
	Check(ctx context.Context) ([]cdc.Finding, error)
	// Describe returns the configured tables that exist, with all their columns.
	Describe(ctx context.Context) ([]cdc.TableInfo, error)
	// Verify returns a Gap if the log cannot be read from that point. It changes nothing.
	Verify(ctx context.Context, from Resume) error
	// Open prepares to read the log. Without a checkpoint it starts afresh at the present,
	// replacing whatever an earlier start left on the server.
	Open(ctx context.Context, from Resume) (Reader, error)
	// Teardown removes what Open made on the server.
	Teardown(ctx context.Context) error
}

// Reader is one connection to a source's log. Stream runs once; the other methods
// are called from other goroutines meanwhile. After any error the Reader is closed.
type Reader interface {
	// LogPosition returns the point at which Stream starts, in the form that Writer.Commit takes.
	LogPosition() string
	// Stream hands committed transactions to w, in commit order, until ctx ends or it fails.
	// If Resume.Tx was set, that transaction comes first, from its beginning.
	Stream(ctx context.Context, w *Writer) error
	// Barrier returns once Stream has passed everything that was committed before the call.
	Barrier(ctx context.Context) error
	// Chunk reads part of a table while Stream is held between two transactions. It returns
	// ErrNotVisible, before emitting a row, if queries cannot yet see all that the stream holds.
	// The result is the cursor to go on from, or "" at the table's end.
	Chunk(ctx context.Context, chunk Chunk, emit func(*Table, *Image) error) (next string, err error)
	// Release tells the source that the log before checkpoint is no longer needed.
	Release(checkpoint string)
	// Inspect is called every few seconds, and after a Barrier that somebody waits for. It returns the bytes
	// of log that the server holds for this reader, and a Gap if changes are escaping capture.
	Inspect(ctx context.Context, w *Writer) (retained int64, err error)
	// Define is called as often as Inspect. It describes the tables as they are now, and
	// leaves out those that are missing or have no key, as in the middle of a migration.
	Define(ctx context.Context) ([]Definition, error)
	// Close releases the connections. Stream has returned by then.
	Close()
}

// Resume is where a source's stream ends.
type Resume struct {
	// LogPosition is the last one marked in the stream, or "" to start afresh.
	LogPosition string
	// Tx, if not empty, is the last transaction after Checkpoint with a change in the stream.
	// All before it are there in full; it may be there only in part.
	Tx string
	// Notes holds what Writer.Note last recorded for the tables that are still configured.
	Notes map[cdc.TableName]string
	// PendingChecks holds what Writer.AddPendingCheck recorded and no Writer.Note has removed.
	PendingChecks []string
	// Unused is set when the stream has never held a message, so that anything
	// tailrace finds of itself on the server belongs to another stream.
	Unused bool
}

// Chunk asks for rows of a table in key order.
type Chunk struct {
	Table cdc.TableName
	// After is a cursor that Reader.Chunk returned, or "" for the table's start. It must be valid UTF-8.
	After string
	Limit int
	// Only, if set, asks for just the row at this cursor. See Writer.Reread.
	Only string
}

// ErrNotVisible postpones a chunk: both engines log a commit a moment before queries
// see it, and a row read in that moment would overwrite the newer one in the stream.
var ErrNotVisible = errors.New("waiting for transactions to become visible")
