package capture

import (
	"sync"
	"time"
)

// backstop times the release of the source's log. NATS acknowledges a mark before it is on disk,
// so the log must stay until the mark is older than the sync lag. It outlives attempts: those
// may each be shorter than that, as when the stream keeps filling, and the log would then grow for ever.
type backstop struct {
	mu       sync.Mutex
	unsynced []storedMark // oldest first
	tenure   tenure
}

type storedMark struct {
	checkpoint string
	at         time.Time
}

// tenure tells whether the stream is just as this process left it.
type tenure struct {
	// claim is the sequence that the last claim followed, and mark the sequence of the last mark.
	claim, mark uint64
	reconnects  uint64
}

func (b *backstop) add(checkpoint string, now tenure) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tenure = now
	if checkpoint != "" {
		b.unsynced = append(b.unsynced, storedMark{checkpoint, time.Now()})
	}
}

// confirm starts the clock again unless the marks that are being timed are surely still in the stream.
func (b *backstop) confirm(found tenure, intact bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !intact || found.claim != b.tenure.claim || found.mark < b.tenure.mark || found.reconnects != b.tenure.reconnects {
		b.unsynced = nil
	}
}

// takeSynced returns the latest checkpoint that has become safe since the last call, or "".
func (b *backstop) takeSynced(lag time.Duration) (checkpoint string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.unsynced) > 0 && time.Since(b.unsynced[0].at) > lag {
		checkpoint, b.unsynced = b.unsynced[0].checkpoint, b.unsynced[1:]
	}
	return checkpoint
}
