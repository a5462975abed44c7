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
	// gatherTimeout bounds the gathering of a status. It is below the time-outs that probes and scrapes usually have.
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
}

// New returns a monitor that has yet to be given NATS.
// Suggested commands start with program, such as "tailrace -c /etc/tailrace.yaml".
func New(c *config.Config, sources map[string]capture.Source, set processors.Set, program string) *Monitor {
	m := &Monitor{config: c, sources: sources, processors: set, program: program, tableDigests: TableDigests(c)}
	m.Attach(nil, errors.New("no connection has been made yet"))
	return m
}

// Attach gives the monitor its connection to NATS, or the error with which connecting failed.
func (m *Monitor) Attach(bus *stream.Bus, err error) { m.link.Store(&link{bus, err}) }

// Bus returns the connection to NATS, if that is up.
func (m *Monitor) Bus() (*stream.Bus, error) {
	l := m.link.Load()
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
		m.askRetained(ctx, m.cached.Sources)
		m.expires = time.Now().Add(min(max(5*time.Since(started), minReuse), maxReuse))
	}
	return m.cached
}

// logRetainer is a source whose server keeps log for tailrace. MySQL does not: it purges by age.
type logRetainer interface {
	Retained(context.Context) (bytes int64, err error)
}

// askRetained asks a source how much log it retains if capture is not running to report that.
// It matters most then, since the log grows. If the server does not answer, the figure stays unknown.
func (m *Monitor) askRetained(ctx context.Context, sources []Source) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var asking sync.WaitGroup
	for i, s := range sources {
		if server, retains := m.sources[s.Name].(logRetainer); retains && s.RetainedBytes == nil {
			asking.Go(func() {
				if bytes, err := server.Retained(ctx); err == nil {
					sources[i].RetainedBytes = &bytes
				}
			})
		}
	}
	asking.Wait()
}

// Refresh makes the next Status ask the servers again, so that it shows what an action has just changed.
func (m *Monitor) Refresh() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expires = time.Time{}
}
