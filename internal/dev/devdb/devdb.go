// Package devdb starts throwaway PostgreSQL and MySQL or MariaDB servers, set up for change data
// capture, on loopback. It uses servers that are installed and fetches nothing.
package devdb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/tailrace/tailrace/internal/dev/child"
)

// Engine is a kind of server. Its value is the scheme of the server's URLs.
type Engine string

// The supported engines. MySQL also covers MariaDB; see Server.MariaDB.
const (
	Postgres Engine = "postgres"
	MySQL    Engine = "mysql"
)

// User is the name of each server's superuser.
const User = "admin"

const startTimeout = 3 * time.Minute

// Options adjusts a server. With the zero value, the server syncs each commit to disk.
type Options struct {
	// Flags are added to the server's command line and override the defaults. Write them as
	// --name=value for both engines.
	Flags []string
	// NoSync turns fsync off. Commits still survive Kill, but not a power cut.
	NoSync bool
}

// Server is a database server with a temporary directory of its own. Call Close when done.
type Server struct {
	Engine   Engine
	MariaDB  bool
	Addr     string // host:port
	Password string // of User; random
	Program  string // path of postgres, mysqld or mariadbd
	Dir      string // holds the data directory and the log

	args       []string
	account    *syscall.Credential // the system user that runs the server, or nil for the current user
	stopSignal syscall.Signal
	process    *child.Process
	removeDir  func()
}

// Start initialises a server and returns once it accepts connections. Cancelling ctx aborts the
// start, but does not stop a server that has started.
func Start(ctx context.Context, engine Engine, opts Options) (*Server, error) {
	addr, err := child.FreeAddr()
	if err != nil {
		return nil, err
	}
	s := &Server{Engine: engine, Addr: addr, Password: rand.Text()[:16]}
	if s.Dir, s.removeDir, err = child.TempDir("tailrace-" + string(engine) + "-"); err != nil {
		return nil, err
	}

	prepare := s.preparePostgres
	if engine == MySQL {
		prepare = s.prepareMySQL
	}
	if err = prepare(ctx, opts); err == nil {
		err = s.Restart(ctx, opts.Flags...)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Restart stops the server if it is running, and starts it on the same port and data. Any flags are
// added to its command line from now on.
func (s *Server) Restart(ctx context.Context, flags ...string) error {
	if err := s.Stop(); err != nil {
		return err
	}
	s.args = append(s.args, flags...)
	process, err := child.Start(s.command(context.WithoutCancel(ctx), s.Program, s.args...), s.LogPath())
	if err != nil {
		return fmt.Errorf("start %s: %w", s.Program, err)
	}
	s.process = process
	if err := s.awaitConnections(ctx); err != nil {
		return fmt.Errorf("start %s: %w\n%s", s.Program, err, child.LogTail(s.LogPath(), 15))
	}
	return nil
}

func (s *Server) awaitConnections(ctx context.Context) error {
	db, err := s.Open("")
	if err != nil {
		return err
	}
	defer db.Close()

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	_, err = backoff.Retry(ctx, func() (struct{}, error) {
		if !s.process.Running() {
			return struct{}{}, backoff.Permanent(fmt.Errorf("it exited with code %d", s.process.ExitCode()))
		}
		return struct{}{}, db.PingContext(ctx)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)))
	return err
}

// Stop shuts the server down cleanly, disconnecting its clients. It fails if the server hangs.
func (s *Server) Stop() error {
	if s.process == nil {
		return nil
	}
	return s.process.Stop(s.stopSignal)
}

// Kill ends the server with SIGKILL.
func (s *Server) Kill() { s.process.Kill() }

// Freeze suspends the server until Thaw.
func (s *Server) Freeze() { s.process.Freeze() }

// Thaw resumes a frozen server.
func (s *Server) Thaw() { s.process.Thaw() }

// Close ends the server at once and deletes its data.
func (s *Server) Close() {
	if s.process != nil {
		if s.Engine == Postgres {
			// An immediate shutdown is as quick as SIGKILL, and frees the shared memory.
			_ = s.process.Stop(syscall.SIGQUIT)
		}
		s.process.Kill()
	}
	s.removeDir()
}

// DataDir returns the server's data directory.
func (s *Server) DataDir() string { return filepath.Join(s.Dir, "data") }

// LogPath returns the file that the server logs to.
func (s *Server) LogPath() string { return filepath.Join(s.Dir, "server.log") }

// URL returns the address of a database as tailrace's configuration takes it, password included.
func (s *Server) URL(database string) string {
	u := url.URL{Scheme: string(s.Engine), User: url.UserPassword(User, s.Password), Host: s.Addr, Path: "/" + database}
	return u.String()
}

// Open returns a connection pool for a database. Pass "" for statements that need no database,
// such as CREATE DATABASE. The pool's Exec accepts several statements at once if it gets no arguments.
func (s *Server) Open(database string) (*sql.DB, error) {
	if s.Engine == MySQL {
		return s.openMySQL(database)
	}
	return s.openPostgres(database)
}

// Exec runs statements on a new connection. The database may be "", as for Open.
func (s *Server) Exec(ctx context.Context, database, statements string) error {
	db, err := s.Open(database)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, statements)
	return err
}

func (s *Server) port() string {
	_, port, _ := net.SplitHostPort(s.Addr)
	return port
}

func (s *Server) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = s.Dir
	cmd.Env = append(cmd.Environ(), "LC_ALL=C") // On macOS, PostgreSQL does not start without a locale.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.account}
	return cmd
}

// initialise runs a program that creates the data directory, such as initdb, and waits for it.
func (s *Server) initialise(ctx context.Context, program string, args ...string) error {
	process, err := child.Start(s.command(context.WithoutCancel(ctx), program, args...), s.LogPath())
	if err != nil {
		return fmt.Errorf("run %s: %w", program, err)
	}
	defer context.AfterFunc(ctx, process.Kill)()
	if code := process.ExitCode(); code != 0 {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return fmt.Errorf("%s exited with code %d:\n%s", program, code, child.LogTail(s.LogPath(), 15))
	}
	return nil
}
