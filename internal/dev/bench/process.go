package main

import (
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/tailrace/tailrace/internal/dev/child"
)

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

func (r *environment) start(cmd *exec.Cmd) *process {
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

// used returns what a running process has consumed so far.
func (p *process) used() usage {
	p.samplePeak()
	seconds := must(must(procfs.NewProc(p.PID())).Stat()).CPUTime()
	return usage{time.Duration(seconds * float64(time.Second)), p.peak.Load()}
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
	seconds := func() float64 { return p.used().cpu.Seconds() }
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
