package monitor

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors"
)

const (
	// gatherTimeout bounds the questions to NATS. It is below the time-outs that probes and scrapes usually have.
	gatherTimeout = 4 * time.Second
	// A status is reused for five times what it took to gather, within these bounds.
	minReuse, maxReuse = 500 * time.Millisecond, 3 * time.Second
)

// Monitor watches the installation that a config describes. It is safe for concurrent use.
type Monitor struct {
	config     *config.Config
	sources    map[string]capture.Source
	processors processors.Set
	// program is the first words of each command that the monitor suggests.
	program      string
	tableDigests map[string]string
	link         atomic.Pointer[link]

	mu      sync.Mutex
	cached  Status
	expires time.Time
}

// link is the connection to NATS, or why there is none.
type link struct {
	bus *stream.Bus
	err error
	// starting says that `run` has connected, and is still checking the databases.
	starting bool
}

// New returns a monitor that has yet to be given NATS.
// Suggested commands start with program, such as "tailrace -c /etc/tailrace.yaml".
func New(c *config.Config, sources map[string]capture.Source, set processors.Set, program string) *Monitor {
	m := &Monitor{config: c, sources: sources, processors: set, program: program, tableDigests: TableDigests(c)}
	m.Attach(nil, errors.New("no connection has been made yet"))
	return m
}

// Attach gives the monitor its connection to NATS, or the error with which connecting failed.
func (m *Monitor) Attach(bus *stream.Bus, err error) { m.link.Store(&link{bus: bus, err: err}) }

// AttachStarting is Attach for a `run` that has yet to check its databases and claim the streams. Status works, but Bus fails until Attach.
func (m *Monitor) AttachStarting(bus *stream.Bus) { m.link.Store(&link{bus: bus, starting: true}) }

// ErrStarting says that NATS is there, but must not be acted on yet.
var ErrStarting = errors.New("tailrace is starting, and is still checking its databases")

// Bus returns the connection to NATS, if that is up.
func (m *Monitor) Bus() (*stream.Bus, error) {
	l := m.link.Load()
	if bus, err := l.connection(); err != nil || !l.starting {
		return bus, err
	}
	return nil, ErrStarting
}

func (l *link) connection() (*stream.Bus, error) {
	if l.err == nil && !l.bus.Connected() {
		return nil, errors.New("the connection was lost")
	}
	return l.bus, l.err
}

// Status returns the present status, or one gathered a moment ago. What cannot be reached is one of
// its problems. Callers share the result, and must not change it.
func (m *Monitor) Status(ctx context.Context) Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	if started := time.Now(); started.After(m.expires) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), gatherTimeout)
		defer cancel()
		m.cached = assess(m.config, m.processors, m.observe(ctx), m.program)
		m.expires = time.Now().Add(min(max(5*time.Since(started), minReuse), maxReuse))
	}
	return m.cached
}

// Refresh makes the next Status ask the servers again, so that it shows what an action has just changed.
func (m *Monitor) Refresh() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expires = time.Time{}
}
