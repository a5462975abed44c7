package stream

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/tailrace/tailrace/cdc"
)

// The formats of a checkpoint. A tailrace refuses a stream with a format that it does not know.
const (
	// SelfContainedFormat is that of a checkpoint that needs no earlier message.
	SelfContainedFormat = 1
	// Format is the highest format, that of a checkpoint with a Base.
	Format = 2
)

// Checkpoint is a message that capture writes between events, to record how far it has read the source's
// log. These are the fields that consumers use. Capture adds the state that it needs to resume.
type Checkpoint struct {
	Format int `json:"format"`
	// LogPosition is a point in the source's log between two transactions. All changes before it are in the stream.
	LogPosition string `json:"checkpoint"`
	// Base, if not zero, is the first of the earlier messages that capture needs to resume from this checkpoint.
	// A source with many tables does not list them all in each checkpoint.
	Base uint64 `json:"base,omitempty"`
	// Described, if not zero, is the sequence from which the stream has a description before each table's events.
	Described uint64 `json:"described,omitempty"`

	Notice
}

// firstNeeded returns the first message that the stream must keep along with this checkpoint, whose own sequence is given.
func (c Checkpoint) firstNeeded(seq uint64) uint64 {
	return min(cmp.Or(c.Base, seq), cmp.Or(c.Described, seq))
}

// Notice is what one checkpoint tells followers. The next checkpoint does not repeat it.
type Notice struct {
	// Follows, in a start checkpoint, is the sequence of the last message that capture resumed from.
	Follows uint64 `json:"follows,omitempty"`
	// Whole says that a snapshot of every table starts here, so a follower needs no earlier message.
	// With many tables, Begin is continued in the checkpoints that follow.
	Whole bool `json:"whole,omitempty"`
	// Begin and End name the tables whose snapshots begin and end here.
	Begin []cdc.TableName `json:"begin,omitempty"`
	End   []cdc.TableName `json:"end,omitempty"`
	// Resync names those of Begin whose earlier changes may be incomplete.
	Resync []cdc.TableName `json:"resync,omitempty"`
	// EndsTx is the source.tx of a transaction that is over, although its last event lacks tx_end. See cdc.TransactionEnd.
	EndsTx string `json:"ends_tx,omitempty"`
}

// ParseCheckpoint reads a checkpoint's JSON.
func ParseCheckpoint(body []byte) (Checkpoint, error) {
	var c Checkpoint
	if err := json.Unmarshal(body, &c); err != nil {
		return c, fmt.Errorf("read a checkpoint: %w", err)
	}
	if c.Format > Format {
		return c, fmt.Errorf("the stream has format %d, and this tailrace reads up to %d; upgrade tailrace", c.Format, Format)
	}
	return c, nil
}
