package cdc

import (
	"fmt"
	"strconv"
	"strings"
)

// Position identifies a change. It is what an event shows as source.position.
type Position struct {
	// Tx is the ID of the change's transaction.
	Tx string `json:"tx"`
	// Step counts the log records within the transaction. Those of tables that are not
	// captured count too, so that a change keeps its position when the table list changes.
	Step uint64 `json:"step"`
	// Row counts the events within the record.
	Row uint64 `json:"row"`
}

// SnapshotTx stands in place of a transaction's ID in the position of a snapshot's event.
const SnapshotTx = "snapshot"

// Append writes the position as an event shows it: TX#STEP.ROW.
func (p Position) Append(dst []byte) []byte {
	dst = strconv.AppendUint(append(append(dst, p.Tx...), '#'), p.Step, 10)
	return strconv.AppendUint(append(dst, '.'), p.Row, 10)
}

// ParsePosition reads what Append wrote.
func ParsePosition(text string) (Position, error) {
	tx, rest, _ := strings.Cut(text, "#")
	p := Position{Tx: tx}
	if _, err := fmt.Sscanf(rest, "%d.%d", &p.Step, &p.Row); err != nil {
		return p, fmt.Errorf("%q is not a position: %w", text, err)
	}
	return p, nil
}

// FromLog reports whether an event with this position comes from the source's log, and not from a snapshot.
func FromLog(text string) bool { return !strings.HasPrefix(text, SnapshotTx) }

// Covers reports whether a stream that ends at p already holds the change at other.
// It compares only within p's transaction: a reader resumes there, and so never meets an earlier one.
func (p Position) Covers(other Position) bool {
	return other.Tx == p.Tx && (other.Step < p.Step || other.Step == p.Step && other.Row <= p.Row)
}

// PositionDetails separates a log position from details that only its reader needs, such as the proof that a log continues the stream.
const PositionDetails = " | "

// ShortLogPosition returns a log position without its details, for people to read.
func ShortLogPosition(logPosition string) string {
	short, _, _ := strings.Cut(logPosition, PositionDetails)
	return short
}
