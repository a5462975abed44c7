// Package demo shows tailrace at work on throwaway databases. It plays the applications that write
// to them, runs this very binary against them as a user would, and narrates what becomes of each
// change. Nothing shown is scripted: every line comes from a stream or from tailrace's results.
package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed" // for go:embed
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"text/template"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/child"
	"github.com/tailrace/tailrace/internal/dev/devdb"
)

//go:embed tailrace.yaml.tmpl
var configTemplate string

// environment is all that the demo sets up. The exported fields fill in the config's template.
type environment struct {
	Postgres, MySQL *devdb.Server
	HTTP, NATS      string // host:port
	CRM             net.Listener
	WebhookSecret   string

	program  string
	dir      string
	config   *config.Config
	apps     *Applications
	screen   *screen
	cleanups []func()
}

// Run plays the demo until ctx ends, then stops and deletes all that it started. If out is a
// terminal, a line read from in shows the connection strings again.
func Run(ctx context.Context, in io.Reader, out *os.File) error {
	s := &environment{screen: newScreen(out)}
	err := s.play(ctx, in)
	s.screen.close()
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	if ctx.Err() == nil {
		return err
	}
	s.screen.note("Stopped. The servers and their data are gone.")
	return nil
}

func (s *environment) play(ctx context.Context, in io.Reader) error {
	s.screen.note("Starting throwaway databases…")
	if err := s.startDatabases(ctx); err != nil {
		return err
	}
	if err := s.configure(); err != nil {
		return err
	}
	s.screen.note("Starting tailrace, which first reads a history of %d orders…", historyOrders)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return serveCRM(ctx, s.CRM, s.WebhookSecret, s.screen) })
	group.Go(func() error { return s.tailrace(ctx, nil, "run") })
	group.Go(func() error {
		if err := s.tailrace(ctx, nil, "wait", "--timeout=5m"); err != nil {
			return err
		}
		guide, err := s.guide()
		if err != nil {
			return err
		}
		s.screen.show(guide, in)
		return s.narrate(ctx)
	})
	return group.Wait()
}

func (s *environment) startDatabases(ctx context.Context) (err error) {
	group, starting := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		s.Postgres, err = startServer(starting, devdb.Postgres, "rainbow", "identity", "analytics")
		return err
	})
	group.Go(func() (err error) {
		s.MySQL, err = startServer(starting, devdb.MySQL, "gb_analyzer", "gb_console")
		return err
	})
	err = group.Wait()
	for _, server := range []*devdb.Server{s.Postgres, s.MySQL} {
		if server != nil {
			s.cleanups = append(s.cleanups, server.Close)
		}
	}
	if err != nil {
		return err
	}

	s.apps, err = Open(URLs{s.Postgres.URL("rainbow"), s.MySQL.URL("gb_analyzer"), s.MySQL.URL("gb_console")})
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, func() { _ = s.apps.Close() })
	return s.apps.Seed(ctx)
}

// startServer returns the server whenever it started, so that the caller can close it.
func startServer(ctx context.Context, engine devdb.Engine, databases ...string) (*devdb.Server, error) {
	server, err := devdb.Start(ctx, engine, devdb.Options{})
	for _, name := range databases {
		if err == nil {
			err = server.Exec(ctx, "", "CREATE DATABASE "+name)
		}
	}
	return server, err
}

func (s *environment) configure() (err error) {
	var remove func()
	if s.dir, remove, err = child.TempDir("tailrace-demo-"); err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, remove)

	var programErr, httpErr, natsErr, crmErr error
	s.program, programErr = os.Executable()
	s.HTTP, httpErr = child.FreeAddr()
	s.NATS, natsErr = child.FreeAddr()
	s.CRM, crmErr = net.Listen("tcp", "127.0.0.1:0")
	s.WebhookSecret = "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	if err := errors.Join(programErr, httpErr, natsErr, crmErr); err != nil {
		return err
	}

	var text bytes.Buffer
	if err := template.Must(template.New("config").Parse(configTemplate)).Execute(&text, s); err != nil {
		return err
	}
	if err := os.WriteFile(s.configPath(), text.Bytes(), 0o600); err != nil {
		return err
	}
	s.config, err = config.Load(s.configPath())
	return err
}

func (s *environment) configPath() string { return filepath.Join(s.dir, "tailrace.yaml") }

// tailrace runs one of this binary's commands until it or ctx ends. A nil stdout means the log.
func (s *environment) tailrace(ctx context.Context, stdout io.Writer, args ...string) error {
	cmd := exec.Command(s.program, append(args, "-c", s.configPath())...)
	cmd.Stdout = stdout
	log := filepath.Join(s.dir, "tailrace.log")
	process, err := child.Start(cmd, log)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, process.Kill)()
	if code := process.ExitCode(); code != 0 {
		return fmt.Errorf("the demo's `tailrace %s` failed; the log ends with:\n%s", args[0], child.LogTail(log, 15))
	}
	return nil
}
