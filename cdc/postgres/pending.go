package postgres

import (
	"fmt"
	"sync"

	"github.com/tailrace/tailrace/cdc/capture"
)

// pendingCheck records a write in the log that Inspect must compare with the catalog. There are two kinds:
//
//   - A write to a partition. If the partition is dropped before Inspect has ever seen it, nothing else shows that its rows are gone.
//   - A write to a table whose replica identity is not DEFAULT. The log then does not say whether the table had its primary key.
type pendingCheck struct {
	table uint32
	// partition is zero for the second kind.
	partition uint32
	xid       uint32
}

const pendingCheckFormat = "%d %d %d"

func (c pendingCheck) String() string {
	return fmt.Sprintf(pendingCheckFormat, c.table, c.partition, c.xid)
}

// pendingChecks passes pending checks from the decoder to Inspect.
type pendingChecks struct {
	mu sync.Mutex
	// held has the pending checks. The value says whether a checkpoint has recorded the check too.
	held map[pendingCheck]bool
	// covered holds the partitions whose loss the stored notes would
	// show, and which so need no check. See tableNotes.coveredPartitions.
	covered map[uint32]bool
	// done holds those that Inspect has taken and that are still to be removed from the stream.
	done []string
}

// resume takes up what an earlier reader left unchecked.
func (p *pendingChecks) resume(stored []string, invisible *invisibleTransactions) error {
	p.held = map[pendingCheck]bool{}
	for _, text := range stored {
		var c pendingCheck
		if _, err := fmt.Sscanf(text, pendingCheckFormat, &c.table, &c.partition, &c.xid); err != nil {
			return fmt.Errorf("read the stream's pending check %q: %w", text, err)
		}
		p.held[c] = true
		invisible.add(c.xid)
	}
	return nil
}

// add also puts the check in the stream, unless a note covers its partition.
// This reader may stop before Inspect runs, and the next one would resume past the write.
func (p *pendingChecks) add(w *capture.Writer, c pendingCheck) error {
	p.mu.Lock()
	store := !p.covered[c.partition]
	p.held[c] = p.held[c] || store
	p.mu.Unlock()
	if !store {
		return nil
	}
	return w.AddPendingCheck(c.String())
}

// take removes and returns the wanted checks, by table.
func (p *pendingChecks) take(wanted func(pendingCheck) bool) map[uint32][]pendingCheck {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := map[uint32][]pendingCheck{}
	for c, stored := range p.held {
		if wanted(c) {
			delete(p.held, c)
			taken[c.table] = append(taken[c.table], c)
			if stored {
				p.done = append(p.done, c.String())
			}
		}
	}
	return taken
}

// takeDone returns the checks that the next checkpoint can drop.
func (p *pendingChecks) takeDone() (done []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	done, p.done = p.done, nil
	return done
}

func (p *pendingChecks) setCovered(covered map[uint32]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.covered = covered
}
