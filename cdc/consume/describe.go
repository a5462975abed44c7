package consume

import (
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// describe gives each entry of a batch its tables' descriptions, and turns a description that differs
// from the one before into a cdc.Describe event. It is called once for each entry, in the stream's order.
func describe(batch []entry, inForce stream.Descriptions, repeats uint64) {
	for i := range batch {
		switch e := &batch[i]; {
		case e.checkpoint != nil:
			for j := range e.notices {
				e.notices[j].Description = inForce[e.notices[j].Table]
			}
		case e.description == nil:
			e.event.Description = inForce[e.event.Table]
		case !e.description.Equal(inForce[e.description.TableName]):
			table := e.description.TableName
			inForce[table] = e.description
			if e.seq > repeats { // otherwise the follower has seen it already, and perhaps a later one
				e.notices = []cdc.Event{{Op: cdc.Describe, Table: table, Description: e.description, Seq: e.seq, Committed: time.Unix(0, e.stored)}}
			}
		}
	}
}
