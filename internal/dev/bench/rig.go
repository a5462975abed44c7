package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/tailrace/tailrace/internal/dev/child"
	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// ctx never ends: on Ctrl-C this process just dies, and package child clears up after it.
var ctx = context.Background()

// rig owns the servers, processes and files of a scenario, or of one run.
type rig struct {
	size     int
	cleanups []func()
}

func (r *rig) onClose(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

// close may be called more than once.
func (r *rig) close() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	r.cleanups = nil
}

// inner returns a rig that can be closed before this one.
func (r *rig) inner() *rig {
	inner := &rig{size: r.size}
	r.onClose(inner.close)
	return inner
}

// file returns a path in a new temporary directory.
func (r *rig) file(name string) string {
	dir, remove, err := child.TempDir("tailrace-bench-")
	check(err)
	r.onClose(remove)
	return filepath.Join(dir, name)
}

var names atomic.Int64

// uniqueName is for what runs may not share on a server: slots, publications and databases.
func uniqueName() string { return fmt.Sprint("run", names.Add(1)) }

// usage is what a process consumed.
type usage struct {
	cpu    time.Duration
	memory uint64 // peak resident bytes
}

// process is a program under measurement.
type process struct {
	*child.Process
	started time.Time
	log     string
	peak    atomic.Uint64
}

func (r *rig) start(cmd *exec.Cmd) *process {
	p := &process{log: r.file("log"), started: time.Now()}
	p.Process = must(child.Start(cmd, p.log))
	r.onClose(p.Kill)
	go func() {
		for ; p.Running(); time.Sleep(100 * time.Millisecond) {
			p.samplePeak()
		}
	}()
	return p
}

// samplePeak asks /proc, because the peak that wait4 reports is never below the parent's.
func (p *process) samplePeak() {
	p.peak.Store(max(p.peak.Load(), procBytes(fmt.Sprint(p.PID(), "/status"), "VmHWM")))
}

// finish waits for the process to succeed.
func (p *process) finish() (time.Duration, usage) {
	if code := p.ExitCode(); code != 0 {
		p.fail(fmt.Sprint("exit code ", code))
	}
	return time.Since(p.started), usage{p.CPUTime(), p.peak.Load()}
}

func (p *process) stop() usage {
	p.samplePeak()
	check(p.Stop(syscall.SIGTERM))
	return usage{p.CPUTime(), p.peak.Load()}
}

func (p *process) fail(what string) { failf("%s; the log ends:\n%s", what, child.LogTail(p.log, 10)) }

// await polls until done, for as long as the process lives. The pauses are a two-hundredth of
// the time so far, which bounds both the error of a timing and the cost of asking.
func (p *process) await(what string, done func() bool) {
	const patience = 5 * time.Minute
	for started := time.Now(); !done(); time.Sleep(max(time.Since(started)/200, 5*time.Millisecond)) {
		if !p.Running() || time.Since(started) > patience {
			p.fail("gave up waiting until " + what)
		}
	}
}

// idle measures the process's share of a core while nothing happens.
func (p *process) idle() result {
	seconds := func() float64 { return must(must(procfs.NewProc(p.PID())).Stat()).CPUTime() }
	period := max(time.Duration(*scaleFlag*float64(30*time.Second)), time.Second)
	time.Sleep(period / 3)
	before := seconds()
	time.Sleep(period)
	return result{value: 100 * (seconds() - before) / period.Seconds(), unit: "% of a core"}.notef("over %s", period)
}

// shell prepares a peer's command, which gets its input from environment variables.
func shell(command string, env ...string) *exec.Cmd {
	cmd := exec.Command("/bin/sh", "-c", "exec "+command)
	cmd.Env = append(os.Environ(), env...)
	return cmd
}

// server starts a durable server.
func (r *rig) server(engine devdb.Engine) *devdb.Server {
	var options devdb.Options
	if engine == my { // With less, filling the tables takes longer than all that is measured.
		options.Flags = []string{"--innodb-buffer-pool-size=1G", "--loose-innodb-redo-log-capacity=512M"}
	}
	server := must(devdb.Start(ctx, engine, options))
	r.onClose(server.Close)
	return server
}

// database is a pool whose errors end the measurement.
type database struct {
	*sql.DB
	server    *devdb.Server
	name, url string
}

func (r *rig) database(server *devdb.Server, statements ...string) *database {
	name := uniqueName()
	check(server.Exec(ctx, "", "CREATE DATABASE "+name))
	db := &database{must(server.Open(name)), server, name, server.URL(name)}
	r.onClose(func() { _ = db.Close() })
	db.SetMaxIdleConns(writers)
	db.exec(statements...)
	return db
}

func (db *database) exec(statements ...string) {
	for _, statement := range statements {
		must(db.Exec(statement))
	}
}

func value[T any](db *database, query string) (v T) {
	check(db.QueryRow(query).Scan(&v))
	return v
}

// expect makes sure that a run did its work.
func (db *database) expect(want int, query string) {
	if got := value[int](db, query); got != want {
		failf("%s gives %d, not %d", query, got, want)
	}
}

// app is an installation of tailrace.
type app struct {
	rig    *rig
	config string
	http   string // host:port
	nats   *natsServers
}

const secret = "for-loopback-benchmarks-only"

// install writes a configuration that consists of addresses and the given sections.
func (r *rig) install(nats *natsServers, sections string) *app {
	a := &app{rig: r, config: r.file("tailrace.yaml"), http: must(child.FreeAddr()), nats: nats}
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
	return a.rig.start(cmd)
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

// prime runs tailrace until it has its place in the log, so that what is written next is a backlog.
func (a *app) prime() {
	run := a.run()
	a.wait(run)
	run.stop()
}

func onEngine(engine devdb.Engine, postgres, mysql string) string {
	if engine == pg {
		return postgres
	}
	return mysql
}
