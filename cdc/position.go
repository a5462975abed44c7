package cdc

import (
	"fmt"
	"strconv"
	"strings"
)

// Position identifies a change: its transaction, the log record within that, and the event within
// the record. Records of uncaptured tables count too, so changing the table list shifts nothing.
type Position struct {
	Tx   string `json:"tx"`
	Step uint64 `json:"step"`
	Row  uint64 `json:"row"`
}

// SnapshotTx starts the made-up transaction of events that do not come from the log.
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

// FromLog reports whether a position's text belongs to a logged change.
func FromLog(text string) bool { return !strings.HasPrefix(text, SnapshotTx) }

// Covers reports whether a stream that ends at p already holds the change at other.
// Readers resume at p's own transaction, so earlier ones never come by.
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
