// Package child runs helper processes that can be stopped, killed and frozen. They end when this
// process ends, even if it is killed. The demo and the tests start their servers with it.
package child

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// StopTimeout is how long Stop lets a process shut down before killing it.
const StopTimeout = time.Minute

// Process is a started program.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// Start starts cmd and appends its output to the file at logPath. The child gets its own process
// group, so that Ctrl-C reaches only this process, which can then stop its children in order.
func Start(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd.Stderr = log
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	if err := cmd.Start(); err != nil {
		return nil, err
	}

	p := &Process{cmd: cmd, done: make(chan struct{})}
	cancelCleanup, err := runWhenWeExit(`kill -KILL $(pgrep -P "$1") "$1"`, strconv.Itoa(p.PID()))
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	go func() {
		_ = cmd.Wait() // ExitCode reports the outcome.
		cancelCleanup()
		close(p.done)
	}()
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process is still alive. A frozen process counts as alive.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// ExitCode waits for the process to end and returns its exit code, or -1 if a signal ended it.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// CPUTime waits for the process to end and returns the processor time that it used.
func (p *Process) CPUTime() time.Duration {
	<-p.done
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}

// Stop sends the signal and waits for the process to end. After StopTimeout it kills the process
// and returns an error.
func (p *Process) Stop(signal syscall.Signal) error {
	p.Thaw()
	_ = p.cmd.Process.Signal(signal) // Fails only when the process has already ended.
	select {
	case <-p.done:
		return nil
	case <-time.After(StopTimeout):
		p.Kill()
		return fmt.Errorf("%s was still running %s after the signal %q", p.cmd.Path, StopTimeout, signal)
	}
}

// Kill ends the process and its children with SIGKILL, and waits for it.
func (p *Process) Kill() {
	p.Freeze() // Otherwise it could start a new child while the others are being killed.
	p.signalWithChildren(syscall.SIGKILL)
	<-p.done
}

// Freeze suspends the process and its children. Their connections stay open and go silent.
func (p *Process) Freeze() {
	_ = p.cmd.Process.Signal(syscall.SIGSTOP)
	p.signalWithChildren(syscall.SIGSTOP)
}

// Thaw resumes what Freeze suspended.
func (p *Process) Thaw() { p.signalWithChildren(syscall.SIGCONT) }

// signalWithChildren signals each child and then the process. One signal to the process group would
// miss PostgreSQL's backends, which each have their own. Errors are ignored: they mean that a process has just ended.
func (p *Process) signalWithChildren(signal syscall.Signal) {
	if !p.Running() {
		return
	}
	children, _ := exec.Command("pgrep", "-P", strconv.Itoa(p.PID())).Output()
	for field := range strings.FieldsSeq(string(children)) {
		if pid, err := strconv.Atoi(field); err == nil {
			_ = syscall.Kill(pid, signal)
		}
	}
	_ = p.cmd.Process.Signal(signal)
}

// TempDir makes a temporary directory that only this user can read. Call remove to delete it.
// If remove is never called, the directory is deleted shortly after this process ends.
func TempDir(prefix string) (dir string, remove func(), err error) {
	dir, err = os.MkdirTemp("", prefix)
	if err != nil {
		return "", nil, err
	}
	// The sleep gives the other cleanup scripts time to kill the processes that write to the directory.
	cancelCleanup, err := runWhenWeExit(`sleep 1; rm -rf "$1"`, dir)
	if err != nil {
		return "", nil, errors.Join(err, os.Remove(dir))
	}
	return dir, func() {
		if os.RemoveAll(dir) == nil {
			cancelCleanup()
		}
	}, nil
}

// runWhenWeExit runs a shell script, with arg as $1, when this process ends, even by SIGKILL.
// It starts a shell that waits on a pipe from this process; the kernel closes the pipe when this process ends.
// Linux's parent-death signal would not do: it cannot delete files, and macOS does not have it.
func runWhenWeExit(script, arg string) (cancelCleanup func(), err error) {
	shell := exec.Command("/bin/sh", "-c", "read -r _; "+script, "tailrace-cleanup", arg)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := shell.StdinPipe(); err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = shell.Process.Kill()
		_ = shell.Wait()
	}, nil
}

// LogTail returns the last lines of the file at path, for an error message.
func LogTail(path string, lines int) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
