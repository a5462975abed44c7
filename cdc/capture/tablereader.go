package capture

import (
	"context"
	"strings"

	"github.com/tailrace/tailrace/cdc"
)

// TableReader reads a source's tables as they are now, for a comparison with what has been made of them.
// It needs neither the log nor a stream. It is not safe for concurrent use.
type TableReader interface {
	// Describe returns a table's captured columns and its key, or nil if there is no such table.
	Describe(ctx context.Context, table cdc.TableName) (*cdc.Description, error)
	// Read visits the rows of the table that was last described which meet a condition in the engine's SQL.
	// PostgreSQL reads them by one statement, so the condition must keep that short. MySQL reads a table with a key in chunks.
	Read(ctx context.Context, condition string, visit RowVisitor) error
	// AwaitVisible returns ErrNotVisible if queries cannot see a transaction that is in the stream. It waits a moment at most.
	AwaitVisible(ctx context.Context, tx Transaction) error
	Close()
}

// TransactionOf returns the transaction of an event that has a Tx.
func TransactionOf(e cdc.Event) Transaction {
	at, _ := cdc.ParsePosition(e.Position) // capture has written it
	return Transaction{ID: at.Tx, Committed: e.Committed, Fingerprint: strings.TrimPrefix(strings.TrimPrefix(e.Tx, at.Tx), txSeparator)}
}

// RowVisitor is given a row as events spell it, with the names of the columns that hold JSON's null.
type RowVisitor func(row cdc.Row, jsonNull []string) error

// Emit is a RowVisitor in the form that Reader.Chunk takes.
func (visit RowVisitor) Emit(t *Table, row *Image) error {
	var jsonNull []string
	for _, i := range t.columns {
		if row.isJSONNull(nil, i) {
			jsonNull = append(jsonNull, t.names[i])
		}
	}
	return visit(cdc.Row(t.appendObject(make([]byte, 0, 2*len(row.Buf)+64), t.columns, row, nil)), jsonNull)
}
