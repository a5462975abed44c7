package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/tailrace/tailrace/internal/dev/child"
)

// app is an installation of tailrace.
type app struct {
	environment *environment
	config      string
	http        string // host:port
	nats        *natsServers
}

const secret = "for-loopback-benchmarks-only"

// install writes a configuration that consists of addresses and the given sections.
func (r *environment) install(nats *natsServers, sections string) *app {
	a := &app{environment: r, config: r.file("tailrace.yaml"), http: must(child.FreeAddr()), nats: nats}
	text := fmt.Sprintf("data_dir: %q\nsecret: %s\nhttp: {listen: %q}\nnats: %s\n%s",
		filepath.Join(filepath.Dir(a.config), "data"), secret, a.http, nats.section, sections)
	check(os.WriteFile(a.config, []byte(text), 0o600))
	return a
}

// source is an entry of the sources section.
func source(name string, db *database, snapshot bool, tables ...string) string {
	return fmt.Sprintf("%s: {url: %q, snapshot: %t, tables: [%s]}", name, db.url, snapshot, strings.Join(tables, ", "))
}

// start starts a command. Its output goes to stdout, or else to its log.
func (a *app) start(stdout io.Writer, args ...string) *process {
	cmd := exec.Command(*binaryFlag, append(args, "--config", a.config)...)
	cmd.Stdout = stdout
	return a.environment.start(cmd)
}

func (a *app) run(args ...string) *process { return a.start(nil, append([]string{"run"}, args...)...) }

// wait returns once run has dealt with all that is committed, with the time since it was started.
func (a *app) wait(run *process) time.Duration {
	wait := a.start(nil, "wait", "--timeout", "3h")
	select {
	case <-wait.Done():
		wait.finish()
	case <-run.Done():
		run.fail("run has ended")
	}
	return time.Since(run.started)
}

// recordPosition runs tailrace until it has its place in the log, so that what is written next is a backlog.
func (a *app) recordPosition() {
	run := a.run()
	a.wait(run)
	run.stop()
}
