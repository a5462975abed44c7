package testkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/tailrace/tailrace/internal/dev/child"
)

var buildBinary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("TAILRACE_BIN"); path != "" {
		return filepath.Abs(path)
	}
	dir, remove, err := child.TempDir("tailrace-bin-")
	if err != nil {
		return "", err
	}
	afterAllTests(remove)
	path := filepath.Join(dir, "tailrace")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, "github.com/tailrace/tailrace/cmd/tailrace")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build tailrace: %w\n%s", err, output)
	}
	return path, nil
})

// Binary returns the path of tailrace: TAILRACE_BIN, or else a build made once per test process.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildBinary()
	require.NoError(t, err)
	return path
}

// App is a directory with a tailrace.yaml, in which a test runs tailrace's commands.
// After Start, the embedded Process is `tailrace run`, so Kill, Freeze, Thaw and ExitCode apply to that.
type App struct {
	*child.Process
	Dir      string
	DataDir  string
	HTTPAddr string   // host:port
	NATSURL  string   // nats.url, or else the embedded server's
	Env      []string // NAME=value, added to the environment of later commands
	Program  string   // the tailrace that later commands run, if not the one from Binary

	t            testing.TB
	config       string
	embeddedAddr string
}

// Result is the outcome of a command.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// NewApp creates the directory and writes the configuration, as Configure does. It starts nothing.
func NewApp(t testing.TB, config string) *App {
	t.Helper()
	a := &App{Dir: tempDir(t), HTTPAddr: FreeAddr(t), t: t, embeddedAddr: FreeAddr(t)}
	a.DataDir = filepath.Join(a.Dir, "data")
	a.Configure(config)
	require.NoError(t, os.WriteFile(a.logPath(), nil, 0o600))
	showLogOnFailure(t, "tailrace run at "+a.HTTPAddr, a.logPath())
	t.Cleanup(func() {
		if a.Process != nil {
			a.Kill()
		}
		a.failOnDataRaces()
	})
	return a
}

// Copy returns an App for a second `run` process: the same configuration, with its own data_dir and ports.
func (a *App) Copy() *App {
	a.t.Helper()
	other := NewApp(a.t, a.config)
	other.Env = append(other.Env, a.Env...)
	return other
}

// Configure replaces the configuration, which is YAML. It adds data_dir, http.listen and, if there is
// no nats.url, nats.listen. These three have the same values each time.
func (a *App) Configure(config string) {
	a.t.Helper()
	a.config = config
	root := map[string]any{}
	require.NoError(a.t, yaml.Unmarshal([]byte(config), &root), config)
	section := func(name string) map[string]any {
		if _, ok := root[name].(map[string]any); !ok {
			root[name] = map[string]any{}
		}
		return root[name].(map[string]any)
	}

	root["data_dir"] = a.DataDir
	section("http")["listen"] = a.HTTPAddr
	if a.NATSURL, _ = section("nats")["url"].(string); a.NATSURL == "" {
		section("nats")["listen"] = a.embeddedAddr
		a.NATSURL = "nats://" + a.embeddedAddr
	}
	text, err := yaml.Marshal(root)
	require.NoError(a.t, err)
	draft := filepath.Join(a.Dir, "draft.yaml") // a process that starts meanwhile must not read half a file
	require.NoError(a.t, os.WriteFile(draft, text, 0o600))
	require.NoError(a.t, os.Rename(draft, filepath.Join(a.Dir, "tailrace.yaml")))
}

// Start starts `run` with the arguments and returns at once. It is safe to call Wait straight away.
func (a *App) Start(args ...string) *App {
	a.t.Helper()
	require.False(a.t, a.Process != nil && a.Running(), "run is already running; a second one needs a Copy")
	process, err := child.Start(a.Command(context.Background(), append([]string{"run"}, args...)...), a.logPath())
	require.NoError(a.t, err)
	a.Process = process
	return a
}

// Stop sends `run` SIGTERM and requires a clean exit.
func (a *App) Stop() {
	a.t.Helper()
	require.NoError(a.t, a.Process.Stop(syscall.SIGTERM))
	require.Zero(a.t, a.ExitCode(), "exit code of run")
}

// Log returns the output of `run`, including that of earlier starts.
func (a *App) Log() string {
	a.t.Helper()
	text, err := os.ReadFile(a.logPath())
	require.NoError(a.t, err)
	return string(text)
}

// AwaitLog waits until `run` has printed the text.
func (a *App) AwaitLog(text string) {
	a.t.Helper()
	Eventually(a.t, fmt.Sprintf("run logs %q", text), func() bool {
		running := a.Running()
		logged := strings.Contains(a.Log(), text)
		require.True(a.t, logged || running, "run exited without logging %q", text)
		return logged
	})
}

// Command prepares a tailrace command without starting it. Use it to write to the command's input
// or to read its output while it runs.
func (a *App) Command(ctx context.Context, args ...string) *exec.Cmd {
	a.t.Helper()
	cmd := exec.CommandContext(ctx, cmp.Or(a.Program, Binary(a.t)), args...)
	cmd.Dir = a.Dir
	cmd.Env = slices.Concat(os.Environ(), []string{"GORACE=atexit_sleep_ms=0 log_path=" + a.raceReportPrefix()}, a.Env)
	return cmd
}

// Try runs a command and returns its result. Unlike Run, it accepts any exit code.
func (a *App) Try(args ...string) Result {
	a.t.Helper()
	Binary(a.t) // Build first, so that the time limit covers only the command.
	ctx, cancel := context.WithTimeout(a.t.Context(), 2*Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := a.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	require.NoError(a.t, ctx.Err(), "tailrace %s\n%s", strings.Join(args, " "), &stderr)
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		require.NoError(a.t, err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Run runs a command that must succeed, and returns its standard output.
func (a *App) Run(args ...string) string {
	a.t.Helper()
	result := a.Try(args...)
	require.Zero(a.t, result.Code, "exit code of tailrace %s\n%s%s", strings.Join(args, " "), result.Stdout, result.Stderr)
	return result.Stdout
}

// Wait runs `tailrace wait`: it returns once every change committed so far has been fully processed.
func (a *App) Wait() {
	a.t.Helper()
	a.Run("wait", "--timeout", Patience.String())
}

// Tail returns the events in a source's stream. It starts at the first, unless args has --from-seq or --from-time.
func (a *App) Tail(source string, args ...string) []gjson.Result {
	a.t.Helper()
	if !strings.Contains(strings.Join(args, " "), "--from-") {
		args = append([]string{"--from-seq", "1"}, args...)
	}
	var events []gjson.Result
	for line := range strings.Lines(a.Run(append([]string{"tail", source, "--no-follow"}, args...)...)) {
		require.True(a.t, gjson.Valid(line), "tail printed invalid JSON: %.300s", line)
		events = append(events, gjson.Parse(strings.TrimSpace(line)))
	}
	return events
}

// Get sends an HTTP GET to `run`, without signing in. The status is 0 if nothing answers.
func (a *App) Get(path string) (status int, body string) {
	response, err := (&http.Client{Timeout: Patience}).Get("http://" + a.HTTPAddr + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

func (a *App) logPath() string { return filepath.Join(a.Dir, "run.log") }

// raceReportPrefix is where a binary built with -race writes its reports. It appends "." and its process id.
func (a *App) raceReportPrefix() string { return filepath.Join(a.Dir, "race") }

// failOnDataRaces reads the reports, because the exit code would not show a race in a process that the test killed.
func (a *App) failOnDataRaces() {
	paths, _ := filepath.Glob(a.raceReportPrefix() + ".*") // The pattern is valid.
	for _, path := range paths {
		a.t.Errorf("tailrace has a data race:\n%s", child.LogTail(path, 200))
	}
}

// Reload sends `run` SIGHUP, and returns at once.
func (a *App) Reload() {
	require.NoError(a.t, syscall.Kill(a.PID(), syscall.SIGHUP))
}
