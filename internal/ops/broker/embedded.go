package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/config"
)

const (
	lockPoll    = 25 * time.Millisecond
	dialTimeout = 2 * time.Second
)

var errRunDown = errors.New("`tailrace run` is not up")

// embedded is the NATS server inside tailrace. Only one process can serve the store in data_dir, so two file locks decide
// which. Whoever holds storeLock runs the server, and writes its address to a file for the others. `run` also holds runLock.
// A command such as `tail` serves the store only while `run` is down, and stops serving once it sees runLock taken.
type embedded struct {
	log    *zerolog.Logger
	config *config.Config
	secret string
	role   Role

	runLock, storeLock *flock.Flock
	// writeFailed is signalled when the server fails to write to its store. closing is closed by close.
	writeFailed, closing chan struct{}

	mu     sync.Mutex
	server *server.Server
	// address is where the server listens.
	address string
	closed  bool
}

func newEmbedded(log *zerolog.Logger, c *config.Config, secret string, role Role) *embedded {
	return &embedded{
		log: log, config: c, secret: secret, role: role,
		runLock:     flock.New(filepath.Join(c.DataDir, "run.lock")),
		storeLock:   flock.New(filepath.Join(c.DataDir, "nats.lock")),
		writeFailed: make(chan struct{}, 1), closing: make(chan struct{}),
	}
}

func (e *embedded) addressFile() string { return filepath.Join(e.config.DataDir, "nats.address") }

// host starts the server for `run`. If a command is serving the store, it waits for that to stop.
func (e *embedded) host(ctx context.Context) error {
	if err := prepareDataDir(e.config.DataDir); err != nil {
		return err
	}
	briefly, cancel := context.WithTimeout(ctx, 2*time.Second) // guests hold the lock for an instant, to test it
	defer cancel()
	if _, err := e.runLock.TryLockContext(briefly, lockPoll); errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("another `tailrace run` is using %s; further copies need an existing NATS server in nats.url", e.config.DataDir)
	} else if err != nil {
		return err
	}
	if _, err := e.storeLock.TryLockContext(ctx, lockPoll); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	go e.restartAfterWriteErrors()
	return e.serve(e.config.NATS.Listen)
}

// Dial is called by the client for each connection and reconnection. It goes through TCP even to a server in this process:
// the server writes about 512 bytes at a time to an in-process pipe, and a follower would be woken for each of them.
func (e *embedded) Dial(_, _ string) (net.Conn, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.server == nil && e.role == Guest && !e.closed {
		if err := e.serveAsGuest(); err != nil {
			return nil, err
		}
	}
	if e.server != nil {
		return net.DialTimeout("tcp", e.address, dialTimeout)
	}
	address, err := os.ReadFile(e.addressFile())
	if err != nil || !locked(e.storeLock) { // a stale address may be some other program's by now
		return nil, errRunDown
	}
	return net.DialTimeout("tcp", string(address), dialTimeout)
}

// InProcessConn gives capture a pipe to this process's server, which is quicker than TCP for what is sent to the server.
func (e *embedded) InProcessConn() (net.Conn, error) {
	e.mu.Lock()
	running := e.server
	e.mu.Unlock()
	if running == nil {
		return e.Dial("", "")
	}
	return running.InProcessConn()
}

// serveAsGuest starts the server in this process, unless another serves the store or `run` is starting.
func (e *embedded) serveAsGuest() error {
	if locked(e.runLock) || locked(e.storeLock) {
		return nil
	}
	if err := prepareDataDir(e.config.DataDir); err != nil {
		return err
	}
	if free, err := e.storeLock.TryLock(); !free {
		return err
	}
	if err := e.serve("127.0.0.1:0"); err != nil {
		return errors.Join(err, e.storeLock.Unlock())
	}
	go func(serving *server.Server) {
		for serving.Running() && !locked(e.runLock) {
			time.Sleep(lockPoll)
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		e.stop()
	}(e.server)
	return nil
}

// locked reports whether some process holds a lock.
func locked(lock *flock.Flock) bool {
	probe := flock.New(lock.Path(), flock.SetFlag(os.O_RDONLY)) // creates no file
	defer probe.Close()
	free, err := probe.TryRLock()
	return !free && err == nil
}

func (e *embedded) serve(listen string) (err error) {
	_ = os.Remove(e.addressFile())
	if e.server, err = startServer(e.log, e.config, listen, e.secret, e.writeFailed); err != nil {
		return err
	}
	e.address = e.server.Addr().String()
	return os.WriteFile(e.addressFile(), []byte(e.address), 0o600)
}

func (e *embedded) stop() {
	e.shutDown()
	_ = e.storeLock.Unlock()
}

func (e *embedded) shutDown() {
	if e.server != nil {
		_ = os.Remove(e.addressFile())
		e.server.Shutdown()
		e.server.WaitForShutdown()
		e.server = nil
	}
}

func (e *embedded) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed {
		close(e.closing)
	}
	e.closed = true
	e.stop()
	_ = e.runLock.Unlock()
}
