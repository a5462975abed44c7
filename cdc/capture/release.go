package capture

import (
	"sync"
	"time"
)

// releaseDelay decides when the source may discard its log. NATS acknowledges a checkpoint before it is on disk,
// so the log must stay until the checkpoint is older than NATS's sync interval.
//
// One releaseDelay serves all of a process's attempts. Each attempt may be shorter than the
// interval, as when the stream keeps filling up, and the log would then never be released.
type releaseDelay struct {
	mu       sync.Mutex
	unsynced []storedPosition // oldest first
	epoch    streamEpoch
}

// storedPosition is a checkpoint's log position, and when NATS acknowledged that checkpoint.
type storedPosition struct {
	logPosition string
	at          time.Time
}

// streamEpoch is what a process compares between two attempts, to tell whether the stream is as it left it.
type streamEpoch struct {
	// startedAfter is the sequence after which the last attempt of any process started writing.
	startedAfter uint64
	// seq is a sequence that the stream has reached.
	seq uint64
	// reconnects counts the connections to NATS that were lost. A restarted server may have lost messages.
	reconnects uint64
}

// add starts the clock for a checkpoint that NATS has just acknowledged.
func (d *releaseDelay) add(logPosition string, now streamEpoch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.epoch = now
	if logPosition != "" {
		d.unsynced = append(d.unsynced, storedPosition{logPosition, time.Now()})
	}
}

// forgetUnless drops the checkpoints that are being timed, unless they are surely still in the stream.
func (d *releaseDelay) forgetUnless(intact bool, found streamEpoch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !intact || found.startedAfter != d.epoch.startedAfter || found.seq < d.epoch.seq || found.reconnects != d.epoch.reconnects {
		d.unsynced = nil
	}
}

// takeSynced returns the latest log position that has become safe to release since the last call, or "".
func (d *releaseDelay) takeSynced(syncLag time.Duration) (logPosition string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.unsynced) > 0 && time.Since(d.unsynced[0].at) > syncLag {
		logPosition, d.unsynced = d.unsynced[0].logPosition, d.unsynced[1:]
	}
	return logPosition
}
